"""Small programs in the kernel language, run in both vendors' emulators."""

import re
import textwrap

import numpy as np
import pytest

from kgen.case import Buffer, Case, Pointer, Step, Struct
from kgen.emulator.device import Emulator
from kgen.lang.builtins import BUILTINS
from kgen.lang.llvm import compile_module
from kgen.lang.lower import lower
from kgen.lang.render import Templates
from kgen.listing.read import parse_listing
from kgen.spec.own_template import TemplateFolders
from kgen.targets import TARGETS
from tests.support import ROOT

THREADS = 128
X = np.arange(THREADS, dtype=np.int32) * 7 - 300


@pytest.fixture(params=["sm_80", "gfx942"])
def run(request, tmp_path):
    """Runs a kernel's body with `value` set to the thread's element of X, and returns what it leaves in `result`."""

    def run(body, extra="", argument=None, shared_bytes=0):
        (tmp_path / "main.j2").write_text(
            '{% include "lib/prelude.j2" %}\n{% include "lib/team.j2" %}\n'
            f"@kernel(threads={THREADS})\ndef main(x: Const[i32], y: Ptr[i32]{extra}):\n    value = x[thread.x]\n"
            f"{textwrap.indent(textwrap.dedent(body), '    ')}\n    y[thread.x] = result\n"
        )
        target = TARGETS[request.param]
        source = Templates(TemplateFolders(tmp_path, tmp_path)).render("main.j2", {"target": target})
        assembly = compile_module([lower(source, "main", target)], target).text
        step = Step(
            "main", (1, 1, 1), (THREADS, 1, 1), (Pointer("x"), Pointer("y"), *[argument] * bool(extra)), shared_bytes
        )
        case = Case({"x": Buffer(X), "y": Buffer(np.zeros_like(X))}, (step,))
        return case.run(parse_listing(assembly, "main"), Emulator())["y"].tolist()

    return run


# These are Python too, which gives the expected values.
PYTHON = {
    "floor division": "result = value // 7 + value % -5 * 100 + value // 8 * 3 + value % 4",
    "branches": """
        if value < -100:
            result = 1
        elif value > 100 and not value & 1 == 1:
            result = value
        else:
            result = 3 if 0 < value <= 50 or value == -6 else -value
    """,
    "loops with break and continue": """
        result, a = 0, 1
        for i in range(value & 15, -3, -2):
            if i == 4:
                continue
            while True:
                a = a * 3 % 1009
                if a & 3 == 1 or a > 900:
                    break
            result += a * i
            if result > 9000:
                break
    """,
    "an unrolled loop that ends early": """
        result = 0
        for step in (3, 5, 11):
            if value % step == 0:
                break
            result += step
    """,
    "tuples through loops": """
        pair = (1, (value, 2))
        for i in range(value & 3):
            pair = (pair[1][0], (pair[0] + pair[1][1], i))
        a, (b, c) = pair
        result = a * 100 + b * 10 + c
    """,
    "closures, defaults and early returns": """
        def clamped(low, high=200):
            def apply(v):
                if v < low:
                    return low
                for i in range(3):
                    if v > high + i:
                        return high - i
                return v
            return apply
        total = lambda first, *rest: first + (total(*rest) if len(rest) else 0)
        result = total(*[clamped(-50 * k, high=90)(value) for k in (1, 2, 3) if k != 2])
    """,
}


@pytest.mark.parametrize("name", PYTHON)
def test_it_means_what_python_means(run, name):
    def in_python(value):
        exec(textwrap.dedent(PYTHON[name]), scope := {"value": value})
        return scope["result"]

    assert run(PYTHON[name]) == [in_python(int(value)) for value in X]


def test_vectors(run):
    body = """
        four = load(x + thread.x // 4 * 4, 4)
        halves = bitcast(where(four > 0, four, i32(ramp(0, 2, 4))), u16)
        result = i32(halves[2 * 3]) + lanewise(max, four, value)[1]
    """
    fours = X.reshape(-1, 4).repeat(4, 0)
    assert run(body) == (np.where(fours[:, 3] > 0, fours[:, 3], 6) + np.maximum(fours[:, 1], X)).tolist()


