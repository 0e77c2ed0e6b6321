"""Launch formulas: the integer expressions of a manifest, in a small part of Python's syntax."""

import ast
import math
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from itertools import takewhile
from types import CodeType
from typing import Any

from kgen.errors import KgenError

Formulas = tuple["str | Formulas", ...]

FUNCTIONS = {
    "min": min,
    "max": max,
    "cdiv": lambda a, b: -(-a // b),
    "pow2": lambda a: 1 << max(a - 1, 0).bit_length(),
}
_ARITIES = {"min": range(2, 99), "max": range(2, 99), "cdiv": (2,), "pow2": (1,)}
_MAX_LENGTH = 100_000
_REMEDY = "use integers, names, `+ - * // %`, comparisons, `min`, `max`, `cdiv` and `pow2`"
_GRAMMAR = (
    *(ast.Expression, ast.Name, ast.Load, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp),
    *(ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.USub, ast.And, ast.Or),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)
# The brackets keep a function apart from a dimension of the same name.
_GLOBALS: dict[str, object] = {"__builtins__": {}} | {f"{name}()": function for name, function in FUNCTIONS.items()}
_ANYWHERE: dict[str, Any] = {"lineno": 1, "col_offset": 0}


def evaluate(formula: str, values: Mapping[str, int]) -> int:
    try:
        return int(eval(_compile(formula), _GLOBALS, values))
    except ZeroDivisionError:
        raise KgenError(f"`{formula}` divides by zero at these sizes", remedy="use `max(1, ...)`") from None


def names_in(formula: str) -> list[str]:
    return [name for name in _compile(formula).co_names if name not in _GLOBALS]


def is_constant(formula: str) -> bool:
    return not names_in(formula)


@cache
def period_of(formula: str, name: str) -> int:
    """A step in `name` that never changes the formula, as 16 is in `x % 16 == 0`. It is 0 if none is known."""
    uses, divisors = 0, []
    for node in ast.walk(_parse(formula)):
        match node:
            case ast.BinOp(ast.Name(dividend), ast.Mod(), ast.Constant(int(divisor))) if dividend == name:
                divisors.append(divisor)
            case ast.Name(used) if used == name:
                uses += 1
    return math.lcm(*divisors) if uses == len(divisors) else 0


@lru_cache(maxsize=4096)
def function_of(
    parameters: tuple[str, ...], define: tuple[tuple[str, str], ...], tests: tuple[str, ...], results: Formulas
) -> Callable[..., Any]:
    """Many formulas as one fast function. If the tests hold it returns the results, and otherwise something false."""

    def tree(formulas: str | Formulas) -> ast.expr:
        if isinstance(formulas, str):
            return _parse(formulas).body
        return ast.Tuple([*map(tree, formulas)], ast.Load(), **_ANYWHERE)

    defined = {name for name, _ in define}
    first = [*takewhile(lambda test: defined.isdisjoint(names_in(test)), tests)]  # These may spare the definitions.
    assignments: list[ast.expr] = [
        ast.NamedExpr(ast.Name(name, ast.Store(), **_ANYWHERE), tree(formula), **_ANYWHERE) for name, formula in define
    ]
    definitions = ast.Tuple([*assignments, tree("1")], ast.Load(), **_ANYWHERE)
    steps = [*map(tree, first), definitions, *map(tree, tests[len(first) :]), tree(results)]
    arguments = ast.arguments([], [ast.arg(name, **_ANYWHERE) for name in parameters], None, [], [], None, [])
    function = ast.Lambda(arguments, ast.BoolOp(ast.And(), steps, **_ANYWHERE), **_ANYWHERE)
    made: Callable[..., Any] = eval(compile(ast.Expression(function), "<formulas>", "eval"), _GLOBALS)
    return made


@cache
def _compile(formula: str) -> CodeType:
    return compile(_parse(formula), "<formula>", "eval")


@cache
def _parse(formula: str) -> ast.Expression:
    refusal = KgenError(f"{formula!r} is not a launch formula", remedy=_REMEDY)
    try:
        tree = ast.parse(formula if len(formula) < _MAX_LENGTH else "", mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise refusal from None
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name(name) as function, arguments, []) if len(arguments) in _ARITIES.get(name, ()):
                function.id = f"{name}()"
            case ast.Constant(int()):
                pass
            case _ if not isinstance(node, _GRAMMAR):
                raise refusal
    return tree
