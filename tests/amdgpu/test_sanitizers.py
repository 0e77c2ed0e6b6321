"""Each finding, with its place, and the nearest correct kernel, which has none."""

import re

import numpy as np
import pytest

from kgen.emulator.device import Emulator
from kgen.errors import Finding, KgenError
from tests.amdgpu.harness import assembled, compiled, run

POINTER = "s_load_dwordx2 s[4:5], s[0:1], 0\ns_waitcnt lgkmcnt(0)\nv_lshlrev_b32 v1, 2, v0\n"  # Lines 1 to 3.
SOURCE = """
#include "prelude.h"
KERNEL overrun(i32 *x) { x[INDEX + 1] = 1; }
KERNEL private_overrun(i32 *x) { volatile i32 held[8]; held[THREAD] = 1; x[THREAD] = held[THREAD]; }
KERNEL shared_overrun(i32 *x) { SHARED volatile i32 held[100]; held[THREAD] = 1; }
KERNEL unwritten(i32 *x) {
  SHARED i32 held[128];
  if (THREAD != 70) held[THREAD] = x[THREAD];
  barrier();
  x[THREAD] = held[127 - THREAD];
}
KERNEL race(i32 *x) {
  SHARED volatile i32 held[128];
  held[THREAD] = x[THREAD];
  barrier();
  x[THREAD] = held[127 - THREAD];
  held[THREAD] = 0;
}
KERNEL some_lanes_skip(i32 *x) { if (THREAD < 70) barrier(); x[THREAD] = 1; }
KERNEL a_wave_skips(i32 *x) { if (THREAD < 64) barrier(); x[THREAD] = 1; }
KERNEL some_return(i32 *x) { if (THREAD >= 30) return; barrier(); x[THREAD] = 1; }
KERNEL endless(volatile i32 *x) { while (x[THREAD] == 0 && THREAD == 99) {} }
KERNEL trap(i32 *x) { if (THREAD == 65) __builtin_trap(); }
"""


def launch(listing, entry="k", **options):
    run(listing, entry, np.zeros(128, np.int32), block=128, device=Emulator(step_limit=5000), **options)


def finding(listing, entry="k", **options):
    with pytest.raises(Finding) as caught:
        launch(listing, entry, **options)
    return str(caught.value)


def kernel(code, **descriptor):
    return assembled(POINTER + code.replace("; ", "\n"), shared=512, **descriptor)


@pytest.mark.parametrize("build", ["gfx90a -O2", "gfx942 -O2"])
@pytest.mark.parametrize(
    ("entry", "report", "opcode", "thread"),
    [
        ("overrun", "out of bounds: write of 4 bytes at offset 512 of `arg0`", "global_store", 127),
        ("private_overrun", "out of bounds: write of 4 bytes at offset .* of scratch", "_store", r"\d+"),
        (
            "shared_overrun",
            "out of bounds: write of 4 bytes at offset 400 of shared",
            "ds_write|flat_st",
            100,
        ),
        ("unwritten", "uninitialised: read of 4 bytes at offset 280", "ds_read", 57),
        ("race", "race: write .* the read by wave 0", "ds_write|flat_store", 127),
        ("some_lanes_skip", "barrier: this thread goes round", "s_barrier", 70),
        ("a_wave_skips", "barrier: this thread goes round", "s_barrier", 64),
        ("endless", "step limit: still running after 5,000 instructions", "s_", 99),
        ("trap", "trap: ", "s_trap", 65),
    ],
)
def test_findings_in_compiled_kernels(build, entry, report, opcode, thread):
    listing = compiled(SOURCE, build)
    text = finding(listing, entry)
    found = re.fullmatch(rf"{report}.*\n  in {entry}, at test.s line (\d+), thread {thread} of block 0", text)
    assert found, text
    [culprit] = (each for each in listing.kernels[entry].instructions if each.line == int(found[1]))
    assert re.search(opcode, culprit.opcode)


def test_threads_that_have_returned_hold_no_barrier_up():
    x = np.zeros(128, np.int32)
    run(compiled(SOURCE, "gfx942 -O2"), "some_return", x, block=128)
    assert x.sum() == 30


def test_waves_at_different_barriers():
    code = "v_cmp_gt_u32 vcc, 64, v0; s_cbranch_vccz second; s_barrier; s_endpgm; second: s_barrier"
    assert finding(kernel(code)) == (
        "barrier: other waves of the block wait at the barrier at line 8\n  in k, at test.s line 6, thread 0 of block 0"
    )


def test_a_finding_names_its_block_beyond_the_first_batch():
    code = "s_cmpk_eq_u32 s2, 300; s_cselect_b32 s6, 4, 0; v_add_u32 v1, s6, v1; "
    assert finding(kernel(code + LOADS), grid=301).endswith("line 7, thread 127 of block 300")


@pytest.mark.parametrize(
    ("code", "skew"),
    [
        ("global_load_dword v2, v1, s[4:5]", 2),
        ("global_load_ushort v2, v1, s[4:5]", 1),
        ("s_load_dword s6, s[4:5], 2", 0),
        ("global_atomic_add_x2 v1, v[2:3], s[4:5] offset:-4", 4),
        ("v_lshrrev_b32 v1, 1, v1; ds_write_b32 v1, v0", 0),
    ],
)
def test_misaligned(code, skew):
    if "atomic" in code:
        code = "v_mov_b32 v1, 4; " + code
    assert finding(kernel(code), skew=skew).startswith("misaligned: ")


