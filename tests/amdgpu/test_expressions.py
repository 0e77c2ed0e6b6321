"""Whatever instructions clang picks for an expression, the emulator gives NumPy's bits.

Each expression is compiled for one value a lane, for a pair a lane (packed instructions), and for one value
a wave (scalar instructions).
"""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.amdgpu.harness import BUILDS, assert_same, compiled, run

TYPES = {
    **{f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "iu" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
}
COUNT = 1000


def exactly(function, *operands):
    """In Python's unbounded integers, wrapped to the operands' type."""
    results = [function(*values) % 2**64 for values in zip(*(x.tolist() for x in operands), strict=True)]
    return np.array(results, np.uint64)


def saturated(function, a, b):
    limits = np.iinfo(a.dtype)
    return exactly(lambda x, y: min(max(function(x, y), limits.min), limits.max), a, b)


def quotient(x, y):
    return int(Fraction(x, y))


def width(a):
    return 8 * a.itemsize


def fused(a, b, c):
    """Rounded once, by picking the nearest neighbour of the f64 estimate."""
    estimate = (a.astype(np.longdouble) * b + c).astype(a.dtype)
    for at in np.flatnonzero(np.isfinite(estimate) & (estimate != 0)):
        exact = Fraction(float(a[at])) * Fraction(float(b[at])) + Fraction(float(c[at]))
        near = [estimate[at], *(np.nextafter(estimate[at], a.dtype.type(x)) for x in (-np.inf, np.inf))]
        estimate[at] = min(
            filter(np.isfinite, near),
            key=lambda x: (abs(Fraction(float(x)) - exact), x.view(f"u{x.itemsize}") & 1),
        )
    return estimate


def through(dtype):
    return lambda a, b, c: a.astype(dtype).astype(np.float64)


# `$f` is `__builtin_elementwise_f`, and `K(n)` a constant. Each expression suits scalars and vectors alike.
COMMON = {
    "a + b": lambda a, b, c: a + b,
    "a - b": lambda a, b, c: a - b,
    "(T)(a * b) + c": lambda a, b, c: a * b + c,
    "K(7) - a": lambda a, b, c: a.dtype.type(7) - a,
    "a * K(100)": lambda a, b, c: a * a.dtype.type(100),
    "-a": lambda a, b, c: -a,
    "a < b ? b : c": lambda a, b, c: np.where(a < b, b, c),
    "a >= c ? K(1) : K(2)": lambda a, b, c: np.where(a >= c, 1, 2),
    "a != b && !(a > c) ? a : b": lambda a, b, c: np.where((a != b) & ~(a > c), a, b),
    "a == b || b <= c ? c : K(0)": lambda a, b, c: np.where((a == b) | (b <= c), c, c.dtype.type(0)),
}
INTEGER = {
    "(a & b) | (~a & c)": lambda a, b, c: a & b | ~a & c,
    "~(a ^ b) & (c | ~a)": lambda a, b, c: ~(a ^ b) & (c | ~a),
    "(a ^ b) + c": lambda a, b, c: (a ^ b) + c,
    "a << (b & K(W - 1))": lambda a, b, c: a << (b & width(a) - 1),
    "a >> (b & K(W - 1))": lambda a, b, c: a >> (b & width(a) - 1),
    "(a << 2) + b": lambda a, b, c: (a << 2) + b,
    "(a >> 3) & K(15)": lambda a, b, c: a >> 3 & 15,
    "(T)(a << 3) >> 5": lambda a, b, c: a << 3 >> 5,
    "a / ((b & K(-2)) | K(2))": lambda a, b, c: exactly(lambda x, y: quotient(x, y & -2 | 2), a, b),
    "a % ((b & K(-2)) | K(2))": lambda a, b, c: exactly(lambda x, y: x - quotient(x, y & -2 | 2) * (y & -2 | 2), a, b),
    "a / K(7)": lambda a, b, c: exactly(lambda x: quotient(x, 7), a),
    "$min($min(a, b), c)": lambda a, b, c: np.minimum(np.minimum(a, b), c),
    "$max($max(a, b), c)": lambda a, b, c: np.maximum(np.maximum(a, b), c),
    "$min($max(a, K(3)), K(90))": lambda a, b, c: a.clip(3, 90),
    "$add_sat(a, b)": lambda a, b, c: saturated(int.__add__, a, b),
    "$sub_sat(a, b)": lambda a, b, c: saturated(int.__sub__, a, b),
    "$popcount(a)": lambda a, b, c: np.bitwise_count(a.view(f"u{a.itemsize}")),
    "$bitreverse(a)": lambda a, b, c: exactly(lambda x: int(f"{x % 2 ** width(a):0{width(a)}b}"[::-1], 2), a),
    "$clzg(a, K(W))": lambda a, b, c: exactly(lambda x: width(a) - (x % 2 ** width(a)).bit_length(), a),
    "$ctzg(a, K(W))": lambda a, b, c: exactly(lambda x: (x & -x).bit_length() - 1 if x else width(a), a),
    "$fshr(a, b, c)": lambda a, b, c: exactly(
        lambda x, y, n: (x << width(a) | y % 2 ** width(a)) >> n % width(a), a, b, c
    ),
    "to<E>(to<i8>(a)) * to<E>(to<u8>(b >> 4))": lambda a, b, c: (
        a.astype(np.int8).astype(a.dtype) * (b >> 4).astype(np.uint8).astype(a.dtype)
    ),
    "to<E>(to<f32>(a >> 2))": lambda a, b, c: (a >> 2).astype(np.float32).astype(a.dtype),
    "to<E>(to<f64>(a >> 2))": lambda a, b, c: (a >> 2).astype(np.float64).astype(a.dtype),
}
FLOAT = {
    "a / b": lambda a, b, c: a / b,
    "K(1) / a": lambda a, b, c: a.dtype.type(1) / a,
    "$sqrt(a)": lambda a, b, c: np.sqrt(a),
    "-$abs(a) * b": lambda a, b, c: -np.abs(a) * b,
    "a * K(0.5) - K(4)": lambda a, b, c: a * a.dtype.type(0.5) - a.dtype.type(4),
    "$copysign(a, b)": lambda a, b, c: np.copysign(a, b),
    "$floor(a)": lambda a, b, c: np.floor(a),
    "$ceil(a)": lambda a, b, c: np.ceil(a),
    "$trunc(a)": lambda a, b, c: np.trunc(a),
    "$roundeven(a)": lambda a, b, c: np.rint(a),
    # Adding zero hides the sign of a zero, which NumPy leaves open.
    "$minnum($minnum(a, b), c) + K(0)": lambda a, b, c: np.fmin(np.fmin(a, b), c) + a.dtype.type(0),
    "$maxnum(a, b) + K(0)": lambda a, b, c: np.fmax(a, b) + a.dtype.type(0),
    "$maximum(a, b) + K(0)": lambda a, b, c: np.maximum(a, b) + a.dtype.type(0),
    "$minimum(a, b) + K(0)": lambda a, b, c: np.minimum(a, b) + a.dtype.type(0),
    "$minnum($maxnum(a * b, K(0)), K(1)) + K(0)": lambda a, b, c: np.abs(np.fmin(np.fmax(a * b, 0), 1)),
    "$minnum($maxnum(a + b, K(2)), K(9))": lambda a, b, c: np.fmin(np.fmax(a + b, 2), 9),
    "$abs(a) == K(__builtin_inf()) || b != b ? c : a": lambda a, b, c: np.where(np.isinf(a) | (b != b), c, a),
    "to<E>(to<i32>($abs(a) < K(1000) ? a : K(0)))": lambda a, b, c: (
        np.where(np.abs(a) < 1000, a, 0).astype(np.int32).astype(np.float64)
    ),
    "to<E>(to<f32>(a))": through(np.float32),
}
NOT_FOR_BF16 = {
    "to<E>(to<f16>(a))": through(np.float16),
    "$fma(a, b, c)": fused,
    "$fma(-a, K(3), c)": lambda a, b, c: fused(-a, np.full_like(a, 3), c),
}

SOURCE = """
#include "prelude.h"
using E = {type};
#define W (8 * (int)sizeof(E))
#define K(n) (T)(E)(n)
template <class To, class From> INLINE To to(From x) {{ return (To)x; }}
template <class To, class From> INLINE vec<To, 2> to(vec<From, 2> x) {{
  return __builtin_convertvector(x, vec<To, 2>);
}}
template <class T> INLINE void all(const T *__restrict in, T *__restrict out, u64 i, u64 n) {{
  if (i >= n) return;
  T a = in[i], b = in[n + i], c = in[2 * n + i];
  {statements}
}}
KERNEL lanes(const E *in, E *out, u64 n) {{ all(in, out, INDEX, n); }}
KERNEL pairs(const vec<E, 2> *in, vec<E, 2> *out, u64 n) {{ all(in, out, INDEX, n / 2); }}
KERNEL waves(const E *__restrict in, E *__restrict out, u64 n) {{ all(in, out, BLOCK, n); }}
"""


def expressions(name):
    if "f" not in name:
        return COMMON | INTEGER
    return COMMON | FLOAT | ({} if name == "bf16" else NOT_FOR_BF16)


def operands(dtype, count=COUNT):
    """Random bits, small values, and pairs of the awkward ones."""
    random = np.random.default_rng(1)
    values = np.frombuffer(random.bytes(3 * count * dtype.itemsize), dtype).reshape(3, count).copy()
    small = random.normal(0, 20, (3, count // 3))
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        awkward = [0, 1, 2, limits.max, limits.max - 1, limits.min, limits.max // 2 + 1, ~dtype.type(0)]
        small = small.astype(np.int64)
    else:
        form = ml_dtypes.finfo(dtype)
        awkward = [0, 1, 0.5, 2.5, np.inf, np.nan, form.max, form.smallest_normal, form.smallest_subnormal]
        awkward += [-value for value in awkward]
        values[values != values] = np.nan  # What becomes of a signalling NaN is up to the compiler.
    values[:, : count // 3] = small.astype(dtype)
    values[:, -(count // 3) :] = random.choice(np.array(awkward, dtype), (3, count // 3))
    return values


def source_for(name):
    statements = (f"out[{row} * n + i] = {text};" for row, text in enumerate(expressions(name)))
    return SOURCE.format(type=name, statements="\n".join(statements).replace("$", "__builtin_elementwise_"))


@pytest.fixture(scope="module", params=TYPES)
def case(request):
    with np.errstate(all="ignore"):
        values = operands(TYPES[request.param])
        answers = {text: function(*values) for text, function in expressions(request.param).items()}
    return source_for(request.param), values, answers


@pytest.mark.parametrize("build", BUILDS)
def test_expressions(case, build):
    source, values, answers = case
    listing = compiled(source, build)
    for entry, grid, block in (("lanes", 11, 96), ("pairs", 2, 256), ("waves", COUNT, 1)):
        out = np.zeros((len(answers), COUNT), values.dtype)
        run(listing, entry, values, out, np.uint64(COUNT), grid=grid, block=block)
        for row, (text, answer) in zip(out, answers.items(), strict=True):
            assert_same(row, answer, f"{entry}: {text}")
