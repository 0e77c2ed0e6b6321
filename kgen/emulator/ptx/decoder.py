"""The instruction table, and the help that its entries get with modifiers and operands."""

import re
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import lru_cache
from sys import intern
from typing import Any, TypeVar

import numpy as np

from kgen.emulator.ptx.actions import Action, Decoded
from kgen.emulator.ptx.batch import SPECIAL_REGISTERS
from kgen.emulator.ptx.datatypes import PRED, TYPES, U64, UNSIGNED_OF_SIZE, Type, as_bits
from kgen.emulator.ptx.symbols import Symbol, Symbols
from kgen.emulator.ptx.threads import Reader, Step, Threads, Writer
from kgen.emulator.storage import Array
from kgen.errors import KgenError, Place
from kgen.listing.model import Instruction
from kgen.listing.ptx import PtxKernel
from kgen.listing.ptx_declarations import literal_bits
from kgen.listing.ptx_syntax import Malformed

Builder = Callable[["Decoder"], Action | list[Action]]
AnyBuilder = TypeVar("AnyBuilder", bound=Builder)
# By mnemonic, and then by the opcode's last type, or "none".
INSTRUCTIONS: dict[str, dict[str, Builder]] = {}

_NAME_AND_OFFSET = re.compile(r"([^+-]*)\+?(.*)")


def instruction(mnemonics: str, types: str = "none") -> Callable[[AnyBuilder], AnyBuilder]:
    """Enter a builder in the table. It must `take` every modifier that it models."""

    def register(builder: AnyBuilder) -> AnyBuilder:
        for mnemonic in mnemonics.split():
            forms = INSTRUCTIONS.setdefault(mnemonic, {})
            assert not forms.keys() & types.split(), f"{mnemonic} is declared twice"
            forms.update(dict.fromkeys(types.split(), builder))
        return builder

    return register


@dataclass
class Scope:
    """The names of one function."""

    symbols: Symbols
    function: PtxKernel
    names: dict[str, Symbol]
    registers: dict[str, Type]


def decode(statement: Instruction, scope: Scope) -> Decoded:
    op = Decoder(statement, scope)
    if op.mnemonic not in INSTRUCTIONS:
        raise op.unmodelled()
    builder = INSTRUCTIONS[op.mnemonic].get(op.types[-1].name if op.types else "none")
    if not builder:
        raise op.unmodelled(op.leftover() or "the type")
    built = builder(op)
    if op.words or len(op.types) > op.types_taken:
        raise op.unmodelled(op.leftover() or "the types")
    guard = op.source(statement.guard, PRED) if statement.guard else None
    reads = op.reads | op.writes if guard else op.reads
    return Decoded(statement, built if isinstance(built, list) else [built], guard, reads, op.writes)


