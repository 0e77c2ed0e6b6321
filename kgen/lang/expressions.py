"""Evaluates expressions: at compile time where it can, and otherwise by emitting instructions."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kgen.errors import KgenError, Mistake, suggest
from kgen.lang import convert, memory, operators
from kgen.lang.builtins import Builtin, count_of, items_of, one_of, type_of
from kgen.lang.ir import Builder
from kgen.lang.render import Source
from kgen.lang.scope import Function, Join, Scope, Unsettled
from kgen.lang.values import ADDRESS_SPACES, Number, Pointer, Record, Value, describe, expect, is_literal

_NODES = {f"_{node.__name__}": node for node in (*ast.expr.__subclasses__(), *ast.stmt.__subclasses__())}
_CONSTANTS = int | float | str | None


@dataclass(frozen=True)
class PointerMaker:
    """`Ptr` or `Const`, before its subscript."""

    read_only: bool

    def make(self, element: Any, space: Any = "global") -> Pointer:
        return Pointer(type_of(element), ADDRESS_SPACES[one_of(space, ADDRESS_SPACES)], self.read_only)


@dataclass(frozen=True)
class _Product:
    """A multiplication that waits to learn whether it fuses."""

    left: Any
    right: Any


class Expressions(ABC):
    def __init__(self, code: Builder, source: Source, scope: Scope) -> None:
        self.code = code
        self.source = source
        self.scope = scope
        # A method such as `_Call` handles the node of that name.
        self.handlers = {node: getattr(type(self), name) for name, node in _NODES.items() if hasattr(self, name)}

    @abstractmethod
    def inline(self, function: Function, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Run a function's body here."""

    @abstractmethod
    def assign(self, target: ast.expr, value: Any) -> None:
        """Bind the names in `target`."""

    def error(self, mistake: Mistake, node: ast.expr | ast.stmt) -> KgenError:
        return KgenError(mistake.problem, self.source.place(node), mistake.remedy)

    def evaluate(self, node: ast.expr) -> Any:
        try:
            if (method := self.handlers.get(type(node))) is None:
                raise Mistake("the kernel language does not have this kind of expression")
            return method(self, node)
        except Mistake as mistake:
            raise self.error(mistake, node) from None

    def _Constant(self, node: ast.Constant) -> Any:
        return expect(node.value, _CONSTANTS, "a number or a string")

    def _Name(self, node: ast.Name) -> Any:
        scope: Scope | None = self.scope
        while scope is not None and node.id not in scope.variables:
            scope = scope.parent
        if scope is None:
            known = [name for variables in self.scope.chain() for name in variables]
            raise Mistake(f"unknown name `{node.id}`", suggest(node.id, known))
        value = scope.variables[node.id]
        if isinstance(value, Unsettled):
            raise Mistake(f"`{node.id}` {value.reason}")
        return value

    def _Tuple(self, node: ast.Tuple | ast.List) -> tuple[Any, ...]:
        return tuple(self._spread(node.elts))

    _List = _Tuple

    def _spread(self, nodes: list[ast.expr]) -> list[Any]:
        members: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                members += items_of(self.code, self.evaluate(node.value))
            else:
                members.append(self.evaluate(node))
        return members

    def _ListComp(self, node: ast.ListComp) -> tuple[Any, ...]:
        outer, self.scope = self.scope, Scope(self.scope)
        members = tuple(self._comprehend(node.elt, node.generators))
        self.scope = outer
        return members

    def _comprehend(self, member: ast.expr, loops: list[ast.comprehension]) -> list[Any]:
        loop, *inner = loops
        members = []
        for item in items_of(self.code, self.evaluate(loop.iter)):
            self.assign(loop.target, item)
            if loop.ifs and not all(expect(self.evaluate(test), bool, "a compile-time condition") for test in loop.ifs):
                continue
            members += self._comprehend(member, inner) if inner else [self.evaluate(member)]
        return members

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        return operators.unary(self.code, type(node.op), self.evaluate(node.operand))

    def _BinOp(self, node: ast.BinOp) -> Any:
        if not isinstance(node.op, (ast.Add, ast.Sub)):
            return operators.binary(self.code, type(node.op), self.evaluate(node.left), self.evaluate(node.right))
        # The rounding rule: a product written directly under + or - fuses, the left one first.
        left, right = self._term(node.left), self._term(node.right)
        sign = ast.UAdd if isinstance(node.op, ast.Add) else ast.USub
        if isinstance(left, _Product):
            addend = self._rounded(right)
            addend = float(addend) if is_literal(addend) else addend  # So that `- 0` adds a negative zero.
            return operators.multiply_add(self.code, left.left, left.right, operators.unary(self.code, sign, addend))
        if isinstance(right, _Product):
            factor, other = convert.unify(self.code, right.left, right.right)
            return operators.multiply_add(self.code, operators.unary(self.code, sign, factor), other, left)
        return operators.binary(self.code, type(node.op), left, right)

    def _term(self, node: ast.expr) -> Any:
        if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)):
            return self.evaluate(node)
        product = _Product(self.evaluate(node.left), self.evaluate(node.right))
        factors = (product.left, product.right)
        fuses = any(isinstance(factor, Value) and factor.number.kind == "float" for factor in factors)
        return product if fuses else self._rounded(product)

    def _rounded(self, term: Any) -> Any:
        return operators.binary(self.code, ast.Mult, term.left, term.right) if isinstance(term, _Product) else term

    def _Compare(self, node: ast.Compare) -> Any:
        left, result = self.evaluate(node.left), True
        for op, comparator in zip(node.ops, node.comparators, strict=True):
            right = self.evaluate(comparator)
            holds = operators.binary(self.code, type(op), left, right)
            result = holds if result is True else operators.binary(self.code, ast.BitAnd, result, holds)
            left = right
        return result

    def _BoolOp(self, node: ast.BoolOp, position: int = 0) -> Any:
        first = operators.truth(self.evaluate(node.values[position]))
        if position == len(node.values) - 1:
            return first
        if isinstance(node.op, ast.And):
            return self._choose(first, lambda: self._BoolOp(node, position + 1), lambda: False)
        return self._choose(first, lambda: True, lambda: self._BoolOp(node, position + 1))

    def _IfExp(self, node: ast.IfExp) -> Any:
        condition = operators.truth(self.evaluate(node.test))
        return self._choose(condition, lambda: self.evaluate(node.body), lambda: self.evaluate(node.orelse))

    def _choose(self, condition: bool | Value, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        if isinstance(condition, bool):
            return then() if condition else otherwise()
        result = self.fork(condition, lambda: {"": then()}, lambda: {"": otherwise()})[""]
        if isinstance(result, Unsettled):
            raise Mistake(f"this value {result.reason}")
        return result

    def fork(self, condition: Value, *arms: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Branch to one of two arms, and merge the values that they return."""
        join, labels = Join(self.code), (self.code.fresh("then"), self.code.fresh("else"))
        self.code.branch(condition, *labels)
        for label, arm in zip(labels, arms, strict=True):
            self.code.start(label)
            join.arrive(arm())
        return join.enter()

    def _Attribute(self, node: ast.Attribute) -> Any:
        owner = self.evaluate(node.value)
        match owner:
            case Record(fields):
                attributes = fields
            case Value(type):
                attributes = {"type": type.element}
            case Number():
                attributes = {"bits": owner.bits, "is_float": owner.kind == "float"}
            case _:
                attributes = {}
        if node.attr not in attributes:
            raise Mistake(f"{describe(owner)} has no `{node.attr}`", suggest(node.attr, attributes))
        return attributes[node.attr]

    def _Slice(self, node: ast.Slice) -> slice:
        bounds = (bound and self.evaluate(bound) for bound in (node.lower, node.upper, node.step))
        return slice(*(expect(bound, int | None, "an integer known at compile time") for bound in bounds))

    def _Subscript(self, node: ast.Subscript) -> Any:
        owner, index = self.evaluate(node.value), self.evaluate(node.slice)
        match owner:
            case Value(Pointer()):
                return memory.load(self.code, memory.element_at(self.code, owner, index))
            case Number():
                return owner.times(count_of(index))
            case PointerMaker():
                return owner.make(*index[:2]) if isinstance(index, tuple) and index else owner.make(index)
        items = items_of(self.code, owner)
        try:
            return items[expect(index, int | slice, "an index known at compile time")]
        except (IndexError, ValueError):
            raise Mistake(f"index {index} is outside {describe(owner)}") from None

    def _Lambda(self, node: ast.FunctionDef | ast.Lambda) -> Function:
        if node.args.kwonlyargs or node.args.kwarg or node.args.posonlyargs:
            raise Mistake("a function takes only plain parameters, defaults and one `*rest`")
        if not node.args.defaults:
            return Function(node, self.scope, {})
        names = [parameter.arg for parameter in node.args.args]
        defaults = zip(reversed(names), map(self.evaluate, reversed(node.args.defaults)), strict=False)
        return Function(node, self.scope, dict(defaults))

    def _Call(self, node: ast.Call) -> Any:
        callee = self.evaluate(node.func)
        arguments = self._spread(node.args)
        keywords = {}
        for item in node.keywords:
            name = expect(item.arg, str, "a keyword")
            keywords[name] = self.evaluate(item.value)
        match callee:
            case Function():
                try:
                    return self.inline(callee, arguments, keywords)
                except KgenError as error:
                    raise error.through(self.source.place(node)) from None
            case Builtin():
                self.code.place = self.source.lines[node.lineno - 1]
                return callee(self.code, *arguments, **keywords)
            case Number() if len(arguments) == 1 and not keywords:
                converted = convert.convert(self.code, arguments[0], callee.element)
                return converted if callee.width == 1 else convert.splat(self.code, converted, callee.width)
            case Number():
                raise Mistake(f"`{callee}` converts one value")
        raise Mistake(f"cannot call {describe(callee)}")
