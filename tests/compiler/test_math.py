"""Measures the math library against mpmath, over each function's whole range, and holds the docs to the bounds."""

import re

import mpmath as mp
import numpy as np
import pytest

from kgen.check.bounds import ulp
from kgen.dtypes import DTYPES
from kgen.spec.operations import FUNCTIONS
from tests.support import ROOT

mp.mp.prec = 120
EXACT = {
    **{
        name: getattr(mp, name)
        for name in ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf", "power")
    },
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "silu": lambda x: x / (1 + mp.exp(-x)),
    "gelu": lambda x: x / 2 * mp.erfc(-x / mp.sqrt(2)),
    "gelu_tanh": lambda x: x / (1 + mp.exp(-mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3))),
}
POSITIVE = ("sqrt", "rsqrt", "log", "power")
# Where each gets close to underflow, and arguments that lie very near a multiple of pi / 2.
TAILS = {"f32": {"gelu": 15, "gelu_tanh": 11, "*": 110}, "f64": {"gelu": 39, "gelu_tanh": 22, "*": 760}}
HARD = {"f32": [7.729179e28, 252.89821, 99998.97], "f64": [6381956970095103 * 2.0**797, 1e22, 14461176.67027838]}


def arguments(name, dtype):
    random, info = np.random.default_rng(1), np.finfo(DTYPES[dtype])
    anywhere = np.exp2(random.uniform(np.log2(float(info.smallest_subnormal)), info.maxexp - 0.01, 400))
    reach = TAILS[dtype].get(name, TAILS[dtype]["*"])
    if name not in (*POSITIVE, "sin", "cos", "log1p"):
        anywhere = anywhere[anywhere < 1e6]  # Beyond it mpmath is slow, and `test_limits` takes over.
    x = np.concatenate(
        [anywhere, random.uniform(0, 3, 400), random.uniform(0.7, 1, 300) * reach, random.uniform(0, reach, 200)]
    )
    x = np.concatenate([x, HARD[dtype] if name in ("sin", "cos") else []])
    x = x if name in POSITIVE else x * random.choice([-1, 1], x.size)
    x = (x[x > -1] if name == "log1p" else x).astype(DTYPES[dtype])
    x = x[x != 0]
    if name != "power":
        return [x]
    return [x, (random.uniform(-0.95, 0.9, x.size) * reach / np.log(x.astype(np.float64))).astype(DTYPES[dtype])]


def function(load, name, dtype, target):
    inputs = ["x", "p"][: FUNCTIONS[name].arity]
    declared = ", ".join(f'{each} = "{dtype}[n]"' for each in inputs)
    compute = f"y = {name}({', '.join(inputs)})"
    return load(
        f'[kernel.k]\ninputs = {{ {declared} }}\noutputs = {{ y = "{dtype}[n]" }}\ncompute = "{compute}"', target
    ).k


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize("name", EXACT)
def test_accuracy(load, name, dtype):
    operands = arguments(name, dtype)
    exact = [EXACT[name](*map(mp.mpf, map(float, values))) for values in zip(*operands, strict=True)]
    with np.errstate(over="ignore"):
        rounded = np.array([float(value) for value in exact]).astype(DTYPES[dtype])
    finite = np.isfinite(rounded)
    spacing = ulp(rounded.astype(np.float64), dtype)
    for target in ("sm_90a", "gfx942"):
        found = function(load, name, dtype, target)(*operands)
        np.testing.assert_array_equal(found[~finite], rounded[~finite])
        errors = [float(abs(mp.mpf(float(found[i])) - exact[i]) / spacing[i]) for i in np.flatnonzero(finite)]
        worst = int(np.argmax(errors))
        assert errors[worst] <= FUNCTIONS[name].ulp, (target, [operand[finite][worst] for operand in operands])


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize("name", EXACT)
def test_limits(load, name, dtype):
    largest = np.finfo(DTYPES[dtype]).max
    values = np.array(
        [0, -0.0, np.inf, -np.inf, np.nan, -1, 1, -2, -3, 0.5, largest, -largest, 1e20, -1e20], DTYPES[dtype]
    )
    operands = [side.ravel() for side in np.meshgrid(*[values] * FUNCTIONS[name].arity)]
    with np.errstate(all="ignore"):
        wanted = FUNCTIONS[name].exact(*(operand.astype(np.float64) for operand in operands)).astype(DTYPES[dtype])
    for target in ("sm_90a", "gfx942"):
        found = function(load, name, dtype, target)(*operands)
        np.testing.assert_allclose(found, wanted, rtol=16 * np.finfo(DTYPES[dtype]).eps)
        np.testing.assert_array_equal(np.signbit(found[wanted == 0]), np.signbit(wanted[wanted == 0]))


def test_the_docs_give_these_bounds():
    rows = re.findall(r"^\| `(\w+)` \| ([\d.]+) \|", (ROOT / "docs/math.md").read_text(), re.M)
    assert {name: float(bound) for name, bound in rows} == {name: FUNCTIONS[name].ulp for name in EXACT}
    assert {name for name, operation in FUNCTIONS.items() if operation.ulp > 0.5} <= set(EXACT)
