"""Builds graph nodes by the typing rules of `compute`.

A literal or a size is "int" or "float": it has no width until it meets an operand that has one.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kgen.dtypes import compute_type, is_float
from kgen.errors import Mistake
from kgen.shapes import Dim, volume
from kgen.spec.graph import Apply, Cast, Fold, Integer, Literal, Node, named
from kgen.spec.operations import OPERATIONS

_LARGEST_MULTIPLIED_POWER = 4  # Beyond it, a float's roundings add up to more than `power`'s error.


def literal(value: int | float) -> Node:
    if isinstance(value, bool):
        return Literal("bool", (), value)
    if isinstance(value, int) and abs(value) >= 1 << 63:
        raise Mistake("this integer needs more than 64 bits", "write it as a float")
    return Literal("int" if isinstance(value, int) else "float", (), value)


def _common_type(operands: Sequence[Node], floats_only: bool = False) -> str:
    types = {operand.dtype for operand in operands}
    for dtype in ("f64", "f32"):
        if dtype in types:
            return dtype
    sized = [dtype for dtype in ("i64", "i32") if dtype in types]
    if floats_only or "float" in types:
        return "f32" if sized else "float"
    return sized[0] if sized else "int"


def as_type(node: Node, dtype: str) -> Node:
    if node.dtype == dtype:
        return node
    if isinstance(node, Literal) and node.dtype in ("int", "float") and dtype != "bool":
        if is_float(dtype):
            return Literal(dtype, (), float(node.value))
        if node.dtype == "int":
            if dtype == "i32" and not -(1 << 31) <= node.value < 1 << 31:
                raise Mistake(f"`{node.value}` does not fit i32", "write the value that it wraps to")
            return Literal(dtype, (), node.value)
    if (node.dtype, dtype) in (("float", "f32"), ("float", "f64"), ("int", "i64")):
        return _settle(node, dtype, {})
    if node.dtype == "int":
        node = as_type(node, "i64")
    elif node.dtype == "float":
        node = as_type(node, "f64")
    return Cast(dtype, (node,), dtype)


def _settle(node: Node, dtype: str, done: dict[Node, Node]) -> Node:
    """Give a width to an expression that had none."""
    if node not in done:
        if isinstance(node, Cast):
            done[node] = as_type(node.operands[0], dtype)
        else:
            operands = [_settle(part, dtype, done) if part.dtype == node.dtype else part for part in node.operands]
            done[node] = replace(node, dtype=dtype, operands=tuple(operands))
    return done[node]


def _sized(dtype: str, default_float: str) -> str:
    return {"int": "i64", "float": default_float}.get(dtype, dtype)


def cast(node: Node, to: str) -> Node:
    if to == compute_type(to):
        # Naming it keeps a product from fusing through the call.
        return named("cast", as_type(node, to))
    return Cast("f32", (node if node.dtype == "f64" else as_type(node, "f32"),), to)


def apply(name: str, *operands: Node) -> Node:
    operation = OPERATIONS[name]
    condition: tuple[Node, ...] = ()
    if operation.typing == "choice":
        condition, operands = (as_type(operands[0], "bool"),), operands[1:]
    dtype = _common_type(operands, floats_only=operation.typing == "float")
    keeps_bools = operation.typing in ("bits", "choice") and "shift" not in name
    if keeps_bools and all(operand.dtype == "bool" for operand in operands):
        dtype = "bool"
    if operation.typing == "bits" and is_float(dtype):
        raise Mistake("this operator takes integers or comparisons, not floats", "put comparisons in brackets")
    if operation.typing == "compare":
        return Apply("bool", tuple(as_type(operand, _sized(dtype, "f64")) for operand in operands), name)
    typed = tuple(as_type(operand, dtype) for operand in operands)
    values = [operand.value for operand in typed if isinstance(operand, Literal)]
    if operation.infix and dtype in ("int", "float") and len(values) == len(typed):
        with np.errstate(all="ignore"):
            # Python's own integers, so that a result past 64 bits is refused and does not wrap.
            exact = operation.exact(*(np.array(v, object if dtype == "int" else np.float64) for v in values))
        return literal(int(exact) if dtype == "int" else float(exact))
    return Apply(dtype, (*condition, *typed), name)


def power(base: Node, exponent: Node) -> Node:
    value = exponent.value if isinstance(exponent, Literal) else None
    dtype = _common_type([base, exponent])
    if value is not None and value >= 0 and (not is_float(dtype) or value in range(_LARGEST_MULTIPLIED_POWER + 1)):
        return _multiply_out(named("base", as_type(base, dtype)), int(value))
    if value == 0.5:
        return apply("sqrt", base)
    if value is None and not is_float(dtype):
        raise Mistake("an integer's exponent must be a literal", "for a float result, convert the base with `f32(...)`")
    return apply("power", base, exponent)


def _multiply_out(base: Node, exponent: int) -> Node:
    if exponent <= 1:
        return base if exponent else as_type(literal(1), base.dtype)
    half = _multiply_out(base, exponent // 2)
    square = named("power", apply("multiply", half, half))
    return named("power", apply("multiply", square, base)) if exponent % 2 else square


def reduce(name: str, value: Node, over: tuple[Dim, ...]) -> Node:
    dtype = _sized(_common_type([value], floats_only=name in ("mean", "var")), "f32")
    in_order = tuple(dim for dim in value.dims if dim in over)
    fold = Fold(dtype, (as_type(value, dtype),), "sum" if name == "mean" else name, in_order)
    return apply("divide", fold, Integer("int", (), volume(over))) if name == "mean" else fold


def for_storing(value: Node, dtype: str) -> Node:
    """The value in the type from which one rounding takes it to `dtype`."""
    if is_float(value.dtype) and not is_float(dtype):
        raise Mistake(f"a float cannot be stored as {dtype}", f"say how it rounds: `{dtype}(...)` truncates")
    return value if value.dtype == "f64" else as_type(value, compute_type(dtype))
