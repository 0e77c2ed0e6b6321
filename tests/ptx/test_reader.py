import struct
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kgen.errors import KgenError
from kgen.listing.model import Instruction, Label, Parameter
from kgen.listing.ptx import read_ptx
from tests.ptx import supplied
from tests.support import references, tool

HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"
SAMPLE = f"""// A comment; with a {{ brace
{HEADER}.file 1 "C://work/a;b.py"
.extern .shared .align 16 .b8 dynamic[];
.shared .align 8 .b8 tile[20];
.const .f32 halves[2][2] = {{{{0.5}}, {{0f3FC00000, -2.0}}}};
.func (.param .b32 result) helper(.param .b32 argument);
.func (.param .b32 result) helper(.param .b32 argument)
{{
	.local .align 4 .b8 depot[12];
	.reg .b32 %r<2>;
	ld.shared.b32 %r1, [tile];
	st.param.b32 [result+0], %r1;
	ret;
}}
.visible .entry sample(
	.param .u8 flag,
	.param .u64 .ptr .global .align 1 data,
	.param .align 16 .b8 block[24]
)
.reqntid 32, 4
{{
	.reg .pred %p<2>; .reg .b32 %r<9>; .reg .b64 %rd<2>;
	.shared .b8 own[3];
	.loc 1 7 2
	mov.u32 %r1, 0x0;  /* two
	lines */
	@!%p1 ld.global.L1::evict_last.v2.b32 {{ %r1, %r2 }}, [ %rd1 + 0 ];
$L__BB0_1:
	.pragma "nounroll";
	{{ .reg .pred p; wait: setp.eq.u32 p, %r1, 010; @p bra wait; }}
	{{ .reg .pred p; wait: setp.eq.u32 p, %r2, -1; @p bra $L__BB0_1; }}
	{{
	.param .b32 param0; .param .b32 retval0;
	call.uni (retval0),
	helper, ( param0 );
	}}
	ret;
}}
.section .debug_info {{ .b32 4 $L__info: .b8 1,2 }}
"""
seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def assemble(text, folder):
    (folder / "tidy.ptx").write_text(text)
    subprocess.run([tool("ptxas"), "-arch=sm_90", "tidy.ptx"], cwd=folder, check=True)


def test_statements_have_one_spelling_and_scopes_their_own_names():
    kernel = read_ptx(SAMPLE, "sample.ptx").kernels["sample"]
    assert kernel.body == (
        Instruction("mov.u32", ("%r1", "0"), 0),
        Instruction("ld.global.L1::evict_last.v2.b32", ("{%r1,%r2}", "[%rd1]"), 0, "!%p1"),
        Label("$L__BB0_1", 0),
        Label("wait$$1", 0),
        Instruction("setp.eq.u32", ("p$$1", "%r1", "8"), 0),
        Instruction("bra", ("wait$$1",), 0, "p$$1"),
        Label("wait$$2", 0),
        Instruction("setp.eq.u32", ("p$$2", "%r2", "-1"), 0),
        Instruction("bra", ("$L__BB0_1",), 0, "p$$2"),
        Instruction("call.uni", ("(retval0$$3)", "helper", "(param0$$3)"), 0),
        Instruction("ret", (), 0),
    )
    lines = SAMPLE.splitlines()
    assert all(each.opcode in lines[each.line - 1] for each in kernel.instructions)
    assert [kernel.registers.get(name) for name in ("%r2", "p$$2", "wait$$1")] == ["b32", "pred", None]


def test_interface_resources_and_variables(tmp_path):
    listing = read_ptx(SAMPLE, "sample.ptx")
    kernel = listing.kernels["sample"]
    assert (listing.vendor, listing.target, list(listing.functions)) == ("nvidia", "sm_90", ["helper"])
    assert kernel.parameters == (
        Parameter("flag", "u8", 1, 0),
        Parameter("data", "u64", 8, 8),
        Parameter("block", "b8[24]", 24, 16),
    )
    assert kernel.max_threads == 128
    assert kernel.directives == {".reqntid": "32,4", ".pragma 0 instructions after branch target 1": '"nounroll"'}
    assert kernel.resources.registers == {"b32": 2, "b64": 1, "pred": 3}
    assert (kernel.resources.shared_bytes, kernel.resources.scratch_bytes) == (8 + 20, 12)
    assert [variable.size for variable in listing.variables] == [0, 20, 16]
    assert listing.variables[2].content == struct.pack("<3f", 0.5, 1.5, -2)
    assert listing.notes == ("set aside debug information (`.file`, `.loc`, `.section`)",)
    assemble(listing.tidy, tmp_path)


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.replace("\n", "\r\n"),
        "\ufeff" + SAMPLE,
        SAMPLE.replace("\n", " \t\n"),
        SAMPLE.replace("\t", "\u00a0 "),
    ],
    ids=["CRLF", "BOM", "trailing blanks", "no-break spaces"],
)
def test_a_file_as_people_save_it(saved):
    listing, clean = read_ptx(saved, "saved"), read_ptx(SAMPLE, "clean")
    assert (listing, listing.tidy, listing.notes) == (clean, clean.tidy, clean.notes)


def test_a_page_header_and_a_foreign_type_are_each_noted_once():
    body = ".entry k() { .reg .f32 x; add.vf32 x, x, x; fma.rn.vf32 x, x, x, x; }"
    listing = read_ptx(f'a page /* "title\n1\n2\n{HEADER}{body}', "page.txt")
    assert listing == read_ptx(HEADER + body.replace("vf32", "f32"), "clean")
    assert listing.kernels["k"].line == 7
    assert listing.notes == (
        "set aside the 3 lines before `.version` (a page header or line numbers)",
        "read `.vf32` as `.f32` in 2 instructions",
    )


