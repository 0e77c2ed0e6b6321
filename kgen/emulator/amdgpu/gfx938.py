"""gfx938's own instructions, as far as one listing pins them down. docs/gfx938.md says how they were inferred.

Any other form of them is refused: nothing says what it would do.
"""

import re

import numpy as np

from kgen.emulator.amdgpu.access import WORD
from kgen.emulator.amdgpu.chips import Unmodelled
from kgen.emulator.amdgpu.counters import Request
from kgen.emulator.amdgpu.decoder import BITS, Decoder, Registers, register_reader
from kgen.emulator.amdgpu.forms import decode_operation
from kgen.emulator.amdgpu.lanes import LANE, WAVE
from kgen.emulator.amdgpu.lds import Transfer
from kgen.emulator.amdgpu.matrix import decode_multiply
from kgen.emulator.amdgpu.table import OPERATIONS, Operation, decodes
from kgen.emulator.amdgpu.waves import Step, Waves
from kgen.emulator.storage import Array

# A tile has 16 rows of four 16-byte chunks.
_ROWS, _CHUNKS, _CHUNK_BYTES = 16, 4, 16
_CHUNK_WORDS = _CHUNK_BYTES // WORD.itemsize
_LDS_MARK = 1 << 31  # Set in the LDS address of every tile load, and no part of it.
_ZEROED_ROWS, _ALWAYS_SET = 0xFF00, 1 << 16  # In word 3 of a tile's descriptor.
_FOUR_REGISTERS = re.compile(r"v\[(\d+):(\d+):(\d+):(\d+)\]")


