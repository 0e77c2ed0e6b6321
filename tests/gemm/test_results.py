"""Calls as a user makes them, in the emulator, against NumPy."""

from functools import cache

import ml_dtypes
import numpy as np
import pytest

import kgen
from kgen.packing import Packing
from tests.gemm.specs import TERNARY, aligned, operands, relative_error, write_spec
from tests.support import ROOT

# With each, the rows of activations that lead to another path.
PATHS = [
    ("sm_90a", 1),
    ("sm_90a", 2),
    ("sm_90a", 7),
    ("sm_90a", 20),
    ("sm_90a", 100),
    ("sm_70", 1),
    ("sm_70", 5),
    ("gfx942", 9),
]


@cache
def ternary_gemm(target):
    return kgen.load(ROOT / "specs/ternary_gemm.toml", target=target).ternary_gemm


@pytest.mark.parametrize(("target", "m"), PATHS)
def test_f32_has_f32_accuracy_and_keeps_what_is_not_finite(target, m):
    a, w, scales = operands(TERNARY, m, 4096, 24)
    a[::2] *= 10 ** np.random.default_rng(1).uniform(-6, 4, a[::2].shape).astype(np.float32)
    exact = a.astype(np.float64) @ TERNARY.weights(w, scales).T
    a[2:5, 1000] = [np.nan, np.inf, -np.inf][: len(a[2:5])]
    c = ternary_gemm(target)(a, w, scales)
    assert not np.isfinite(c[2:5]).any()
    assert max(relative_error(c[row], exact[row]) for row in range(m) if row not in (2, 3, 4)) < 1e-6


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_one_call_takes_each_type(dtype):
    a, w, scales = operands(TERNARY, 3, 128, 20, dtype)
    c = ternary_gemm("sm_89")(a, w, scales)
    assert c.dtype == dtype
    assert relative_error(c, a.astype(np.float64) @ TERNARY.weights(w, scales).T) < ml_dtypes.finfo(dtype).eps / 2


def test_tiny_scales_survive_f16():
    a, w, scales = operands(TERNARY, 20, 64, 8)
    a *= np.float32(1e20)
    scales *= np.float32(1e-25)
    exact = a.astype(np.float64) @ TERNARY.weights(w, scales).T
    assert relative_error(ternary_gemm("sm_90a")(a, w, scales), exact) < 1e-6


def test_large_bf16_activations_do_not_overflow():
    a, w, scales = operands(TERNARY, 3, 64, 8, ml_dtypes.bfloat16)
    a *= ml_dtypes.bfloat16(1e35)
    exact = a.astype(np.float64) @ TERNARY.weights(w, scales).T
    assert relative_error(ternary_gemm("sm_90a")(a, w, scales), exact) < 2**-8


def test_a_k_longer_than_shared_memory():
    a, w, scales = operands(TERNARY, 8, 2368, 3)
    exact = a.astype(np.float64) @ TERNARY.weights(w, scales).T
    for target in ("sm_89", "gfx942"):
        assert relative_error(ternary_gemm(target)(a, w, scales), exact) < 1e-6


@pytest.mark.parametrize(("m", "k", "n"), [(0, 64, 3), (2, 0, 3), (2, 64, 0), (20, 64, 0)])
def test_empty_sizes(m, k, n):
    assert np.array_equal(ternary_gemm("sm_90a")(*operands(TERNARY, m, k, n)), np.zeros((m, n)))


@pytest.mark.parametrize(("k", "message"), [(66, "a multiple of 4, but k = 66"), (68, "4 times bytes, but k = 68")])
def test_no_column_is_dropped(k, message):
    _, w, scales = operands(TERNARY, 1, 64, 3)
    with pytest.raises(kgen.ArgumentError, match=message):
        ternary_gemm("sm_89")(np.ones((1, k), np.float32), w, scales)


@pytest.mark.parametrize(("k", "n"), [(1024, 9), (1024, 12), (64, 12)])
def test_an_epilogue_may_add_into_its_output(tmp_path, k, n):
    inputs = ', bias = "f32[n]", gain = "f32 = 2", c = "f32[m, n]"'
    spec = write_spec(
        tmp_path, TERNARY, inputs=inputs, compute="c += gain * tanh(product / 16 + bias) + index(m) - index(n)"
    )
    a, w, scales = operands(TERNARY, 20, k, n)
    bias, c = aligned(np.linspace(-1, 1, n, dtype=np.float32)), aligned(np.ones((20, n), np.float32))
    exact = 1 + 2 * np.tanh(a.astype(np.float64) @ TERNARY.weights(w, scales).T / 16 + bias)
    exact += np.arange(20)[:, None] - np.arange(n)
    kgen.load(spec, target="sm_90a").gemm(a, w, scales, bias, c=c)
    assert relative_error(c, exact) < 1e-6


def test_the_int4_example():
    packing, random = Packing(4, range(-8, 8), scales="group", group=128), np.random.default_rng(2)
    values, scales = random.integers(-8, 8, (5, 256)), random.uniform(0, 0.02, (5, 2)).astype(np.float16)
    x, bias = random.standard_normal((3, 256)).astype(np.float16), np.arange(5, dtype=np.float16)
    ops = kgen.load(ROOT / "examples/int4.toml", target="gfx942")
    y = ops.int4_linear(aligned(x), aligned(packing.pack(values)), scales, bias)
    z = x.astype(np.float64) @ (values * scales.astype(np.float64).repeat(128, axis=1)).T + bias
    assert relative_error(y, z / (1 + np.exp(-z))) < 2**-11
