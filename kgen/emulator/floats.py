"""Correctly rounded floating-point arithmetic and conversions, vectorised.

Operands are arrays of one of the types below, all of the same type, and broadcast as usual; view a
register's bits as that type first. A NaN result may be any NaN: vendors differ, so each emulator sets its
own. For flush to zero, apply `flush` to the operands and to the result.
"""

from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from kgen.dtypes import DTYPES
from kgen.emulator import doubles
from kgen.emulator.doubles import round_to_odd, two_sum
from kgen.emulator.storage import Array

# To nearest even, toward zero, toward minus infinity, toward plus infinity.
Rounding = Literal["rn", "rz", "rm", "rp"]

F64, F32, F16, BF16 = (DTYPES[name] for name in ("f64", "f32", "f16", "bf16"))
E4M3, E5M2, E4M3_FNUZ, E5M2_FNUZ = (DTYPES[name] for name in ("e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"))

_FORMATS: dict[np.dtype[Any], Any] = {
    dtype: ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    for dtype in (F64, F32, F16, BF16, E4M3, E5M2, E4M3_FNUZ, E5M2_FNUZ)
}
_TO_INTEGRAL = {"rn": np.rint, "rz": np.trunc, "rm": np.floor, "rp": np.ceil}
_NATIVE = (F32, F64)
_BITS_BELOW_F32 = 29

_quiet = np.errstate(all="ignore")


@_quiet
def add(a: Array, b: Array, mode: Rounding = "rn") -> Array:
    """To subtract, add `-b`."""
    if mode == "rn" and a.dtype in _NATIVE:
        return np.asarray(a + b)
    return fma(a, np.ones_like(a), b, mode)


@_quiet
def mul(a: Array, b: Array, mode: Rounding = "rn") -> Array:
    if mode == "rn" and a.dtype in _NATIVE:
        return np.asarray(a * b)
    # Adding this zero keeps the sign of a zero product.
    return fma(a, b, np.full_like(a, 0.0 if mode == "rm" else -0.0), mode)


@_quiet
def fma(a: Array, b: Array, c: Array, mode: Rounding = "rn") -> Array:
    """a * b + c, rounded once."""
    if mode == "rm":  # Mirroring also gives an exact zero its sign, which is negative in this mode alone.
        return np.asarray(-fma(-a, b, -c, "rp"))
    if a.dtype == F64:
        return _direct(*doubles.fma(a, b, c), mode)
    product, addend = np.multiply(a, b, dtype=F64), c.astype(F64)  # Both are exact.
    if mode == "rn" and a.dtype == F32:
        return _nearest_f32_sum(product, addend)
    return _narrow(round_to_odd(*two_sum(product, addend)), a.dtype, mode)


@_quiet
def div(a: Array, b: Array, mode: Rounding = "rn") -> Array:
    if mode == "rn" and a.dtype in _NATIVE:
        return np.asarray(a / b)
    if a.dtype == F64:
        return _direct(*doubles.div(a, b), mode)
    # An inexact quotient or root of narrow values lies too far from any narrow boundary for f64 to cross it.
    return _narrow(a.astype(F64) / b.astype(F64), a.dtype, mode)


@_quiet
def sqrt(a: Array, mode: Rounding = "rn") -> Array:
    if mode == "rn" and a.dtype in _NATIVE:
        return np.asarray(np.sqrt(a))
    if a.dtype == F64:
        return _direct(*doubles.sqrt(a), mode)
    return _narrow(np.sqrt(a.astype(F64)), a.dtype, mode)


@_quiet
def convert(a: Array, dtype: DTypeLike, mode: Rounding = "rn", *, saturate: bool = False) -> Array:
    """Any float or integer to a float type, rounded once.

    With `saturate`, an overflow or an infinity gives the largest finite value; without it, a type that
    has no infinity gives NaN in its place.
    """
    dtype = np.dtype(dtype)
    if a.dtype.kind in "iu" and a.itemsize == 8:
        low = a & a.dtype.type(0xFFFFFFFF)
        nearest, error = two_sum((a - low).astype(F64), low.astype(F64))
        if dtype == F64:
            return _direct(nearest, error, mode)
        wide = round_to_odd(nearest, error)
    else:
        wide = a.astype(F64)
    if saturate:
        largest = float(_FORMATS[dtype].max)
        wide = wide.clip(-largest, largest)
    return wide if dtype == F64 else _narrow(wide, dtype, mode)


@_quiet
def round_to_integral(a: Array, mode: Rounding) -> Array:
    """A whole number, in the same float type."""
    return np.asarray(_TO_INTEGRAL[mode](a if a.dtype in _NATIVE else a.astype(F32)), a.dtype)


@_quiet
def to_integer(a: Array, dtype: DTypeLike, mode: Rounding = "rz") -> Array:
    """Values out of range saturate, and NaN gives 0."""
    limits = np.iinfo(np.dtype(dtype).name)
    whole = _TO_INTEGRAL[mode](a.astype(F64))
    too_large = whole >= float(limits.max + 1)
    fitting = np.where(too_large | np.isnan(whole), 0, np.maximum(whole, limits.min)).astype(dtype)
    return np.where(too_large, fitting.dtype.type(limits.max), fitting)


@_quiet
def flush(a: Array) -> Array:
    """Subnormals become zeros of the same sign."""
    subnormal = np.abs(a) < _FORMATS[a.dtype].smallest_normal
    return np.where(subnormal, a * a.dtype.type(0), a) if subnormal.any() else a


def _nearest_f32_sum(a: Array, b: Array) -> Array:
    """Rounding twice goes wrong only where the f64 sum lies halfway between two f32 values."""
    total = np.asarray(a + b)
    halfway = total.view(np.int64) & (2**_BITS_BELOW_F32 - 1) == 2 ** (_BITS_BELOW_F32 - 1)
    nearest = total.astype(F32)
    # Among subnormals the halfway points have other bits.
    doubtful = halfway | ((np.abs(nearest) <= _FORMATS[F32].smallest_normal) & (total != 0))
    if doubtful.any():
        nearest[doubtful] = round_to_odd(*two_sum(*(term[doubtful] for term in np.broadcast_arrays(a, b))))
    return nearest


def _narrow(wide: Array, dtype: np.dtype[Any], mode: Rounding) -> Array:
    """Round f64 values that are exact, or rounded to odd."""
    if mode == "rn" and dtype in (F32, F16):
        return wide.astype(dtype)
    form = _FORMATS[dtype]
    last_place = np.maximum(np.frexp(wide)[1] - 1, form.minexp) - form.nmant
    rounded = np.ldexp(_TO_INTEGRAL[mode](np.ldexp(wide, -last_place)), last_place)
    largest = float(form.max)
    if (overflow := np.abs(rounded) > largest).any():
        lowest = -largest if mode in ("rz", "rp") else -np.inf
        highest = largest if mode in ("rz", "rm") else np.inf
        limit = np.where(np.isinf(wide), wide, np.where(wide < 0, lowest, highest))
        rounded = np.where(overflow, limit, rounded)
    return np.asarray(rounded, dtype)


def _direct(nearest: Array, error: Array, mode: Rounding) -> Array:
    """Round in any mode, from the nearest f64 and the sign of what it leaves out."""
    match mode:
        case "rn":
            return nearest
        case "rp":
            return np.where(error > 0, np.nextafter(nearest, np.inf), nearest)
        case "rm":
            return np.where(error < 0, np.nextafter(nearest, -np.inf), nearest)
        case "rz":
            return np.where(np.sign(error) * np.sign(nearest) < 0, np.nextafter(nearest, 0), nearest)
