"""A choice of lanes from some waves: the threads that take part in one memory access."""

from types import TracebackType

import numpy as np

from kgen.emulator.faults import Fault
from kgen.emulator.storage import Array, Indices

WAVE = 64
LANE = np.arange(WAVE, dtype=np.uint32)[None]


class Lanes:
    """A thread's number is 64 times its wave's number in the batch, plus its lane.

    Inside `with lanes:`, the index of a `Fault` is a position among these lanes; outside, a thread's number.
    """

    __slots__ = ("_ids", "_positions")

    def __init__(self, ids: Indices, positions: Indices | None = None) -> None:
        self._ids = ids
        self._positions = positions  # Into a flattened (waves, 64) array. None stands for all.

    @property
    def positions(self) -> Indices:
        return np.arange(len(self._ids) * WAVE) if self._positions is None else self._positions

    @property
    def waves(self) -> Indices:
        return self._ids.repeat(WAVE) if self._positions is None else self._ids[self._positions // WAVE]

    @property
    def threads(self) -> Indices:
        return self.waves * WAVE + self.positions % WAVE

    def where(self, keep: Array) -> "Lanes":
        return Lanes(self._ids, self.positions[keep])

    def pick(self, values: Array) -> Array:
        """A value for each of these lanes, from anything that broadcasts to (waves, 64)."""
        if values.shape != (len(self._ids), WAVE):
            values = np.broadcast_to(values, (len(self._ids), WAVE))
        return values.ravel() if self._positions is None else values.ravel()[self._positions]

    def take(self, registers: Array) -> Array:
        """Shape (lanes, count), from a run of vector registers."""
        rows = registers.reshape(len(registers), -1)
        return (rows if self._positions is None else rows.take(self._positions, axis=1)).T

    def put(self, registers: Array, values: Array) -> None:
        rows = registers.reshape(len(registers), -1)
        rows[:, slice(None) if self._positions is None else self._positions] = values.T

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, Fault):
            error.index = int(self.threads[error.index])


def unpack_mask(bits: Array) -> Array:
    """Shape (waves, 64), from a 64-bit mask for each wave."""
    return np.unpackbits(bits.view(np.uint8), axis=1, bitorder="little").view(np.bool_)


def pack_mask(lanes: Array) -> Array:
    return np.packbits(lanes, bitorder="little").view(np.uint64)[:, None]
