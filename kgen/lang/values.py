"""Types, and the values that exist when a kernel runs.

Everything else that a program handles (Python numbers, strings, tuples, types, functions, records) exists
only while it is compiled.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from types import UnionType
from typing import Any, Literal

from kgen.errors import Mistake

ADDRESS_SPACES = {"global": 1, "shared": 3, "constant": 4}


@dataclass(frozen=True)
class Number:
    """A scalar type or, with a width above one, a short vector of it."""

    name: str
    kind: Literal["float", "signed", "unsigned", "bool"]
    bits: int
    llvm_element: str
    width: int = 1

    @cached_property
    def llvm(self) -> str:
        return self.llvm_element if self.width == 1 else f"<{self.width} x {self.llvm_element}>"

    @cached_property
    def element(self) -> "Number":
        return self.times(1)

    @property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @property
    def size(self) -> int:
        return max(self.bits // 8, 1) * self.width

    def times(self, width: int) -> "Number":
        return self if width == self.width else _widened(self.name, width)

    def __str__(self) -> str:
        return self.name if self.width == 1 else f"{self.name}[{self.width}]"


@dataclass(frozen=True)
class Pointer:
    element: Number
    space: int = ADDRESS_SPACES["global"]
    read_only: bool = False
    length: int | None = None  # Known for an array that the kernel declares.

    @property
    def llvm(self) -> str:
        return f"ptr addrspace({self.space})"

    @property
    def is_register_array(self) -> bool:
        return self.length is not None and self.space not in ADDRESS_SPACES.values()

    def __str__(self) -> str:
        return f"{'Const' if self.read_only else 'Ptr'}[{self.element}]"


Type = Number | Pointer


@dataclass(slots=True)  # Never changed; but a frozen one takes twice as long to make.
class Value:
    type: Type
    name: str  # An LLVM register or constant.

    @property
    def typed(self) -> str:
        return f"{self.type.llvm} {self.name}"

    @property
    def number(self) -> Number:
        if not isinstance(self.type, Number):
            raise Mistake(f"expected a number, found {self.type}")
        return self.type

    @property
    def pointer(self) -> Pointer:
        if not isinstance(self.type, Pointer):
            raise Mistake(f"expected a pointer, found {self.type}")
        return self.type


@dataclass(frozen=True, eq=False)
class Record:
    fields: dict[str, Any]


NUMBERS = {
    number.name: number
    for number in (
        Number("bool", "bool", 1, "i1"),
        Number("f16", "float", 16, "half"),
        Number("bf16", "float", 16, "bfloat"),
        Number("f32", "float", 32, "float"),
        Number("f64", "float", 64, "double"),
        *(Number(f"i{bits}", "signed", bits, f"i{bits}") for bits in (8, 16, 32, 64)),
        *(Number(f"u{bits}", "unsigned", bits, f"i{bits}") for bits in (8, 16, 32, 64, 128)),
    )
}
BOOL, F32, I32, I64 = (NUMBERS[name] for name in ("bool", "f32", "i32", "i64"))


@cache
def _widened(name: str, width: int) -> Number:
    return NUMBERS[name] if width == 1 else replace(NUMBERS[name], width=width)


def is_literal(value: Any) -> bool:
    return isinstance(value, (int, float))


def describe(value: Any) -> str:
    """What to call a value in a message."""
    match value:
        case Value():
            return str(value.type)
        case Number() | Pointer():
            return f"the type {value}"
        case tuple():
            return f"a tuple of {len(value)}"
        case int() | float() | str() | None:
            return f"`{value!r}`"
    return f"a {type(value).__name__.lower()}"


def expect(value: Any, kind: type | UnionType, what: str) -> Any:
    if not isinstance(value, kind):
        raise Mistake(f"expected {what}, found {describe(value)}")
    return value
