"""Python's operators on run-time values, and on literals at compile time."""

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from kgen.errors import Mistake
from kgen.lang.convert import as_value, convert, unify
from kgen.lang.ir import Builder
from kgen.lang.values import BOOL, I64, Pointer, Value, describe, is_literal

MAX_LITERAL_BITS = 4096


@dataclass(frozen=True)
class Operator:
    symbol: str
    fold: Callable[[Any, Any], Any]
    # The LLVM instruction for each kind of operand that it takes.
    float: str = ""
    signed: str = ""
    unsigned: str = ""
    bool: str = ""


OPERATORS: dict[type[ast.AST], Operator] = {
    ast.Add: Operator("+", operator.add, "fadd", "add", "add"),
    ast.Sub: Operator("-", operator.sub, "fsub", "sub", "sub"),
    ast.Mult: Operator("*", operator.mul, "fmul", "mul", "mul"),
    ast.Div: Operator("/", operator.truediv, "fdiv"),
    ast.FloorDiv: Operator("//", operator.floordiv, "", "sdiv", "udiv"),
    ast.Mod: Operator("%", operator.mod, "", "srem", "urem"),
    ast.Pow: Operator("**", operator.pow),
    ast.LShift: Operator("<<", operator.lshift, "", "shl", "shl"),
    ast.RShift: Operator(">>", operator.rshift, "", "ashr", "lshr"),
    ast.BitAnd: Operator("&", operator.and_, "", "and", "and", "and"),
    ast.BitOr: Operator("|", operator.or_, "", "or", "or", "or"),
    ast.BitXor: Operator("^", operator.xor, "", "xor", "xor", "xor"),
    ast.Eq: Operator("==", operator.eq, "fcmp oeq", "icmp eq", "icmp eq", "icmp eq"),
    ast.NotEq: Operator("!=", operator.ne, "fcmp une", "icmp ne", "icmp ne", "icmp ne"),
    ast.Lt: Operator("<", operator.lt, "fcmp olt", "icmp slt", "icmp ult"),
    ast.LtE: Operator("<=", operator.le, "fcmp ole", "icmp sle", "icmp ule"),
    ast.Gt: Operator(">", operator.gt, "fcmp ogt", "icmp sgt", "icmp ugt"),
    ast.GtE: Operator(">=", operator.ge, "fcmp oge", "icmp sge", "icmp uge"),
}


def binary(code: Builder, op: type[ast.AST], left: Any, right: Any) -> Any:
    if op in (ast.Is, ast.IsNot) and right is None:
        return (left is None) == (op is ast.Is)
    if op not in OPERATORS:
        raise Mistake("the kernel language does not have this operator")
    entry = OPERATORS[op]
    if not isinstance(left, Value) and not isinstance(right, Value):
        return _fold(entry, left, right)
    if isinstance(left, Value) and isinstance(left.type, Pointer) and op in (ast.Add, ast.Sub):
        return offset(code, left, right if op is ast.Add else unary(code, ast.USub, right))
    a, b = unify(code, left, right)
    type = a.number
    instruction: str = getattr(entry, type.kind)
    if not instruction:
        raise Mistake(f"`{entry.symbol}` does not apply to {type}")
    if issubclass(op, ast.cmpop):
        return code.compute(BOOL.times(type.width), f"{instruction} {a.typed}, {b.name}")
    if instruction in ("sdiv", "srem"):
        return _floored(code, op, a, b, right)
    return code.compute(type, f"{instruction} {a.typed}, {b.name}")


def _fold(entry: Operator, left: Any, right: Any) -> Any:
    comparable = entry.symbol in ("==", "!=")
    joined = entry.symbol == "+" and isinstance(left, tuple | str) and type(left) is type(right)
    if not (comparable or joined or (is_literal(left) and is_literal(right))):
        raise Mistake(f"`{entry.symbol}` does not apply to {describe(left)} and {describe(right)}")
    if entry.symbol in ("**", "<<") and max(abs(right), int(left).bit_length()) > MAX_LITERAL_BITS:
        raise Mistake("this constant is too large")
    try:
        return entry.fold(left, right)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise Mistake(f"cannot work out this constant: {error}") from error


def _floored(code: Builder, op: type[ast.AST], a: Value, b: Value, divisor: Any) -> Any:
    """Python rounds a quotient down, where the machine rounds it towards zero."""
    if isinstance(divisor, int) and divisor > 0 and divisor.bit_count() == 1:
        if op is ast.Mod:
            return binary(code, ast.BitAnd, a, divisor - 1)
        return binary(code, ast.RShift, a, divisor.bit_length() - 1)
    remainder = code.compute(a.type, f"srem {a.typed}, {b.name}")
    signs_differ = binary(code, ast.Lt, binary(code, ast.BitXor, remainder, b), 0)
    overshot = binary(code, ast.BitAnd, binary(code, ast.NotEq, remainder, 0), signs_differ)
    if op is ast.Mod:
        return select(code, overshot, binary(code, ast.Add, remainder, b), remainder)
    quotient = code.compute(a.type, f"sdiv {a.typed}, {b.name}")
    return binary(code, ast.Sub, quotient, convert(code, overshot, a.number.element))


def unary(code: Builder, op: type[ast.AST], operand: Any) -> Any:
    if op is ast.UAdd:
        return operand
    if op is ast.Not:
        return binary(code, ast.BitXor, truth(operand), True)
    if op is ast.Invert:
        return binary(code, ast.BitXor, operand, -1)
    if isinstance(operand, Value) and operand.number.kind == "float":
        return code.compute(operand.type, f"fneg {operand.typed}")
    return binary(code, ast.Mult, operand, -1)


def truth(condition: Any) -> bool | Value:
    if not isinstance(condition, Value):
        return bool(condition)
    if condition.type != BOOL:
        raise Mistake(f"a condition must be a bool, not {condition.type}", "compare it, or use `where` on vectors")
    return condition


def select(code: Builder, condition: Any, then: Any, otherwise: Any) -> Any:
    if not isinstance(condition, Value):
        return then if condition else otherwise
    if isinstance(then, tuple) and isinstance(otherwise, tuple) and len(then) == len(otherwise):
        return tuple(select(code, condition, a, b) for a, b in zip(then, otherwise, strict=True))
    if condition.number.kind != "bool":
        raise Mistake(f"a condition must be a bool, not {condition.type}")
    a, b = unify(code, then, otherwise)
    if condition.number.width > 1:
        a, b, _ = unify(code, a, b, Value(a.number.times(condition.number.width), "poison"))
    return code.compute(a.type, f"select {condition.typed}, {a.typed}, {b.typed}")


def multiply_add(code: Builder, a: Any, b: Any, c: Any) -> Value:
    operands = unify(code, a, b, c)
    if operands[0].number.kind != "float":
        raise Mistake(f"`fma` does not apply to {operands[0].type}")
    return code.call(operands[0].type, "llvm.fma", *operands)


def offset(code: Builder, pointer: Value, elements: Any) -> Value:
    type = pointer.pointer
    if not isinstance(elements, int) and not ((step := as_value(elements).number).is_integer and step.width == 1):
        raise Mistake(f"an index must be an integer, not {describe(elements)}")
    index = convert(code, elements, I64)
    moved = type if type.length is None else replace(type, length=None)
    return code.compute(moved, f"getelementptr {type.element.llvm}, {pointer.typed}, {index.typed}")
