"""The generated gfx938 text: its form, its distances, and its kernels in the supplied ones' place."""

import re
import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from benchmarks.gfx938 import per_page
from kgen.check.attention_problem import answer, make_problem
from kgen.check.distances import least_distances, too_close
from kgen.compiler import compile_spec
from kgen.diff.amdgpu import Amdgpu
from kgen.listing.read import parse_listing
from kgen.spec.read import read_spec
from kgen.targets import TARGETS
from tests.amdgpu.harness import assembled
from tests.gfx938.flash_mla import FAULTS, SPLIT_LIMITS, VARIANTS, assert_rounded, attend, entries, supplied
from tests.support import ROOT, tool

BUILDS = [("mla_decode", "drop-in"), ("mla_decode", "tuned"), ("transformer", "drop-in"), ("rnn", "tuned")]
NOT_OF_GFX906 = re.compile(r"v_mmac|matrix_load|ds_read_m\d|v_cvt_pk_(fp8|bf16)|v_pk_\w+_f32|v_mov_b64")
VENDOR_DIRECTIVE = re.compile(r"\.amdhsa_(bf16_|bf8_|fp8_|load_store_|matrix_)")
MULTIPLY = "v_mmac_f32_16x16x32_fp8_fp8 v[8:11], v[2:3], v[4:5], v[8:11] lit"


@cache
def generated(spec="mla_decode", schedule="drop-in"):
    assembly = compile_spec(read_spec(ROOT / f"specs/{spec}.toml"), schedule, TARGETS["gfx938"]).assembly
    return parse_listing(assembly, "gfx938.s")


@cache
def supplied_distances():
    return least_distances(supplied())


@pytest.mark.parametrize("build", BUILDS)
def test_llvm_accepts_all_but_what_is_the_vendors_own(build):
    lines = [line.replace("gfx938", "gfx906") for line in generated(*build).text.split("\n")]
    kept = [line for line in lines if not (NOT_OF_GFX906.match(line.strip()) or VENDOR_DIRECTIVE.match(line.strip()))]
    command = [tool("llvm-mc-22"), "-triple=amdgcn-amd-amdhsa", "-mcpu=gfx906", "-mattr=+sramecc", "-filetype=null"]
    done = subprocess.run(command, input="\n".join(kept), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def forms(listing):
    return {
        (each.opcode, *(operand[0] for operand in each.operands), *(word.split("offset")[0] for word in each.modifiers))
        for kernel in listing.kernels.values()
        for each in kernel.instructions
        if NOT_OF_GFX906.match(each.opcode)
    }


@pytest.mark.parametrize("build", BUILDS)
def test_the_rest_has_only_the_forms_and_distances_that_the_supplied_listing_has(build):
    assert forms(generated(*build)) <= forms(supplied())
    for kernel in generated(*build).kernels.values():
        assert too_close(kernel, supplied_distances()) == []


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        (f"v_mov_b32 v5, 0; s_nop 0; {MULTIPLY}", "1 wait states after `v_mov_b32` at line 1, .* keeps 2"),
        (f"v_mov_b32 v5, 0; s_nop 1; {MULTIPLY}", None),
        (f"{MULTIPLY}; s_nop 1; v_add_f32 v0, v0, v11", "2 wait states .* keeps 3"),
        (f"top: v_add_f32 v0, v0, v9; s_nop 7; {MULTIPLY}; s_cbranch_scc0 top", "1 wait states .* keeps 3"),
        (f"{MULTIPLY}; s_branch over; v_add_f32 v0, v0, v9; over: s_nop 1; v_add_f32 v0, v0, v9", None),
        (f"{MULTIPLY}; s_nop 6; ds_write_b32 v0, v8", "7 wait states .* keeps 8"),
        ("s_mov_b32 s6, 0; matrix_load_64x16_b8 s[4:7] s8 t r lds", "0 wait states .* keeps 1"),
        ("v_add_u32 v1, v1, v2; ds_read_m64x16_b8_alt4 v[8:10:12:14], v1", "0 wait states .* keeps 2"),
    ],
)
def test_instructions_that_are_too_close_are_found(code, problem):
    found = too_close(assembled("\n".join(code.split("; ")), "gfx938").kernels["k"], supplied_distances())
    assert re.search(problem, found[0]) if problem else not found


def test_names_parameters_descriptors_and_metadata_are_the_supplied_ones():
    """Only the counts of registers differ."""
    ours, theirs = generated(), supplied()
    assert set(ours.kernels) == set(theirs.kernels)
    assert len(ours.kernels) == 13

    def facts(listing, reader, name):
        kernel = listing.kernels[name]
        directives = {key: value for key, value in reader.directives(kernel).items() if "next_free" not in key}
        return kernel.parameters, kernel.max_threads, directives | {".sgpr_spill_count": ""}, reader.settings

    readers = Amdgpu(ours), Amdgpu(theirs)
    for name, kernel in ours.kernels.items():
        assert facts(ours, readers[0], name) == facts(theirs, readers[1], name)
        assert (kernel.resources.scratch_bytes, kernel.resources.spills) == (0, 0)
    keys = [
        set(re.findall(r"(?m)^[ -]*([\w.]+):", each.tidy.partition(".amdgpu_metadata")[2])) for each in (ours, theirs)
    ]
    assert keys[0] == keys[1]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("variant", "groups"), [("fp8_tp1", 65), ("fp8_tp4", 19), ("fp8", 9)])
def test_they_replace_the_supplied_kernels_together_or_one_at_a_time(variant, groups, causal):
    """Under the supplied host's own geometry and LDS budget. Only a supplied main kernel has anything excused."""
    problem = make_problem([330, 0, 65], 2 * groups, tokens=2, kv_heads=2, causal=causal, descales=(0.7, 1.3))
    chosen, expected = entries(supplied(), variant, causal), answer(problem)
    for names in ([chosen.main, chosen.combine], [chosen.main], [chosen.combine]):
        excused = () if chosen.main in names else FAULTS[variant]
        listing = replace(
            supplied(), kernels={**supplied().kernels, **{name: generated().kernels[name] for name in names}}
        )
        assert_rounded(attend(listing, variant, problem, 6, excused=excused), expected)


def test_the_most_splits():
    problem = make_problem([64 * SPLIT_LIMITS[-1]], 2)
    assert_rounded(attend(generated(), "fp8", problem, SPLIT_LIMITS[-1] + 5, SPLIT_LIMITS[-1]), answer(problem))


def test_a_cache_over_4_gib():
    problem = make_problem([130], 3, first_page=2**32 // (64 * 576) + 1)
    assert_rounded(attend(generated(), "fp8", problem, 1), answer(problem))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_page_costs_at_most_a_quarter_more_than_in_the_supplied_kernels(variant, causal):
    ours, theirs = (per_page(each, entries(each, variant, causal), causal) for each in (generated(), supplied()))
    assert (np.array(ours) <= 1.25 * np.array(theirs)).all()
