import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kgen.diff.levels import Verdict
from tests.checker.listings import AMD, PTX, diff, edited

IDENTICAL, RENAMED, CODE, RESOURCES, INTERFACE, ADDED, REMOVED = Verdict

# An edit, and the verdicts that it earns for the two kernels.
PTX_EDITS = {
    "nothing": ([], IDENTICAL, IDENTICAL),
    "line endings": (["\n", " \r\n"], IDENTICAL, IDENTICAL),
    "comment": (["bar.sync 0;", "bar.sync 0; // Wait."], IDENTICAL, RENAMED),
    "layout": (["\tred.global", "\n    red.global"], RENAMED, IDENTICAL),
    "debug label": (["\tbar.sync", "$L_tmp:\n\tbar.sync"], IDENTICAL, RENAMED),
    "spare registers": (["%r<10>", "%r<99>"], IDENTICAL, RENAMED),
    "untyped parameters": (
        [".param .f32 scale", ".param .b32 scale", ".u64 scale", ".b64 scale"],
        RENAMED,
        IDENTICAL,
    ),
    "constant": (["[%r5+124]", "[%r5+120]"], IDENTICAL, CODE),
    "swapped operands": (["%r7, %r8, %r6", "%r7, %r6, %r8"], IDENTICAL, CODE),
    "merged registers": (["%f4", "%f3"], CODE, IDENTICAL),
    "register type": ([".reg .f32 %f<5>", ".reg .b32 %f<5>"], CODE, IDENTICAL),
    "guard": (["@%p1", "@!%p1"], CODE, IDENTICAL),
    "special register": (["%r1, %tid.x", "%r1, %ntid.x"], IDENTICAL, CODE),
    "moved label": (["$L_done:\n", "", "\tred.global", "$L_done:\n\tred.global"], CODE, IDENTICAL),
    "other parameter": (["[scale_n]", "[scale_factor]"], CODE, IDENTICAL),
    "called function": (["add.rn.f32 %f2", "sub.rn.f32 %f2"], CODE, IDENTICAL),
    "initialised data": (["3, 5, 7", "3, 6, 7"], IDENTICAL, CODE),
    "other global": (["%r8, [counter]", "%r8, [spare]"], IDENTICAL, CODE),
    "pointer promise": ([".u64 scale_x", ".u64 .ptr .global .align 16 scale_x"], CODE, IDENTICAL),
    "linkage": ([".visible .entry reverse", ".weak .entry reverse"], IDENTICAL, CODE),
    "target": (["sm_80", "sm_90"], CODE, CODE),
    "version": ([".version 8.0", ".version 8.1"], CODE, CODE),
    "shared memory": (["tile[128]", "tile[256]"], IDENTICAL, RESOURCES),
    "launch bounds": ([".maxntid 32", ".maxntid 64"], IDENTICAL, RESOURCES),
    "parameter size": ([".param .u32 scale_n", ".param .u64 scale_n"], INTERFACE, IDENTICAL),
    "float to integer": ([".param .f32 scale", ".param .u32 scale"], INTERFACE, IDENTICAL),
    "extra parameter": ([".u64 reverse_x", ".u64 reverse_x, .param .u32 more"], IDENTICAL, INTERFACE),
}
AMD_EDITS = {
    "nothing": ([], IDENTICAL),
    "free register": (["v6", "v9"], RENAMED),
    "whole tuple": (["v[4:5]", "v[10:11]"], RENAMED),
    "parameter name": ([".name: x", ".name: y"], RENAMED),
    "thread index": (["6, v0", "6, v9"], CODE),
    "block index": (["v1, s2", "v1, s12"], CODE),
    "argument pointer": (["s[0:1]", "s[12:13]"], CODE),
    "half a tuple": (["v3, 0", "v9, 0"], CODE),
    "a tuple without its parts": (["v[2:3]", "v[10:11]"], CODE),
    "misaligned tuple": (["v[4:5]", "v[9:10]"], CODE),
    "past the allocation": (["v6", "v16"], CODE),
    "register class": (["v7", "a7"], CODE),
    "wait count": (["vmcnt(0)", "vmcnt(1)"], CODE),
    "modifier": (["v7, off", "v7, off nt"], CODE),
    "float mode": (["denorm_mode_32 3", "denorm_mode_32 0"], CODE),
    "metadata": (["segment_align: 8", "segment_align: 4"], CODE),
    "target feature": (['gfx942"', 'gfx942:xnack+"'], CODE),
    "alignment": (["\t.p2align 8\n", ""], CODE),
    "runtime name": ([".name: scale", ".name: other"], CODE),
    "linkage": (["\t.globl scale\n", ""], CODE),
    "registers": (["next_free_vgpr 16", "next_free_vgpr 20"], RESOURCES),
    "spills": (["vgpr_spill_count: 0", "vgpr_spill_count: 2"], RESOURCES),
    "offset": ([".offset: 12", ".offset: 16"], INTERFACE),
    "pointer to value": (["global_buffer", "by_value"], INTERFACE),
}
CASES = [
    pytest.param(text, replacements, verdicts, id=f"{vendor}-{name}")
    for vendor, text, edits in (("ptx", PTX, PTX_EDITS), ("amd", AMD, AMD_EDITS))
    for name, (replacements, *verdicts) in edits.items()
]


