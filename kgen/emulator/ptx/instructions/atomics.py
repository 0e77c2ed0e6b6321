"""`atom` and `red`. Threads take their turns in order of block and thread."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kgen.emulator import floats, words
from kgen.emulator.ptx.datatypes import BITS, F32, F64, FLOATS, Type, canonical_nan
from kgen.emulator.ptx.decoder import Decoder, instruction
from kgen.emulator.ptx.instructions.bitwise import LOGIC
from kgen.emulator.ptx.instructions.movement import memory_operands, vector_length
from kgen.emulator.ptx.instructions.spaces import addressed, reporting
from kgen.emulator.ptx.threads import Step, Threads
from kgen.emulator.storage import Array, Update

_UPDATES: dict[str, Callable[..., Any]] = {
    **LOGIC,
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "exch": words.exchange,
    "cas": words.exchange_if_equal,
    "inc": words.count_up,
    "dec": words.count_down,
}


def _add_floats(old: Array, value: Array) -> Array:
    return canonical_nan(floats.add(old, value))


def _add_flushing(old: Array, value: Array) -> Array:
    return floats.flush(_add_floats(floats.flush(old), floats.flush(value)))


def _everywhere(update: Update) -> Callable[[str], Update]:
    return lambda space: update


def _update(name: str, type_: Type) -> Callable[[str], Update]:
    if not type_.is_float:
        return _everywhere(_UPDATES[name])
    return lambda space: _add_flushing if space == "global" and type_.name == "f32" else _add_floats


@instruction("atom red", f"{BITS} u32 u64 s32 s64 {FLOATS}")
def atomic(op: Decoder) -> Step:
    op.take("noftz")
    name = op.need("add") if op.type.is_float else op.need(*_UPDATES)
    returns = op.mnemonic == "atom"
    operands = memory_operands(op, 2 + returns + (name == "cas"))
    destination, address, *sources = operands if returns else ("", *operands)
    count, type_ = vector_length(op), op.type
    space, addresses = addressed(op, address)
    readers = [op.sources(op.elements(source, count), type_.raw) for source in sources]
    write = op.targets(op.elements(destination, count) if returns else ["_"] * count, type_.raw)
    update = _update(name, type_)
    # Each element of a vector or a packed pair is an atomic of its own.
    places = np.arange(0, count * type_.size, type_.dtype.itemsize, dtype=np.uint64)

    def step(threads: Threads) -> None:
        party, start = threads.party, addresses(threads)
        apply = partial(reporting, space.atomic, space, party)
        values = [party.spread(read(threads)).view(type_.dtype) for read in readers]
        chosen = update
        if len(places) > 1:  # This checks the bounds and the alignment of the whole.
            apply(start, _everywhere(lambda old, _: old), np.zeros(len(party.ids), f"V{count * type_.size}"))
        elif type_ in (F32, F64) and _are_tame(values[0]):
            cells = apply(start, _everywhere(np.bitwise_or), np.zeros(len(party.ids), type_.raw.dtype))
            if _are_tame(cells.view(type_.dtype)):
                chosen = _everywhere(np.add)  # Far faster when many threads add to one place.
        found = [
            apply(start + place, chosen, *(each[:, index] for each in values)) for index, place in enumerate(places)
        ]
        write(threads, np.stack(found, axis=1).view(type_.raw.dtype))

    return step


def _are_tame(values: Array) -> bool:
    """Whether no sum of such values can be subnormal or NaN."""
    magnitudes = np.abs(values)
    return bool(((magnitudes == 0) | (magnitudes > 2.0**-100) & (magnitudes < 2.0**100)).all())
