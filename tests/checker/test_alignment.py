import random
import re
import subprocess

import pytest

from kgen.diff import subsequence
from kgen.diff.subsequence import common_subsequence
from kgen.listing.read import read_listing
from tests.checker.listings import AMD, PTX, changed_lines, diff, edited
from tests.support import references, tool


def longest(a, b):
    row = [0] * (len(b) + 1)
    for item in a:
        above = row[:]
        for j, other in enumerate(b):
            row[j + 1] = above[j] + 1 if item == other else max(row[j], above[j + 1])
    return row[-1]


def checked_pairs(a, b):
    pairs = common_subsequence(a, b)
    assert all(a[i] == b[j] for i, j in pairs)
    assert all(list(side) == sorted(set(side)) for side in zip(*pairs, strict=True))
    return pairs


def test_the_common_subsequence_is_longest():
    draw = random.Random(0)
    for _ in range(300):
        a, b = (draw.choices("abcd", k=draw.randrange(40)) for _ in range(2))
        assert len(checked_pairs(a, b)) == longest(a, b)


def test_windows_lose_nothing_to_scattered_edits(monkeypatch):
    monkeypatch.setattr(subsequence, "WINDOW", 64)
    a = list(range(2000))
    b = [item for item in a if item % 97] + [-1]
    b[500:500] = [-1] * 20
    assert len(checked_pairs(a, b)) == len(set(a) & set(b))
    assert checked_pairs(a, [-1] * 500) == []


def chain(count):
    """Instructions of one shape, so that only their registers tell where one was inserted."""
    loads = [f"ld.global.f32 %f{100 + k}, [%rd1+{4 * k + 4}];" for k in range(count)]
    return loads, [f"fma.rn.f32 %f{k + 1}, %f{100 + k}, %f{100 + k}, %f{k};" for k in range(count)]


@pytest.mark.parametrize("position", range(7))
def test_an_insertion_among_its_like_is_one_line(position):
    def kernel(lines):
        body = "\n".join([*lines, "st.global.f32 [%rd1], %f6;"])
        return f".version 8.0\n.target sm_80\n.entry k()\n{{\n.reg .f32 %f<999>;\n.reg .b64 %rd1;\n{body}\n}}"

    loads, sums = chain(6)
    longer = kernel([*loads, *sums[:position], "fma.rn.f32 %f50, %f100, %f101, %f102;", *sums[position:]])
    renumbered = re.sub(r"%f(\d+)", lambda register: f"%f{int(register[1]) + 1}", longer)
    [result] = diff(kernel([*loads, *sums]), renumbered).kernels
    assert changed_lines(result) == ["+fma.rn.f32 %f51, %f101, %f102, %f103;"]


def test_a_changed_operand_is_one_pair_of_lines():
    result = diff(PTX, edited(PTX, "%r5, %r1, -4", "%r5, %r2, -4")).kernels[1]
    assert changed_lines(result) == ["-mad.lo.s32 %r5, %r1, -4, %r3;", "+mad.lo.s32 %r5, %r2, -4, %r3;"]


def test_the_lines_shown_are_those_that_were_edited():
    step = "add.s32 %r0, %r1, 1;"
    uses = ["%r4, %r1", "%r4, %r0", "%r5, %r1", "%r5, %r0", "u32 %rd2, %r1", "u32 %rd2, %r0"]
    lines = changed_lines(diff(PTX, edited(PTX, "%r1, %tid.x;", f"%r1, %tid.x;\n{step}", *uses)).kernels[1])
    assert f"+{step}" in lines
    assert len(lines) == 7 and not any("%tid" in line for line in lines)


def test_registers_reallocated_value_by_value_are_not_shown():
    def with_sums(registers, extra=""):
        lines = [f"v_add_f32 v{at}, {k}, v6\nds_write_b32 v2, v{at} offset:{k}" for k, at in enumerate(registers)]
        return edited(AMD, "\ts_endpgm", "\n".join([extra, *lines, "s_endpgm"]))

    [result] = diff(with_sums([8, 8, 8, 9, 9, 9]), with_sums([8, 9, 10, 8, 9, 10], "s_nop 0")).kernels
    assert changed_lines(result) == ["+s_nop 0"]


SOURCE = """
extern "C" __attribute__((global)) void k(float *x, float *y, int n) {
    float total = x[n];
    EXTRA
    #pragma unroll
    for (int i = 0; i < 12; i++) total = total * x[i] + x[i + 20];
    y[n] = total;
}
"""


@pytest.mark.parametrize("compiler", ["nvcc", "clang-22"])
def test_a_compilers_renumbering_is_not_shown(compiler, tmp_path):
    flags = {
        "nvcc": ["-ptx"],
        "clang-22": ["-S", "-O2", "--cuda-device-only", "--cuda-gpu-arch=sm_80", "-nocudainc", "-nocudalib"],
    }
    texts = []
    for extra in ("", 'float clock; asm volatile("mov.f32 %0, 0f3F800000;" : "=f"(clock));'):
        (tmp_path / "k.cu").write_text(SOURCE.replace("EXTRA", extra))
        subprocess.run([tool(compiler), *flags[compiler], "k.cu", "-o", "k.ptx"], cwd=tmp_path, check=True)
        texts.append((tmp_path / "k.ptx").read_text())
    assert len(set(texts[0].split("\n")) - set(texts[1].split("\n"))) > 20
    [line] = changed_lines(diff(*texts).kernels[0])
    assert line.startswith("+mov.f32")


def test_a_line_dropped_from_a_supplied_listing_is_one_line():
    draw = random.Random(1)
    for path in sorted(references().iterdir()):
        listing = read_listing(path)
        lines = listing.tidy.split("\n")
        del lines[draw.choice([at for at, line in enumerate(lines) if re.match(r"\t(v_|add|ld\.)", line)])]
        shown = [line for kernel in diff(listing.tidy, "\n".join(lines)).kernels for line in changed_lines(kernel)]
        assert [line[0] for line in shown] == ["-"]
