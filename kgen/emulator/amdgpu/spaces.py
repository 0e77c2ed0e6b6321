"""The kinds of memory that a batch of blocks can address, behind one interface."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from kgen.emulator.amdgpu.attendance import Attendance
from kgen.emulator.amdgpu.lds import Lds, Transfer
from kgen.emulator.amdgpu.watch import Watch
from kgen.emulator.faults import Fault
from kgen.emulator.memory import GlobalMemory, PrivateMemory
from kgen.emulator.storage import POISON, Array, Update, width_of

# Flat addresses from here on reach LDS and scratch.
SHARED_APERTURE = 1 << 60
PRIVATE_APERTURE = 2 << 60
# The base in the buffer descriptor through which chips before gfx942 reach scratch.
SCRATCH_BUFFER = 1 << 40


class Space(Protocol):
    def load(self, transfer: Transfer, dtype: DTypeLike, count: int) -> Array: ...

    def store(self, transfer: Transfer, values: Array) -> None: ...

    def atomic(self, transfer: Transfer, operation: Update, *operands: Array) -> Array: ...


@dataclass(frozen=True)
class Global:
    memory: GlobalMemory
    alignment: int
    attendance: Attendance | None
    watch: Watch

    def load(self, transfer: Transfer, dtype: DTypeLike, count: int) -> Array:
        align = min(np.dtype(dtype).itemsize, self.alignment)
        self.watch.work.global_bytes += len(transfer.addresses) * np.dtype(dtype).itemsize * count
        with transfer.lanes:
            if "over-read" in self.watch.excused:
                return self._load_past_ends(transfer.addresses, dtype, count, align)
            return self.memory.load(transfer.addresses, dtype, count, align=align)

    def _load_past_ends(self, addresses: Array, dtype: DTypeLike, count: int, align: int) -> Array:
        values = np.full((len(addresses), np.dtype(dtype).itemsize * count), POISON, np.uint8).view(dtype)
        within = np.arange(len(addresses))
        while True:
            try:
                values[within] = self.memory.load(addresses[within], dtype, count, align=align)
                return values
            except Fault as fault:
                fault.index = int(within[fault.index])
                if fault.kind != "out of bounds" or not fault.buffer or fault.offset < 0:
                    raise
                within = within[within != fault.index]

    def store(self, transfer: Transfer, values: Array) -> None:
        self.watch.work.global_bytes += values.nbytes
        if self.attendance:
            self.attendance.store(transfer.lanes, transfer.line)
        with transfer.lanes:
            self.memory.store(transfer.addresses, values, align=min(values.itemsize, self.alignment))

    def atomic(self, transfer: Transfer, operation: Update, *operands: Array) -> Array:
        with transfer.lanes:
            return self.memory.atomic(transfer.addresses, operation, *operands)


@dataclass(frozen=True)
class Scratch:
    memory: PrivateMemory
    alignment: int

    def load(self, transfer: Transfer, dtype: DTypeLike, count: int) -> Array:
        align = min(np.dtype(dtype).itemsize, self.alignment)
        with transfer.lanes:
            return self.memory.load(transfer.lanes.threads, transfer.addresses, dtype, count, align=align)

    def store(self, transfer: Transfer, values: Array) -> None:
        align = min(width_of(values), self.alignment)
        with transfer.lanes:
            self.memory.store(transfer.lanes.threads, transfer.addresses, values, align=align)

    def atomic(self, transfer: Transfer, operation: Update, *operands: Array) -> Array:
        old = self.load(transfer, operands[0].dtype, 1)[:, 0]
        self.store(transfer, operation(old, *operands))
        return old


@dataclass(frozen=True)
class Clipped:
    """Global memory through a buffer descriptor whose range ends after `kept` elements of the access.

    The rest reads as zero and is not written. That is no fault: kernels mask their accesses this way.
    """

    whole: Global
    kept: int

    def load(self, transfer: Transfer, dtype: DTypeLike, count: int) -> Array:
        values = np.zeros((len(transfer.addresses), count), dtype)
        if self.kept:
            values[:, : self.kept] = self.whole.load(transfer, dtype, self.kept)
        return values

    def store(self, transfer: Transfer, values: Array) -> None:
        if self.kept:
            self.whole.store(transfer, values[:, : self.kept])

    def atomic(self, transfer: Transfer, operation: Update, *operands: Array) -> Array:
        return np.zeros_like(operands[0])


@dataclass(frozen=True)
class Spaces:
    device: Global
    lds: Lds
    scratch: Scratch
    address_of: Callable[[str], int]  # Of a variable, a function or a label.
