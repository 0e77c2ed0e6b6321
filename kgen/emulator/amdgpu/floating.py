"""Vector floating-point arithmetic."""

import operator
from functools import cache, partial, reduce

import numpy as np

from kgen.emulator import floats
from kgen.emulator.amdgpu import bits
from kgen.emulator.amdgpu.chips import Type, Unmodelled
from kgen.emulator.amdgpu.decoder import BITS, TYPES, Decoder, as_type
from kgen.emulator.amdgpu.integer import define_comparison, swapped
from kgen.emulator.amdgpu.table import Compute, Configured, define
from kgen.emulator.floats import BF16, F16, F32, F64, Rounding
from kgen.emulator.storage import Array

_COMPARISONS: dict[str, Compute] = {
    **{name: bits.COMPARISONS[name] for name in ("lt", "eq", "le", "gt", "ge")},
    "lg": lambda a, b: (a < b) | (a > b),
    "o": lambda a, b: (a == a) & (b == b),
}
_APPROXIMATED: dict[str, Compute] = {
    "rcp": np.reciprocal,
    "rsq": lambda a: 1 / np.sqrt(a),
    "sqrt": np.sqrt,
    "exp": np.exp2,
    "log": np.log2,
}
_F64_APPROXIMATION_STEPS = 2.0**24
_TWO_OVER_PI_BITS = 1201


def rounded(dtype: Type, compute: Compute, nearest: Compute | None = None) -> Configured:
    """`compute` takes the rounding mode. `nearest` is a faster way to the usual one."""

    def build(decoder: Decoder) -> Compute:
        mode = decoder.mode.rounding(dtype)
        function = nearest if nearest and mode == "rn" else partial(compute, mode=mode)
        return _saturating(function, dtype) if dtype == F16 and decoder.mode.saturates_narrow else function

    return Configured(build)


def nearest_only(dtype: Type, compute: Compute) -> Configured:
    def build(decoder: Decoder) -> Compute:
        if decoder.mode.rounding(dtype) != "rn" or (dtype == F16 and decoder.mode.saturates_narrow):
            raise Unmodelled("directed or saturating rounding")
        return compute

    return Configured(build)


def _saturating(compute: Compute, dtype: Type) -> Compute:
    def saturated(*sources: Array) -> Array:
        result = compute(*sources)
        overflowed = ~np.isfinite(result)
        for source in sources:
            overflowed = overflowed & np.isfinite(source)
        return np.where(overflowed, floats.convert(result, dtype, saturate=True), result)

    return saturated


def _quiet_bit(dtype: Type) -> int:
    return 1 << int(np.finfo(dtype).nmant) - 1


def _is_signalling(a: Array) -> Array:
    return np.asarray(np.isnan(a) & (a.view(BITS[a.itemsize]) & _quiet_bit(a.dtype) == 0))


def _extreme(choose: Compute, tie: Compute, ieee: bool, a: Array, b: Array) -> Array:
    """-0 is less than +0. In IEEE mode, a signalling NaN is not passed over as a quiet one is."""
    unsigned = BITS[a.itemsize]
    result: Array = np.where(a == b, tie(a.view(unsigned), b.view(unsigned)).view(a.dtype), choose(a, b))
    if not (np.isnan(a).any() or np.isnan(b).any()):
        return result
    if choose in (np.fmin, np.fmax):  # What these make of a signalling NaN depends on the host.
        result = np.where(np.isnan(a), b, np.where(np.isnan(b), a, result))
    return np.where(_is_signalling(a) | _is_signalling(b), np.nan, result) if ieee else result


def _with_min_and_max(build: Compute) -> Configured:
    def configure(decoder: Decoder) -> Compute:
        least = partial(_extreme, np.fmin, operator.or_, decoder.mode.ieee)
        greatest = partial(_extreme, np.fmax, operator.and_, decoder.mode.ieee)
        return partial(build, least, greatest)

    return Configured(configure)


def _least(least: Compute, greatest: Compute, *values: Array) -> Array:
    return reduce(least, values)


def _greatest(least: Compute, greatest: Compute, *values: Array) -> Array:
    return reduce(greatest, values)


def _median(least: Compute, greatest: Compute, a: Array, b: Array, c: Array) -> Array:
    low = least(a, b)
    middle = greatest(low, least(greatest(a, b), c))
    any_nan: Array = np.isnan(a) | np.isnan(b) | np.isnan(c)
    return np.asarray(np.where(any_nan, least(low, c), middle))


