"""Global memory, and each thread's private memory.

Every access takes a one-dimensional integer array with an address for each *active* thread.

- `load(addresses, dtype)` gives shape (threads,), and `load(addresses, dtype, count)` (threads, count).
- `store(addresses, values)` takes either shape. Of several stores to one address, the last stays.
- `align` is the alignment that the instruction needs: by default its whole width (4 for 12 bytes).
- A bad access raises `Fault`, whose `index` is a position in `addresses`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from kgen.device import ALLOCATION_ALIGNMENT, Bytes
from kgen.emulator.faults import Fault
from kgen.emulator.storage import (
    POISON,
    Array,
    Indices,
    Update,
    as_indices,
    check_access,
    gather,
    scatter,
    update,
    width_of,
)
from kgen.listing.model import Variable

# Each buffer has 64 GiB of addresses to itself, so that a wild 32-bit index lands in no other.
_SLOT_BITS = 36
# A buffer straddles a multiple of 2^32, so that address arithmetic that loses a carry is caught.
_START_IN_SLOT = (1 << _SLOT_BITS - 1) - ALLOCATION_ALIGNMENT
# Lower addresses are never given out: an emulator may put its windows for generic addressing there.
FIRST_ADDRESS = 1 << 44
_SPARSE_BYTES, _RUN_BYTES = 1 << 28, 1 << 21


@dataclass(frozen=True, slots=True)
class _Buffer:
    name: str
    base: int
    content: Bytes


class GlobalMemory:
    """Buffers with exact bounds, far apart in a 48-bit address space."""

    def __init__(self) -> None:
        self._buffers: dict[int, _Buffer] = {}
        self._variables: dict[Variable, int] = {}
        self._written: set[int] = set()  # By this launch.
        self._changing: set[int] | None = None  # By launches that this one may overlap. Before the first, any buffer.

    def upload(self, name: str, content: Bytes, skew: int = 0) -> int:
        """Copy `content` to a new buffer, `skew` bytes past an aligned address, and return its address."""
        slot = (FIRST_ADDRESS >> _SLOT_BITS) + len(self._buffers)
        base = (slot << _SLOT_BITS) + _START_IN_SLOT + skew
        self._buffers[slot] = _Buffer(f"`{name}`", base, _copy(content))
        return base

    def variable(self, variable: Variable) -> int:
        """The address of a listing's global or constant variable, which lasts from launch to launch."""
        if variable not in self._variables:
            content = np.frombuffer(variable.content.ljust(variable.size, b"\0"), np.uint8)
            skew = -_START_IN_SLOT % max(variable.align, 1)
            self._variables[variable] = self.upload(variable.name, content, skew)
        return self._variables[variable]

    def download(self, address: int) -> Bytes:
        return _copy(self._buffers[address >> _SLOT_BITS].content)

    def free(self) -> None:
        self._buffers.clear()
        self._variables.clear()
        self._written, self._changing = set(), None

    def end_launch(self, follows_earlier: bool) -> None:
        """With `follows_earlier`, the next launch cannot start until all before this one have ended."""
        if follows_earlier:
            self._changing = self._written
        elif self._changing is not None:
            self._changing |= self._written
        self._written = set()

    def may_be_changing(self, addresses: Array) -> Array:
        """Whether a launch that this one overlaps may still be writing each address's buffer."""
        if self._changing is None:
            return np.ones(len(addresses), bool)
        return np.isin(as_indices(addresses) >> _SLOT_BITS, list(self._changing))

    def load(self, addresses: Array, dtype: DTypeLike, count: int | None = None, *, align: int | None = None) -> Array:
        values = np.empty(len(addresses) if count is None else (len(addresses), count), dtype)
        for content, offsets, threads in self._resolve("read", addresses, width_of(values), align):
            values[threads] = gather(content, offsets, dtype, count)
        return values

    def store(self, addresses: Array, values: Array, *, align: int | None = None) -> None:
        for content, offsets, threads in self._resolve("write", addresses, width_of(values), align):
            scatter(content, offsets, values[threads])

    def atomic(self, addresses: Array, operation: Update, *operands: Array) -> Array:
        """Set each cell to `operation(old, *operands)`, in the order of `addresses`, and return each `old`.

        Cells have the first operand's type. `operation` is vectorised: `np.add`, or
        `lambda old, expected, new: np.where(old == expected, new, old)`.
        """
        found = np.empty_like(operands[0])
        for content, offsets, threads in self._resolve("atomic", addresses, found.itemsize, None):
            found[threads] = update(content, offsets, operation, tuple(each[threads] for each in operands))
        return found

    def _resolve(
        self, verb: str, addresses: Array, width: int, align: int | None
    ) -> Iterator[tuple[Bytes, Indices, slice | Indices]]:
        """For each buffer addressed: its content, checked offsets into it, and whose they are."""
        addresses = as_indices(addresses)
        for slot, threads in _by_slot(addresses):
            try:
                if (buffer := self._buffers.get(slot)) is None:
                    address = int(addresses[threads][0]) % 2**64
                    problem = f"{verb} of {width} bytes at address {address:#x}, which is in no buffer"
                    raise Fault("out of bounds", problem, 0)
                offsets = addresses[threads] - buffer.base
                check_access(verb, buffer.name, buffer.content.size, offsets, width, align, buffer.base)
            except Fault as fault:
                fault.index = int(np.arange(len(addresses))[threads][fault.index])
                raise
            if verb != "read":
                self._written.add(slot)
            yield buffer.content, offsets, threads


