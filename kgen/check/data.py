"""Seeded inputs. They come from a hash and exact arithmetic, so every machine and NumPy gives the same bits."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from kgen.dtypes import DTYPES, float_info, is_float

Choice = TypeVar("Choice")

# "signed" and "positive" are ordinary values; "offset" has a mean far from its spread; "wide" spans many
# magnitudes; "special" adds zeros of both signs, denormals, infinities and NaN.
FLAVOURS = ("signed", "special", "positive", "wide", "offset")
ORDINARY = ("signed", "positive")


class Dice:
    def __init__(self, seed: str) -> None:
        self._seed, self._throws = seed, 0

    def _bytes(self, count: int) -> bytes:
        self._throws += 1
        return hashlib.shake_128(f"{self._seed} {self._throws}".encode()).digest(count)

    def uniform(self, count: int) -> NDArray[np.float64]:
        """In [0, 1)."""
        return np.asarray(np.frombuffer(self._bytes(8 * count), "<u8") // 2**11 * 2.0**-53)

    def choice(self, options: Sequence[Choice]) -> Choice:
        return options[int.from_bytes(self._bytes(4)) % len(options)]

    def array(self, shape: Sequence[int], dtype: str, flavour: str) -> NDArray[Any]:
        count = math.prod(shape)
        bell = (self.uniform(count) + self.uniform(count) - 1) * 3
        if not is_float(dtype):
            values = {"positive": np.abs(bell) * 40 + 1, "wide": bell * 7e8}.get(flavour, bell * 40)
        elif flavour == "wide":
            values = np.ldexp(bell, (self.uniform(count) * 20).astype(int) - 13)
        else:
            values = {"positive": np.abs(bell) + 0.125, "offset": bell / 8 + 10_000}.get(flavour, bell)
        if flavour == "special":
            # Sparse enough that some rows have none, and so still check their sums.
            chance = min(0.3, 2 / (shape[-1] if len(shape) > 1 and shape[-1] else 1))
            specials = _specials(dtype)
            picks = specials[(self.uniform(count) * specials.size).astype(int)]
            values = np.where(self.uniform(count) < chance, picks, values)
        return np.asarray(values).astype(DTYPES[dtype]).reshape(shape)


def _specials(dtype: str) -> NDArray[np.float64]:
    if not is_float(dtype):
        return np.array([0, 1, -1, 2**31 - 1, -(2**31), 31, 32], np.float64)
    info = float_info(dtype)
    tiny, huge = float(info.smallest_subnormal), float(info.max)
    sizes = [
        0,
        tiny,
        37 * tiny,
        float(info.smallest_normal),
        9.02,
        88.5,
        95,
        110,
        min(1e14, huge),
        huge,
        np.inf,
    ]
    return np.array([*sizes, *(-np.array(sizes, np.float64)), np.nan])


def poison(shape: Sequence[int], dtype: str) -> NDArray[Any]:
    """What an output holds before a launch: a number that no kernel is likely to give, where a NaN might be."""
    size = DTYPES[dtype].itemsize
    return np.full(math.prod(shape) * size, 0xF3, np.uint8).view(DTYPES[dtype]).reshape(shape)