def _of_three(pair: Compute) -> Compute:
    return lambda a, b, c: pair(pair(a, b), c)


def _in_class(dtype: Type, value: Array, classes: Array) -> Array:
    """Bits 0 and 1 stand for the NaNs, and 2 to 9 for the classes from minus to plus infinity."""
    a = value.view(dtype)
    size = np.abs(a)
    rank = (size > 0).astype(np.uint32) + (size >= np.finfo(dtype).smallest_normal) + np.isinf(size)
    position = np.where(np.isnan(a), ~_is_signalling(a), np.where(np.signbit(a), 5 - rank, 6 + rank))
    return np.asarray(classes >> position & 1 != 0)


def _fraction(a: Array) -> Array:
    return np.asarray(np.minimum(a - np.floor(a), np.nextafter(a.dtype.type(1), a.dtype.type(0))))


def _coarsened(exact: Array) -> Array:
    """Good to under half the digits, as on hardware, so that a missing refinement shows.

    A value one ulp from a round number stays: Newton's steps cannot find the reciprocal of 0.111...1.
    """
    fraction, exponent = np.frexp(exact)
    coarse = np.rint(fraction * _F64_APPROXIMATION_STEPS) / _F64_APPROXIMATION_STEPS
    return np.where(np.abs(fraction - coarse) > 2.0**-53, np.ldexp(coarse, exponent), exact)


def _approximate(function: Compute, a: Array) -> Array:
    """The exact value, rounded. In f32 the hardware flushes subnormals whatever the mode."""
    if a.dtype == F64:
        return _coarsened(function(a))
    if a.dtype == F32:
        return floats.flush(function(floats.flush(a).astype(F64)).astype(F32))
    return np.asarray(function(a.astype(F64)), a.dtype)


def _sine(quarter_turns: int, turns: Array) -> Array:
    """The argument is in turns. Reducing it first makes the zeros exact."""
    wide = turns.astype(F64)
    angle = wide - np.rint(wide) + quarter_turns / 4
    angle = np.where(np.abs(angle) > 0.25, np.copysign(0.5, angle) - angle, angle)
    return np.where((wide == 0) & (quarter_turns == 0), wide, np.sin(2 * np.pi * angle))