def _copy(content: Bytes) -> Bytes:
    """A large buffer's runs of zeros are never written, so the system gives them no memory."""
    if content.size < _SPARSE_BYTES:
        return content.copy()
    copy = np.zeros(content.size, np.uint8)
    for start in range(0, content.size, _RUN_BYTES):
        if (run := content[start : start + _RUN_BYTES]).max():
            copy[start : start + _RUN_BYTES] = run
    return copy


def _by_slot(addresses: Indices) -> list[tuple[int, slice | Indices]]:
    if not addresses.size:
        return []
    lowest = int(addresses.min()) >> _SLOT_BITS
    if lowest == int(addresses.max()) >> _SLOT_BITS:
        return [(lowest, slice(None))]
    slots = addresses >> _SLOT_BITS
    return [(int(slot), np.flatnonzero(slots == slot)) for slot in np.unique(slots)]


class PrivateMemory:
    """`size` bytes for each of `threads` threads, at addresses from 0: PTX's local, AMD's scratch.

    An access names its threads, as numbers below `threads`, beside their addresses.
    """

    def __init__(self, threads: int, size: int, name: str = "local memory") -> None:
        self._name = name
        self._rows = np.full((threads, size), POISON, np.uint8)

    def reserve(self, size: int) -> None:
        """Grow to at least `size` bytes a thread, as for a call's frame."""
        if (missing := size - self._rows.shape[1]) > 0:
            self._rows = np.pad(self._rows, ((0, 0), (0, missing)), constant_values=POISON)

    def load(
        self,
        threads: Array,
        addresses: Array,
        dtype: DTypeLike,
        count: int | None = None,
        *,
        align: int | None = None,
    ) -> Array:
        width = np.dtype(dtype).itemsize * (count or 1)
        return gather(self._rows, self._offsets("read", threads, addresses, width, align), dtype, count)

    def store(self, threads: Array, addresses: Array, values: Array, *, align: int | None = None) -> None:
        scatter(self._rows, self._offsets("write", threads, addresses, width_of(values), align), values)

    def _offsets(self, verb: str, threads: Array, addresses: Array, width: int, align: int | None) -> Indices:
        addresses = as_indices(addresses)
        size: int = self._rows.shape[1]
        check_access(verb, self._name, size, addresses, width, align)
        return as_indices(threads) * size + addresses
