"""From a memory instruction's address operands to the memory and the address that each lane reaches."""

from collections.abc import Callable, Sequence

import numpy as np

from kgen.emulator.amdgpu.chips import Unmodelled
from kgen.emulator.amdgpu.decoder import BITS, Decoder, Registers, register_reader
from kgen.emulator.amdgpu.lanes import WAVE
from kgen.emulator.amdgpu.lds import Transfer
from kgen.emulator.amdgpu.spaces import PRIVATE_APERTURE, SCRATCH_BUFFER, SHARED_APERTURE, Clipped, Space
from kgen.emulator.amdgpu.waves import Reader, Waves
from kgen.emulator.storage import Array

Route = Callable[[Waves], list[tuple[Space, Transfer]]]
# Takes the address operands, the instruction's offset, and the size and number of the elements moved.
Addressing = Callable[[Decoder, Sequence[str], int, int, int], Route]

SWIZZLED = 1 << 31  # In word 1 of a buffer descriptor.
ADDS_LANE = 1 << 23  # In word 3.


def _transfer(waves: Waves, addresses: Array) -> Transfer:
    return Transfer(waves.active, waves.active.pick(addresses), waves.line)


def _optional(decoder: Decoder, text: str, *, vector: bool) -> Reader:
    return decoder.source("0", "u32") if text == "off" else decoder.source(text, "u32", vector=vector)


def _ds(decoder: Decoder, operands: Sequence[str], offset: int, size: int, count: int) -> Route:
    base, shift = decoder.source(operands[0], "u32", vector=True), np.uint32(offset % 2**32)
    return lambda waves: [(waves.spaces.lds, _transfer(waves, base(waves) + shift))]


def _global(decoder: Decoder, operands: Sequence[str], offset: int, size: int, count: int) -> Route:
    vector, scalar = operands
    shift = np.uint64(offset % 2**64)
    if scalar == "off":
        address = decoder.source(vector, "u64", vector=True)
        return lambda waves: [(waves.spaces.device, _transfer(waves, address(waves) + shift))]
    base, index = decoder.source(scalar, "u64", vector=False), decoder.source(vector, "u32", vector=True)
    return lambda waves: [(waves.spaces.device, _transfer(waves, base(waves) + shift + index(waves)))]


def _scratch(decoder: Decoder, operands: Sequence[str], offset: int, size: int, count: int) -> Route:
    index, base = _optional(decoder, operands[0], vector=True), _optional(decoder, operands[1], vector=False)
    shift = np.uint32(offset % 2**32)
    return lambda waves: [(waves.spaces.scratch, _transfer(waves, base(waves) + shift + index(waves)))]


def _flat(decoder: Decoder, operands: Sequence[str], offset: int, size: int, count: int) -> Route:
    address, shift = decoder.source(operands[0], "u64", vector=True), np.uint64(offset % 2**64)

    def route(waves: Waves) -> list[tuple[Space, Transfer]]:
        whole, spaces = _transfer(waves, address(waves) + shift), waves.spaces
        if whole.addresses.max(initial=0) < SHARED_APERTURE:
            return [(spaces.device, whole)]
        shared, private = (whole.addresses >> 32 == base >> 32 for base in (SHARED_APERTURE, PRIVATE_APERTURE))
        within = whole._replace(addresses=whole.addresses.astype(np.uint32))
        parts: list[tuple[Space, Transfer]] = [
            (spaces.lds, within.where(shared)),
            (spaces.scratch, within.where(private)),
            (spaces.device, whole.where(~shared & ~private)),
        ]
        return [(space, transfer) for space, transfer in parts if transfer.addresses.size]

    return route


def _buffer(decoder: Decoder, operands: Sequence[str], offset: int, size: int, count: int) -> Route:
    vector, descriptor, scalar = operands
    first = decoder.registers(descriptor, 4, vector=False).first
    read_base = register_reader(Registers(first, 2), BITS[8])
    read_scalar = decoder.source(scalar, "u32", vector=False)
    indexed, offsetted = decoder.flag("idxen"), decoder.flag("offen")
    row = decoder.registers(vector, indexed + offsetted, vector=True).rows.start if indexed or offsetted else 0
    shift = np.array([[offset % 2**32]], np.uint32)

    def route(waves: Waves) -> list[tuple[Space, Transfer]]:
        high, records, flags = waves.s[first + 1 : first + 4]
        base = read_base(waves) % 2**48 + read_scalar(waves)
        within = waves.v[row + indexed] + shift if offsetted else shift
        if (high & SWIZZLED | flags & ADDS_LANE).any():
            if indexed or (base >> 32 != SCRATCH_BUFFER >> 32).any():
                raise Unmodelled("a swizzled buffer other than scratch")
            # Scalar offsets into scratch count the bytes of all 64 lanes.
            return [(waves.spaces.scratch, _transfer(waves, (base.astype(np.uint32) // WAVE) + within))]
        stride = (high >> 16 & 0x3FFF).astype(np.uint64)
        if stride.any() != indexed:
            raise Unmodelled("a buffer with only one of a stride and `idxen`")
        if indexed:
            base, room = base + stride * waves.v[row], (waves.v[row] < records) * count
        else:  # The range is checked word by word, and leaves the scalar offset out.
            room = np.clip((records.astype(np.int64) - within) // size, 0, count)
        whole, kept = _transfer(waves, base + within), waves.active.pick(room)
        device = waves.spaces.device
        if kept.min(initial=count) == count:
            return [(device, whole)]
        return [(device if n == count else Clipped(device, n), whole.where(kept == n)) for n in np.unique(kept)]

    return route


# By an opcode's first word: how it forms addresses, and from how many operands.
ADDRESSING: dict[str, tuple[Addressing, int]] = {
    "ds": (_ds, 1),
    "global": (_global, 2),
    "scratch": (_scratch, 2),
    "flat": (_flat, 1),
    "buffer": (_buffer, 3),
}
