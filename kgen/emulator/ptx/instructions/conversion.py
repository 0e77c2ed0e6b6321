"""`cvt`."""

from typing import cast

import numpy as np

from kgen.emulator import floats
from kgen.emulator.ptx.datatypes import BYTES, F32, FLOATS, INTEGERS, S32, U32, Type, as_bits, canonical_nan
from kgen.emulator.ptx.decoder import Decoder, instruction
from kgen.emulator.ptx.instructions.floating import ROUNDINGS, Function, clamp_to_unit, rectify
from kgen.emulator.ptx.instructions.integer import saturate
from kgen.emulator.ptx.threads import Step
from kgen.emulator.storage import Array

_TO_WHOLE = tuple(f"{mode}i" for mode in ROUNDINGS)
_BELOW_TF32 = 0x1FFF
_LARGEST_TF32 = np.uint32(0x7F7FE000).view(np.float32)


@instruction("cvt", f"{BYTES} {INTEGERS} {FLOATS} e4m3x2 e5m2x2 b32")
def convert(op: Decoder) -> Step:
    if op.take("pack"):
        return _pack(op)
    result, source = op.take_types(2)
    op.allows_wider_registers = True
    flushes = F32 in (result, source) and op.take("ftz")
    stages = [floats.flush] if flushes and source is F32 else []
    stages += _to_float(op, result, source) if result.is_float else [_to_integer(op, result, source)]
    stages += [floats.flush] if flushes and result is F32 else []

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


def _to_float(op: Decoder, result: Type, source: Type) -> list[Function]:
    stays_finite = bool(op.take("satfinite"))
    stages: list[Function] = []
    if result.name == "tf32":
        stages.append(_to_tf32(op.need("rna", "rn", "rz"), stays_finite))
    elif result is source and (whole := op.take(*_TO_WHOLE)):
        stages.append(lambda a: floats.round_to_integral(a, cast(floats.Rounding, whole[:2])))
    elif result is not source:
        mode = cast(floats.Rounding, op.take(*ROUNDINGS) or "rn")
        stages.append(lambda a: floats.convert(a, result.dtype, mode, saturate=stays_finite))
    if clamp := op.take("sat", "relu"):
        stages.append(clamp_to_unit if clamp == "sat" else rectify)
    return [*stages, canonical_nan]


def _to_tf32(mode: str, stays_finite: bool) -> Function:
    def function(a: Array) -> Array:
        bits = as_bits(a.clip(-_LARGEST_TF32, _LARGEST_TF32) if stays_finite else a)
        increment = {"rz": 0, "rna": 0x1000, "rn": 0xFFF + (bits >> 13 & 1)}[mode]
        return np.where(a != a, a, (bits + increment & ~np.uint32(_BELOW_TF32)).view(np.float32))

    return function


def _pack(op: Decoder) -> Step:
    """Two saturated integers, below what is left of the third operand."""
    op.need("sat")
    part = op.take_types(3 if op.type.name == "b32" else 2)[0]

    def function(a: Array, b: Array, c: Array | int = 0) -> Array:
        high, low = (as_bits(saturate(values, part)).astype(np.uint32) for values in (a, b))
        return np.asarray(c << 2 * part.bits | high << part.bits | low)

    return op.compute(function, U32, *(S32, S32, U32)[: len(op.types)])
