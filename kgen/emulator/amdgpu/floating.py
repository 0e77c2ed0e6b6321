"""Vector floating-point arithmetic and conversions."""

import operator
from functools import partial

import numpy as np

from kgen.emulator import floats
from kgen.emulator.amdgpu import bits
from kgen.emulator.amdgpu.chips import Type, Unmodelled
from kgen.emulator.amdgpu.decoder import BITS, TYPES, Decoder, as_type, join_words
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
_F64_APPROXIMATION_BITS = 24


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


def _approximate(function: Compute, a: Array) -> Array:
    """The exact value, rounded. In f32 the hardware flushes subnormals whatever the mode."""
    if a.dtype == F64:  # Good to half the digits only, so that a missing refinement shows.
        fraction, exponent = np.frexp(function(a))
        return np.asarray(
            np.ldexp(np.rint(fraction * 2**_F64_APPROXIMATION_BITS), exponent - _F64_APPROXIMATION_BITS)
        )
    if a.dtype == F32:
        return floats.flush(function(floats.flush(a).astype(F64)).astype(F32))
    return np.asarray(function(a.astype(F64)), a.dtype)


def _sine(quarter_turns: int, turns: Array) -> Array:
    """The argument is in turns. Reducing it first makes the zeros exact."""
    wide = turns.astype(F64)
    angle = wide - np.rint(wide) + quarter_turns / 4
    angle = np.where(np.abs(angle) > 0.25, np.copysign(0.5, angle) - angle, angle)
    return np.where((wide == 0) & (quarter_turns == 0), wide, np.sin(2 * np.pi * angle))


def _unfused(a: Array, b: Array, c: Array) -> Array:
    flush = floats.flush
    return flush(flush(flush(a) * flush(b)) + flush(c))


def _subtract(a: Array, b: Array, mode: Rounding) -> Array:
    return floats.add(a, -b, mode)


def _define_typed(t: str) -> None:
    dtype = TYPES[t]
    one, two, three = f"{t} = {t}", f"{t} = {t} {t}", f"{t} = {t} {t} {t}"
    exponent = "i16" if t == "f16" else "i32"
    for name, compare in _COMPARISONS.items():
        define_comparison(f"{name}_{t}", f"{t} {t}", compare)
        opposite = "u" if name == "o" else f"n{name}"
        define_comparison(f"{opposite}_{t}", f"{t} {t}", partial(lambda holds, a, b: ~holds(a, b), compare))
    define_comparison(f"class_{t}", f"b{t[1:]} u32", partial(_in_class, dtype))

    fma = rounded(dtype, floats.fma)
    define(f"v_add_{t}", two, rounded(dtype, floats.add, operator.add))
    define(f"v_sub_{t}", two, rounded(dtype, _subtract, operator.sub))
    define(
        f"v_subrev_{t}", two, rounded(dtype, lambda a, b, mode: _subtract(b, a, mode), swapped(operator.sub))
    )
    define(f"v_mul_{t}", two, rounded(dtype, floats.mul, operator.mul))
    define(f"v_fma_{t} v_fmaak_{t} v_fmamk_{t}", three, fma, keeps_half=True)
    define(f"v_fmac_{t}", f"{two} {t}@0", fma)
    define(f"v_ldexp_{t}", f"{one} {exponent}", nearest_only(dtype, np.ldexp))
    define(f"v_frexp_mant_{t}", one, lambda a: np.frexp(a)[0])
    define(f"v_frexp_exp_{exponent}_{t}", f"{exponent} = {t}", lambda a: np.frexp(a)[1] * np.isfinite(a))
    define(f"v_fract_{t}", one, nearest_only(dtype, _fraction))
    for name, whole in (("trunc", np.trunc), ("ceil", np.ceil), ("floor", np.floor), ("rndne", np.rint)):
        define(f"v_{name}_{t}", one, whole)
    define(f"v_min_{t}", two, _with_min_and_max(lambda least, _, a, b: least(a, b)))
    define(f"v_max_{t}", two, _with_min_and_max(lambda _, greatest, a, b: greatest(a, b)))
    for name, function in _APPROXIMATED.items():
        if t != "f64" or name not in ("exp", "log"):
            define(f"v_{name}_{t}", one, nearest_only(dtype, partial(_approximate, function)))
    for whole_type in ("i16", "u16") if t == "f16" else ("i32", "u32"):
        to_float = rounded(dtype, partial(floats.convert, dtype=dtype), partial(np.asarray, dtype=dtype))
        define(f"v_cvt_{t}_{whole_type}", f"{t} = {whole_type}", to_float)
        define(
            f"v_cvt_{whole_type}_{t}",
            f"{whole_type} = {t}",
            partial(floats.to_integer, dtype=TYPES[whole_type]),
        )
    if t == "f64":
        return
    unfused = nearest_only(dtype, _unfused)
    define(f"v_mad_{t}", three, unfused, keeps_half=True)
    define(
        f"v_madak_{t} v_madmk_{t} v_mad_legacy_f16" if t == "f16" else f"v_madak_{t} v_madmk_{t}",
        three,
        unfused,
    )
    define(f"v_mac_{t}", f"{two} {t}@0", unfused)
    define(
        f"v_min3_{t}",
        three,
        _with_min_and_max(lambda least, _, *abc: _of_three(least)(*abc)),
        keeps_half=True,
    )
    define(
        f"v_max3_{t}", three, _with_min_and_max(lambda _, most, *abc: _of_three(most)(*abc)), keeps_half=True
    )
    define(f"v_med3_{t}", three, _with_min_and_max(_median), keeps_half=True)
    define(f"v_minimum3_{t}", three, _of_three(partial(_extreme, np.minimum, operator.or_, True)))
    define(f"v_maximum3_{t}", three, _of_three(partial(_extreme, np.maximum, operator.and_, True)))
    define(f"v_sin_{t}", one, partial(_sine, 0))
    define(f"v_cos_{t}", one, partial(_sine, 1))


