"""Builds an operation's step in each of its encodings: scalar, e32 and e64, SDWA, and DPP."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from kgen.emulator import floats
from kgen.emulator.amdgpu import dpp
from kgen.emulator.amdgpu.chips import Unmodelled
from kgen.emulator.amdgpu.decoder import TYPES, Decoder, as_bits, as_type, then
from kgen.emulator.amdgpu.table import Compute, Operation
from kgen.emulator.amdgpu.waves import Reader, Step, Waves, Writer
from kgen.emulator.storage import Array

Operand = tuple[str, str]  # Its text and its type.
Part = tuple[int, int]  # Of a register: the first bit and the width.

WHOLE, LOW, HIGH = (0, 32), (0, 16), (16, 16)
_PARTS = {"DWORD": WHOLE, "WORD_0": LOW, "WORD_1": HIGH, **{f"BYTE_{n}": (8 * n, 8) for n in range(4)}}
_IMPLICIT = {
    "scc": ("scc", "u32"),
    "exec": ("exec", "u64"),
    "vcc": ("vcc", "mask"),
    "active": ("exec", "mask"),
}
_NEGATED = re.compile(r"-(\D.*)|neg\((.*)\)")
_ABSOLUTE = re.compile(r"\|(.*)\||abs\((.*)\)")
_EXTENDED = re.compile(r"sext\((.*)\)")


def decode_operation(decoder: Decoder, operation: Operation, form: str) -> Step:
    """`form` is the opcode's suffix: "", "e32", "e64", "sdwa" or "dpp"."""
    results, sources = bind_operands(decoder, operation)
    compute = computation(decoder, operation, clamp=decoder.flag("clamp"))
    if decoder.opcode.startswith("s_"):
        readers = [decoder.source(*source, vector=False) for source in sources]
        writers = [decoder.destination(*result, vector=False) for result in results]
        return _step(compute, readers, _write_all(writers))

    parts, write = (_sdwa_parts if form == "sdwa" else _selected_halves)(decoder, operation, results[0], sources)
    readers = [read_source(decoder, source, part) for source, part in zip(sources, parts, strict=True)]
    write = _write_all([write, *(_destination(decoder, result) for result in results[1:])])
    if operation.results == ("f64",) and len(sources) >= 3:
        readers = [partial(_active_only, read) for read in readers]
    return dpp.across_lanes(decoder, compute, readers, write) if form == "dpp" else _step(compute, readers, write)


def bind_operands(decoder: Decoder, operation: Operation) -> tuple[list[Operand], list[Operand]]:
    slots = operation.results + operation.sources
    texts = decoder.operands(sum(slot not in _IMPLICIT and "@" not in slot for slot in slots))
    remaining = iter(texts)

    def bind(slot: str) -> Operand:
        kind, _, again = slot.partition("@")
        return _IMPLICIT.get(slot) or (texts[int(again)] if again else next(remaining), kind)

    return [bind(slot) for slot in operation.results], [bind(slot) for slot in operation.sources]


def computation(decoder: Decoder, operation: Operation, *, clamp: bool) -> Compute:
    """The operation's function, with what the mode and `clamp` do to its result."""
    compute = operation.function(decoder)
    kind = operation.results[0]
    if clamp and operation.saturates:
        limits = np.iinfo(TYPES[kind].name)
        return lambda *sources: compute(*(a.astype(np.int64) for a in sources)).clip(limits.min, limits.max)
    if kind[0] != "f" or len(operation.results) > 1:
        if clamp:
            raise Unmodelled("the modifier `clamp`")
        return compute
    dtype = TYPES[kind]
    changes: list[Callable[[Array], Array]] = [floats.flush] * decoder.mode.flushes_results(dtype)
    if clamp:
        nan = 0 if decoder.mode.clamps_nan else np.nan
        changes.append(lambda a: np.where(np.isnan(a), nan, np.where(a <= 0, 0, np.minimum(a, 1))))

    def finished(*sources: Array) -> Array:
        result: Array = compute(*sources).astype(dtype, copy=False)
        for change in changes:
            result = change(result)
        return result

    return finished if changes else compute


def _unwrap(pattern: re.Pattern[str], text: str) -> tuple[str, bool]:
    match = pattern.fullmatch(text)
    return (match[match.lastindex or 0], True) if match else (text, False)


def read_source(decoder: Decoder, source: Operand, part: Part = WHOLE) -> Reader:
    """Reads an operand that may be written as `-v0`, `|v0|` or `sext(v0)`."""
    text, kind = source
    text, negated = _unwrap(_NEGATED, text)
    text, absolute = _unwrap(_ABSOLUTE, text)
    text, extended = _unwrap(_EXTENDED, text)
    if (negated or absolute) and kind[0] not in "fb":
        raise Unmodelled(f"the operand `{source[0]}`")
    if part == WHOLE:
        read = decoder.source(text, kind)
    elif kind == "mask" or TYPES[kind].itemsize == 8:
        raise Unmodelled(f"a part of the operand `{source[0]}`")
    else:
        read = then(decoder.word(text, kind), partial(_extract, part, extended, kind))
    return with_signs(decoder, read, kind, absolute=absolute, negated=negated)


