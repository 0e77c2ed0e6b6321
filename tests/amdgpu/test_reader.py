"""The AMDGPU reader, on clang's output, on the supplied listing, and on text that is cut or spoilt."""

import re
import subprocess

import llvmlite.binding as llvm
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kgen.errors import KgenError
from kgen.listing.amdgpu import read_amdgpu
from kgen.listing.amdgpu_expression import evaluate
from kgen.listing.model import Instruction, Label, Parameter
from tests.amdgpu.harness import HERE, assembled, assembly, clang, compiled, run
from tests.support import tool

PROGRAMS = (HERE / "programs.hip").read_text()
SMALL = """
constant short table[] = {1, -2, 3};
__attribute__((noinline)) int global_helper(int i) { return table[i]; }
kernel void v_fill(global int *y, char n, local int *spare) {
  y[__builtin_amdgcn_workgroup_size_x()] = n > 0 ? global_helper(n) : *spare;
}
"""
QUICK = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def text():
    return clang(SMALL, "gfx942 -O2 -g -cl-kernel-arg-info", "cl")


def test_interface_functions_and_data(text):
    listing = read_amdgpu(text, "small.s")
    kernel = listing.kernels["v_fill"]
    assert (listing.vendor, listing.target, listing.notes) == ("amd", "gfx942", ())
    assert kernel.parameters == (
        Parameter("y", "global_buffer", 8, 0),
        Parameter("n", "by_value", 1, 8),
        Parameter("spare", "dynamic_shared_pointer", 4, 12),
    )
    assert kernel.directives[".hidden_block_count_x"] == "16"
    assert kernel.directives[".hidden_group_size_x"] == "28"
    assert kernel.max_threads == 256
    assert listing.functions["global_helper"].instructions[-1].opcode == "s_setpc_b64"
    [table] = listing.variables
    assert (table.name, table.space) == ("table", "const")
    assert np.frombuffer(table.content, np.int16).tolist() == [1, -2, 3]
    lines = text.split("\n")
    assert all(lines[each.line - 1].split()[0] == each.opcode for each in kernel.instructions)


@pytest.mark.parametrize("build", ["gfx90a -O0", "gfx942 -O3"])
def test_resources_agree_with_the_assembler(build):
    """It resolves the symbols and expressions in descriptors for itself."""
    listing = compiled(PROGRAMS, build)
    command = [tool("llvm-mc-22"), "-triple=amdgcn-amd-amdhsa", f"-mcpu={listing.target}", "-filetype=obj"]
    code = subprocess.run(command, input=listing.tidy.encode(), capture_output=True, check=True).stdout
    for kernel in listing.kernels.values():
        sizes = [kernel.resources.shared_bytes, kernel.resources.scratch_bytes]
        start = np.array([*sizes, kernel.directives[".amdhsa_kernarg_size"]], np.uint32).tobytes() + bytes(32)
        granules = [int.from_bytes(code[at.end() + 4 :][:1]) & 63 for at in re.finditer(re.escape(start), code)]
        assert (int(kernel.directives[".amdhsa_next_free_vgpr"]) - 1) // 8 in granules
    assert listing.kernels["spill"].resources.spills > 0


def test_what_llvmlite_writes_reads_and_runs():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("amdgcn-amd-amdhsa").create_target_machine(cpu="gfx942")
    module = llvm.parse_assembly(
        """target triple = "amdgcn-amd-amdhsa"
        define amdgpu_kernel void @fill(ptr addrspace(1) %y, i16 %n) {
          store i16 %n, ptr addrspace(1) %y
          ret void
        }"""
    )
    listing, y = read_amdgpu(machine.emit_assembly(module), "fill.s"), np.zeros(2, np.int16)
    assert [each.name for each in listing.kernels["fill"].parameters] == ["y", "n"]
    run(listing, "fill", y, np.int16(-7))
    assert y.tolist() == [-7, 0]


def test_debug_lines_change_no_code():
    plain, debug = (compiled(SMALL, f"gfx950 -O0 {flag}", "cl") for flag in ("", "-gline-tables-only"))
    assert plain == debug


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: read_amdgpu(text, "").tidy,
        lambda text: "\ufeff" + text.replace("\n", " \t\r\n"),
        lambda text: " ".join(text.split()) + "\n",
    ],
    ids=["tidy", "windows", "one line"],
)
def test_other_layouts_read_the_same(text, resave):
    assert read_amdgpu(resave(text), "other.s") == read_amdgpu(text, "small.s")


def test_spellings_by_hand():
    listing = assembled(
        """buffer_load_dword v[3:3], v[ 1 ], s[4 : 7], 0 ,offen offset:2 * 4, glc // one
        /* two
        lines */ again: s_waitcnt vmcnt(0) & lgkmcnt(1)
        # s_nop 0
        v_sub_f32 v1 v2, -|v3|
        unused: s_cbranch_scc0 again
        count = 3""",
        next_free_sgpr="count * 8",
    )
    kernel = listing.kernels["k"]
    assert kernel.body[:5] == (
        Instruction("buffer_load_dword", ("v3", "v1", "s[4:7]", "0"), 1, "", ("offen", "offset:2*4", "glc")),
        Label("again", 3),
        Instruction("s_waitcnt", (), 3, "", ("vmcnt(0)", "lgkmcnt(1)")),
        Instruction("v_sub_f32", ("v1", "v2", "-|v3|"), 5),
        Instruction("s_cbranch_scc0", ("again",), 6),
    )
    assert [each.line for each in kernel.body[:5]] == [1, 3, 3, 5, 6]
    assert kernel.directives[".amdhsa_next_free_sgpr"] == "24"


