"""A kernel and all that it reaches, as lines whose names are set apart from their shapes."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from kgen.listing.model import Instruction, Kernel, Label, Listing, Variable

_BYTES_PER_LINE = 16


class Name(NamedTuple):
    """Something that could be called otherwise: a register, a label, a variable or a function."""

    kind: str
    text: str
    owner: str = ""  # The function that it is local to.


class Line(NamedTuple):
    text: str
    number: int | None
    shape: str  # The text, with a mark where each name stands.
    names: tuple[Name, ...] = ()
    written: int = 0  # How many of the names, from the first, it seems to assign. No verdict rests on this.


@dataclass(frozen=True)
class Code:
    lines: list[Line]
    fixed: frozenset[Name]  # Names with a meaning of their own, such as the registers that an ABI fills.
    functions: list[Kernel]
    variables: set[str]  # Those that it uses from outside its functions.


Piece = tuple[str, tuple[Name, ...]]  # A word's shape, and its names.


class Dialect(Protocol):
    """What one vendor's listing means by its words."""

    word: re.Pattern[str]  # Whatever might be a name.
    reads_only: re.Pattern[str]  # Opcodes whose first operand is no destination.
    terminator: str  # What ends an instruction.
    settings: dict[str, str]  # Directives that bear on every kernel.
    linkage: dict[str, str]  # By symbol.

    def register(self, word: str, function: Kernel) -> Piece | None: ...

    def fixed(self, functions: list[Kernel], names: set[Name]) -> Iterable[Name]: ...

    def positional(self, function: Kernel) -> Mapping[str, str]:
        """A shape for each of the function's parameters."""

    def directives(self, function: Kernel) -> Mapping[str, str]: ...

    def addresses(self, variable: Variable) -> list[tuple[str, str]]:
        """For each address in the variable's initial value: where and how it is held, and its expression."""


class Flattener:
    """Makes one `Code`. `identities` has, for each global variable, what both listings call it."""

    def __init__(self, listing: Listing, dialect: Dialect, identities: Mapping[str, str]) -> None:
        self._listing = listing
        self._dialect = dialect
        self._identities = identities
        self._variables = {variable.name: variable for variable in listing.variables}
        self._reached: list[str] = []
        self._seen: set[str] = set()

    def flatten(self, kernel: Kernel | None, symbols: Iterable[str] = ()) -> Code:
        """The kernel, any other `symbols`, and all the functions and variables that these lead to."""
        for symbol in symbols:
            self._reach(symbol)
        functions = [kernel] if kernel else []
        lines = list(self._body(kernel)) if kernel else []
        data = {}
        for symbol in self._reached:  # It grows as we go.
            if function := self._listing.functions.get(symbol):
                functions.append(function)
                lines += [self._header(function), *self._body(function)]
            else:
                data[symbol] = list(self._declaration(self._variables[symbol], self._outer(symbol)))
        # The order of shared variables decides their addresses; that of global ones means nothing.
        for symbol in sorted(filter(data.__contains__, self._variables), key=self._identity):
            lines += data[symbol]
        names = {name for line in lines for name in line.names}
        return Code(lines, frozenset(self._dialect.fixed(functions, names)), functions, set(data))

    def _identity(self, symbol: str) -> str:
        return self._identities.get(symbol, "")

    def _reach(self, symbol: str) -> None:
        if symbol not in self._seen:
            self._seen.add(symbol)
            self._reached.append(symbol)

    def _outer(self, word: str) -> Piece:
        if word not in self._variables and word not in self._listing.functions:
            return word, ()
        self._reach(word)
        return (self._identities[word], ()) if word in self._identities else ("§", (Name("symbol", word),))

    def _split(self, text: str, known: dict[str, Piece], function: Kernel | None = None) -> Piece:
        names: list[Name] = []

        def mark(match: re.Match[str]) -> str:
            word = match[0]
            if word not in known:
                known[word] = (function and self._dialect.register(word, function)) or self._outer(word)
            shape, found = known[word]
            names.extend(found)
            return shape

        return self._dialect.word.sub(mark, text), tuple(names)

    def _body(self, function: Kernel) -> Iterator[Line]:
        known: dict[str, Piece] = {name: (shape, ()) for name, shape in self._dialect.positional(function).items()}
        for item in (*function.variables, *function.body):
            if not isinstance(item, Instruction):
                kind = "label" if isinstance(item, Label) else "variable"
                known[item.name] = "§", (Name(kind, item.name, function.name),)
        operands: dict[str, Piece] = {}
        lines = [
            Line(f"{item.name}:", item.line, "§:", known[item.name][1])
            if isinstance(item, Label)
            else self._instruction(item, function, known, operands)
            for item in function.body
        ]
        used = {name for _, names in operands.values() for name in names}
        yield from (line for line in lines if line.shape != "§:" or line.names[0] in used)
        for variable in function.variables:
            yield from self._declaration(variable, known[variable.name], known)

    def _instruction(
        self, instruction: Instruction, function: Kernel, known: dict[str, Piece], operands: dict[str, Piece]
    ) -> Line:
        shapes: list[str] = [instruction.opcode]
        names: tuple[Name, ...] = ()
        for operand in (*instruction.operands, instruction.guard, *instruction.modifiers):
            if operand not in operands:
                operands[operand] = self._split(operand, known, function)
            shape, found = operands[operand]
            shapes.append(shape)
            names += found
        writes = instruction.operands and not self._dialect.reads_only.match(instruction.opcode)
        written = len(operands[instruction.operands[0]][1]) if writes else 0
        return Line(f"{instruction}{self._dialect.terminator}", instruction.line, " ".join(shapes), names, written)

    def _header(self, function: Kernel) -> Line:
        facts = [f"{key} {value}" for key, value in sorted(self._dialect.directives(function).items())]
        signature = " ".join([f"({', '.join(self._dialect.positional(function).values())})", *facts])
        shape, names = self._outer(function.name)
        return Line(f"function {function.name}{signature}", function.line, shape + signature, names)

    def _declaration(self, variable: Variable, piece: Piece, known: dict[str, Piece] | None = None) -> Iterator[Line]:
        linkage = self._dialect.linkage.get(variable.name, "")
        facts = f"{linkage} .{variable.space} .align {variable.align}".lstrip()
        size = f"[{variable.size or ''}]"
        yield Line(f"{facts} {variable.name}{size}", None, f"{facts} {piece[0]}{size}", piece[1])
        content = variable.content.rstrip(b"\0")
        for offset in range(0, len(content), _BYTES_PER_LINE):
            text = f"  at {offset}: {content[offset : offset + _BYTES_PER_LINE].hex(' ')}"
            yield Line(text, None, text)
        for place, address in self._dialect.addresses(variable):
            shape, names = self._split(address, known or {})
            yield Line(f"  {place}: {address}", None, f"{place}: {shape}", names)


def only_renamed(a: Code, b: Code) -> bool:
    """Whether one renaming, one to one and the same throughout, turns `a` into `b`."""
    if [line.shape for line in a.lines] != [line.shape for line in b.lines]:
        return False
    names_a, names_b = ([name for line in code.lines for name in line.names] for code in (a, b))
    if len(names_a) != len(names_b):
        return False
    pairs = set(zip(names_a, names_b, strict=True))
    return len(pairs) == len(set(names_a)) == len(set(names_b)) and all(
        may_become(old, new, old in a.fixed or new in b.fixed) for old, new in pairs
    )


def may_become(old: Name, new: Name, fixed: bool) -> bool:
    return old.kind == new.kind and (old.text == new.text or not fixed)
