"""What runs a listing: an emulator or a GPU, behind one interface."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from kgen.listing.model import Listing
from kgen.tiling import Tiling

Dim3 = tuple[int, int, int]
Bytes = NDArray[np.uint8]

ALLOCATION_ALIGNMENT = 256


def dim3(sizes: Iterable[int]) -> Dim3:
    x, y, z, *_ = *sizes, 1, 1, 1
    return x, y, z


@dataclass(frozen=True)
class Launch:
    entry: str
    grid: Dim3
    block: Dim3
    shared_bytes: int  # Dynamic shared memory.
    arguments: tuple[bytes, ...]  # One for each parameter, little-endian.
    overlaps: bool = False  # It may start before the launch ahead has ended.


class Device(Protocol):
    def upload(self, name: str, content: Bytes, skew: int = 0) -> int:
        """Copy `content` to a new buffer, `skew` bytes past an aligned address, and return its address."""

    def tensor_map(self, address: int, tiling: Tiling) -> bytes:
        """The argument that describes the tensor at `address` to this device."""

    def launch(self, listing: Listing, launch: Launch) -> None:
        """Run one kernel to its end, or raise a `Finding`."""

    def download(self, address: int) -> Bytes:
        """The content of the buffer that `upload` put at `address`."""

    def free(self) -> None:
        """Release every buffer."""
