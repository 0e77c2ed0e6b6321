"""Findings of the matrix and asynchronous instructions. Each is one edit away from a kernel that is clean."""

from dataclasses import replace

import pytest

from kgen.emulator.device import Emulator
from kgen.errors import Finding, KgenError
from tests.ptx.collective import FAMILIES, FILL, FREE, MEET, MINE, KernelProbe, descriptor, init, vector, wait

COPY = "cp.async.cg.shared.global [r0], [a0], 16;"
PRODUCT = f"wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {vector('o', 4)}, {vector('i', 4)}, a2, 1, 1, 1, 0;"
COMMIT, WAIT = "wgmma.commit_group.sync.aligned;", "wgmma.wait_group.sync.aligned 0;"
START = f"{FILL} {descriptor('a2')} wgmma.fence.sync.aligned; {PRODUCT} {COMMIT}"
CLEAN = {probe.name: probe for family in FAMILIES for probe in family()} | {
    name: KernelProbe(name, body, 4, blocks=2)
    for name, body in {
        "copy twice": f"{MINE} {COPY} cp.async.wait_all; {COPY} cp.async.wait_all;",
        "product": f"{START} {PRODUCT} {COMMIT} mov.b32 r2, o0; /* early */ {WAIT} add.u32 o0, r2, i0;",
        "two products": f"""{START} {PRODUCT.replace(vector("o", 4), vector("o", 4, 4))} {COMMIT}
            wgmma.wait_group.sync.aligned 1; add.u32 r2, o0, 1; {WAIT}""",
        "one waiter": f"""{init(1)} bar.sync 0; {MINE} @first mbarrier.arrive.expect_tx.shared.b64 _, [m], 2048;
            @first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [s], [source], 2048, [m];
            setp.ge.u32 p0, t, 32; @p0 bra on; {wait("m", 0)} on: bar.sync 1; ld.shared.b32 o0, [r0];""",
    }.items()
}
MMA = "mma.m16n8k16.row.col.f32.f16.f16.f32"
LOAD = "ldmatrix.sync.aligned.m8n8.x4.shared.b16"
FULL_WAIT = wait("r5", "r4")

# The clean kernel, a piece of it, what takes that piece's place, and the finding's kind and words.
FAULTS = {
    "read before the wait": ("cp.async groups", "wait_group 1", "wait_group 2", "wait", "asynchronous write at line"),
    "the last group": ("cp.async groups", "wait_group 0", "wait_group 1", "wait", "before any wait"),
    "no commit": ("copy twice", "wait_all; cp", "wait_group 0; cp", "wait", "write of 16 bytes"),
    "no barrier after the wait": ("cp.async groups", "bar.sync 0;", "", "race", "write by thread"),
    "barrier before the wait": (
        "cp.async groups",
        "cp.async.wait_group 1; bar.sync 0;",
        "bar.sync 0; cp.async.wait_group 1;",
        "race",
        "write by thread",
    ),
    "copy from past a buffer": ("copy twice", "[a0]", "[a0+16384]", "out of bounds", "`tiles`"),
    "misaligned source": ("copy twice", "[a0]", "[a0+8]", "misaligned", "`tiles`"),
    "source larger than the copy": ("copy twice", "], 16;", "], 16, t;", "out of bounds", "source of 127"),
    "half a warp": (MMA, "mma.sync", "setp.lt.u32 p0, t, 16; @p0 mma.sync", "barrier", "32 threads of its warp"),
    "misaligned row": (LOAD, "[r1]", "[r1+8]", "misaligned", "multiple of 16"),
    "matrix with no barrier": (LOAD, "bar.sync 0;", "", "race", "write by thread"),
    "half a warpgroup": ("product", "wgmma.fence", "setp.lt.u32 p0, t, 64; @p0 wgmma.fence", "barrier", "warpgroup"),
    "accumulator read": ("product", "/* early */", "add.u32 r3, o1, 1;", "wait", "`o1` is still being filled"),
    "accumulator's copy read": ("product", "/* early */", "add.u32 r3, r2, 1;", "wait", "`r2` is still being filled"),
    "accumulator fused": ("product", "/* early */", "mul.f32 r3, o1, t; add.f32 r3, r3, t;", "wait", "`o1`"),
    "accumulator written": ("product", "/* early */", "mov.b32 o2, 0;", "wait", "`o2` is still being filled"),
    "factor written": ("product", "/* early */", "mov.b32 i1, 0;", "wait", "`i1` is still being read"),
    "tile written": ("product", "/* early */", "st.shared.b32 [r0], t;", "wait", "asynchronous read at line"),
    "product not committed": ("product", COMMIT, "", "wait", "`o0`"),
    "the later product": ("two products", "r2, o0, 1", "r2, o4, 1", "wait", "`o4`"),
    "no proxy fence": ("product", "fence.proxy.async;", "", "race", "no `fence.proxy.async`"),
    "tile with no barrier": ("product", "bar.sync 0;", "", "race", "write by thread"),
    "tile past the end": ("product", "add.u32 r1, s, 0", "add.u32 r1, s, 16384", "out of bounds", "shared memory"),
    "uneven descriptors": ("product", "add.u32 r1, s, 0", "add.u32 r1, s, t", "barrier", "different matrix"),
    "no wait for a bulk load": ("bulk load", wait("m", 0), "bar.sync 0;", "wait", "asynchronous write"),
    "wrong parity": ("bulk load", "[m], 0;", "[m], 1;", "barrier", "an mbarrier's phase"),
    "only others waited": ("one waiter", "bar.sync 1;", "", "race", "asynchronous write"),
    "too many bytes expected": ("bulk load", "[m], 2048", "[m], 2064", "barrier", "an mbarrier's phase"),
    "too few bytes expected": ("bulk load", "[m], 2048", "[m], 2000", "wait", "asynchronous write"),
    "odd size": ("bulk load", "48, [m]", "40, [m]", "misaligned", "bulk copy of 40 bytes"),
    "initialisation not ordered": ("bulk load", "bar.sync 0;", "", "race", "write by thread 0"),
    "no mbarrier there": ("bulk load", "init.shared.b64 [m+0]", "init.shared.b64 [m+8]", "uninitialised", "offset"),
    "no count": ("bulk load", "[m+0], 1", "[m+0], 0", "barrier", "needs a count"),
    "too many arrivals": ("bulk load by each thread", "[m+0], 128", "[m+0], 100", "barrier", "more arrivals"),
    "too few arrivals": ("mbarrier with a state", "[m+0], 128", "[m+0], 129", "barrier", "an mbarrier's phase"),
    "write after the arrival": (
        "mbarrier with a state",
        "again:",
        "st.shared.b32 [r0], t; again:",
        "race",
        "write by thread",
    ),
    "bulk store's source reused": (
        "bulk store",
        "cp.async.bulk.wait_group 0;",
        "bar.sync 0; st.shared.b32 [r0+4096], t;",
        "wait",
        "asynchronous read",
    ),
    "stage not awaited": ("pipeline", FULL_WAIT, "", "uninitialised", "read of 16 bytes"),
    "stage refilled at once": ("pipeline", wait("r5+16", "r4"), "", "wait", "asynchronous write"),
    "stage freed before its wait": ("pipeline", WAIT, "", "wait", "asynchronous read"),
    "stage freed by one block alone": ("pipeline", "[m+16], 2", "[m+16], 1", "barrier", "an mbarrier's phase"),
    "stage freed early": ("pipeline", f"{WAIT}\n{FREE}", f"{FREE} {WAIT}", "race", "asynchronous read"),
    "arrival after the owner's exit": ("pipeline", f"done: {MEET}", "done:", "race", "that block's exit"),
    "remote store not awaited": ("st.async.b32", wait("m", 0), MEET, "wait", "asynchronous write"),
}