def test_arrays(run):
    body = """
        mine, ours, squares = registers(i32, 3), dynamic_shared(i32), table(i32, [i * i for i in range(4)])
        for i in unroll(len(mine)):
            mine[i] = value * i
        ours[thread.x] = mine[2]
        barrier()
        result = ours[127 - thread.x] + squares[thread.x % 4]
    """
    assert run(body, shared_bytes=4 * THREADS) == (2 * X[::-1] + (np.arange(THREADS) % 4) ** 2).tolist()


def test_assembly_over_a_register_array(run):
    body = """
        pair = registers(i32, 2)
        pair[0], pair[1] = value, 5
        {% if target.vendor == "nvidia" %}
        text = "{ .reg .b64 t; mov.b64 t, {$pair}; shl.b64 t, t, $by; mov.b64 {$pair}, t; add.s32 $sum, $a, $a; }"
        total = asm(text, by=32, sum=out(i32), pair=inout(pair), a=value)
        {% else %}
        text = "v_swap_b32 $pair\\nv_add_u32 $sum, $a, $a"
        total = asm(text, sum=out(i32, "{v20}"), pair=inout(pair), a=pin(value, "{v21}"))
        {% endif %}
        result = pair[1] + total
    """
    assert run(body) == (3 * X).tolist()


def test_a_struct_parameter(run):
    block = Struct(24, {4: np.int32(11), 16: Pointer("x", 8)})
    body = "result = view(given + 4, i32)[0] + pointer(view(given + 16, u64)[0], Ptr[i32])[1]"
    assert run(body, ", given: Struct(24)", block) == [11 + X[3]] * THREADS


def test_the_reduction_ladder(run):
    body = """
        total, least = block_fold(together(Sum(i32), Min(i64)), (value, i64(value) << 32))
        result = total + i32(least >> 32)
    """
    assert run(body) == [X.sum() + X.min()] * THREADS


def test_division_by_a_host_s_reciprocal(run):
    index = lambda value: (value + 300) * (2**52 + 12345)  # noqa: E731
    for size in (1, 3, 2**31 + 11, 2**61 - 1):
        body = f"""
            quotient, rest = divide((i64(value) + 300) * (2**52 + 12345), (opaque(i64({size})), {(2**63 - 1) // size}))
            result = i32((quotient ^ rest) % 1000003)
        """
        assert run(body) == [(index(value) // size ^ index(value) % size) % 1000003 for value in X.tolist()]


def test_division_in_32_bits(run):
    """The indices are the greatest that it takes, and those on both sides of the last multiple of the size."""
    for size in (1, 7, 49, 2**16, 2**30 + 1, 2**31 - 1, 2**31):
        edge = max(64, min((2**31 - 1) // size * size, 2**31 - 64))
        body = f"""
            index = u32(where(thread.x % 2 == 0, 2**31 - 1 - thread.x, {edge - 64} + thread.x))
            quotient, rest = divide(index, (opaque(i64({size})), opaque(i64({(2**63 - 1) // size}))))
            result = i32(quotient ^ rest)
        """
        indices = [edge - 64 + thread if thread % 2 else 2**31 - 1 - thread for thread in range(THREADS)]
        assert run(body) == [index // size ^ index % size for index in indices]


def test_the_docs_list_every_built_in(request):
    """`pytest --update` rewrites the table from the docstrings."""
    path = ROOT / "docs/templates.md"
    rows = []
    for name, builtin in sorted(BUILTINS.items(), key=lambda item: item[0].lower()):
        parameters = [str(each.replace(annotation=each.empty)) for each in builtin.signature.parameters.values()][1:]
        rows.append(f"| `{name}({', '.join(parameters)})` | {' '.join(builtin.implementation.__doc__.split())} |\n")
    table = "| Built-in | Does |\n|---|---|\n" + "".join(rows)
    if request.config.getoption("--update"):
        path.write_text(re.sub(r"\| Built-in \| Does \|\n(\|.*\n)*", lambda _: table, path.read_text()))
    assert table in path.read_text()
