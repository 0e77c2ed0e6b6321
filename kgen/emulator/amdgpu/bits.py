"""Bit manipulation that scalar and vector instructions share."""

import operator

import numpy as np

from kgen.emulator.storage import Array
from kgen.emulator.words import reverse

COMPARISONS = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


def same(a: Array) -> Array:
    return a


def shift_count(a: Array, count: Array) -> Array:
    """Only as many bits of a count matter as the shifted value needs."""
    return (count & 8 * a.itemsize - 1).astype(a.dtype, copy=False)


def shift_left(a: Array, count: Array) -> Array:
    return np.asarray(a << shift_count(a, count))


def shift_right(a: Array, count: Array) -> Array:
    return np.asarray(a >> shift_count(a, count))


def field(a: Array, offset: Array, width: Array) -> Array:
    """`width` bits from `offset` on, extended by their sign if `a` is signed."""
    size = 8 * a.itemsize
    spare = (size - np.minimum(width, size)).astype(a.dtype)
    return np.where(width == 0, 0, shift_right(a, offset) << spare >> spare)


def single_bit(like: Array, position: Array) -> Array:
    return shift_left(np.ones_like(like), position)


def field_mask(dtype: str, width: Array, offset: Array) -> Array:
    return shift_left(single_bit(np.ones(1, dtype), width) - 1, offset)


def multiply_high(a: Array, b: Array) -> Array:
    return np.asarray(a.astype(f"{a.dtype.kind}8") * b >> 32)


def lowest_one(a: Array) -> Array:
    """Its position, or -1 if there is none."""
    return np.where(a == 0, -1, np.bitwise_count(~a & a - 1).astype(np.int32))


def leading_zeros(a: Array) -> Array:
    """-1 if there is no one."""
    return lowest_one(reverse(a))


def leading_sign_bits(a: Array) -> Array:
    return leading_zeros(np.where(a < 0, ~a, a))


def add_with_carry(a: Array, b: Array, carry: Array | None = None) -> tuple[Array, Array]:
    total = a + b
    if carry is None:
        return total, total < a
    carried = total + carry
    return carried, (total < a) | (carried < total)


def subtract_with_borrow(a: Array, b: Array, borrow: Array | None = None) -> tuple[Array, Array]:
    difference = a - b
    if borrow is None:
        return difference, a < b
    return difference - borrow, (a < b) | (difference < borrow)


def join_halves(low: Array, high: Array) -> Array:
    """One word from two 16-bit values of any type."""
    return np.asarray(high.view(np.uint16).astype(np.uint32) << 16 | low.view(np.uint16))