def test_supplied_listings(tmp_path):
    listings = supplied.listings(references())
    assert sorted(len(listing.kernels) for listing in listings) == [1, 5, 6, 10]
    assert sum(len(listing.notes) for listing in listings) == 2
    for listing in listings:
        assert read_ptx(listing.tidy, "tidy") == listing
        assemble(listing.tidy, tmp_path)


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        ("", 3, "ends before any kernel"),
        (".entry k() {\nret;\n", 5, "ends inside `k`"),
        (".entry k() {\nmov.u32 %r1,", 5, "ends in the middle"),
        (".entry k() {\nret; /* open", 5, "ends inside `k`"),
        (".entry k() {\nmov.u32 %r1, 1\nret;\n}", 5, "`,` or `;` is missing"),
        (".entry k() {\nret\nret;\n}", 5, "`,` or `;` is missing"),
        (".entry k() {\nld.u32 %r1, [%rd1;\n}", 5, "malformed"),
        (".entry k() {\nadd.u32 %r1, , 1;\n}", 5, "malformed"),
        (".entry k() {\nbra nowhere;\n}", 5, "no label `nowhere`"),
        (".entry k() {\n{ inner: }\nbra inner;\n}", 6, "no label `inner`"),
        (".entry k() {\nhere:\nhere:\n}", 6, "defined twice"),
        (".entry k() {}\n.entry k() {}", 5, "defined twice"),
        (".entry k() {\nret;\n.entry j() {}", 6, "lacks its closing"),
        (".entry k() {\n.reg .b33 x;\n}", 5, "no type"),
        (".entry k() {\n.reg .b32 x\n.reg .b32 y;\n}", 5, "`;` is missing"),
        (".entry k() {\n<<<<<<< ours\nret;\n}", 5, "not a PTX statement"),
        (".entry k(.param .u32) {}", 4, "malformed"),
        (".global .u8 few[1] = {1, 2};", 4, "more initial values"),
        (".entry k() {}\n}", 5, "outside any kernel"),
    ],
)
def test_bad_text_is_an_error_with_its_line(text, line, problem):
    with pytest.raises(KgenError) as caught:
        read_ptx(HEADER + text, "bad.ptx")
    assert problem in caught.value.problem
    assert str(caught.value.place) == f"bad.ptx:{line}"


def test_every_cut_through_a_kernel_is_an_error():
    for end in range(SAMPLE.index(".visible") + 1, SAMPLE.index("}\n.section") + 1):
        with pytest.raises(KgenError):
            read_ptx(SAMPLE[:end], "cut.ptx")


@seeded
@given(st.integers(0, len(SAMPLE)), st.integers(0, 9), st.text('{}[](),;:.@!%=<>-+"/* \n0x9a', max_size=3))
def test_damaged_text_is_read_or_refused(start, length, junk):
    try:
        listing = read_ptx(SAMPLE[:start] + junk + SAMPLE[start + length :], "damaged.ptx")
    except KgenError as error:
        assert error.place.file == "damaged.ptx"
    else:
        assert read_ptx(listing.tidy, "tidy") == listing


# Programs are drawn as lists of tokens, which can then be laid out in any way.
names = st.sampled_from(["%r0", "%r11", "x", "%tid.x", "tile"])
numbers = st.integers(0, 2**64 - 1).flatmap(lambda n: st.sampled_from([f"{n}", f"{n:#x}U", f"0{n:o}"]))
operands = st.one_of(
    st.tuples(names | numbers | st.just("0f3f800000")),
    st.tuples(st.just("["), names, st.just("+"), numbers, st.just("]")),
    st.tuples(st.just("{"), names, st.just(","), names, st.just("}")),
)
instructions = st.builds(
    lambda guard, opcode, listed: [
        *guard,
        opcode,
        *[part for each in listed for part in (",", *each)][1:],
        ";",
    ],
    st.sampled_from([(), ("@p",), ("@", "!", "p")]),
    st.sampled_from(["add.s32", "mul.vf32", "ld.shared::cta.v2.b32"]),
    st.lists(operands, max_size=4),
)
bodies = st.recursive(
    instructions,
    lambda inner: st.lists(inner, max_size=4).map(
        lambda parts: [
            *["{", ".reg", ".b32", "x", ",", "%r<12>", ";", "top", ":"],
            *[token for part in parts for token in part],
            *["bra", "top", ";", "}"],
        ]
    ),
    max_leaves=10,
)
gaps = st.sampled_from([" ", "\t", "\n", "\r\n", " // a; b {\n", " /* c;\n} */ ", "  "])


@seeded
@given(bodies, st.lists(gaps, min_size=1, max_size=7))
def test_layout_does_not_matter_and_tidy_text_reads_back(body, spacing):
    tokens = [*HEADER.split(), ".entry", "k", "(", ".param", ".u32", "n", ")", "{", *body, "}"]
    plain = read_ptx(" ".join(tokens), "plain")
    spaced = "".join(token + spacing[index % len(spacing)] for index, token in enumerate(tokens))
    assert len(plain.kernels["k"].instructions) == body.count(";") - body.count(".reg")
    assert read_ptx(spaced, "spaced") == plain
    again = read_ptx(plain.tidy, "tidy")
    assert (again, again.tidy, again.notes) == (plain, plain.tidy, ())
