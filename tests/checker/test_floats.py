"""The float routines against rational arithmetic."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from kgen.emulator import floats
from kgen.emulator.floats import BF16, E4M3, E4M3_FNUZ, E5M2, E5M2_FNUZ, F16, F32, F64

MODES = ["rn", "rz", "rm", "rp"]
ARITHMETIC_TYPES = [F16, BF16, F32, F64]
ALL_TYPES = [*ARITHMETIC_TYPES, E4M3, E5M2, E4M3_FNUZ, E5M2_FNUZ]
TO_WHOLE = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}

pytestmark = pytest.mark.filterwarnings("error")


def rounded(exact, dtype, mode):
    """IEEE 754's rounding of a rational that is not zero."""
    form = ml_dtypes.finfo(dtype)
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, form.minexp) - form.nmant)
    size = abs(TO_WHOLE[mode](exact / unit) * unit)
    if size > float(form.max):
        size = math.inf if mode in ("rn", "rp" if exact > 0 else "rm") else form.max
    return float(size) if exact > 0 else -float(size)


def assert_same(actual, expected, *operands):
    with np.errstate(all="ignore"):
        actual, expected = actual.astype(F64), np.array(expected).astype(actual.dtype).astype(F64)
    wrong = (actual.view(np.int64) != expected.view(np.int64)) & ~(np.isnan(actual) & np.isnan(expected))
    assert not wrong.any(), [array[wrong.argmax()] for array in (*operands, actual, expected)]


def samples(dtype, seed, count=900):
    """Any bits, ordinary values, and values with so few bits set that ties are common."""
    random, form = np.random.default_rng(seed), ml_dtypes.finfo(dtype)
    anything = random.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)
    low_bit = np.ldexp(random.choice([-1.0, 0, 1], count), -random.integers(1, form.nmant + 1, count))
    sparse = np.ldexp(1 + low_bit, -random.integers(0, form.nmant + 3, count)) * random.choice([-1, 1], count)
    special = [
        0,
        -0.0,
        1,
        -1,
        np.inf,
        -np.inf,
        np.nan,
        form.max,
        -form.max,
        form.tiny,
        form.smallest_subnormal,
    ]
    ordinary = [random.normal(size=count), sparse, random.choice(np.array(special, F64), count)]
    return np.concatenate([anything, *(values.astype(dtype) for values in ordinary)])


def expected_fma(a, b, c, dtype, mode):
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    if exact := Fraction(a) * Fraction(b) + Fraction(c):
        return rounded(exact, dtype, mode)
    product_sign, addend_sign = math.copysign(1, a) * math.copysign(1, b), math.copysign(1, c)
    return 0.0 * addend_sign if product_sign == addend_sign else -0.0 if mode == "rm" else 0.0


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ARITHMETIC_TYPES, ids=str)
class TestArithmetic:
    def test_fma(self, dtype, mode):
        a, b, c = (samples(dtype, seed) for seed in range(3))
        with np.errstate(all="ignore"):
            c[::5] = -(a * b)[::5]
        expected = [
            expected_fma(*values, dtype, mode) for values in zip(a.tolist(), b.tolist(), c.tolist(), strict=True)
        ]
        assert_same(floats.fma(a, b, c, mode), expected, a, b, c)

    def test_add_mul_and_div(self, dtype, mode):
        a, b = samples(dtype, 3, 400), samples(dtype, 4, 400)
        pairs = list(zip(a.tolist(), b.tolist(), strict=True))
        assert_same(floats.add(a, b, mode), [expected_fma(x, 1.0, y, dtype, mode) for x, y in pairs], a, b)
        for function, operation in ((floats.mul, np.multiply), (floats.div, np.divide)):
            with np.errstate(all="ignore"):
                expected = [
                    rounded(operation(Fraction(x), Fraction(y)), dtype, mode)
                    if x and y and math.isfinite(x) and math.isfinite(y)
                    else operation(x, y)
                    for x, y in pairs
                ]
            assert_same(function(a, b, mode), expected, a, b)

    def test_sqrt(self, dtype, mode):
        def root(x):
            if not 0 < x < math.inf:
                return math.nan if x < 0 else x
            scaled = int(Fraction(x) * 4**700)
            floor = math.isqrt(scaled)
            return rounded(Fraction(2 * floor + (floor**2 != scaled), 2**701), dtype, mode)

        a = samples(dtype, 5, 400)
        assert_same(floats.sqrt(a, mode), [root(x) for x in a.tolist()], a)