for _t in ("f16", "f32", "f64"):
    _define_typed(_t)
define("v_fma_legacy_f16", "f16 = f16 f16 f16", rounded(F16, floats.fma))
define("v_rcp_iflag_f32", "f32 = f32", partial(_approximate, np.reciprocal))
define(
    "v_mul_legacy_f32",
    "f32 = f32 f32",
    nearest_only(F32, lambda a, b: np.where((a == 0) | (b == 0), 0, a * b)),
)


def _halves(word: Array, dtype: Type) -> tuple[Array, Array]:
    return as_type(word, dtype), as_type(word >> 16, dtype)


def _dot(dtype: Type, a: Array, b: Array, c: Array) -> Array:
    (a_low, a_high), (b_low, b_high) = _halves(a, dtype), _halves(b, dtype)
    return np.asarray(a_low.astype(F64) * b_low.astype(F64) + a_high.astype(F64) * b_high.astype(F64) + c)


def _pack(convert: Compute) -> Compute:
    return lambda a, b: bits.join_halves(convert(a), convert(b))


def _scale_of(scale: Array) -> Array:
    """Only the exponent counts."""
    return np.asarray(np.ldexp(1.0, (scale >> 23 & 0xFF).astype(np.int32) - 127))


def _fp8_format(decoder: Decoder) -> Type:
    if decoder.chip.fp8 is None:
        raise Unmodelled(f"fp8 on {decoder.chip.name}")
    return decoder.chip.fp8["bf8" in decoder.opcode]


def _from_fp8(decoder: Decoder) -> Compute:
    values = np.arange(256, dtype=np.uint8).view(_fp8_format(decoder)).astype(F32)
    return lambda a: values[a & 0xFF]


def _pair_from_fp8(decoder: Decoder) -> Compute:
    widen = _from_fp8(decoder)

    def convert(a: Array, scale: Array | None = None) -> Array:
        factor = 1 if scale is None else _scale_of(scale)
        return join_words(*((widen(byte) * factor).astype(F32).view(np.uint32) for byte in (a, a >> 8)))

    return convert


def pair_to_fp8(decoder: Decoder) -> Compute:
    dtype = _fp8_format(decoder)
    plain = partial(floats.convert, dtype=dtype)
    saturates = decoder.mode.saturates_narrow

    def narrow(a: Array) -> Array:
        result = np.where(np.isinf(a), plain(a), plain(a, saturate=True)) if saturates else plain(a)
        return result.view(np.uint8).astype(np.uint16)

    def convert(a: Array, b: Array, scale: Array | None = None) -> Array:
        factor = 1 if scale is None else _scale_of(scale)
        return np.asarray(narrow(a / factor) | narrow(b / factor) << 8)

    return convert


_TO_F16 = rounded(F16, partial(floats.convert, dtype=F16), partial(np.asarray, dtype=F16))
define("v_cvt_f16_f32", "f16 = f32", _TO_F16)
define(
    "v_cvt_f32_f64",
    "f32 = f64",
    rounded(F32, partial(floats.convert, dtype=F32), partial(np.asarray, dtype=F32)),
)
define("v_cvt_f32_f16", "f32 = f16", partial(np.asarray, dtype=F32))
define("v_cvt_f64_f32", "f64 = f32", partial(np.asarray, dtype=F64))
define("v_cvt_f32_bf16", "b32 = bf16", lambda a: a.astype(np.uint32) << 16)
define("v_cvt_flr_i32_f32", "i32 = f32", partial(floats.to_integer, dtype=np.int32, mode="rm"))
define("v_cvt_rpi_i32_f32", "i32 = f32", lambda a: floats.to_integer(a.astype(F64) + 0.5, np.int32, "rm"))
for _byte in range(4):
    define(
        f"v_cvt_f32_ubyte{_byte}", "f32 = u32", partial(lambda at, a: (a >> at & 0xFF).astype(F32), 8 * _byte)
    )
define("v_pack_b32_f16", "u32 = f16 f16", bits.join_halves)
define("v_cvt_pk_f16_f32", "u32 = f32 f32", Configured(lambda decoder: _pack(_TO_F16.build(decoder))))
define("v_cvt_pkrtz_f16_f32", "u32 = f32 f32", _pack(partial(floats.convert, dtype=F16, mode="rz")))
define("v_cvt_pk_bf16_f32", "u32 = f32 f32", _pack(partial(np.asarray, dtype=BF16)))
for _name, _dtype in (("f16", F16), ("bf16", BF16)):
    define(f"v_dot2_f32_{_name}", "f32 = u32 u32 f32", partial(_dot, _dtype))
    define(f"v_dot2c_f32_{_name}", "f32 = u32 u32 f32@0", partial(_dot, _dtype))
for _name in ("fp8", "bf8"):
    define(f"v_cvt_f32_{_name}", "f32 = u32", Configured(_from_fp8))
    define(f"v_cvt_pk_f32_{_name}", "u64 = u16", Configured(_pair_from_fp8))
    define(f"v_cvt_scalef32_pk_f32_{_name}", "u64 = u16 u32", Configured(_pair_from_fp8))
    define(f"v_cvt_pk_{_name}_f32", "u16 = f32 f32", Configured(pair_to_fp8), keeps_half=True)
    define(f"v_cvt_scalef32_pk_{_name}_f32", "u16 = f32 f32 u32", Configured(pair_to_fp8), keeps_half=True)