class Decoder:
    """One instruction, while it is being decoded."""

    def __init__(self, statement: Instruction, scope: Scope) -> None:
        self.statement = statement
        self.scope = scope
        self.line = statement.line
        self.mnemonic, words, self.types = _split_opcode(statement.opcode)
        self.words = list(words)  # The modifiers not yet taken.
        self.types_taken = 1
        self.allows_wider_registers = False
        self.reads: set[str] = set()
        self.writes: set[str] = set()

    @property
    def type(self) -> Type:
        return self.types[-1]

    def take_types(self, count: int) -> Sequence[Type]:
        if len(self.types) != count:
            raise self.unmodelled(self.leftover() or "the types")
        self.types_taken = count
        return self.types

    def take(self, *choices: str) -> str:
        """Whichever of these modifiers the opcode has, or ""."""
        for word in self.words:
            if word in choices:
                self.words.remove(word)
                return word
        return ""

    def need(self, *choices: str) -> str:
        if word := self.take(*choices):
            return word
        raise self.unmodelled(self.leftover() or f"the lack of `.{choices[0]}` or its like")

    def ignore(self, choices: Container[str]) -> None:
        self.words = [word for word in self.words if word not in choices]

    def operands(self, least: int, most: int | None = None) -> tuple[str, ...]:
        if not least <= len(self.statement.operands) <= (most or least):
            raise self.unmodelled(f"the {len(self.statement.operands)} operands")
        return self.statement.operands

    def leftover(self) -> str:
        return " and ".join(f"`.{word}`" for word in self.words)

    def unmodelled(self, part: str = "") -> KgenError:
        what = f"{part} of `{self.statement.opcode}`" if part else f"`{self.statement.opcode}`"
        return self.error(f"the emulator does not model {what}", "run this kernel with `--device cuda`")

    def error(self, problem: str, remedy: str = "correct it: ptxas would refuse it too") -> KgenError:
        return KgenError(problem, Place(self.scope.symbols.listing.source, self.line, str(self.statement)), remedy)

    def compute(self, function: Callable[..., Any], result: Type, *sources: Type) -> Step:
        """The usual form: the first operand becomes a function of the others."""
        destination, *operands = self.operands(1 + len(sources))
        readers = list(map(self.source, operands, sources))
        write = self.target(destination, result)
        match readers:
            case [a]:
                return lambda threads: write(threads, function(a(threads)))
            case [a, b]:
                return lambda threads: write(threads, function(a(threads), b(threads)))
            case [a, b, c]:
                return lambda threads: write(threads, function(a(threads), b(threads), c(threads)))
        return lambda threads: write(threads, function(*[read(threads) for read in readers]))

    def source(self, operand: str, type_: Type) -> Reader:
        """Reads a register, a constant, a special register or a symbol's address."""
        dtype = type_.dtype
        if type_.lanes > 1:
            packed = self.source(operand, type_.raw)
            return lambda threads: packed(threads)[:, None].view(dtype)
        if held := self.scope.registers.get(operand):
            name = intern(operand)
            self.reads.add(name)
            if self._fits_exactly(name, held, type_):
                return lambda threads: threads[name].view(dtype)
            return _truncating(name, type_)
        if operand[0] in "-.0123456789":
            value = self.constant(operand, type_)
            return lambda threads: value
        if operand[0] == "!" and operand[1:] and type_ is PRED:
            positive = self.source(operand[1:], PRED)
            return lambda threads: ~positive(threads)
        if operand[0] == "{":
            return self._packing(operand, type_)
        if operand in SPECIAL_REGISTERS:
            return _truncating(operand, type_)
        return self._symbol_address(operand, type_)

    def target(self, operand: str, type_: Type) -> Writer:
        if operand == "_":
            return lambda threads, value: None
        if type_.lanes > 1:
            write, raw = self.target(operand, type_.raw), type_.raw.dtype
            return lambda threads, value: write(threads, np.ascontiguousarray(value).view(raw)[:, 0])
        if operand[0] == "{":
            return self._unpacking(operand, type_)
        if not (held := self.scope.registers.get(operand)):
            raise self._unknown(operand)
        name = intern(operand)
        self.writes.add(name)

        def write_exactly(threads: Threads, value: Array) -> None:
            threads[name] = value

        def write_extended(threads: Threads, value: Array) -> None:
            threads[name] = (value if type_.is_signed else as_bits(value)).astype(held.raw.dtype)

        return write_exactly if self._fits_exactly(name, held, type_) else write_extended

    def constant(self, operand: str, type_: Type) -> Array:
        try:
            return _constant(operand, type_)
        except Malformed:
            raise self.unmodelled(f"the operand `{operand}`") from None

    def elements(self, operand: str, count: int | None = None) -> list[str]:
        """The parts of `{a,b}` or `(a,b)`, or a plain operand alone."""
        inner = operand[1:-1] if operand[0] in "{(" else operand
        parts = inner.split(",") if inner else []
        if not all(parts) or count not in (None, len(parts)):
            raise self.error(f"`{operand}` has the wrong number of elements")
        return parts

    def name_and_offset(self, operand: str) -> tuple[str, Array]:
        """`table+8` or `%rd1+-4`."""
        match = _NAME_AND_OFFSET.fullmatch(operand)
        assert match
        return match[1] or "0", self.constant(match[2] or "0", U64)

    def _fits_exactly(self, name: str, held: Type, wanted: Type) -> bool:
        if (held is PRED) == (wanted is PRED):
            if held.size == wanted.size:
                return True
            if held.size > wanted.size and self.allows_wider_registers:
                return False
        if len(self.types) > self.types_taken:
            raise self.unmodelled("the types")
        raise self.error(f"`{name}` is a .{held.name} register, where a .{wanted.name} is needed")

    def _symbol_address(self, operand: str, type_: Type) -> Reader:
        name, offset = self.name_and_offset(operand)
        if name not in self.scope.names:
            raise self._unknown(name)
        if type_.size != 8 and self.scope.names[name].space == "global":
            raise self.unmodelled(f"the {type_.bits}-bit address of `{name}`")
        unsigned = UNSIGNED_OF_SIZE[type_.size]
        return lambda threads: (threads[name] + offset).astype(unsigned).view(type_.dtype)

    def _unknown(self, name: str) -> KgenError:
        if name.startswith("%") or name.partition(".")[0] in self.scope.function.registers:
            problem = f"`{name}` is not declared, or is a kind of register that the emulator does not model"
            return self.error(problem, "declare it, or run this kernel with `--device cuda`")
        return self.unmodelled(f"the operand `{name}`")

    def _parts(self, operand: str, type_: Type) -> tuple[list[str], Type]:
        parts = self.elements(operand)
        if len(parts) not in (1, 2, 4) or len(parts) > type_.size:
            raise self.error(f"`{operand}` does not make up a .{type_.name}")
        return parts, TYPES[f"b{type_.bits // len(parts)}"]

    def _packing(self, operand: str, type_: Type) -> Reader:
        parts, part_type = self._parts(operand, type_)
        read = self.sources(parts, part_type)
        return lambda threads: read(threads).view(type_.dtype)[:, 0]

    def _unpacking(self, operand: str, type_: Type) -> Writer:
        parts, part_type = self._parts(operand, type_)
        write = self.targets(parts, part_type)
        return lambda threads, value: write(threads, value[:, None].view(part_type.dtype))

    def sources(self, operands: Sequence[str], type_: Type) -> Reader:
        """Reads several operands as the columns of one array."""
        readers = [self.source(operand, type_) for operand in operands]
        if len(readers) == 1:
            return lambda threads: readers[0](threads)[:, None]

        def read(threads: Threads) -> Array:
            columns = [reader(threads) for reader in readers]
            values = np.empty((max(map(len, columns)), len(columns)), type_.dtype)
            for index, column in enumerate(columns):
                values[:, index] = column
            return values

        return read

    def targets(self, operands: Sequence[str], type_: Type) -> Writer:
        """Writes the columns of one array to several operands."""
        writers = [self.target(operand, type_) for operand in operands]
        if len(writers) == 1:
            return lambda threads, values: writers[0](threads, values[:, 0])

        def write(threads: Threads, values: Array) -> None:
            for writer, column in zip(writers, np.ascontiguousarray(values.T), strict=True):
                writer(threads, column)

        return write


@lru_cache(maxsize=4096)
def _split_opcode(opcode: str) -> tuple[str, tuple[str, ...], tuple[Type, ...]]:
    mnemonic, *words = opcode.split(".")
    if words and f"{mnemonic}.{words[0]}" in INSTRUCTIONS:  # Such as `st.async`, which is no kind of `st`.
        mnemonic += f".{words.pop(0)}"
    modifiers = tuple(word for word in words if word not in TYPES)
    return mnemonic, modifiers, tuple(TYPES[word] for word in words if word in TYPES)


@lru_cache(maxsize=4096)
def _constant(literal: str, type_: Type) -> Array:
    if type_ is PRED:
        return np.array([literal_bits(literal, "b64") != 0])
    return np.array([literal_bits(literal, type_.raw.name)], type_.raw.dtype).view(type_.dtype)


def _truncating(name: str, type_: Type) -> Reader:
    unsigned, dtype = UNSIGNED_OF_SIZE[type_.size], type_.dtype
    return lambda threads: as_bits(threads[name]).astype(unsigned, copy=False).view(dtype)
