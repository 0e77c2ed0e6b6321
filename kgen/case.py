"""A case: some buffers, and a sequence of launches that work on them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgen.device import Device, Dim3, Launch
from kgen.errors import KgenError
from kgen.listing.model import Listing
from kgen.targets import POINTER_BYTES
from kgen.tiling import MAP_BYTES, UNIT, Tiling


@dataclass(frozen=True)
class Buffer:
    array: NDArray[Any]
    skew: int = 0  # Bytes by which it starts past an aligned address, as a view may.


@dataclass(frozen=True)
class Pointer:
    buffer: str
    offset: int = 0  # In bytes.


@dataclass(frozen=True)
class Struct:
    """A parameter block passed by value. Bytes that no field covers are zero."""

    size: int
    fields: Mapping[int, Pointer | np.generic]  # By byte offset.


@dataclass(frozen=True)
class TensorMap:
    start: Pointer
    tiling: Tiling


Argument = Pointer | Struct | TensorMap | np.generic


@dataclass(frozen=True)
class Step:
    entry: str
    grid: Dim3
    block: Dim3
    arguments: tuple[Argument, ...]
    shared_bytes: int = 0
    overlaps: bool = False


@dataclass(frozen=True)
class Case:
    buffers: Mapping[str, Buffer]
    steps: tuple[Step, ...]

    def run(self, listing: Listing, device: Device) -> dict[str, NDArray[Any]]:
        """Every buffer's final content. The case's own arrays are left as they were."""
        try:
            addresses = {
                name: device.upload(name, buffer.array.ravel().view(np.uint8), buffer.skew)
                for name, buffer in self.buffers.items()
            }
            for step in self.steps:
                arguments = tuple(_encode(argument, addresses, device) for argument in step.arguments)
                launch = Launch(step.entry, step.grid, step.block, step.shared_bytes, arguments, step.overlaps)
                device.launch(listing, launch)
            return {
                name: device.download(addresses[name]).view(buffer.array.dtype).reshape(buffer.array.shape)
                for name, buffer in self.buffers.items()
            }
        finally:
            device.free()


def size_of(argument: Argument) -> int:
    if isinstance(argument, Pointer):
        return POINTER_BYTES
    if isinstance(argument, TensorMap):
        return MAP_BYTES
    return argument.size if isinstance(argument, Struct) else argument.itemsize


def _encode(argument: Argument, addresses: Mapping[str, int], device: Device) -> bytes:
    match argument:
        case Pointer(buffer, offset):
            return (addresses[buffer] + offset).to_bytes(8, "little")
        case Struct(size, fields):
            block = bytearray(size)
            for offset, value in fields.items():
                encoded = _encode(value, addresses, device)
                block[offset : offset + len(encoded)] = encoded
            return bytes(block)
        case TensorMap(Pointer(buffer, offset), tiling):
            if (address := addresses[buffer] + offset) % UNIT:
                raise KgenError(f"a tensor map of `{buffer}` must start at a multiple of {UNIT} bytes")
            return device.tensor_map(address, tiling)
        case _:
            return argument.tobytes()
