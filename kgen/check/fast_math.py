"""What a kernel that was compiled with fast math may lose, beyond its roundings."""

import functools

import numpy as np

from kgen.check.bounds import Bounded

_LEAST_NORMAL = 2.0**-126


def flushed(result: Bounded, operands: list[Bounded]) -> Bounded:
    """An f32 value that may have become zero: a denormal, or an operand times one.

    The second is how a fast `a / b` goes wrong for a huge `b`, as it multiplies by a flushed reciprocal.
    """
    scale = functools.reduce(np.fmax, (np.abs(operand.value) for operand in operands), np.ones(()))
    size = np.abs(result.value)
    tiny = np.isfinite(scale) & (size - result.error < _LEAST_NORMAL * scale)
    return Bounded(result.value, np.where(tiny, np.maximum(result.error, size), result.error))