@pytest.mark.parametrize(
    "expression",
    ["1+2&4", "-7/2*3%4", "1<<4|3", "~0>>60", "(3>2)+!5", "010+0x10", "max(1,5,3)", "or(0,4)", "or(1,2)&3",
     "alignto(9,4)", "totalnumvgprs(3,5)", "totalnumvgprs(0,5)",
     "max(9+extrasgprs(1,0,0),1,0)-extrasgprs(1,0,0)", "1||0&&0"],
)  # fmt: skip
def test_expressions_agree_with_the_assembler(expression):
    command = [tool("llvm-mc-22"), "-triple=amdgcn-amd-amdhsa", "-mcpu=gfx942"]
    done = subprocess.run(command, input=f".long {expression}", capture_output=True, text=True, check=True)
    assert evaluate(expression, {}.__getitem__) == int(done.stdout.split()[-1])


@pytest.mark.parametrize(
    ("body", "problem", "line"),
    [
        ("s_nop 0\nv_mov_b32 v[1:2, 0", "`[` has no partner", 2),
        ("v_add_f32 v1, v2,", "missing after the last comma", 1),
        ("v_add_f32 v1,, v2", "missing before a comma", 1),
        ("s_nop 0\nhello there", "`hello` is not an instruction", 2),
        ("s_branch .LBB0_9", "no label `.LBB0_9`", 1),
        ("a:\na:", "`a` is defined twice", 2),
        (".rept 4", "does not expand `.rept`", 1),
        (".size k, 0", "in no function", 2),
        ('.amdgcn_target "amdgcn-amd-amdhsa--gfx1100"', "not a chip of the gfx9 family", 1),
        ('.type x,@object\nx: .ascii "a\\"', "the string is not closed", 2),
        (".type x,@object\nx: .zero 1<<40", "over the limit", 2),
    ],
)
def test_malformed_text(body, problem, line):
    with pytest.raises(KgenError, match=re.escape(problem)) as caught:
        assembled(body)
    assert str(caught.value.place) == f"test.s:{line}"


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("vgpr 72", "vgpr lost", "`lost` is never given a value"),
        ("vgpr 72", "vgpr 7 2", "not an expression"),
        ("vgpr 72", "vgpr 1/0", "has no value"),
        (".end_amdhsa_kernel", "", "descriptor is still open"),
        ("k.kd", "other.kd", "`k` has no metadata"),
        (".size: 8, ", "", "the metadata lacks `.size`"),
        (" }", "", "bracket in the metadata is not closed"),
        ("    .args", "   .args", "indented wrongly"),
    ],
)
def test_malformed_descriptors_and_metadata(old, new, problem):
    with pytest.raises(KgenError, match=re.escape(problem)) as caught:
        read_amdgpu(assembly("s_nop 0").replace(old, new), "test.s")
    assert caught.value.place.line > 2


@QUICK
@given(st.data(), st.booleans())
def test_a_listing_cut_anywhere_is_refused(text, data, one_line):
    text = " ".join(text.split()) if one_line else text
    end = data.draw(st.integers(0, text.index(".end_amdgpu_metadata") + len(".end_amdgpu_metadat")))
    with pytest.raises(KgenError) as caught:
        read_amdgpu(text[:end], "cut.s")
    assert caught.value.place.file == "cut.s"


registers = st.builds("{}{}".format, st.sampled_from("vsa"), st.integers(0, 99))
ranges = st.builds(lambda file, first, more: f"{file}[{first}:{first + more}]", st.sampled_from("vsa"),
                   st.integers(0, 90), st.integers(1, 7))  # fmt: skip
operands = st.one_of(
    registers,
    ranges,
    st.builds(str.format, st.sampled_from(["-{}", "|{}|", "-|{}|", "sext({})"]), registers),
    st.integers(-16, 64).map(str),
    st.integers(65, 2**32 - 1).map(hex),
    st.sampled_from(["vcc", "off", "-0.5", "flat_scratch_lo", "hwreg(HW_REG_MODE,4,2)", "x@rel32@lo+4"]),
)
modifiers = st.sampled_from(["glc", "clamp", "offset:-16", "op_sel:[0,1]", "dst_sel:WORD_1", "vmcnt(3)"])
instructions = st.builds(
    Instruction,
    st.sampled_from(["v_add_f32_e64", "s_mov_b32", "ds_read_b32", "global_load_dword", "matrix_load_64x16_b8"]),
    st.lists(operands, max_size=4).map(tuple),
    st.just(0),
    modifiers=st.lists(modifiers, max_size=3).map(tuple),
)
layouts = st.tuples(
    st.sampled_from([",", ", ", " ,\t"]),
    st.sampled_from(["", " ; in Loop: Header=BB0_1 Depth=1", "\n.Ltmp{}:", "\n# s_nop 0", "\n;v_nop", "\n.loc 1 2 3"]),
)


@QUICK
@given(st.lists(st.tuples(instructions, layouts), max_size=12))
def test_round_trip(statements):
    lines = [
        f"\t{each.opcode} {comma.join(each.operands)} {' '.join(each.modifiers)}{after.format(number)}"
        for number, (each, (comma, after)) in enumerate(statements)
    ]
    listing = assembled("\n".join(lines))
    assert listing.kernels["k"].instructions[:-1] == [each for each, _ in statements]
    again = read_amdgpu(listing.tidy, "again.s")
    assert (again, again.tidy) == (listing, listing.tidy)
    code, start, _ = assembly("\n".join(lines)).partition(".amdgpu_metadata")
    flattened = read_amdgpu(
        " ".join(f".type k,@function {code} {start} amdhsa.kernels: - .symbol: k.kd .end_amdgpu_metadata".split()),
        "",
    )
    assert flattened.kernels["k"].body == listing.kernels["k"].body