def edited(name, piece, replacement):
    probe = CLEAN[name]
    assert piece in probe.body
    return replace(probe, body=probe.body.replace(piece, replacement))


@pytest.mark.parametrize("fault", FAULTS)
def test_one_edit_makes_a_finding(fault):
    name, piece, replacement, kind, words = FAULTS[fault]
    CLEAN[name].run(Emulator())
    with pytest.raises(Finding) as caught:
        edited(name, piece, replacement).run(Emulator())
    assert (caught.value.kind, words in caught.value.message) == (kind, True), caught.value.message


def test_a_finding_names_the_line_of_each_side():
    with pytest.raises(Finding) as caught:
        KernelProbe("", f"{MINE}\n{COPY}\nld.shared.b32 o0, [r0];", 1).run(Emulator())
    assert caught.value.message.endswith("write at line 17\n  in probe, at test.ptx line 18, thread 0 of block 0")


def test_a_wait_that_fails_need_not_be_repeated():
    body = f"{init(1)} bar.sync 0; mbarrier.try_wait.parity.shared.b64 p0, [m], 0; selp.u32 o0, 1, 7, p0;"
    assert (KernelProbe("", body, 1).run(Emulator()) == 7).all()


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 o0, i0, i1, i2;", "`.m8n8k4`"),
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.bf16.f32 o0, i0, i1, i2;", "the types"),
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 o0, i0, i1, i2;", "wrong number of elements"),
        (PRODUCT.replace("1, 1, 0", "2, 1, 0"), "scales must be"),
        (PRODUCT.replace("mma_async", "mma_async.sp"), "`.sp`"),
        ("cp.async.cg.shared.global [r0], [a0], 8;", "cannot be of 8 bytes"),
        ("cp.async.bulk.prefetch.tensor.3d.L2.global.im2col [a0, {t, t, t}], {0};", "does not model"),
        ("setmaxnreg.inc.sync.aligned.u32 100;", "multiple of 8"),
    ],
)
def test_other_forms_are_refused(statement, named):
    with pytest.raises(KgenError) as caught:
        KernelProbe("", statement, 1).run(Emulator())
    assert named in caught.value.problem
