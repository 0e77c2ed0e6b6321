"""`cvt`."""

from functools import partial
from typing import Any, cast

import numpy as np

from kgen.emulator import floats
from kgen.emulator.ptx.datatypes import (
    BYTES,
    F32,
    F64,
    FLOATS,
    INTEGERS,
    S32,
    U32,
    Type,
    as_bits,
    canonical_nan,
)
from kgen.emulator.ptx.decoder import Decoder, instruction
from kgen.emulator.ptx.instructions.floating import (
    ROUNDINGS,
    Function,
    clamp_to_unit,
    flushing_result,
    rectify,
)
from kgen.emulator.ptx.instructions.integer import saturate
from kgen.emulator.ptx.threads import Step
from kgen.emulator.storage import Array

_TO_WHOLE = tuple(f"{mode}i" for mode in ROUNDINGS)
_TF32_ULP = 0x2000
_FRACTION_BITS: dict[np.dtype[Any], int] = {floats.F32: 23, floats.F16: 10, floats.BF16: 7}
_COPIES = {("f32", "f32"), ("bf16", "f32")}  # These move the bits, and so leave a NaN as it is.


@instruction("cvt", f"{BYTES} {INTEGERS} {FLOATS} e4m3x2 e5m2x2 b32")
def convert(op: Decoder) -> Step:
    if op.take("pack"):
        return _pack(op)
    result, source = op.take_types(2)
    if result.lanes != source.lanes and not (result.lanes == 2 and source is F32):
        raise op.unmodelled("the types")
    op.allows_wider_registers = True
    flushes = F32 in (result, source) and bool(op.take("ftz"))
    # Whatever the ISA says, the hardware does not flush on the way to f16.
    stages = [floats.flush] if flushes and source is F32 and result.name != "f16" else []
    stages += _to_float(op, result, source, flushes) if result.is_float else [_to_integer(op, result, source)]

    def function(values: Array) -> Array:
        for stage in stages:
            values = stage(values)
        return values

    if result.lanes > source.lanes:
        return op.compute(lambda a, b: function(_pair(b, a)), result, source, source)
    return op.compute(function, result, source)


def _pair(low: Array, high: Array) -> Array:
    return np.stack(np.broadcast_arrays(low, high), axis=1)


def _to_integer(op: Decoder, result: Type, source: Type) -> Function:
    saturates = op.take("sat")
    if not source.is_float:
        return (lambda a: saturate(a, result)) if saturates else lambda a: a.astype(result.dtype)
    mode = cast(floats.Rounding, op.need(*_TO_WHOLE)[:2])
    if 8 not in (result.size, source.size):
        return lambda a: floats.to_integer(a, result.dtype, mode)
    top_bit = np.array([1 << result.bits - 1], result.raw.dtype).view(result.dtype)
    return lambda a: np.where(a != a, top_bit, floats.to_integer(a, result.dtype, mode))


def _to_float(op: Decoder, result: Type, source: Type, flushes: bool) -> list[Function]:
    if not op.words and not flushes and (source.name, result.name) in _COPIES:
        return [lambda a: as_bits(a).astype(np.uint32) << 32 - source.bits]
    stays_finite, clamp = bool(op.take("satfinite")), op.take("sat", "relu")
    clamps: list[Function] = [clamp_to_unit if clamp == "sat" else rectify] if clamp else []
    if result.name == "tf32":
        return [
            *clamps,
            _to_tf32(op.need("rna") if stays_finite else op.need("rna", "rn", "rz"), stays_finite),
        ]
    rounding: Function
    if result is source and (whole := op.take(*_TO_WHOLE)):
        rounding = partial(floats.round_to_integral, mode=cast(floats.Rounding, whole[:2]))
    else:
        is_exact = source.is_float and (result is source or result.size > source.size)
        has_default = is_exact or {result.name, source.name} == {"f16", "bf16"}
        mode = cast(floats.Rounding, op.take(*ROUNDINGS) or "rn" if has_default else op.need(*ROUNDINGS))
        rounding = partial(floats.convert, dtype=result.dtype, mode=mode, saturate=stays_finite)
    if flushes and result is F32 and source.is_float:
        rounding = flushing_result(rounding, (2,))
    if source is F64 and result is not F64:
        return [lambda a: _with_payloads(rounding(a), a), *clamps]
    return [rounding, *clamps, canonical_nan]


def _with_payloads(narrow: Array, wide: Array) -> Array:
    """A NaN that comes from f64 keeps its sign and the top of its fraction, and becomes quiet."""
    bits, fraction_bits = as_bits(narrow), _FRACTION_BITS[narrow.dtype]
    quiet = as_bits(np.array([np.inf], narrow.dtype)) | 1 << fraction_bits - 1
    sign, fraction = as_bits(wide) >> 63 << 8 * bits.itemsize - 1, as_bits(wide) << 12 >> 64 - fraction_bits
    return np.where(wide != wide, (sign | fraction).astype(bits.dtype) | quiet, bits).view(narrow.dtype)


def _to_tf32(mode: str, stays_finite: bool) -> Function:
    """`.rna` is done with integers on the GPU, and a NaN shows it: it is only cut short, or stepped down."""

    def function(a: Array) -> Array:
        bits = as_bits(a if mode == "rna" else canonical_nan(a))
        increment = {"rz": 0, "rna": _TF32_ULP // 2, "rn": _TF32_ULP // 2 - 1 + bits // _TF32_ULP % 2}[mode]
        rounded = np.where(a != a, bits, bits + increment) // _TF32_ULP * _TF32_ULP
        return np.asarray(rounded - np.uint32(_TF32_ULP * stays_finite) * ~np.isfinite(rounded.view(np.float32)))

    return function


def _pack(op: Decoder) -> Step:
    """Two saturated integers, below what is left of the third operand."""
    op.need("sat")
    part = op.take_types(3 if op.type.name == "b32" else 2)[0]

    def function(a: Array, b: Array, c: Array | int = 0) -> Array:
        high, low = (as_bits(saturate(values, part)).astype(np.uint32) for values in (a, b))
        return np.asarray(c << 2 * part.bits | high << part.bits | low)

    return op.compute(function, U32, *(S32, S32, U32)[: len(op.types)])
