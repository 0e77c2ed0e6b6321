"""Loads and stores, for every kind of memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from kgen.emulator.amdgpu.addressing import ADDRESSING, Route
from kgen.emulator.amdgpu.chips import Type, Unmodelled
from kgen.emulator.amdgpu.counters import Counter, Request
from kgen.emulator.amdgpu.decoder import Decoder
from kgen.emulator.amdgpu.lanes import LANE, WAVE, Lanes
from kgen.emulator.amdgpu.lds import Transfer, Write
from kgen.emulator.amdgpu.spaces import Space
from kgen.emulator.amdgpu.table import DECODERS, decodes
from kgen.emulator.amdgpu.waves import M0, Step, Waves

_CACHE_POLICIES = ("glc", "slc", "scc", "sc0", "sc1", "nt")
WORD = np.dtype(np.uint32)


@dataclass(frozen=True)
class Data:
    """What one lane moves."""

    dtype: Type
    count: int = 1
    half: int | None = None  # The first bit of the half of a register that a `d16` form works on.

    @property
    def width(self) -> int:
        return self.dtype.itemsize * self.count


def route_for(decoder: Decoder, operands: Sequence[str], offset: int, data: Data) -> Route:
    addressing, _ = ADDRESSING[decoder.opcode.partition("_")[0]]
    return addressing(decoder, operands, offset, data.dtype.itemsize, data.count)


def split_operands(decoder: Decoder, results: int, values: int) -> tuple[Sequence[str], ...]:
    """The results, the address operands and the values, from the order in which each family writes them."""
    family = decoder.opcode.partition("_")[0]
    if family != "ds":
        decoder.flag(*_CACHE_POLICIES)
    addresses = ADDRESSING[family][1]
    if family == "buffer":  # One operand is both the value and the result.
        data = min(results + values, 1)
        operands = decoder.operands(data + addresses)
        return operands[:results], operands[data:], operands[:values]
    operands = decoder.operands(results + addresses + values)
    vector, *rest = operands[results:]
    return operands[:results], [vector, *rest[values:]], rest[:values]


def issue(waves: Waves, parts: Sequence[tuple[Space, Transfer]], flat: bool, filled: int, written: int) -> None:
    """`written` is the width of a write, or 0. A flat access that reaches LDS may end out of order."""
    in_lds = tuple(transfer for space, transfer in parts if space is waves.spaces.lds)
    counters: list[Counter] = ["lgkmcnt"] if in_lds else []
    if len(in_lds) < len(parts):
        counters.append("vmcnt")
    write = Write(in_lds, written) if in_lds and written else None
    waves.issue(counters, Request(waves.line, filled, not (flat and in_lds), write))


def _load(decoder: Decoder, data: Data, offsets: Sequence[int]) -> Step:
    [destination], address, _ = split_operands(decoder, 1, 0)
    routes = [route_for(decoder, address, offset, data) for offset in offsets]
    registers = decoder.registers(destination, data.count * len(offsets), vector=True, loaded=True)
    starts = range(registers.rows.start, registers.rows.stop, data.count)
    flat, keeps_half = decoder.opcode.startswith("flat"), decoder.chip.d16_keeps_half

    def step(waves: Waves) -> None:
        routed = [route(waves) for route in routes]  # First, since a load may overwrite its address.
        for start, parts in zip(starts, routed, strict=True):
            rows = waves.v[start : start + data.count]
            for space, transfer in parts:
                values = space.load(transfer, data.dtype, data.count)
                if data.half is not None:
                    values = values.astype(np.uint16).astype(np.uint32) << data.half
                    values |= transfer.lanes.take(rows) & 0xFFFF0000 >> data.half if keeps_half else 0
                transfer.lanes.put(rows, values)
        issue(waves, routed[0], flat, registers.bits, 0)

    return step


def _store(decoder: Decoder, data: Data, offsets: Sequence[int]) -> Step:
    _, address, values = split_operands(decoder, 0, len(offsets))
    routes = [route_for(decoder, address, offset, data) for offset in offsets]
    sources = [decoder.registers(text, data.count, vector=True).rows for text in values]
    flat = decoder.opcode.startswith("flat")

    def step(waves: Waves) -> None:
        parts = []
        for route, rows in zip(routes, sources, strict=True):
            for space, transfer in route(waves):
                words = transfer.lanes.take(waves.v[rows])
                space.store(transfer, (words >> 16 if data.half else words).astype(data.dtype, copy=False))
                parts.append((space, transfer))
        issue(waves, parts, flat, 0, data.width)

    return step


def _copy_to_lds(decoder: Decoder, data: Data, offset: int) -> Step:
    """Each lane's data lands at M0, plus the offset, plus a slot of one word or four for each lane below."""
    if data.half is not None:
        raise Unmodelled("the modifier `lds`")
    route = route_for(decoder, split_operands(decoder, 0, 0)[1], offset, data)
    slots = LANE * (4 if data.count == 1 else 16) + offset % 2**32

    def step(waves: Waves) -> None:
        loaded = np.empty((data.count, *waves.enabled.shape), WORD)
        for space, transfer in route(waves):
            transfer.lanes.put(loaded, space.load(transfer, data.dtype, data.count))
        target = Transfer(waves.active, waves.active.pick((waves.s[M0] & 0x3FFFF) + slots), waves.line)
        write = waves.spaces.lds.start_copy(target, waves.active.take(loaded))
        waves.issue(("vmcnt",), Request(waves.line, write=write))

    return step


