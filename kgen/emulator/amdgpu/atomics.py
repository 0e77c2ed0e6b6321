"""Atomics, for every kind of memory."""

from functools import partial

import numpy as np

from kgen.emulator import floats
from kgen.emulator.amdgpu import bits
from kgen.emulator.amdgpu.access import WORD, Data, issue, route_for, split_operands
from kgen.emulator.amdgpu.chips import Type
from kgen.emulator.amdgpu.decoder import TYPES, Decoder, Registers, as_type
from kgen.emulator.amdgpu.lds import Transfer
from kgen.emulator.amdgpu.spaces import Global
from kgen.emulator.amdgpu.table import DECODERS, Compute
from kgen.emulator.amdgpu.waves import Step, Waves
from kgen.emulator.memory import GlobalMemory
from kgen.emulator.storage import Array
from kgen.emulator.words import count_down, count_up, exchange, exchange_if_equal


def _add_halves(dtype: Type, old: Array, value: Array) -> Array:
    return bits.join_halves(*(floats.add(as_type(old >> at, dtype), as_type(value >> at, dtype)) for at in (0, 16)))


def _exchange_in_crowd(memory: GlobalMemory, transfer: Transfer, expected: Array, new: Array) -> Array:
    """Compare and swap in one pass: first the lanes that change nothing, then a winner, then its rivals.

    gfx90a adds floats in a loop of these, where thousands may try one cell and all but one fail.
    """
    addresses = transfer.addresses
    with transfer.lanes:
        found = memory.load(addresses, new.dtype)
    hopeful = np.flatnonzero((found == expected) & (new != expected))
    winners = hopeful[np.unique(addresses[hopeful], return_index=True)[1]]
    memory.store(addresses[winners], new[winners])
    found[hopeful] = memory.load(addresses[hopeful], new.dtype)
    found[winners] = expected[winners]
    return found


def _add_flushing(old: Array, value: Array) -> Array:
    return floats.flush(floats.flush(old) + floats.flush(value))


def _decode_atomic(kind: str, update: Compute, decoder: Decoder) -> Step:
    family, dtype = decoder.opcode.partition("_")[0], TYPES[kind]
    words, count = dtype.itemsize // 4, 2 if update is exchange_if_equal else 1
    if family == "ds":
        results, address, values = split_operands(decoder, "_rtn_" in decoder.opcode, count)
        sources = [decoder.registers(text, words, vector=True) for text in values]
        flushes = decoder.mode.flushes_results(dtype)
    else:  # One run of registers holds the new value and then any expected one.
        results, address, values = split_operands(decoder, decoder.flag("glc", "sc0"), 1)
        run = decoder.registers(values[0], count * words, vector=True)
        sources = [Registers(run.first + index * words, words) for index in reversed(range(count))]
        flushes = decoder.chip.atomics_flush
    if flushes and kind == "f32" and update is np.add:
        update = _add_flushing
    route = route_for(decoder, address, decoder.number("offset"), Data(dtype))
    returned = count * words if family == "buffer" else words
    result = decoder.registers(results[0], returned, vector=True, loaded=True) if results else None

    def step(waves: Waves) -> None:
        parts = route(waves)
        for space, transfer in parts:
            operands = (transfer.lanes.take(waves.v[each.rows]).ravel().view(dtype) for each in sources)
            if update is exchange_if_equal and isinstance(space, Global):
                old = _exchange_in_crowd(space.memory, transfer, *operands)
            else:
                old = space.atomic(transfer, update, *operands)
            if result:
                transfer.lanes.put(waves.v[result.rows][:words], old.view(WORD).reshape(-1, words))
        issue(waves, parts, family == "flat", result.bits if result else 0, dtype.itemsize)

    return step


# The name in LDS, the letter of its type there, and the name elsewhere.
_INTEGER_ATOMICS: dict[tuple[str, str, str], Compute] = {
    ("add", "u", "add"): np.add,
    ("sub", "u", "sub"): np.subtract,
    ("min", "i", "smin"): np.minimum,
    ("min", "u", "umin"): np.minimum,
    ("max", "i", "smax"): np.maximum,
    ("max", "u", "umax"): np.maximum,
    ("and", "b", "and"): np.bitwise_and,
    ("or", "b", "or"): np.bitwise_or,
    ("xor", "b", "xor"): np.bitwise_xor,
    ("inc", "u", "inc"): count_up,
    ("dec", "u", "dec"): count_down,
    ("wrxchg", "b", "swap"): exchange,
    ("cmpst", "b", "cmpswap"): exchange_if_equal,
}


def _declare_atomic(ds_name: str, ds_type: str, name: str, kind: str, update: Compute) -> None:
    names = [f"ds_{ds_name}_rtn_{ds_type}"]
    if ds_name != "wrxchg":
        names.append(f"ds_{ds_name}_{ds_type}")
    if name not in ("min_f32", "max_f32"):
        names += [f"{family}_atomic_{name}" for family in ("global", "flat", "buffer")]
    DECODERS.update(dict.fromkeys(names, partial(_decode_atomic, kind, update)))


for _size, _suffix in ((32, ""), (64, "_x2")):
    for (_ds_name, _letter, _name), _update in _INTEGER_ATOMICS.items():
        _declare_atomic(_ds_name, f"{_letter}{_size}", _name + _suffix, f"{_letter}{_size}", _update)
    for _name, _update in (("add", np.add), ("min", np.fmin), ("max", np.fmax)):
        _declare_atomic(_name, f"f{_size}", f"{_name}_f{_size}", f"f{_size}", _update)
for _name, _dtype in (("f16", floats.F16), ("bf16", floats.BF16)):
    _declare_atomic("pk_add", _name, f"pk_add_{_name}", "u32", partial(_add_halves, _dtype))
