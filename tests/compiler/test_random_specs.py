"""Random specs give the float64 answer on both vendors, and that answer is what plain NumPy makes of them."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kgen
from kgen.check.answer import answer
from kgen.check.data import Dice
from kgen.spec.read import read_spec

DIMS = ("a", "b", "c")
UNARY = {"-": np.negative, "abs": np.abs, "tanh": np.tanh, "sin": np.sin, "sigmoid": lambda x: 1 / (1 + np.exp(-x))}
BINARY = {"{} + {}": np.add, "{} - {}": np.subtract, "{} * {}": np.multiply, "maximum({}, {})": np.maximum}
BINARY["{} / (1 + abs({}))"] = lambda x, y: x / (1 + np.abs(y))
BINARY["where(index(b) % 3 == 1, {}, {})"] = None


@dataclass(frozen=True)
class Term:
    text: str
    dims: frozenset
    value: np.ndarray  # With an axis for each of DIMS.


def on_all_axes(array, dims):
    in_order = np.transpose(array, np.argsort([DIMS.index(dim) for dim in dims]).astype(int))
    return np.expand_dims(in_order, tuple(axis for axis, dim in enumerate(DIMS) if dim not in dims))


def some_of(draw, dims, least=0):
    return draw(st.permutations(sorted(dims)))[: draw(st.integers(least, len(dims)))]


def combine(draw, terms, sizes):
    x, y = draw(st.sampled_from(terms[::-1])), draw(st.sampled_from(terms))
    kind = draw(st.sampled_from(["binary", "reduce", "binary", "unary"]))
    if kind == "reduce" and x.dims:
        name, over = draw(st.sampled_from(["sum", "mean", "max", "min", "var"])), some_of(draw, x.dims, 1)
        value = getattr(np, name)(x.value, tuple(map(DIMS.index, over)), keepdims=True)
        return Term(f"{name}({x.text}, {', '.join(over)})", x.dims - set(over), value)
    if kind == "unary":
        name = draw(st.sampled_from(list(UNARY)))
        return Term(f"{name}({x.text})", x.dims, UNARY[name](x.value))
    form = draw(st.sampled_from(list(BINARY)))
    if BINARY[form] is None:
        chosen = on_all_axes(np.arange(sizes["b"]) % 3 == 1, "b")
        return Term(form.format(x.text, y.text), x.dims | y.dims | {"b"}, np.where(chosen, x.value, y.value))
    return Term(form.format(x.text, y.text), x.dims | y.dims, BINARY[form](x.value, y.value))


@settings(max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_random_spec(data):
    draw, dice = data.draw, Dice("random specs")
    sizes = dict(
        zip(
            draw(st.permutations(DIMS)),
            map(draw, map(st.sampled_from, ([8, 3, 1], [5, 16], [264, 33, 700]))),
            strict=True,
        )
    )
    types = st.sampled_from(["f32", "bf16", "f16", "f64"])
    declared, inputs, terms = {}, {}, []
    for name in ("x", "y", "z"):
        dims, dtype = some_of(draw, DIMS, 3 if name == "x" else 0), draw(types)
        declared[name] = (dtype, dims)
        inputs[name] = dice.array([sizes[dim] for dim in dims], dtype, "signed")
        terms.append(Term(name, frozenset(dims), on_all_axes(inputs[name].astype(np.float64), dims)))
    lines = []
    for number in range(draw(st.integers(2, 7))):
        term = combine(draw, terms, sizes)
        lines.append(f"t{number} = {term.text}")
        terms.append(Term(f"t{number}", term.dims, term.value))
    # The last value goes to a new array, and another back into x.
    results = {"u": terms[-1]} | ({"x": draw(st.sampled_from(terms[3:]))} if draw(st.booleans()) else {})
    declared["u"] = (draw(types), draw(st.permutations(sorted(terms[-1].dims | set(some_of(draw, DIMS))))))
    lines += [f"{name} = {term.text}" for name, term in results.items()]

    def table(names):
        return ", ".join(f'{name} = "{declared[name][0]}[{", ".join(declared[name][1])}]"' for name in names)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "random.toml")
        signature = f"inputs = {{ {table(inputs)} }}\noutputs = {{ {table(results)} }}"
        path.write_text(f'[kernel.k]\n{signature}\ncompute = "{"; ".join(lines)}"')
        expected = answer(read_spec(path).kernels[0].computation, inputs, sizes)
        operations = [kgen.load(path, target=target).k for target in ("sm_90a", "gfx942")]
    for name, term in results.items():
        ours = on_all_axes(expected[name].value, declared[name][1])
        rounding = {"f16": 1e-3, "bf16": 4e-3}.get(declared[name][0], 1e-7)
        finite = np.isfinite(ours)  # An f16 may overflow.
        np.testing.assert_allclose(ours[finite], np.broadcast_to(term.value, ours.shape)[finite], rounding, 1e-7)
    for operation in operations:
        found = operation(**{name: array.copy() for name, array in inputs.items()})
        for name, result in zip(results, found if len(results) > 1 else [found], strict=True):
            with np.errstate(all="ignore"):
                assert expected[name].admits(result).all(), name
