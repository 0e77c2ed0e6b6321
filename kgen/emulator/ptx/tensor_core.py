"""The arithmetic of an H100's tensor core, bit for bit.

Products are exact, and are not normalised. With the accumulator they are aligned to the largest exponent among
them and each is truncated. Their sum is exact, and is then truncated to f32 or rounded to f16.
"""

from functools import cache

import ml_dtypes
import numpy as np

from kgen.emulator import floats
from kgen.emulator.ptx.datatypes import Type, as_bits, canonical_nan
from kgen.emulator.storage import Array

# Bits kept below the largest exponent, by the size of a factor.
_FRACTION_BITS = {1: 13, 2: 25, 4: 25}
_LOWEST_ALIGNMENT = -133
_EXPONENT_OF_ZERO = -1000
_TF32_BITS = np.uint32(0xFFFFE000)
# Factors with exponents within this have products that f32 holds exactly.
_MODERATE_EXPONENT = 48
_PRODUCTS_IN_CACHE = 1 << 16


def multiply_add(a: Array, b: Array, c: Array, *, saturate: bool = False) -> Array:
    """a @ b.T + c, for shapes (batch, m, k), (batch, n, k) and (batch, m, n). An f32 factor is read as tf32."""
    if c.dtype.kind == "i":
        exact = (a.astype(np.float64) @ b.astype(np.float64).mT).astype(np.int64) + c
        return np.asarray(exact.clip(-(2**31), 2**31 - 1) if saturate else exact).astype(np.int32)
    # NumPy is fast only along the last axis, so the longest goes there. k goes first.
    axes = sorted(range(3), key=c.shape.__getitem__)
    a, b = (np.ascontiguousarray(factor.transpose(3, *axes)) for factor in (a[:, :, None], b[:, None]))
    total = _aligned_sum(a, b, np.ascontiguousarray(c.transpose(axes)))
    if c.dtype == floats.F16:
        result = total.astype(floats.F16)
    else:
        result = _truncated(total, min(_FRACTION_BITS[a.itemsize], 23))
    return canonical_nan(result + result.dtype.type(0)).transpose(np.argsort(axes))


def as_factor(bits: Array, type_: Type) -> Array:
    return (bits & _TF32_BITS if type_.name == "tf32" else bits).view(type_.dtype)


def _aligned_sum(a: Array, b: Array, c: Array) -> Array:
    fraction_bits = _FRACTION_BITS[a.itemsize]
    (a, a_exponents), (b, b_exponents), (c, largest) = _decoded(a), _decoded(b), _decoded(c)
    if not (_is_moderate(a_exponents) and _is_moderate(b_exponents)):
        a, b = a.astype(np.float64), b.astype(np.float64)
    stride = max(_PRODUCTS_IN_CACHE // c.size, 1)
    lots = [slice(first, first + stride) for first in range(0, len(a), stride)]
    for lot in lots:
        largest = np.maximum(largest, (a_exponents[lot] + b_exponents[lot]).max(axis=0))
    shift = fraction_bits - np.maximum(largest, _LOWEST_ALIGNMENT).astype(np.int64)
    scale = (shift + 1023 << 52).view(np.float64)
    total = np.trunc(c * scale)
    # Only where all products are zero can the scale be too large for their type.
    product_scale = np.minimum(scale, np.finfo(a.dtype).max).astype(a.dtype)
    exact = np.float32 if fraction_bits < 16 else np.float64  # For a sum of 32 truncated products.
    for lot in lots:
        products = a[lot] * b[lot]
        products *= product_scale
        total += np.trunc(products, out=products).sum(axis=0, dtype=exact)
    return np.asarray(total / scale)


def _is_moderate(exponents: Array) -> bool:
    return bool(((np.abs(exponents) <= _MODERATE_EXPONENT) | (exponents == _EXPONENT_OF_ZERO)).all())


def _decoded(values: Array) -> tuple[Array, Array]:
    """The values as f32, and their exponents, of which a subnormal has the type's lowest."""
    if values.dtype == floats.F32:
        return values, _exponents(values, values.dtype)
    wide, exponents = _tables(values.dtype)
    indices = as_bits(values).astype(np.intp)
    return wide.take(indices), exponents.take(indices)


@cache
def _tables(dtype: np.dtype[np.generic]) -> tuple[Array, Array]:
    wide = np.arange(1 << 8 * dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float32)
    return wide, _exponents(wide, dtype)


def _exponents(wide: Array, dtype: np.dtype[np.generic]) -> Array:
    lowest = ml_dtypes.finfo(dtype).minexp  # type: ignore[no-untyped-call]
    exponents = np.maximum((as_bits(wide) >> 23 & 0xFF).astype(np.int16) - 127, lowest)
    return np.where(wide == 0, np.int16(_EXPONENT_OF_ZERO), exponents)


def _truncated(total: Array, fraction_bits: int) -> Array:
    """As f32, toward zero, except that an overflow gives infinity."""
    kept = (as_bits(total) & ~np.uint64((1 << 52 - fraction_bits) - 1)).view(np.float64)
    nearest = kept.astype(np.float32)
    rounded_up = (np.abs(nearest) > np.abs(kept)) & np.isfinite(nearest)  # Only a subnormal can be.
    return np.asarray(as_bits(nearest) - rounded_up).view(np.float32)
