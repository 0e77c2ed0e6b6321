"""Random arrays of any size. Their values repeat, so that the host never draws or holds a whole one."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kgen.bench.card import Card
from kgen.check.bounds import Values
from kgen.dtypes import DTYPES, is_float

PERIOD = 1_048_573  # A prime, so that no usual stride meets the same values again.


@dataclass(frozen=True)
class Repeating:
    period: Values  # Flat.
    shape: tuple[int, ...]

    @staticmethod
    def of(array: Values) -> "Repeating":
        return Repeating(array.ravel(), array.shape)

    def take(self, indices: Values, axis: int | None = None, **_: object) -> Values:
        """As an array's does. `np.take` calls this too."""
        if axis is not None:
            along = [indices if each == axis else np.arange(extent) for each, extent in enumerate(self.shape)]
            indices = np.asarray(np.ravel_multi_index(np.ix_(*along), self.shape))
        return np.asarray(self.period[indices % len(self.period)])

    def upload(self, card: Card, address: int) -> None:
        card.write(address, self.period.view(np.uint8))
        done, size = self.period.nbytes, math.prod(self.shape) * self.period.itemsize
        while done < size:
            card.copy(address + done, address, min(done, size - done))
            done *= 2


def random_array(shape: Sequence[int], dtype: str, seed: str, mean: float = 0, positive: bool = False) -> Repeating:
    """Normal values, or any bytes."""
    count, generator = min(math.prod(shape), PERIOD), np.random.default_rng(zlib.crc32(seed.encode()))
    if dtype == "u8":
        return Repeating(generator.integers(0, 256, count, np.uint8), tuple(shape))
    drawn = generator.standard_normal(count) + mean
    drawn = np.abs(drawn) + 0.125 if positive else drawn
    if not is_float(dtype):
        drawn = 40 * drawn + np.sign(drawn)  # Never zero, which could be a divisor.
    return Repeating(drawn.astype(DTYPES[dtype]), tuple(shape))
