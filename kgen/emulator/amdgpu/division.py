"""The three instructions that turn a reciprocal and Newton's steps into IEEE division.

`v_div_scale` moves the operands away from the ends of the exponent range. If that moves the quotient too, it
sets VCC, and `v_div_fmas` moves it back within the one final rounding. `v_div_fixup` settles special cases.
The manual's pseudocode gives `v_div_fmas` one factor and a huge denominator a larger one still; here each
scaling has the direction and size that division needs.
"""

from fractions import Fraction
from functools import partial

import numpy as np

from kgen.emulator import doubles, floats
from kgen.emulator.amdgpu.chips import Type
from kgen.emulator.amdgpu.decoder import BITS, TYPES
from kgen.emulator.amdgpu.floating import nearest_only
from kgen.emulator.amdgpu.table import define
from kgen.emulator.floats import F32, F64
from kgen.emulator.storage import Array

_SCALE = {F32: 64, F64: 128}
_HUGE_QUOTIENT = {F32: 96, F64: 768}  # As a difference of exponents.


def _exponent(a: Array) -> Array:
    """As it is stored."""
    return np.asarray(np.abs(a).view(BITS[a.itemsize]) >> np.finfo(a.dtype).nmant, np.int32)


def _scale(a: Array, denominator: Array, numerator: Array) -> tuple[Array, Array]:
    form, step = np.finfo(a.dtype), _SCALE[a.dtype]
    top, bottom = _exponent(numerator), _exponent(denominator)
    undefined = (numerator == 0) | (denominator == 0)
    huge_quotient = top - bottom >= _HUGE_QUOTIENT[a.dtype]
    huge_denominator = np.abs(denominator) > 1 / form.smallest_normal
    tiny_quotient = np.ldexp(np.abs(numerator), -form.minexp) < np.abs(denominator)
    cases = (
        (huge_quotient, step * (a == denominator)),
        (bottom == 0, step),
        (huge_denominator & tiny_quotient, -step * (a == denominator)),
        (huge_denominator, -step),
        (tiny_quotient, step * (a == numerator)),
        (top <= form.nmant + (a.dtype == F64), step),
    )
    shift: Array = np.zeros(1, np.int32)
    for applies, amount in reversed(cases):
        if applies.any():
            shift = np.where(applies, amount, shift)
    return np.where(undefined, np.nan, np.ldexp(a, shift)), (huge_quotient | tiny_quotient) & ~undefined


def _fused_and_scaled(dtype: Type, a: Array, b: Array, quotient: Array, scaled: Array) -> Array:
    """The operands come as bits, since no mode flushes them."""
    a, b, quotient = a.view(dtype), b.view(dtype), quotient.view(dtype)
    result = floats.fma(a, b, quotient)
    if not scaled.any():
        return result
    shift = np.where(np.abs(quotient) >= 1, 1, -1) * _SCALE[a.dtype] * scaled
    if a.dtype == F32:
        exact = doubles.round_to_odd(*doubles.two_sum(a.astype(F64) * b, quotient.astype(F64)))
        return np.asarray(np.ldexp(exact, shift), F32)
    result = np.ldexp(result, shift)
    a, b, quotient, shift = np.broadcast_arrays(a, b, quotient, shift)
    for at in zip(*np.nonzero((shift < 0) & np.isfinite(result)), strict=True):  # These were rounded twice.
        result[at] = (Fraction(a[at]) * Fraction(b[at]) + Fraction(quotient[at])) / 2 ** _SCALE[F64]
    return np.asarray(result)


def _fix_up(quotient: Array, denominator: Array, numerator: Array) -> Array:
    form = np.finfo(quotient.dtype)
    special = numerator / denominator  # Right for zeros, infinities and NaNs, and in its sign.
    ordinary = np.isfinite(numerator) & np.isfinite(denominator) & (numerator != 0) & (denominator != 0)
    size = np.abs(quotient)
    if quotient.dtype in _SCALE:
        underflows = _exponent(numerator) - _exponent(denominator) < form.minexp - form.nmant - 1
        size = np.where(underflows, 0, np.where(np.isnan(size), np.inf, size))
    return np.where(ordinary, np.copysign(size, special), special)


for _t, _b in (("f32", "b32"), ("f64", "b64")):
    define(f"v_div_scale_{_t}", f"{_t} mask = {_t} {_t} {_t}", _scale)
    _fmas = nearest_only(TYPES[_t], partial(_fused_and_scaled, TYPES[_t]))
    define(f"v_div_fmas_{_t}", f"{_t} = {_b} {_b} {_b} vcc", _fmas)
for _t in ("f16", "f32", "f64"):
    define(f"v_div_fixup_{_t}", f"{_t} = {_t} {_t} {_t}", nearest_only(TYPES[_t], _fix_up), keeps_half=True)
define("v_div_fixup_legacy_f16", "f16 = f16 f16 f16", nearest_only(floats.F16, _fix_up))