def with_signs(decoder: Decoder, read: Reader, kind: str, *, absolute: bool, negated: bool) -> Reader:
    """Adds what happens to a float on its way in: its modifiers, and the mode's flushing."""
    if kind[0] == "b":
        sign = 1 << 8 * TYPES[kind].itemsize - 1
        read = then(read, lambda a: a & sign - 1) if absolute else read
        return then(read, lambda a: a ^ sign) if negated else read
    read = then(read, np.abs) if absolute else read
    read = then(read, np.negative) if negated else read
    return then(read, floats.flush) if kind[0] == "f" and decoder.mode.flushes_inputs(TYPES[kind]) else read


def _extract(part: Part, extended: bool, kind: str, word: Array) -> Array:
    first, width = part
    bits = (word.view(np.int32) if extended else word) << 32 - first - width >> 32 - width
    return as_type(bits, TYPES[kind])


def _active_only(read: Reader, waves: Waves) -> Array:
    """Exact f64 arithmetic is slow on extreme values, which is what idle lanes tend to hold."""
    values = read(waves)
    return values if waves.all_enabled else np.where(waves.enabled, values, values.dtype.type(0))


def _destination(decoder: Decoder, result: Operand) -> Writer:
    return decoder.destination(*result, vector=not decoder.opcode.startswith("v_read"))


def write_part(decoder: Decoder, result: Operand, part: Part, rest: str) -> Writer:
    """Writes part of a register. `rest` says what becomes of the other bits, in SDWA's words."""
    text, kind = result
    if kind == "mask" or TYPES[kind].itemsize == 8:
        raise Unmodelled(f"a part of the operand `{text}`")
    if rest not in ("UNUSED_PAD", "UNUSED_SEXT", "UNUSED_PRESERVE"):
        raise Unmodelled(f"the modifier `dst_unused:{rest}`")
    first, width = part
    others = 0xFFFFFFFF ^ (1 << width) - 1 << first
    old, write = decoder.source(text, "u32"), decoder.destination(text, "u32", vector=True)

    def write_bits(waves: Waves, values: Array) -> None:
        top = as_bits(values, TYPES[kind]).astype(np.uint32) << 32 - width
        placed = (top.view(np.int32) if rest == "UNUSED_SEXT" else top) >> 32 - width - first
        write(waves, placed | old(waves) & others if rest == "UNUSED_PRESERVE" else placed)

    return write_bits


def _sdwa_parts(
    decoder: Decoder, operation: Operation, result: Operand, sources: list[Operand]
) -> tuple[list[Part], Writer]:
    def part(name: str) -> Part:
        if (choice := decoder.setting(name, "DWORD")) not in _PARTS:
            raise Unmodelled(f"the modifier `{name}:{choice}`")
        return _PARTS[choice]

    parts = [part(f"src{index}_sel") if index < 2 else WHOLE for index in range(len(sources))]
    written, rest = part("dst_sel"), decoder.setting("dst_unused", "UNUSED_PRESERVE")
    return parts, _destination(decoder, result) if written == WHOLE else write_part(decoder, result, written, rest)


def _selected_halves(
    decoder: Decoder, operation: Operation, result: Operand, sources: list[Operand]
) -> tuple[list[Part], Writer]:
    """`op_sel` has a bit for each source and one for the result, which chooses a 16-bit value's half."""
    *high_sources, high_result = highs = decoder.numbers("op_sel", len(sources) + 1)
    if any(high and not kind.endswith("16") for high, (_, kind) in zip(highs, [*sources, result], strict=True)):
        raise Unmodelled("`op_sel` on an operand of more than 16 bits")
    parts = [HIGH if high else WHOLE for high in high_sources]
    if high_result or (operation.keeps_half and result[1].endswith("16")):
        return parts, write_part(decoder, result, HIGH if high_result else LOW, "UNUSED_PRESERVE")
    return parts, _destination(decoder, result)


def _write_all(writers: Sequence[Writer]) -> Writer:
    def write_each(waves: Waves, results: Sequence[Array] | Array) -> None:
        for write_one, result in zip(writers, results, strict=True):
            write_one(waves, result)

    return writers[0] if len(writers) == 1 else write_each


def _step(compute: Compute, readers: Sequence[Reader], write: Writer) -> Step:
    match readers:  # Spelt out, since this is the emulator's innermost loop.
        case [a]:
            return lambda waves: write(waves, compute(a(waves)))
        case [a, b]:
            return lambda waves: write(waves, compute(a(waves), b(waves)))
        case [a, b, c]:
            return lambda waves: write(waves, compute(a(waves), b(waves), c(waves)))
    return lambda waves: write(waves, compute(*(read(waves) for read in readers)))
