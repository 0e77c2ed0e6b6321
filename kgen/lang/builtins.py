"""The table of built-in functions, and those among them that touch neither memory nor the machine.

A built-in's signature checks its calls, and its docstring is its entry in the manual.
"""

import ast
import inspect
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, TypeVar

from kgen.errors import Mistake, suggest
from kgen.lang import convert, operators, values
from kgen.lang.ir import Builder
from kgen.lang.values import Number, Record, Value, describe, expect

MAX_UNROLL = 4096

Implementation = TypeVar("Implementation", bound=Callable[..., Any])


@dataclass(frozen=True)
class Builtin:
    implementation: Callable[..., Any]

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.implementation)

    def __call__(self, code: Builder, *arguments: Any, **keywords: Any) -> Any:
        try:
            return self.implementation(code, *arguments, **keywords)
        except TypeError:
            # Binding is slow, so it waits until a call has gone wrong.
            try:
                self.signature.bind(code, *arguments, **keywords)
            except TypeError as mismatch:
                raise Mistake(f"wrong arguments: {mismatch}") from None
            raise


BUILTINS: dict[str, Builtin] = {}


def builtin(implementation: Implementation) -> Implementation:
    BUILTINS[implementation.__name__.rstrip("_")] = Builtin(implementation)
    return implementation


@dataclass(frozen=True)
class Range:
    start: Any
    stop: Any
    step: Any


def count_of(value: Any) -> int:
    if not isinstance(value, int) or value < 1:
        raise Mistake(f"expected a positive integer known at compile time, found {describe(value)}")
    return value


def type_of(value: Any) -> Number:
    type: Number = expect(value, Number, "a type such as `f32`")
    return type


def name_of(value: Any) -> str:
    """A word that goes into the IR as it is."""
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z][\w.-]*", value, re.ASCII):
        raise Mistake(f"expected a name in quotes, found {describe(value)}")
    return value


def one_of(value: Any, choices: Collection[str]) -> str:
    if name_of(value) not in choices:
        raise Mistake(f"unknown choice `{value}`", suggest(value, choices))
    return str(value)


def items_of(code: Builder, sequence: Any) -> tuple[Any, ...]:
    """What unpacking or an unrolled loop walks over."""
    match sequence:
        case tuple():
            return sequence
        case Range(int(start), int(stop), int(step)) if step:
            if len(steps := range(start, stop, step)[: MAX_UNROLL + 1]) > MAX_UNROLL:
                raise Mistake(f"cannot unroll more than {MAX_UNROLL} steps")
            return tuple(steps)
        case Range():
            raise Mistake("the bounds must be integers known at compile time, with a step that is not 0")
        case Value(Number()):
            return convert.lanes_of(code, sequence)
    raise Mistake(f"cannot go through {describe(sequence)}")


@builtin
def range_(code: Builder, first: Any, stop: Any = None, step: Any = 1) -> Range:
    """As in Python. A `for` statement over it is a loop at run time; a step known only then must be positive."""
    return Range(0, first, step) if stop is None else Range(first, stop, step)


@builtin
def unroll(code: Builder, first: Any, stop: Any = None, step: Any = 1) -> tuple[Any, ...]:
    """A range as a tuple, so that a `for` statement over it is unrolled."""
    return items_of(code, range_(code, first, stop, step))


@builtin
def len_(code: Builder, sequence: Any) -> int:
    """The length of a tuple or a declared array, or a value's number of lanes."""
    if isinstance(sequence, Value):
        length = sequence.type.width if isinstance(sequence.type, Number) else sequence.type.length
        if length is None:
            raise Mistake("a pointer has no length")
        return length
    return len(items_of(code, sequence))


@builtin
def zip_(code: Builder, *sequences: Any) -> tuple[Any, ...]:
    """Tuples or vectors of one length, side by side."""
    columns = [items_of(code, sequence) for sequence in sequences]
    if len({len(column) for column in columns}) > 1:
        raise Mistake(f"lengths differ: {', '.join(str(len(column)) for column in columns)}")
    return tuple(zip(*columns, strict=True))


@builtin
def is_tuple(code: Builder, value: Any) -> bool:
    """Whether a value is a tuple. Lists are tuples too."""
    return isinstance(value, tuple)


@builtin
def is_literal(code: Builder, value: Any) -> bool:
    """Whether a number is known at compile time, and so has no type yet."""
    return values.is_literal(value)


@builtin
def record(code: Builder, /, **fields: Any) -> Record:
    """Named values or functions, read as attributes."""
    return Record(fields)


@builtin
def vector(code: Builder, *lanes: Any) -> Value:
    """A vector of the given scalars. A single scalar stays one."""
    first, *_ = scalars = convert.unify(code, *expect(lanes or None, tuple, "at least one lane"))
    if first.number.width > 1:
        raise Mistake(f"expected scalars, found {first.type}")
    if len(scalars) == 1:
        return first
    result = Value(first.number.times(len(scalars)), "poison")
    for index, scalar in enumerate(scalars):
        result = code.compute(result.type, f"insertelement {result.typed}, {scalar.typed}, i32 {index}")
    return result


@builtin
def splat(code: Builder, value: Any, width: Any) -> Value:
    """A scalar in each of `width` lanes. A vector of that width stays as it is."""
    return convert.splat(code, convert.as_value(value), count_of(width))


@builtin
def undefined(code: Builder, type: Any) -> Value:
    """A value whose bits do not matter, and which costs no instruction."""
    return Value(type_of(type), "undef")


@builtin
def bitcast(code: Builder, value: Any, type: Any) -> Value:
    """The same bits as another element type, with as many lanes as they fill."""
    source, element = convert.as_value(value), type_of(type).element
    width, spare = divmod(source.number.bits * source.number.width, element.bits)
    if spare:
        raise Mistake(f"{source.type} is not a whole number of {element}")
    return code.compute(element.times(width), f"bitcast {source.typed} to {element.times(width).llvm}")


@builtin
def where(code: Builder, condition: Any, then: Any, otherwise: Any) -> Any:
    """One of two values, lane by lane, with no branch. Tuples are chosen member by member."""
    return operators.select(code, condition, then, otherwise)


@builtin
def fma(code: Builder, a: Any, b: Any, c: Any) -> Value:
    """`a * b + c` with one rounding."""
    return operators.multiply_add(code, a, b, c)


def _extreme(code: Builder, beats: type[ast.cmpop], operands: tuple[Any, ...]) -> Any:
    def better(best: Any, other: Any) -> Any:
        return operators.select(code, operators.binary(code, beats, other, best), other, best)

    return reduce(better, operands)


@builtin
def min_(code: Builder, first: Any, *others: Any) -> Any:
    """The least, as in Python. For floats that may be NaN, the library has `minimum` and `fmin`."""
    return _extreme(code, ast.Lt, (first, *others))


@builtin
def max_(code: Builder, first: Any, *others: Any) -> Any:
    """The greatest, as in Python."""
    return _extreme(code, ast.Gt, (first, *others))
