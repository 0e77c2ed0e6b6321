"""Operations on integers that both vendors' instruction sets have."""

from collections.abc import Callable

import numpy as np

from kgen.emulator.storage import Array

_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


def reverse(a: Array) -> Array:
    return _REVERSED_BYTES[a.byteswap().view(np.uint8)].view(a.dtype)


def join_words(low: Array, high: Array) -> Array:
    joined: Array = high.astype(np.uint64) << 32 | low
    return joined


def truth_table(table: int) -> Callable[..., Array]:
    """The bitwise function of its first three operands whose result for bits a, b and c is bit 4a + 2b + c."""
    rows = [row for row in range(8) if table >> row & 1]

    def apply(a: Array, b: Array, c: Array, *_: Array) -> Array:
        result = np.zeros_like(a)
        for row in rows:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return result

    return apply


def exchange(old: Array, new: Array) -> Array:
    return new


def exchange_if_equal(old: Array, expected: Array, new: Array) -> Array:
    return np.where(old == expected, new, old)


def count_up(old: Array, limit: Array) -> Array:
    return np.where(old >= limit, 0, old + 1)


def count_down(old: Array, limit: Array) -> Array:
    return np.where((old == 0) | (old > limit), limit, old - 1)
