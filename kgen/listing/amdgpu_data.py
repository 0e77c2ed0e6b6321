"""The bytes that AMDGPU data directives stand for."""

import re
import struct
from collections.abc import Callable
from dataclasses import dataclass

from kgen.listing.amdgpu_expression import SYMBOL, evaluate
from kgen.listing.amdgpu_text import STRING
from kgen.listing.model import Variable

MAX_VARIABLE_BYTES = 1 << 28

_INTEGER_SIZES = {".byte": 1, ".short": 2, ".2byte": 2, ".long": 4, ".int": 4, ".4byte": 4, ".quad": 8}
_FLOAT_FORMATS = {".float": "<f", ".double": "<d"}
_TERMINATORS = {".ascii": b"", ".asciz": b"\0", ".string": b"\0"}
_FILLERS = {".zero", ".space", ".fill"}
DATA_DIRECTIVES = {*_INTEGER_SIZES, *_FLOAT_FORMATS, *_TERMINATORS, *_FILLERS}


@dataclass(frozen=True)
class LinkedVariable(Variable):
    """A variable that holds the addresses of others, which only a loader can fill in."""

    pointers: tuple[tuple[int, str], ...] = ()  # Where each stands, and its expression: (8, "table+16").


class Content:
    """The initial value of one variable, as its directives build it up."""

    def __init__(self, name: str, space: str, align: int) -> None:
        self.name, self.space, self.align = name, space, align
        self.data = bytearray()
        self.pointers: list[tuple[int, str]] = []

    def append(self, directive: str, arguments: str, value_of: Callable[[str], int]) -> None:
        if directive in _TERMINATORS:
            if not re.fullmatch(rf"{STRING}(?:\s*,\s*{STRING})*", arguments):
                raise ValueError("the string is not closed")
            for string in re.findall(STRING, arguments):
                unescaped = string[1:-1].encode().decode("unicode_escape").encode("latin-1")
                self.data += unescaped + _TERMINATORS[directive]
        elif directive in _FILLERS:
            count, *rest = (evaluate(item, value_of) for item in arguments.split(","))
            size = rest.pop(0) if directive == ".fill" and rest else 1
            if not 0 <= size <= 8 or len(self.data) + count * size > MAX_VARIABLE_BYTES:
                raise ValueError(f"`{self.name}` is over the limit of {MAX_VARIABLE_BYTES >> 20} MiB")
            self.data += _little_endian(rest[0] if rest else 0, size) * count
        else:
            for item in arguments.split(","):
                self._append_number(directive, item.strip(), value_of)

    def _append_number(self, directive: str, item: str, value_of: Callable[[str], int]) -> None:
        if directive in _FLOAT_FORMATS:
            self.data += struct.pack(_FLOAT_FORMATS[directive], float(item))
        elif directive == ".quad" and re.match(SYMBOL, item):
            self.pointers.append((len(self.data), item))
            self.data += bytes(8)
        else:
            self.data += _little_endian(evaluate(item, value_of), _INTEGER_SIZES[directive])

    def variable(self) -> Variable:
        fields = (self.name, self.space, len(self.data), self.align, bytes(self.data))
        return LinkedVariable(*fields, pointers=tuple(self.pointers)) if self.pointers else Variable(*fields)


def _little_endian(value: int, size: int) -> bytes:
    return (value % (1 << 8 * size)).to_bytes(size, "little")
