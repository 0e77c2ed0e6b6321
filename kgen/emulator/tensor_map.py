"""The emulator's own form of a tensor map, since a GPU's is opaque, and where the parts of a box lie."""

import math
import struct
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from kgen.emulator.faults import Fault
from kgen.emulator.memory import GlobalMemory
from kgen.emulator.storage import Array, Indices
from kgen.listing.model import align_up
from kgen.tiling import MAP_BYTES, MAX_RANK, UNIT, Tiling

_MARK = b"kgen map"
_LAYOUT = struct.Struct(f"<8sQBBH{MAX_RANK}Q{MAX_RANK}Q{MAX_RANK}H")
_BOX_ALIGNMENT = 128


def encode(address: int, tiling: Tiling) -> bytes:
    rank = len(tiling.box)
    columns = [(*each, *[0] * (MAX_RANK - rank)) for each in (tiling.sizes, (0, *tiling.strides), tiling.box)]
    packed = _LAYOUT.pack(_MARK, address, rank, tiling.itemsize, tiling.swizzle, *sum(columns, ()))
    return packed.ljust(MAP_BYTES, b"\0")


@lru_cache(maxsize=64)
def decode(encoded: bytes) -> "TensorMap":
    mark, address, rank, itemsize, swizzle, *columns = _LAYOUT.unpack_from(encoded)
    if mark != _MARK:
        raise Fault("uninitialised", "there is no tensor map at this address", 0)
    sizes, strides, box = (tuple(columns[start : start + rank]) for start in range(0, 3 * MAX_RANK, MAX_RANK))
    return TensorMap(address, Tiling(f"u{8 * itemsize}", sizes, strides[1:], box, swizzle))


@dataclass(frozen=True)
class TensorMap:
    """A box's content is bytes, of shape (rows, bytes in a row)."""

    address: int
    tiling: Tiling

    def load(self, memory: GlobalMemory, corner: list[int]) -> Array:
        content = np.zeros((math.prod(self.tiling.box[1:]), self._row_bytes), np.uint8)
        rows, columns, addresses = self._inside(corner, self.tiling.sizes[0] * self.tiling.itemsize)
        if addresses.size:
            content[rows, columns] = memory.load(addresses, np.uint8, columns.stop - columns.start, align=UNIT)
        return content

    def store(self, memory: GlobalMemory, corner: list[int], content: Array) -> None:
        if min(corner) < 0:
            raise Fault("out of bounds", f"a box cannot be stored at {corner}", 0)
        # An H100 writes the whole of the 16 bytes in which a row ends.
        rows, columns, addresses = self._inside(corner, align_up(self.tiling.sizes[0] * self.tiling.itemsize, UNIT))
        if addresses.size:
            memory.store(addresses, content.reshape(-1, self._row_bytes)[rows, columns], align=UNIT)

    def shared_addresses(self, start: int) -> Indices:
        """Where each 16 bytes of the content lie. A swizzle goes by the address, and not by the place in the box."""
        if start % _BOX_ALIGNMENT:
            raise Fault("misaligned", f"a box at an address that is no multiple of {_BOX_ALIGNMENT}", 0)
        plain = start + np.arange(0, math.prod(self.tiling.box[1:]) * self._row_bytes, UNIT)
        return np.asarray(plain ^ (plain >> 7) % max(self.tiling.swizzle // UNIT, 1) * UNIT)

    @cached_property
    def _row_bytes(self) -> int:
        return self.tiling.box[0] * self.tiling.itemsize

    def _inside(self, corner: list[int], width: int) -> tuple[Array, slice, Indices]:
        """The rows and columns of the content that are in a tensor `width` bytes wide, and where each row starts."""
        tiling = self.tiling
        if len(corner) != len(tiling.box):
            raise Fault("out of bounds", f"a copy of rank {len(corner)} with a map of rank {len(tiling.box)}", 0)
        if (left := corner[0] * tiling.itemsize) % UNIT:
            raise Fault("misaligned", f"a box at byte {left} of its rows, which is no multiple of {UNIT}", 0)
        columns = slice(max(-left, 0), min(self._row_bytes, width - left))
        rows, starts = np.array([columns.start < columns.stop]), np.array([self.address + max(left, 0)])
        for first, side, size, stride in zip(corner[1:], tiling.box[1:], tiling.sizes[1:], tiling.strides, strict=True):
            along = first + np.arange(side)[:, None]
            rows, starts = (rows & (along >= 0) & (along < size)).ravel(), (starts + along * stride).ravel()
        return rows, columns, starts[rows]
