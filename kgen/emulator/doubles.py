"""f64 operations that give the nearest result, and an error that has the sign of what was left out.

Error-free transformations do the work. They fail near the ends of the exponent range, where rational
arithmetic takes over, element by element.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from kgen.emulator.storage import Array

_SAFE_EXPONENT = 400
_SPLITTER = 2.0**27 + 1


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Knuth's exact sum. The error is NaN where the sum is not finite."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def round_to_odd(nearest: Array, error: Array) -> Array:
    """Of the two neighbours of an inexact value, the odd one: it can be narrowed with no double rounding."""
    move = (np.abs(error) > 0) & (nearest.view(np.int64) & 1 == 0)
    return np.where(move, np.nextafter(nearest, np.copysign(np.inf, error)), nearest)


def fma(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """The result is Boldo and Melquiond's, by rounding to odd, and the error Boldo and Muller's."""
    product, product_error = _two_product(a, b)
    total, total_error = two_sum(c, product)
    correction = round_to_odd(*two_sum(total_error, product_error))
    nearest = np.where(np.abs(correction) > 0, total + correction, total)
    nearest = np.where(np.isinf(c) & np.isfinite(a) & np.isfinite(b), c, nearest)
    low, lowest = two_sum(c, product_error)
    high, middle = two_sum(product, low)
    error = ((high - nearest) + middle) + lowest
    return _mend(nearest, error, lambda a, b, c: _nearest(a * b + c), (a != 0) & (b != 0), a, b, c)


def div(a: Array, b: Array) -> tuple[Array, Array]:
    nearest = a / b
    error = _remainder(a, nearest, b) * np.sign(b)
    return _mend(nearest, error, lambda a, b: _nearest(a / b), (a != 0) & (b != 0), a, b)


def sqrt(a: Array) -> tuple[Array, Array]:
    fraction, exponent = np.frexp(a)
    scaled = np.ldexp(fraction, exponent % 2)
    root = np.sqrt(scaled)
    return np.sqrt(a), _remainder(scaled, root, root)


def _remainder(a: Array, b: Array, c: Array) -> Array:
    """a - b * c, where the two are close."""
    product, error = _two_product(b, c)
    return np.asarray((a - product) - error)


def _two_product(a: Array, b: Array) -> tuple[Array, Array]:
    """Dekker's exact product."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _halves(a: Array) -> tuple[Array, Array]:
    spread = a * _SPLITTER
    high = spread - (spread - a)
    return high, a - high


def _mend(
    nearest: Array, error: Array, exact: Callable[..., tuple[float, int]], wanted: Array, *operands: Array
) -> tuple[Array, Array]:
    """Redo the `wanted` elements whose operands are finite, with one of them very large or very small."""
    stacked = np.stack(np.broadcast_arrays(*operands))
    extreme = (np.abs(np.frexp(stacked)[1]) > _SAFE_EXPONENT).any(axis=0)
    nearest, error = np.asarray(nearest), np.asarray(error)
    for index in map(tuple, np.argwhere(wanted & extreme & np.isfinite(stacked).all(axis=0))):
        nearest[index], error[index] = exact(*(Fraction(operand[index]) for operand in stacked))
    return nearest, error


def _nearest(value: Fraction) -> tuple[float, int]:
    try:
        nearest = float(value)
    except OverflowError:
        nearest = math.inf if value > 0 else -math.inf
    return nearest, (value > nearest) - (value < nearest)
