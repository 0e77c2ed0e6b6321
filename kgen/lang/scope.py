"""Variables, and how their values merge where control flow joins."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from kgen.errors import Mistake
from kgen.lang.convert import as_value, common_type, constant
from kgen.lang.ir import Builder, Phi
from kgen.lang.values import Number, Type, Value, describe, expect, is_literal


@dataclass(eq=False, slots=True)
class Scope:
    """One call's variables. A function sees those of the scope that defined it, as they are when it runs."""

    parent: "Scope | None" = None
    variables: dict[str, Any] = field(default_factory=dict)

    def chain(self) -> list[dict[str, Any]]:
        return [self.variables, *(self.parent.chain() if self.parent else [])]


@dataclass(eq=False)
class Function:
    """Inlined wherever it is called, so that any argument may be known at compile time."""

    node: ast.FunctionDef | ast.Lambda
    scope: Scope
    defaults: dict[str, Any]


@dataclass(frozen=True)
class Unsettled:
    """A variable that the paths to here leave with no one type. Only using it is a mistake."""

    reason: str


class Join:
    """A block that several paths lead to, each bringing its own values."""

    def __init__(self, code: Builder) -> None:
        self.code, self.label = code, code.fresh("join")
        self.paths: list[tuple[str, dict[str, Any]]] = []

    def arrive(self, values: dict[str, Any]) -> None:
        if self.code.block is not None:
            self.paths.append((self.code.jump(self.label), dict(values)))

    def enter(self) -> dict[str, Any]:
        """Go on from the join, with the merged values. If no path arrived, no code can be reached."""
        if not self.paths:
            return {}
        self.code.start(self.label)
        blocks = [block for block, _ in self.paths]
        merged = {}
        unset = Unsettled("is not assigned on every path to here")
        for name in {name: None for _, values in self.paths for name in values}:
            merged[name] = self._merge(blocks, [values.get(name, unset) for _, values in self.paths])
        return merged

    def _merge(self, blocks: list[str], options: Sequence[Any]) -> Any:
        first = options[0]
        if all(_same(option, first) for option in options):
            return first
        if unsettled := [option for option in options if isinstance(option, Unsettled)]:
            return unsettled[0]
        if all(isinstance(option, tuple) and len(option) == len(first) for option in options):
            members = tuple(self._merge(blocks, column) for column in zip(*options, strict=True))
            return next((member for member in members if isinstance(member, Unsettled)), members)
        try:
            typed = [option.type for option in options if isinstance(option, Value)]
            type = typed[0] if typed else common_type(options)
            values = [_incoming(option, type) for option in options]
        except Mistake:
            kinds = dict.fromkeys(map(describe, options))
            return Unsettled(f"is {' or '.join(kinds)}, depending on the path to here")
        phi = self.code.phi(type)
        phi.incoming += zip(blocks, values, strict=True)
        return phi.value


class Carried:
    """A variable that a loop changes: a phi for each number or pointer in it."""

    def __init__(self, code: Builder, name: str, initial: Any, entry: str) -> None:
        self.name = name
        self._phis = self._open(code, initial)
        self.value = self._values(self._phis)
        self.feed(entry, initial)

    def _open(self, code: Builder, initial: Any) -> Any:
        if isinstance(initial, tuple):
            return tuple(self._open(code, member) for member in initial)
        return code.phi(as_value(initial).type)

    def _values(self, phis: Any) -> Any:
        return phis.value if isinstance(phis, Phi) else tuple(map(self._values, phis))

    def feed(self, block: str, value: Any, phis: Any = None) -> None:
        phis = self._phis if phis is None else phis
        try:
            if isinstance(phis, Phi):
                phis.incoming.append((block, _incoming(value, phis.value.type)))
                return
            pairs = list(zip(expect(value, tuple, "a tuple"), phis, strict=True))
        except (Mistake, ValueError):
            before, after = describe(self._values(phis)), describe(value)
            raise Mistake(
                f"`{self.name}` enters the loop as {before} and goes round it as {after}",
                "give it its type before the loop, as in `total = f32(0)`",
            ) from None
        for member, phi in pairs:
            self.feed(block, member, phi)


def _same(a: Any, b: Any) -> bool:
    # Python holds 1 equal to 1.0, and 0.0 to -0.0.
    return a is b or (repr(a) == repr(b) if is_literal(a) else not isinstance(a, tuple) and a == b)


def _incoming(option: Any, type: Type) -> Value:
    if is_literal(option) and isinstance(type, Number):
        return constant(option, type)
    value = as_value(option)
    if str(value.type) != str(type) or value.type.llvm != type.llvm:
        raise Mistake(f"expected {type}, found {value.type}")
    return value
