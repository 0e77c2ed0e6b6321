"""Launch formulas: the integer expressions of a manifest, in a small part of Python's syntax."""

import ast
from collections.abc import Mapping
from functools import cache
from types import CodeType

from kgen.errors import KgenError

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
def _compile(formula: str) -> CodeType:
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
    return compile(tree, "<formula>", "eval")
