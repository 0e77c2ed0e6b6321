"""LDS: shared memory, and the writes to it that may not have landed yet."""

from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from kgen.emulator.amdgpu.lanes import Lanes
from kgen.emulator.amdgpu.watch import Watch
from kgen.emulator.faults import Fault
from kgen.emulator.shared import Access, SharedMemory
from kgen.emulator.storage import Array, Indices, Update, runs_of, width_of

_NO_WAVE = -1


class Transfer(NamedTuple):
    """The lanes of one instruction that address one kind of memory."""

    lanes: Lanes
    addresses: Array
    line: int

    def where(self, keep: Array) -> "Transfer":
        return Transfer(self.lanes.where(keep), self.addresses[keep], self.line)


@dataclass(frozen=True, eq=False)
class Write:
    """What one instruction puts in LDS."""

    transfers: tuple[Transfer, ...]
    width: int
    copied: Array | None = None  # The values, if they come straight from global memory.


class Lds:
    def __init__(
        self, blocks: int, size: int, waves_per_block: int, alignment: int, atomic_reads: Container[int], watch: Watch
    ) -> None:
        self._memory = SharedMemory(blocks, size, waves_per_block, agent="wave")
        self._blocks = blocks
        self._watch = watch
        self._waves_per_block = waves_per_block
        self._alignment = alignment
        self._atomic_reads = atomic_reads  # By line.
        # For each byte, the line of a write that nothing has waited for, and a wave that may still read it.
        self._unwaited: tuple[Array, Array] | None = None

    def load(self, transfer: Transfer, dtype: DTypeLike, count: int) -> Array:
        width = np.dtype(dtype).itemsize * count
        if transfer.line in self._atomic_reads:
            zeros = np.zeros(len(transfer.addresses), f"u{width}")
            return self.atomic(transfer, np.bitwise_or, zeros).view(dtype).reshape(-1, count)
        self._watch.work.lds_bytes += len(transfer.addresses) * width
        with transfer.lanes:
            values = self._memory.load(self._access(transfer, min(width, self._alignment)), dtype, count)
            self._check_landed(transfer, width)
        return values

    def store(self, transfer: Transfer, values: Array) -> None:
        self._watch.work.lds_bytes += values.nbytes
        self._write(transfer, values)

    def _write(self, transfer: Transfer, values: Array) -> None:
        with transfer.lanes:
            self._memory.store(self._access(transfer, min(width_of(values), self._alignment)), values)

    def atomic(self, transfer: Transfer, operation: Update, *operands: Array) -> Array:
        with transfer.lanes:
            return self._memory.atomic(self._access(transfer, None), operation, *operands)

    def start_copy(self, transfer: Transfer, values: Array) -> Write:
        """A load from global memory into LDS. Not even its own wave may read it before the wait."""
        self.store(transfer, values)
        self._mark(transfer, width_of(values), transfer.line, _NO_WAVE)
        return Write((transfer,), width_of(values), values)

    def finish(self, write: Write, waves: Indices) -> None:
        """These waves have waited for their part of `write`."""
        if write.copied is not None:
            theirs = np.isin(write.transfers[0].lanes.waves, waves)
            transfer = write.transfers[0].where(theirs)
            self._write(transfer, write.copied[theirs])
            self._mark(transfer, write.width, 0, _NO_WAVE)

    def barrier(self, blocks: Indices) -> None:
        self._memory.barrier(blocks)
        if self._unwaited:
            lines, readers = self._unwaited
            lines[blocks] *= readers[blocks] == _NO_WAVE

    def miss_barrier(self, write: Write, waves: Indices) -> None:
        """These waves passed a barrier without waiting for `write`, so only they can rely on it."""
        for transfer in write.transfers:
            theirs = transfer.where(np.isin(transfer.lanes.waves, waves))
            self._mark(theirs, write.width, transfer.line, theirs.lanes.waves[:, None])

    def _access(self, transfer: Transfer, align: int | None) -> Access:
        blocks, waves = np.divmod(transfer.lanes.waves, self._waves_per_block)
        if "race" in self._watch.excused:  # One wave cannot race with itself.
            waves = np.zeros_like(waves)
        return Access(blocks, waves, transfer.addresses, transfer.line, align)

    def _runs(self, transfer: Transfer, width: int) -> tuple[Array, Array, Array]:
        """Views of the marks with a row for the `width` bytes at each address, and the rows of this transfer."""
        shape = (self._blocks, self._memory.size)
        self._unwaited = self._unwaited or (np.zeros(shape, np.int32), np.zeros(shape, np.int16))
        lines, readers = (runs_of(marks, width) for marks in self._unwaited)
        return lines, readers, transfer.lanes.waves // self._waves_per_block * self._memory.size + transfer.addresses

    def _mark(self, transfer: Transfer, width: int, line: int, reader: Array | int) -> None:
        lines, readers, rows = self._runs(transfer, width)
        lines[rows], readers[rows] = line, reader

    def _check_landed(self, transfer: Transfer, width: int) -> None:
        if not self._unwaited:
            return
        lines, readers, rows = self._runs(transfer, width)
        if not (lines := lines[rows]).any():
            return
        readers = readers[rows]
        early = (lines != 0) & (readers != transfer.lanes.waves[:, None])
        if early.any():
            index, byte = divmod(int(early.argmax()), width)
            copied = readers[index, byte] == _NO_WAVE
            missing = "`s_waitcnt vmcnt`" if copied else "`s_waitcnt lgkmcnt` ahead of the barrier"
            problem = (
                f"read of {width} bytes at offset {transfer.addresses[index]} of shared memory, "
                f"with no {missing} for the write at line {lines[index, byte]}"
            )
            raise Fault("wait", problem, index)