@pytest.mark.parametrize("text, replacements, verdicts", CASES)
def test_each_edit_has_its_verdict_in_both_directions(text, replacements, verdicts):
    other = edited(text, *replacements)
    for result in (diff(text, other), diff(other, text)):
        assert [kernel.verdict for kernel in result.kernels] == verdicts
        assert all(kernel.hunks or kernel.changes for kernel in result.kernels if kernel.verdict > RENAMED)


def test_a_named_constant_counts():
    text = edited(AMD, "\t.text", "\t.set SHIFT, 2\n\t.text", "v2, 2,", "v2, SHIFT,")
    assert diff(text, edited(text, "SHIFT, 2", "SHIFT, 3")).kernels[0].verdict == CODE


def test_a_renamed_entry_is_removed_and_added():
    result = diff(PTX, edited(PTX, ".entry reverse", ".entry flip"))
    assert [kernel.verdict for kernel in result.kernels] == [IDENTICAL, REMOVED, ADDED]


@pytest.mark.parametrize("old, new, verdict", [("= 11", "= 12", CODE), ("by hand", "anew", RENAMED)])
def test_what_no_kernel_uses_counts_for_the_file(old, new, verdict):
    result = diff(PTX, edited(PTX, old, new))
    assert (result.verdict, {kernel.verdict for kernel in result.kernels}) == (verdict, {IDENTICAL})


def test_a_function_reached_through_a_table_counts():
    text = edited(PTX, ".visible .entry reverse", ".global .u64 calls[1] = {twice};\n.visible .entry reverse")
    text = edited(text, "[table+4]", "[calls]")
    assert diff(text, edited(text, "add.rn.f32", "sub.rn.f32")).kernels[1].verdict == CODE
    assert diff(text, edited(text, "twice", "double")).kernels[1].verdict == RENAMED


@pytest.mark.parametrize("hidden", ["s_swappc_b64 s[10:11], s[12:13]", "s_set_gpr_idx_on s12, 1", ".long 7"])
def test_registers_are_fixed_where_their_use_is_hidden(hidden):
    text = edited(AMD, "\ts_waitcnt vmcnt(0)", f"\t{hidden}")
    assert diff(text, edited(text, "v6", "v9")).verdict == CODE


def renamed_ptx(text, random):
    """Registers are permuted within what is declared, and everything else gets a new name."""
    names = {}
    for family, count in (("%f", 3), ("%r", 3), ("%rd", 4), ("%p", 2)):
        names |= {f"{family}{old}": f"{family}{new}" for old, new in enumerate(random.sample(range(count), count))}
    symbols = "table counter spare unused tile twice twice_x twice_result scale_x scale_n argument $L_done"
    names |= {name: f"n{random.random():.9f}".replace(".", "_") for name in symbols.split() if random.random() < 0.7}
    return re.sub(r"[%$\w]+", lambda word: names.get(word[0], word[0]), text)


def renamed_amd(text, random):
    """Whole aligned groups move, but for the first, which holds what the ABI fills in."""
    groups = {"v": [0, *random.sample(range(1, 8), 7)], "s": [0, *random.sample(range(1, 6), 5)]}

    def move(register):
        size, places = 2 if register[1] == "v" else 4, dict(enumerate(groups[register[1]]))

        def moved(number):
            group, part = divmod(int(number[0]), size)
            return str(places.get(group, group) * size + part)

        return re.sub(r"\d+", moved, register[0])

    return re.sub(r"\b([vs])(?:\d+\b|\[\d+:\d+\])", move, text).replace(".LBB0_2", ".Lend")


# A misaligned tuple straddles two groups, so that moving them would be no renaming.
@pytest.mark.parametrize("text, replacements, verdicts", [case for case in CASES if "misaligned" not in case.id])
@settings(max_examples=5, derandomize=True, deadline=None, database=None)
@given(random=st.randoms(use_true_random=True))
def test_renaming_never_changes_a_verdict(text, replacements, verdicts, random):
    other = edited(text, *replacements)
    result = diff(text, (renamed_ptx if text is PTX else renamed_amd)(other, random))
    assert [max(kernel.verdict, RENAMED) for kernel in result.kernels] == [
        max(verdict, RENAMED) for verdict in verdicts
    ]


INDIRECT = """.version 8.0
.target sm_80
.func f() { ret; }
.func g() { ret; }
.entry k() { .reg .pred p; .reg .b64 a; .reg .b32 r;
first: .pragma "nounroll"; @p bra first;
second: @p bra second;
shape: .callprototype _ (.param .b32 _);
call a, (r), shape;
those: .calltargets f, g;
call a, those;
}"""


@pytest.mark.parametrize(
    ("replacements", "verdict"),
    [
        (['.pragma "nounroll";', "", "second:", 'second: .pragma "nounroll";'], CODE),
        (['.pragma "nounroll"; @p bra first;', '@p bra first; .pragma "nounroll";'], CODE),
        ([".param .b32 _", ".param .b64 _"], CODE),
        (["f, g;", "f;"], CODE),
        (["first:", "unused: first:", "first", "start", "shape", "form", ".b32 _)", ".b32  x )"], RENAMED),
    ],
)
def test_pragmas_and_call_prototypes_count(replacements, verdict):
    assert diff(INDIRECT, edited(INDIRECT, *replacements)).kernels[0].verdict == verdict
