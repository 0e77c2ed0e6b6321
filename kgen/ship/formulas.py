"""Translates launch formulas into C. Their arithmetic is in `templates/host/common.h`."""

import ast
import itertools
from collections.abc import Mapping
from functools import reduce

from kgen.errors import KgenError
from kgen.formula import names_in

_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "div", ast.Mod: "mod"}
_COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_LARGEST = (1 << 63) - 1
_MAX_LENGTH = 100_000  # Of the C. Chained comparisons and `or` repeat an operand, so nesting them doubles it.


def translate(formula: str, scope: Mapping[str, str]) -> str:
    """`scope` gives the C for each name. The result can stand as an operand."""
    if unknown := [name for name in names_in(formula) if name not in scope]:  # This checks the grammar too.
        raise KgenError(f"`{unknown[0]}` has no integer value in the formula `{formula}`")

    too_complex = KgenError(f"the formula `{formula[:80]}` is too complex for a header", remedy="simplify it")

    def spell(node: ast.expr) -> str:
        if len(text := spell_unbounded(node)) > _MAX_LENGTH:
            raise too_complex
        return text

    def spell_unbounded(node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                return scope[name]
            case ast.Constant(int(number)) if number <= _LARGEST:
                return str(int(number))
            case ast.UnaryOp(_, operand):
                return _call("sub", "0", spell(operand))
            case ast.BinOp(left, operator, right):
                return _call(_OPERATORS[type(operator)], spell(left), spell(right))
            case ast.Call(ast.Name("min" | "max" as name), arguments):
                return reduce(lambda a, b: f"kgen_{name}({a}, {b})", map(spell, arguments))
            case ast.Call(ast.Name(name), arguments):
                return _call(name, *map(spell, arguments))
            case ast.IfExp(test, body, otherwise):
                return f"({truth(test)} ? {spell(body)} : {spell(otherwise)})"
            case ast.Compare(left, operators, others):
                pairs = zip(itertools.pairwise(map(spell, [left, *others])), operators, strict=True)
                return f"({' && '.join(f'{a} {_COMPARISONS[type(each)]} {b}' for (a, b), each in pairs)})"
            case ast.BoolOp(operator, operands) if _is_test(node):
                return f"({(' && ' if isinstance(operator, ast.And) else ' || ').join(map(spell, operands))})"
            case ast.BoolOp(operator, [first, *others]):  # Python's give an operand, where C's give 0 or 1.
                rest = spell(ast.BoolOp(operator, others) if others[1:] else others[0])
                if_true, if_false = (rest, "0") if isinstance(operator, ast.And) else (spell(first), rest)
                return f"({truth(first)} ? {if_true} : {if_false})"
        raise KgenError(f"`{ast.unparse(node)}` does not fit 64 bits, in the formula `{formula}`")

    def truth(node: ast.expr) -> str:
        return spell(node) if _is_test(node) else f"{spell(node)} != 0"

    try:
        return spell(ast.parse(formula, mode="eval").body)
    except RecursionError:
        raise too_complex from None


def _call(function: str, *operands: str) -> str:
    return f"kgen_{function}(call, {', '.join(operands)})"


def _is_test(node: ast.expr) -> bool:
    return isinstance(node, ast.Compare) or (isinstance(node, ast.BoolOp) and all(map(_is_test, node.values)))