def _decode_load(data: Data, decoder: Decoder) -> Step:
    offset = decoder.number("offset")
    if "_lds_" in decoder.opcode or (decoder.opcode.startswith("buffer") and decoder.flag("lds")):
        return _copy_to_lds(decoder, data, offset)
    return _load(decoder, data, [offset])


def _decode_store(data: Data, decoder: Decoder) -> Step:
    return _store(decoder, data, [decoder.number("offset")])


def _decode_pair(data: Data, stride: int, decoder: Decoder) -> Step:
    offsets = [decoder.number(name) * stride * data.width for name in ("offset0", "offset1")]
    return (_load if "read" in decoder.opcode else _store)(decoder, data, offsets)


def _declare(verb: str, ds_name: str, name: str, data: Data) -> None:
    decode = partial(_decode_load if verb == "load" else _decode_store, data)
    DECODERS[f"ds_{'read' if verb == 'load' else 'write'}_{ds_name}"] = decode
    for family in ("global", "flat", "scratch", "buffer"):
        DECODERS[f"{family}_{verb}_{name}"] = decode
    if verb == "load" and data.half is None and data.count != 2:
        DECODERS[f"global_load_lds_{name}"] = decode


for _count in (1, 2, 3, 4):
    for _verb in ("load", "store"):
        _declare(_verb, f"b{32 * _count}", f"dwordx{_count}".removesuffix("x1"), Data(WORD, _count))
for _ds_name, _name, _code in (
    ("u8", "ubyte", "u1"),
    ("i8", "sbyte", "i1"),
    ("u16", "ushort", "u2"),
    ("i16", "sshort", "i2"),
):
    _declare("load", _ds_name, _name, Data(np.dtype(_code)))
for _ds_name, _name, _code in (("u8", "ubyte", "u1"), ("i8", "sbyte", "i1"), ("u16", "short", "u2")):
    _declare("load", f"{_ds_name}_d16", f"{_name}_d16", Data(np.dtype(_code), half=0))
    _declare("load", f"{_ds_name}_d16_hi", f"{_name}_d16_hi", Data(np.dtype(_code), half=16))
for _ds_name, _name, _code in (("b8", "byte", "u1"), ("b16", "short", "u2")):
    _declare("store", _ds_name, _name, Data(np.dtype(_code)))
    _declare("store", f"{_ds_name}_d16_hi", f"{_name}_d16_hi", Data(np.dtype(_code), half=16))
for _verb in ("read", "write"):
    for _count in (1, 2):
        DECODERS[f"ds_{_verb}2_b{32 * _count}"] = partial(_decode_pair, Data(WORD, _count), 1)
        DECODERS[f"ds_{_verb}2st64_b{32 * _count}"] = partial(_decode_pair, Data(WORD, _count), 64)


@decodes("s_load_dword s_load_dwordx2 s_load_dwordx4 s_load_dwordx8 s_load_dwordx16")
def _scalar_load(decoder: Decoder) -> Step:
    destination, base, index = decoder.operands(3)
    decoder.flag("glc")
    count = int(decoder.opcode.partition("x")[2] or 1)
    registers = decoder.registers(destination, count, vector=False, loaded=True)
    read_base = decoder.source(base, "u64", vector=False)
    read_index = decoder.source(index, "i64" if index.startswith("-") else "u32", vector=False)
    offset = decoder.number("offset")

    def step(waves: Waves) -> None:
        addresses = (read_base(waves).view(np.int64) + (read_index(waves).astype(np.int64) + offset))[:, 0]
        with Lanes(waves.ids, np.arange(0, len(addresses) * WAVE, WAVE)):
            values = waves.spaces.device.memory.load(addresses, WORD, count, align=4)
        waves.scalars[:, registers.first : registers.first + count] = values
        waves.issue(("lgkmcnt",), Request(waves.line, registers.bits, in_order=False))

    return step


@decodes("buffer_wbl2 buffer_inv buffer_invl2 buffer_wbinvl1 buffer_wbinvl1_vol")
def _cache_control(decoder: Decoder) -> Step:
    decoder.operands(0)
    decoder.flag(*_CACHE_POLICIES)
    return lambda waves: waves.issue(("vmcnt",), Request(waves.line))