@pytest.mark.parametrize(
    "a, b, c",
    [
        (1 + 2**-12, 1 + 2**-12, 2**-100),  # In f64 the sum lands on a tie.
        (2**-75 * (1 + 2**-23), 2**-75 * (1 - 2**-23), 2**-127 + 2**-149),  # The same among subnormals.
    ],
)
def test_the_fast_f32_fma_does_not_round_twice(a, b, c):
    expected = expected_fma(a, b, c, F32, "rn")
    assert np.float32(a * b + c) != expected
    assert floats.fma(*(np.array([value], F32) for value in (a, b, c)))[0] == expected


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
def test_conversion_rounds_once(dtype, mode):
    with np.errstate(all="ignore"):
        exact = samples(dtype, 6, 150).astype(F64)
        halfway = exact + np.ldexp(1.0, np.frexp(exact)[1] - ml_dtypes.finfo(dtype).nmant - 2)
        wide = np.concatenate([exact, halfway, np.nextafter(halfway, 0), np.nextafter(halfway, np.inf)])
    ties = [2**top + 2 ** (top - half) + off for top in (30, 62) for half in (8, 24) for off in (-1, 0, 1)]
    integers = np.array([*ties, *(-tie for tie in ties), 2**53 + 1, 2**63 - 1, -(2**63), 0, 7], np.int64)
    for source in (wide, samples(F32, 7, 150), integers, integers.view(np.uint64), integers.astype(np.int32)):
        expected = [rounded(Fraction(x), dtype, mode) if x and math.isfinite(x) else x for x in source.tolist()]
        assert_same(floats.convert(source, dtype, mode), expected, source)


def test_saturation():
    values = np.array([464, 465, -1e9, np.inf, np.nan], F32)
    assert_same(floats.convert(values, E4M3), [448, np.nan, np.nan, np.nan, np.nan])
    assert_same(floats.convert(values, E4M3, saturate=True), [448, 448, -448, 448, np.nan])
    assert_same(floats.convert(values, E4M3_FNUZ, saturate=True), [240, 240, -240, 240, np.nan])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("integer", ["i1", "u2", "i4", "u4", "i8", "u8"])
def test_floats_become_integers_with_saturation(integer, mode):
    values = [0.5, 1.5, 2.5, -0.5, -1.5, 127.5, 2.0**31, 2.0**32, 2.0**63, 2.0**63 - 1024, 2.0**64, -1e30]
    limits = np.iinfo(integer)
    expected = [min(max(TO_WHOLE[mode](value), limits.min), limits.max) for value in values]
    actual = floats.to_integer(np.array([*values, np.nan, np.inf, -np.inf]), integer, mode)
    assert actual.tolist() == [*expected, 0, limits.max, limits.min]


@pytest.mark.parametrize("dtype", ARITHMETIC_TYPES, ids=str)
def test_flush_and_whole_numbers_keep_the_sign(dtype):
    tiny = float(ml_dtypes.finfo(dtype).tiny)
    values = np.array([tiny, tiny / 2, -tiny / 2, -2.5, np.inf], dtype)
    assert_same(floats.flush(values), [tiny, 0.0, -0.0, -2.5, np.inf])
    assert_same(floats.round_to_integral(values, "rp"), [1, 1, -0.0, -2, np.inf])
