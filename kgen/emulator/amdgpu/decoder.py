"""Turns one instruction's operands into functions that read and write registers."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from kgen.emulator import floats
from kgen.emulator.amdgpu.chips import Chip, Mode, Type, Unmodelled
from kgen.emulator.amdgpu.lanes import pack_mask, unpack_mask
from kgen.emulator.amdgpu.spaces import PRIVATE_APERTURE, SHARED_APERTURE
from kgen.emulator.amdgpu.symbols import is_symbolic, symbolic_value
from kgen.emulator.amdgpu.waves import EXEC, FLAT_SCRATCH, M0, SCALARS, SCC, VCC, VGPRS, Reader, Waves, Writer
from kgen.emulator.storage import Array
from kgen.emulator.words import join_words
from kgen.listing.amdgpu_expression import evaluate
from kgen.listing.model import Instruction

# An operand's type is one of these, or "mask": a bit for each lane. A `b` type is a float taken as bits.
TYPES: dict[str, Type] = {
    f"{kind}{bits}": np.dtype(f"{'u' if kind == 'b' else kind}{bits // 8}") for kind in "uifb" for bits in (16, 32, 64)
} | {"bf16": np.dtype(np.uint16), "pk_f16x2": np.dtype(np.uint32), "pk_bf16x2": np.dtype(np.uint32)}
BITS = {size: TYPES[f"u{8 * size}"] for size in (2, 4, 8)}

_REGISTER = re.compile(r"([sva])(?:(\d+)|\[(\d+):(\d+)\])")
_FILES = {"s": (0, FLAT_SCRATCH), "v": (SCALARS, VGPRS), "a": (SCALARS + VGPRS, VGPRS)}  # First and count.
_NAMED_PAIRS = {"vcc": VCC, "exec": EXEC, "flat_scratch": FLAT_SCRATCH}
_APERTURES = {"src_shared_base": SHARED_APERTURE, "src_private_base": PRIVATE_APERTURE}
_FLOAT = re.compile(r"-?\d+\.\d*(?:e[-+]?\d+)?")


@dataclass(frozen=True)
class Registers:
    first: int
    count: int

    @property
    def is_vector(self) -> bool:
        return self.first >= SCALARS

    @property
    def rows(self) -> slice:
        """Their place in `Waves.v`."""
        return slice(self.first - SCALARS, self.first - SCALARS + self.count)

    @property
    def bits(self) -> int:
        return (1 << self.count) - 1 << self.first


_NAMED = {"m0": Registers(M0, 1), "src_scc": Registers(SCC, 1), "scc": Registers(SCC, 1)}
for _name, _first in _NAMED_PAIRS.items():
    _NAMED[_name] = Registers(_first, 2)
    _NAMED[f"{_name}_lo"], _NAMED[f"{_name}_hi"] = Registers(_first, 1), Registers(_first + 1, 1)


@lru_cache(maxsize=4096)
def parse_registers(text: str) -> Registers | None:
    if not (match := _REGISTER.fullmatch(text)):
        return _NAMED.get(text)
    first, last = int(match[2] or match[3]), int(match[2] or match[4])
    base, count = _FILES[match[1]]
    if not first <= last < count or (match[1] == "s" and last > first and first % 2):
        raise Unmodelled(f"the register `{text}`")
    return Registers(base + first, last - first + 1)


def integer(text: str) -> int:
    def no_symbol(name: str) -> int:
        raise ValueError(name)

    try:
        return evaluate(text, no_symbol)
    except ValueError:
        raise Unmodelled(f"the operand `{text}`") from None


@lru_cache(maxsize=4096)
def constant_bits(text: str, kind: str) -> int:
    """The bits that a constant supplies to an operand of this type: 64 of them, or else 32."""
    size = TYPES[kind].itemsize
    if text in _APERTURES and size == 8:
        return _APERTURES[text]
    if _FLOAT.fullmatch(text):
        form = floats.BF16 if "bf16" in kind else floats.F16 if "f16" in kind or kind == "b16" else floats.F32
        value = np.array(float(text), floats.F64 if size == 8 else form)
        return int(value.view(BITS[value.itemsize]))
    number = integer(text)
    if size == 8 and 64 < number < 1 << 32:  # A literal has only 32 bits.
        if kind in ("f64", "b64"):
            number <<= 32
        elif kind == "i64":
            number -= (number & 1 << 31) << 1
    return number % (1 << max(8 * size, 32))


def as_type(bits: Array, dtype: Type) -> Array:
    """The low bits of each value, taken as `dtype`."""
    return bits.astype(BITS[dtype.itemsize], copy=False).view(dtype)


def as_bits(values: Array, dtype: Type) -> Array:
    return values.astype(dtype, copy=False).view(BITS[dtype.itemsize])


def then(read: Reader, change: Callable[[Array], Array]) -> Reader:
    return lambda waves: change(read(waves))


class Decoder:
    """One instruction being decoded. It notes the registers named, and the modifiers not yet understood."""

    def __init__(self, instruction: Instruction, chip: Chip, mode: Mode, address: int) -> None:
        self.opcode = instruction.opcode
        self.chip = chip
        self.mode = mode
        self.address = address
        self.used = 0  # Registers that must be ready when it starts.
        self.filled = 0  # Registers that it loads later.
        self._operands = instruction.operands
        self._modifiers = {re.split(r"[:(]", text)[0]: text for text in instruction.modifiers}

    def operands(self, *counts: int) -> tuple[str, ...]:
        if len(self._operands) not in counts:
            raise Unmodelled(f"a form with {len(self._operands)} operands")
        return self._operands

    def flag(self, *names: str) -> bool:
        """Whether any of these modifiers is there."""
        found = [self._modifiers.pop(name) for name in names if name in self._modifiers]
        return bool(found)

    def setting(self, name: str, default: str = "") -> str:
        """What follows `name:` or stands in `name(...)`."""
        return self._modifiers.pop(name)[len(name) :].lstrip(":") if name in self._modifiers else default

    def number(self, name: str, default: int = 0) -> int:
        return integer(text) if (text := self.setting(name)) else default

    def numbers(self, name: str, count: int, default: int = 0) -> list[int]:
        """A list such as `op_sel:[0,1]`, filled up to `count`."""
        text = self.setting(name)
        given = [integer(item) for item in text.strip("[]").split(",")] if text else []
        if any(value != default for value in given[count:]):
            raise Unmodelled(f"the modifier `{name}:{text}`")
        return (given + [default] * count)[:count]

    def finish(self) -> None:
        for text in self._modifiers.values():
            raise Unmodelled(f"the modifier `{text}`")

    def registers(self, text: str, count: int, *, vector: bool | None, loaded: bool = False) -> Registers:
        registers = parse_registers(text)
        if not registers or registers.count != count or vector not in (None, registers.is_vector):
            raise Unmodelled(f"the operand `{text}`")
        if loaded:
            self.filled |= registers.bits
        else:
            self.used |= registers.bits
        return registers

    def source(self, text: str, kind: str, *, vector: bool | None = None) -> Reader:
        """Reads a register or a constant. The result may be a view of the register."""
        if kind == "mask":
            return then(self.source(text, "u64", vector=False), unpack_mask)
        dtype = TYPES[kind]
        if parse_registers(text) or vector:
            return register_reader(self.registers(text, 2 if dtype.itemsize == 8 else 1, vector=vector), dtype)
        if is_symbolic(text):
            address = self.address
            return lambda waves: _fixed(symbolic_value(text, address, waves.spaces.address_of), dtype)
        value = _fixed(constant_bits(text, kind), dtype)
        return lambda waves: value

    def word(self, text: str, kind: str) -> Reader:
        """All 32 bits of an operand from which a part of type `kind` is to be chosen."""
        return self.source(text if parse_registers(text) else str(constant_bits(text, kind)), "u32")

    def destination(self, text: str, kind: str, *, vector: bool) -> Writer:
        """Writes the active lanes of a vector register, or a scalar register. 16 bits are padded with 0."""
        if kind == "mask":
            write = self.destination(text, "u64", vector=False)
            return lambda waves, lanes: write(waves, pack_mask(lanes & waves.enabled))
        dtype = TYPES[kind]
        registers = self.registers(text, 2 if dtype.itemsize == 8 else 1, vector=vector)
        return vector_writer(registers, dtype) if vector else _scalar_writer(registers)


def _fixed(bits: int, dtype: Type) -> Array:
    return as_type(np.array([[bits % 2**64]], np.uint64), dtype)


@lru_cache(maxsize=4096)
def register_reader(registers: Registers, dtype: Type) -> Reader:
    first, row = registers.first, registers.rows.start
    if not registers.is_vector:
        if dtype.itemsize == 8:
            return lambda waves: waves.pairs[first // 2].view(dtype)
        if dtype == np.uint32:
            return lambda waves: waves.s[first]
        return lambda waves: as_type(waves.s[first], dtype)
    if dtype.itemsize == 8:
        return lambda waves: join_words(waves.v[row], waves.v[row + 1]).view(dtype)
    if dtype.itemsize == 2:
        return lambda waves: as_type(waves.v[row], dtype)
    kind = f"{dtype.kind}32"
    return lambda waves: waves.typed[kind][row]


@lru_cache(maxsize=4096)
def vector_writer(registers: Registers, dtype: Type) -> Writer:
    row, kind = registers.rows.start, f"{dtype.kind}32"

    def write_word(waves: Waves, values: Array) -> None:
        if waves.all_enabled:
            waves.typed[kind][row] = values
        else:
            np.copyto(waves.typed[kind][row], values, "unsafe", waves.enabled)

    if dtype.itemsize == 4:
        return write_word
    low = vector_writer(Registers(registers.first, 1), BITS[4])
    if dtype.itemsize == 2:
        return lambda waves, values: low(waves, as_bits(values, dtype))
    high = vector_writer(Registers(registers.first + 1, 1), BITS[4])

    def write_pair(waves: Waves, values: Array) -> None:
        bits = as_bits(values, dtype)
        low(waves, bits)
        high(waves, bits >> 32)

    return write_pair


def _scalar_writer(registers: Registers) -> Writer:
    first = registers.first

    def write_word(waves: Waves, values: Array) -> None:
        waves.s[first] = values

    def write_pair(waves: Waves, values: Array) -> None:
        waves.pairs[first // 2] = values

    write = write_word if registers.count == 1 else write_pair

    def write_exec(waves: Waves, values: Array) -> None:
        write(waves, values)
        waves.exec_changed()

    return write_exec if first >= EXEC else write