def _place_in_tile(row: Array, chunk: Array) -> Array:
    """In LDS, the chunks of each two rows are rotated one further."""
    return np.asarray((row * _CHUNKS + (chunk + row // 2) % _CHUNKS) * _CHUNK_BYTES)


def _require(decoder: Decoder, *flags: str, **settings: int) -> None:
    if decoder.chip.name != "gfx938":
        raise Unmodelled(f"gfx938's instruction on {decoder.chip.name}")
    for flag in flags:
        if not decoder.flag(flag):
            raise Unmodelled(f"a form without `{flag}`")
    for name, value in settings.items():
        if decoder.number(name, -1) != value:
            raise Unmodelled(f"a form without `{name}:{value}`")


def _by_whole_waves(step: Step) -> Step:
    def checked(waves: Waves) -> None:
        if not waves.all_enabled:
            raise Unmodelled("a wave with lanes switched off")
        step(waves)

    return checked


@decodes("v_mmac_f32_16x16x32_fp8_fp8")
def _multiply(decoder: Decoder) -> Step:
    """MFMA's operands, and its result transposed."""
    _require(decoder, "lit")
    decoder.registers(decoder.operands(4)[3], 4, vector=True)  # C is never a constant.

    def to_registers(products: Array) -> Array:
        return products.reshape(-1, _ROWS, 4, 4).transpose(3, 0, 2, 1).reshape(4, -1, WAVE)

    return _by_whole_waves(decode_multiply(decoder, to_registers))


@decodes("matrix_load_64x16_b8")
def _load_tile(decoder: Decoder) -> Step:
    _require(decoder, "t", "r", "lds")
    descriptor, destination = decoder.operands(2)
    first = decoder.registers(descriptor, 4, vector=False).first
    read_base = register_reader(Registers(first, 2), BITS[8])
    read_destination = register_reader(decoder.registers(destination, 1, vector=False), WORD)
    row, chunk = np.divmod(LANE, _CHUNKS)
    along_row = chunk.astype(np.uint64) * _CHUNK_BYTES + np.uint64(decoder.number("moffset") % 2**64)
    places = _place_in_tile(row, chunk)

    def step(waves: Waves) -> None:
        stride, flags = waves.s[first + 2 : first + 4]
        start = read_destination(waves)
        if (flags | _ZEROED_ROWS != _ZEROED_ROWS | _ALWAYS_SET).any():
            raise Unmodelled("a descriptor whose last word is not 0x10000 plus 256 times a count of rows")
        if (start < _LDS_MARK).any():
            raise Unmodelled("an LDS address without bit 31")
        rows = _ROWS - ((flags & _ZEROED_ROWS) >> 8).astype(np.int64)
        lanes = waves.active
        source = Transfer(lanes, lanes.pick(read_base(waves) + stride.astype(np.uint64) * row + along_row), waves.line)
        target = Transfer(lanes, lanes.pick(start - _LDS_MARK + places), waves.line)
        values = np.zeros((len(source.addresses), _CHUNK_WORDS), WORD)
        copied = lanes.pick(row < rows)
        values[copied] = waves.spaces.device.load(source.where(copied), WORD, _CHUNK_WORDS)
        written = lanes.pick(rows > 0)  # The listing never relies on a wholly zeroed tile being written.
        write = waves.spaces.lds.start_copy(target.where(written), values[written])
        waves.issue(("vmcnt",), Request(waves.line, write=write))

    return _by_whole_waves(step)


def _chunks(waves: Waves, addresses: Array) -> Array:
    return waves.spaces.lds.load(Transfer(waves.active, waves.active.pick(addresses), waves.line), WORD, _CHUNK_WORDS)


@decodes("ds_read_matrix_trans_format")
def _read_rows(decoder: Decoder) -> Step:
    _require(decoder, element=1, row=3, col=1)
    destination, base = decoder.operands(2)
    if base != "m0":
        raise Unmodelled(f"the operand `{base}`")
    registers = decoder.registers(destination, _CHUNK_WORDS, vector=True, loaded=True)
    read_base = decoder.source(base, "u32")
    places = _place_in_tile(LANE % _ROWS, LANE // _ROWS) + np.uint32(decoder.number("offset") % 2**32)

    def step(waves: Waves) -> None:
        waves.active.put(waves.v[registers.rows], _chunks(waves, read_base(waves) + places))
        waves.issue(("lgkmcnt",), Request(waves.line, registers.bits))

    return _by_whole_waves(step)


@decodes("ds_read_m64x16_b8_alt4")
def _read_columns(decoder: Decoder) -> Step:
    """Byte b of register j in lane 16g + n is row 4g + b, column 4n + j of the tile that the lanes address."""
    _require(decoder)
    destination, address = decoder.operands(2)
    numbers = [int(number) for number in match.groups()] if (match := _FOUR_REGISTERS.fullmatch(destination)) else []
    if not numbers or numbers != list(range(numbers[0], numbers[0] + 8, 2)):
        raise Unmodelled(f"the operand `{destination}`")
    filled = sum(decoder.registers(f"v{number}", 1, vector=True, loaded=True).bits for number in numbers)
    read_address = decoder.source(address, "u32", vector=True)

    def step(waves: Waves) -> None:
        tile = _chunks(waves, read_address(waves)).view(np.uint8).reshape(-1, 4, 4, _ROWS, 4)  # By g, b, n and j.
        waves.v[numbers] = np.ascontiguousarray(tile.transpose(4, 0, 1, 3, 2)).view(WORD).reshape(4, -1, WAVE)
        waves.issue(("lgkmcnt",), Request(waves.line, filled))

    return _by_whole_waves(step)


@decodes("v_cvt_pk_fp8_f32")
def _pack_fp8(decoder: Decoder) -> Step:
    """AMD's keeps the other half of its destination. gfx938's takes that half from a fourth operand."""
    operation = OPERATIONS["v_cvt_pk_fp8_f32"]
    if decoder.chip.name != "gfx938":
        return decode_operation(decoder, operation, "")
    *high_sources, high = decoder.numbers("op_sel", 4)
    if any(high_sources):
        raise Unmodelled("`op_sel` on a source")
    convert, shift = operation.function(decoder), 16 if high else 0

    def merge(a: Array, b: Array, old: Array) -> Array:
        return np.asarray(convert(a, b).astype(WORD) << shift | old & 0xFFFF0000 >> shift)

    return decode_operation(decoder, Operation(("u32",), ("f32", "f32", "u32"), merge), "")
