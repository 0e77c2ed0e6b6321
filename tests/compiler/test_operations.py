"""Shipped and example kernels, and the rules of `compute`, against NumPy that is written out here.

`kgen validate` shares the reading of a spec with the compiler. These tests do not.
"""

import math

import ml_dtypes
import numpy as np
import pytest

import kgen
from tests.support import ROOT

pytestmark = pytest.mark.parametrize("target", ["sm_90a", "gfx942"])
RANDOM = np.random.default_rng(0)


def randn(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def lstm(gates, c_prev):
    i, f, g, o = np.split(gates, 4, -1)
    c = sigmoid(f) * c_prev + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def peephole_lstm(gates, c_prev, peepholes):
    (i, f, g, o), (peep_i, peep_f, peep_o) = np.split(gates, 4, -1), np.split(peepholes, 3)
    c = sigmoid(f + peep_f * c_prev) * c_prev + sigmoid(i + peep_i * c_prev) * np.tanh(g)
    return sigmoid(o + peep_o * c) * np.tanh(c), c


def gru(gates_ih, gates_hh, h_prev):
    (r_ih, z_ih, n_ih), (r_hh, z_hh, n_hh) = np.split(gates_ih, 3, -1), np.split(gates_hh, 3, -1)
    z = sigmoid(z_ih + z_hh)
    return (1 - z) * np.tanh(n_ih + sigmoid(r_ih + r_hh) * n_hh) + z * h_prev


def rope(q, k, cos, sin, start):
    def rotated(x):
        a, b = np.split(x, 2, -1)
        c, s = (table[start : start + x.shape[2], : a.shape[-1]] for table in (cos, sin))
        return np.concatenate([a * c - b * s, a * s + b * c], -1)

    return rotated(q), rotated(k)


def adam(param, grad, m, v, step):
    beta1, beta2 = float(np.float32(0.9)), float(np.float32(0.999))
    m, v = beta1 * m + (1 - beta1) * grad, beta2 * v + (1 - beta2) * grad**2
    return param - 1e-3 * (m / (1 - beta1**step)) / (np.sqrt(v / (1 - beta2**step)) + 1e-8), m, v


def geglu(x):
    value, gate = np.split(x, 2, -1)
    return value * gate * (1 + np.vectorize(math.erf)(gate / math.sqrt(2))) / 2


def layer_norm(x, weight, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias


def chain_rules(y, p):
    return -y / p, p[:, :, None] * (np.eye(p.shape[1]) - p[:, None, :])


KERNELS = [
    (
        "specs/transformer",
        "rms_norm",
        [(3, 770), (770,)],
        lambda x, w: x / np.sqrt((x * x).mean(1)[:, None] + 1e-6) * w,
    ),
    ("specs/transformer", "softmax", [(5, 1000)], softmax),
    ("specs/transformer", "rope", [(2, 4, 3, 16), (2, 1, 3, 16), (9, 16), (9, 16), 6], rope),
    ("specs/transformer", "silu_mul", [(999,), (999,)], lambda gate, up: gate * sigmoid(gate) * up),
    ("specs/rnn", "lstm_gates", [(3, 48), (3, 12)], lstm),
    ("specs/rnn", "gru_gates", [(3, 21), (3, 21), (3, 7)], gru),
    ("specs/rnn", "batchnorm_stats", [(5, 3, 28)], lambda x: (x.sum((0, 2)), (x * x).sum((0, 2)))),
    ("specs/mlp", "chain_rules", [(3, 8), (3, 8)], chain_rules),
    ("specs/mlp", "weight_bias_derivative", [(4, 12), (300, 12)], lambda w, z: (w / 300, z.mean(0))),
    ("examples/layer_norm", "layer_norm", [(4, 600), (600,), (600,)], layer_norm),
    ("examples/log_softmax", "log_softmax", [(4, 33)], lambda x: np.log(softmax(x))),
    ("examples/geglu", "geglu", [(4, 64)], geglu),
    ("examples/peephole_lstm", "peephole_lstm", [(3, 32), (3, 8), (24,)], peephole_lstm),
    ("examples/channel_stats", "channel_stats", [(9, 2, 5000)], lambda x: (x.mean((0, 2)), x.var((0, 2)))),
]


def assert_matches(operation, arguments, reference, tolerance=3e-6):
    wanted = reference(*(a.astype(np.float64) if isinstance(a, np.ndarray) else a for a in arguments))
    found = operation(*arguments)
    for ours, theirs in zip(*((r if isinstance(r, tuple) else (r,)) for r in (found, wanted)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=False)


@pytest.mark.parametrize(("spec", "name", "shapes", "reference"), KERNELS, ids=[kernel[1] for kernel in KERNELS])
def test_kernel(target, spec, name, shapes, reference):
    operation = getattr(kgen.load(ROOT / f"{spec}.toml", target=target), name)
    assert_matches(operation, [randn(*shape) if isinstance(shape, tuple) else shape for shape in shapes], reference)


def test_adam(target):
    operation = kgen.load(ROOT / "examples/adam.toml", target=target).adam
    assert_matches(operation, [randn(100), randn(100), randn(100), randn(100) ** 2, 7], adam)


def test_backward_kernels_are_the_derivatives_of_the_forward_ones(target):
    def gradient(function, arguments, position):
        """Of each row, by central differences."""
        columns = []
        for column in np.eye(arguments[position].shape[1]) * 1e-6:
            ends = [
                [a + sign * column if i == position else a.astype(float) for i, a in enumerate(arguments)]
                for sign in (1, -1)
            ]
            columns.append((function(*ends[0]) - function(*ends[1])).sum(1) / 2e-6)
        return np.stack(columns, 1)

    ops = kgen.load(ROOT / "specs/rnn.toml", target=target)
    gates, c_prev, grad_h, grad_c = randn(2, 12), randn(2, 3), randn(2, 3), randn(2, 3)
    found = ops.lstm_gates_backward(gates, c_prev, ops.lstm_gates(gates, c_prev)[1], grad_h, grad_c)
    for position, ours in enumerate(found):
        wanted = gradient(lambda *a: lstm(*a)[0] * grad_h + lstm(*a)[1] * grad_c, (gates, c_prev), position)
        np.testing.assert_allclose(ours, wanted, atol=2e-6)
    inputs = randn(2, 9), randn(2, 9), randn(2, 3)
    for position, ours in enumerate(ops.gru_gates_backward(*inputs, grad_h)):
        np.testing.assert_allclose(ours, gradient(lambda *a: gru(*a) * grad_h, inputs, position), atol=2e-6)


def test_softmax_of_masked_and_huge_logits(target):
    x = randn(4, 300)
    x[0, 1:] = x[1, ::2] = -np.inf
    x[2], x[3] = x[2] * 1e7 + 1e14, -1e14
    assert_matches(kgen.load(ROOT / "specs/transformer.toml", target=target).softmax, [x], softmax)


@pytest.mark.parametrize("shape", [(3, 2), (3, 1001), (1, 140_000)])
def test_variance_far_from_zero(target, load, shape):
    head = 'inputs = { x = "f32[rows, cols]" }\noutputs = '
    ops = load(
        f'[kernel.rows]\n{head}{{ v = "f32[rows]" }}\ncompute = "v = var(x, cols)"\n'
        f'[kernel.held]\n{head}{{ v = "f32[rows, cols]" }}\ncompute = "v = var(x, cols)"\n'
        f'[kernel.columns]\n{head}{{ v = "f32[cols]" }}\ncompute = "v = var(x, rows)"\n',
        target,
    )
    x = randn(*shape) * np.float32(0.1) + np.float32(1e4)
    for found in (ops.rows(x), ops.held(x)[:, -1], ops.columns(x.T)):
        np.testing.assert_allclose(found, x.astype(np.float64).var(1), rtol=1e-5)


@pytest.mark.parametrize("outlier", [0, 15])
def test_variance_with_an_outlier(target, load, outlier):
    text = '[kernel.k]\ninputs = { x = "f32[rows, cols]" }\noutputs = { v = "f32[cols]" }\ncompute = "v = var(x, rows)"'
    x = randn(16, 33001)
    x[outlier] = 110
    np.testing.assert_allclose(load(text, target).k(x), x.astype(np.float64).var(0), rtol=1e-6)


def binary(load, target, expression, types="f32 f32 f32"):
    a, b, y = types.split()
    text = (
        f'[kernel.k]\ninputs = {{ a = "{a}[n]", b = "{b}[n]" }}\noutputs = {{ y = "{y}[n]" }}\ncompute = "{expression}"'
    )
    return load(text, target).k


def all_pairs(values, dtype):
    return [side.ravel() for side in np.meshgrid(*[np.array(values, dtype)] * 2)]


INTEGER_RULES = {
    "a // b": np.floor_divide,
    "a % b": np.remainder,
    "a * b + 2147483647": lambda a, b: a * b + 2147483647,
    "a << b": np.left_shift,
    "a >> b": np.right_shift,
    "abs(a) - minimum(a, b)": lambda a, b: np.abs(a) - np.minimum(a, b),
    "a ** 5": lambda a, b: a**5,
    "(a < b) + (a != 7 and not b)": lambda a, b: (a < b).astype(np.int32) + ((a != 7) & (b == 0)),
}


@pytest.mark.parametrize("expression", INTEGER_RULES)
def test_integers_are_numpy_s(target, load, expression):
    a, b = all_pairs([0, 1, -1, 7, -7, 3, 32, 2**31 - 1, -(2**31)], np.int32)
    with np.errstate(all="ignore"):
        wanted = INTEGER_RULES[expression](a, b)
    np.testing.assert_array_equal(binary(load, target, f"y = {expression}", "i32 i32 i32")(a, b), wanted)


FLOAT_RULES = {"a // b": np.floor_divide, "a % b": np.remainder, "a / b": np.divide, "a * b": np.multiply}
FLOAT_RULES |= {f"{name}(a, b)": getattr(np, name) for name in ("maximum", "minimum", "fmax", "fmin")}


@pytest.mark.parametrize("expression", FLOAT_RULES)
def test_floats_are_numpy_s(target, load, expression):
    a, b = all_pairs([0, -0.0, 1, -0.1, 7.5, -3, 1e-40, 1e30, np.inf, -np.inf, np.nan], np.float32)
    with np.errstate(all="ignore"):
        wanted = FLOAT_RULES[expression](a, b)
    found = binary(load, target, f"y = {expression}")(a, b)
    np.testing.assert_array_equal(found, wanted)
    if "(" not in expression:  # NumPy does not say which zero is greater.
        np.testing.assert_array_equal(np.signbit(found[wanted == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize(
    ("compute", "fused"),
    [("y = a * a - b", True), ("y = -b + a * a", True), ("p = a * a; y = p - b", False), ("y = f32(a * a) - b", False)],
)
def test_only_a_product_directly_under_a_sum_fuses(target, load, compute, fused):
    a = randn(64)
    error = (a.astype(np.float64) ** 2 - a * a).astype(np.float32)
    np.testing.assert_array_equal(binary(load, target, compute)(a, a * a), error if fused else 0)


def test_narrow_types_round_once(target, load):
    a, b = randn(512).astype(ml_dtypes.bfloat16), randn(512).astype(np.float16)
    wanted = (a.astype(np.float32) / b.astype(np.float32) + np.float32(0.1)).astype(np.float16)
    np.testing.assert_array_equal(binary(load, target, "y = a / b + 0.1", "bf16 f16 f16")(a, b), wanted)


def test_literals_and_sizes_take_the_other_operand_s_type(target, load):
    a, b = RANDOM.standard_normal(7), np.arange(7, dtype=np.int32)
    found = binary(load, target, "y = a * (0.1 / sqrt(n)) * where(b > 2, 0.3, 1)", "f64 i32 f64")(a, b)
    np.testing.assert_array_equal(found, a * (0.1 / np.sqrt(7)) * np.where(b > 2, 0.3, 1))
    np.testing.assert_array_equal(binary(load, target, "y = b / 3", "f64 i32 f64")(a, b), b.astype("f") / np.float32(3))


def test_arrays_updated_in_place_are_read_as_they_were(target):
    ops = kgen.load(ROOT / "tests/compiler/specs/elementwise.toml", target=target)
    x = np.arange(3000, dtype=np.int32).reshape(2, 1500) ** 2
    assert_matches(ops.reverse, [x], lambda x: x[:, ::-1] - x, tolerance=0)
    assert_matches(ops.swap, [randn(3000), randn(3000), np.array(2, np.int32)], lambda a, b, n: (b * n, a, n + 1))


def test_reductions_over_nothing(target):
    ops = kgen.load(ROOT / "tests/compiler/specs/reductions.toml", target=target)
    total, spread = ops.total(np.zeros((3, 0), ml_dtypes.bfloat16))
    assert (total.shape, total, np.isnan(spread)) == ((), 0, True)


def test_the_deepest_expression_allowed(target, load):
    a = randn(4)
    np.testing.assert_array_equal(binary(load, target, "y = " + " + ".join(["a"] + ["b"] * 198))(a, a * 0), a)
    np.testing.assert_array_equal(binary(load, target, "y = a; " + "y = -y; " * 98)(a, a), a)
