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
_GRAMMAR = (
    *(ast.Expression, ast.Name, ast.Load, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp),
    *(ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.USub, ast.And, ast.Or),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)
# The brackets keep a function apart from a dimension of the same name.
_GLOBALS: dict[str, object] = {"__builtins__": {}} | {f"{name}()": function for name, function in FUNCTIONS.items()}


def evaluate(formula: str, values: Mapping[str, int]) -> int:
    return int(eval(_compile(formula), _GLOBALS, values))


def names_in(formula: str) -> list[str]:
    return [name for name in _compile(formula).co_names if name not in _GLOBALS]


def is_constant(formula: str) -> bool:
    return not names_in(formula)


@cache
def _compile(formula: str) -> CodeType:
    tree = ast.parse(formula, mode="eval")
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name(name) as function, _, []) if name in FUNCTIONS:
                function.id = f"{name}()"
            case ast.Constant(int()):
                pass
            case _ if not isinstance(node, _GRAMMAR):
                raise KgenError(f"`{formula}` is not a launch formula")
    return compile(tree, "<formula>", "eval")