@cache
def _two_over_pi() -> int:
    """Its first bits after the point, by Machin's formula."""
    one = 1 << _TWO_OVER_PI_BITS + 64

    def arccotangent(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(_TWO_OVER_PI_BITS // 4))

    return (2 * one << _TWO_OVER_PI_BITS) // (16 * arccotangent(5) - 4 * arccotangent(239))


def _segment_of_two_over_pi(bits: Array, segment: Array) -> Array:
    """53 of its bits, starting further on for a large argument, whose product with the rest is whole."""
    exponent = (bits >> 52 & 0x7FF).astype(np.int64)
    skipped = 53 * (segment & 31) + np.maximum(exponent - 1077, 0)
    shifts, which = np.unique(skipped, return_inverse=True)
    digits = [(_two_over_pi() << shift + 53 >> _TWO_OVER_PI_BITS) % 2**53 for shift in shifts.tolist()]
    return np.asarray(np.ldexp(np.array(digits, F64)[which], 128 * (exponent >= 1968) - 53 - skipped))


def _unfused(a: Array, b: Array, c: Array) -> Array:
    flush = floats.flush
    return flush(flush(flush(a) * flush(b)) + flush(c))


def _zero_wins(a: Array, b: Array) -> Array:
    return np.where((a == 0) | (b == 0), 0, a * b)


def _subtract(a: Array, b: Array, mode: Rounding) -> Array:
    return floats.add(a, -b, mode)


def _dot(dtype: Type, a: Array, b: Array, c: Array) -> Array:
    low, high = (as_type(a >> at, dtype).astype(F64) * as_type(b >> at, dtype).astype(F64) for at in (0, 16))
    return np.asarray(low + high + c)


def _define_for_every_type(t: str) -> None:
    dtype = TYPES[t]
    one, two, three = f"{t} = {t}", f"{t} = {t} {t}", f"{t} = {t} {t} {t}"
    for name, compare in _COMPARISONS.items():
        define_comparison(f"{name}_{t}", f"{t} {t}", compare)
        opposite = "u" if name == "o" else f"n{name}"
        define_comparison(f"{opposite}_{t}", f"{t} {t}", partial(lambda holds, a, b: ~holds(a, b), compare))
    define_comparison(f"class_{t}", f"b{t[1:]} u32", partial(_in_class, dtype))

    define(f"v_add_{t}", two, rounded(dtype, floats.add, operator.add))
    define(f"v_mul_{t}", two, rounded(dtype, floats.mul, operator.mul))
    define(f"v_fma_{t}", three, rounded(dtype, floats.fma), keeps_half=True)
    define(f"v_min_{t}", two, _with_min_and_max(_least))
    define(f"v_max_{t}", two, _with_min_and_max(_greatest))
    exponent = "i16" if t == "f16" else "i32"
    define(f"v_ldexp_{t}", f"{one} {exponent}", nearest_only(dtype, np.ldexp))
    define(f"v_frexp_mant_{t}", one, lambda a: np.frexp(a)[0])
    define(f"v_frexp_exp_{exponent}_{t}", f"{exponent} = {t}", lambda a: np.frexp(a)[1] * np.isfinite(a))
    define(f"v_fract_{t}", one, nearest_only(dtype, _fraction))
    for name, whole in (("trunc", np.trunc), ("ceil", np.ceil), ("floor", np.floor), ("rndne", np.rint)):
        define(f"v_{name}_{t}", one, whole)
    for name, function in _APPROXIMATED.items():
        if t != "f64" or name not in ("exp", "log"):
            define(f"v_{name}_{t}", one, nearest_only(dtype, partial(_approximate, function)))


def _define_for_narrow_type(t: str) -> None:
    dtype = TYPES[t]
    one, two, three = f"{t} = {t}", f"{t} = {t} {t}", f"{t} = {t} {t} {t}"
    define(f"v_sub_{t}", two, rounded(dtype, _subtract, operator.sub))
    define(f"v_subrev_{t}", two, rounded(dtype, swapped(_subtract), swapped(operator.sub)))
    unfused = nearest_only(dtype, _unfused)
    define(f"v_mad_{t}", three, unfused, keeps_half=True)
    define(f"v_madak_{t} v_madmk_{t}", three, unfused)
    define(f"v_mac_{t}", f"{two} {t}@0", unfused)
    for name, choose in (("min3", _least), ("max3", _greatest), ("med3", _median)):
        define(f"v_{name}_{t}", three, _with_min_and_max(choose), keeps_half=True)
    define(f"v_sin_{t}", one, partial(_sine, 0))
    define(f"v_cos_{t}", one, partial(_sine, 1))


for _t in ("f16", "f32", "f64"):
    _define_for_every_type(_t)
for _t in ("f16", "f32"):
    _define_for_narrow_type(_t)
for _t in ("f32", "f64"):
    define(f"v_fmac_{_t}", f"{_t} = {_t} {_t} {_t}@0", rounded(TYPES[_t], floats.fma))
for _t, _dtype in (("f16", F16), ("bf16", BF16)):
    define(f"v_dot2_f32_{_t}", f"f32 = pk_{_t}x2 pk_{_t}x2 f32", partial(_dot, _dtype))
    define(f"v_dot2c_f32_{_t}", f"f32 = pk_{_t}x2 pk_{_t}x2 f32@0", partial(_dot, _dtype))
define("v_fmaak_f32 v_fmamk_f32", "f32 = f32 f32 f32", rounded(F32, floats.fma))
define("v_fma_legacy_f16", "f16 = f16 f16 f16", rounded(F16, floats.fma))
define("v_mad_legacy_f16", "f16 = f16 f16 f16", nearest_only(F16, _unfused))
define("v_mul_legacy_f32", "f32 = f32 f32", nearest_only(F32, _zero_wins))
define("v_minimum3_f32", "f32 = f32 f32 f32", _of_three(partial(_extreme, np.minimum, operator.or_, True)))
define("v_maximum3_f32", "f32 = f32 f32 f32", _of_three(partial(_extreme, np.maximum, operator.and_, True)))
define("v_rcp_iflag_f32", "f32 = f32", partial(_approximate, np.reciprocal))
define("v_trig_preop_f64", "f64 = b64 u32", _segment_of_two_over_pi)