LOADS = "global_load_dword v2, v1, s[4:5]; global_load_dword v3, v1, s[4:5]; "
WRITTEN = "ds_write_b32 v1, v0; "
FLAT = "v_mov_b64 v[4:5], src_shared_base; v_mov_b32 v4, v1; "
COPY = "v_readfirstlane_b32 s6, v1; s_mov_b32 m0, s6; global_load_lds_dword v1, s[4:5]; "


@pytest.mark.parametrize(
    ("code", "enough", "too_little", "report"),
    [
        (LOADS + "s_waitcnt {}; v_mov_b32 v4, v2", "vmcnt(1)", "vmcnt(2)", "v2 .*vmcnt.* line 4\n.* line 7,"),
        (LOADS + "s_waitcnt {}; v_mov_b32 v4, v3", "vmcnt(0)", "vmcnt(1) lgkmcnt(0)", "v3 is used before"),
        (LOADS + "s_waitcnt {}; v_mov_b32 v3, 0", "0", "0xc07f", "v3 is used before"),
        # A store takes a place in the queue.
        (
            LOADS + "global_store_dword v1, v0, s[4:5]; s_waitcnt {}; v_not_b32 v3, v3",
            "vmcnt(1)",
            "vmcnt(2)",
            "v3",
        ),
        # Scalar loads end in any order, but do not disturb the order of LDS reads.
        (
            "s_load_dword s6, s[4:5], 0; s_load_dword s7, s[4:5], 4; s_waitcnt {}; s_not_b32 s8, s6",
            *("lgkmcnt(0)", "lgkmcnt(1)", "s6 .*lgkmcnt"),
        ),
        (
            WRITTEN + "ds_read_b32 v2, v1; s_load_dword s6, s[4:5], 0; ds_read_b32 v3, v1; s_waitcnt {}; "
            "v_not_b32 v2, v2",
            *("lgkmcnt(1)", "lgkmcnt(2)", "v2 .*lgkmcnt"),
        ),
        ("ds_bpermute_b32 v2, v1, v0; s_waitcnt {}; v_not_b32 v2, v2", "lgkmcnt(0)", "vmcnt(0)", "v2"),
        (WRITTEN + LOADS + "s_waitcnt {}; ds_read_b32 v3, v1", "vmcnt(0)", "vmcnt(1)", "v3 .*vmcnt"),
        (
            WRITTEN + FLAT + "flat_load_dword v2, v[4:5]; s_waitcnt {}; v_not_b32 v2, v2",
            "0",
            "vmcnt(0)",
            "v2",
        ),
        (
            WRITTEN + "s_waitcnt {}; s_barrier; v_xor_b32 v1, 0x100, v1; ds_read_b32 v2, v1",
            *("lgkmcnt(0)", "vmcnt(0)", "read .* ahead of the barrier for the write at line 4\n.* line 8,"),
        ),
        (COPY + "s_waitcnt {}; ds_read_b32 v2, v1", "vmcnt(0)", "lgkmcnt(0)", "read .*vmcnt.* at line 6"),
    ],
)
def test_waits(code, enough, too_little, report):
    launch(kernel(code.format(enough)))
    assert re.match("wait: " + report, finding(kernel(code.format(too_little))))


@pytest.mark.parametrize(
    "code",
    [
        LOADS + "global_load_dword v3, v1, s[4:5]",
        WRITTEN + "s_barrier; ds_read_b32 v2, v1",
        WRITTEN + "s_barrier; s_waitcnt lgkmcnt(0); s_barrier; v_xor_b32 v1, 0x100, v1; ds_read_b32 v2, v1",
    ],
)
def test_what_needs_no_wait(code):
    launch(kernel(code))


def test_a_copy_into_lds_that_is_waited_for_after_the_barrier_races():
    code = COPY + "s_barrier; s_waitcnt vmcnt(0); v_xor_b32 v1, 0x100, v1; ds_read_b32 v2, v1"
    assert finding(kernel(code)).startswith("race: ")


def test_only_the_waves_that_skipped_a_wait_are_reported():
    code = LOADS + "v_cmp_gt_u32 vcc, 64, v0; s_cbranch_vccz on; s_waitcnt vmcnt(0); on: v_not_b32 v2, v2"
    assert finding(kernel(code)).endswith("line 9, thread 64 of block 0")


@pytest.mark.parametrize(
    ("code", "report"),
    [
        ("s_setpc_b64 s[4:5]", "a jump to 0x"),
        ("s_branch end; s_endpgm; end: .size k, 0; f:", "execution runs past"),
    ],
)
def test_control_that_leaves_the_code(code, report):
    code = code.replace("f:", ".type f,@function; f:")
    assert finding(kernel(code)).startswith("out of bounds: " + report)


def test_launches_that_the_chip_would_refuse():
    with pytest.raises(KgenError, match="66048 bytes of shared memory on gfx942"):
        launch(kernel("s_nop 0"), shared=65536)
    fixed = "kernel __attribute__((reqd_work_group_size(64, 2, 1))) void k(global int *x) { *x = 1; }"
    with pytest.raises(KgenError, match=r"compiled for \(64, 2, 1\)"):
        launch(compiled(fixed, "gfx942 -O2", "cl"))
    with pytest.raises(KgenError, match="no model of gfx908"):
        launch(assembled("s_nop 0", "gfx908"))
