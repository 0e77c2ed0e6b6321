"""Conversions between floats of every width, and between floats and integers."""

from functools import partial

import numpy as np

from kgen.emulator import floats
from kgen.emulator.amdgpu import bits
from kgen.emulator.amdgpu.chips import Type, Unmodelled
from kgen.emulator.amdgpu.decoder import TYPES, Decoder, as_bits, as_type
from kgen.emulator.amdgpu.floating import rounded
from kgen.emulator.amdgpu.table import Compute, Configured, define
from kgen.emulator.floats import BF16, F16, F32
from kgen.emulator.storage import Array
from kgen.emulator.words import join_words


def _to_float(dtype: Type) -> Configured:
    return rounded(dtype, partial(floats.convert, dtype=dtype), partial(np.asarray, dtype=dtype))


def _byte_to_float(first_bit: int, a: Array) -> Array:
    return (a >> first_bit & 0xFF).astype(F32)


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


def _pair_from_fp8(dtype: Type, decoder: Decoder) -> Compute:
    widen, join = _from_fp8(decoder), join_words if dtype == F32 else bits.join_halves

    def convert(a: Array, scale: Array | None = None) -> Array:
        factor = 1 if scale is None else _scale_of(scale)
        return join(*(as_bits(widen(byte) * factor, dtype) for byte in (a, a >> 8)))

    return convert


def _pair_to_fp8(decoder: Decoder) -> Compute:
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


def _halves_to_fp8(dtype: Type, decoder: Decoder) -> Compute:
    convert = _pair_to_fp8(decoder)
    return lambda a, scale: convert(*(as_type(a >> at, dtype).astype(F32) for at in (0, 16)), scale)


for _real, _wholes in (("f16", "i16 u16"), ("f32", "i32 u32"), ("f64", "i32 u32")):
    for _whole in _wholes.split():
        define(f"v_cvt_{_real}_{_whole}", f"{_real} = {_whole}", _to_float(TYPES[_real]))
        define(f"v_cvt_{_whole}_{_real}", f"{_whole} = {_real}", partial(floats.to_integer, dtype=TYPES[_whole]))
for _narrow, _wide in (("f16", "f32"), ("f32", "f64")):
    define(f"v_cvt_{_narrow}_{_wide}", f"{_narrow} = {_wide}", _to_float(TYPES[_narrow]))
    define(f"v_cvt_{_wide}_{_narrow}", f"{_wide} = {_narrow}", partial(np.asarray, dtype=TYPES[_wide]))
for _byte in range(4):
    define(f"v_cvt_f32_ubyte{_byte}", "f32 = u32", partial(_byte_to_float, 8 * _byte))
define("v_cvt_f32_bf16", "b32 = bf16", lambda a: a.astype(np.uint32) << 16)
define("v_cvt_flr_i32_f32", "i32 = f32", partial(floats.to_integer, dtype=np.int32, mode="rm"))
define("v_cvt_rpi_i32_f32", "i32 = f32", lambda a: floats.to_integer(a.astype(float) + 0.5, np.int32, "rm"))
define("v_pack_b32_f16", "u32 = f16 f16", bits.join_halves)
define("v_cvt_pk_f16_f32", "u32 = f32 f32", Configured(lambda decoder: _pack(_to_float(F16).build(decoder))))
define("v_cvt_pkrtz_f16_f32", "u32 = f32 f32", _pack(partial(floats.convert, dtype=F16, mode="rz")))
define("v_cvt_pk_bf16_f32", "u32 = f32 f32", _pack(partial(np.asarray, dtype=BF16)))
for _name in ("fp8", "bf8"):
    define(f"v_cvt_f32_{_name}", "f32 = u32", Configured(_from_fp8))
    define(f"v_cvt_pk_f32_{_name}", "u64 = u16", Configured(partial(_pair_from_fp8, F32)))
    define(f"v_cvt_scalef32_pk_f32_{_name}", "u64 = u16 u32", Configured(partial(_pair_from_fp8, F32)))
    define(f"v_cvt_pk_{_name}_f32", "u16 = f32 f32", Configured(_pair_to_fp8), keeps_half=True)
    define(f"v_cvt_scalef32_pk_{_name}_f32", "u16 = f32 f32 u32", Configured(_pair_to_fp8), keeps_half=True)
    for _half, _dtype in (("f16", F16), ("bf16", BF16)):
        _widen, _pack_bytes = (Configured(partial(build, _dtype)) for build in (_pair_from_fp8, _halves_to_fp8))
        define(f"v_cvt_scalef32_pk_{_half}_{_name}", "u32 = u16 u32", _widen)
        define(f"v_cvt_scalef32_pk_{_name}_{_half}", f"u16 = pk_{_half}x2 u32", _pack_bytes, keeps_half=True)
