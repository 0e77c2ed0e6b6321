"""Constants, conversions between types, and the rule that brings operands to one type."""

import math
import struct
from collections.abc import Sequence
from typing import Any

from kgen.errors import Mistake
from kgen.lang.ir import Builder
from kgen.lang.values import BOOL, F32, I32, Number, Pointer, Value, describe, is_literal

# Significant bits, and the exponents of the least normal and the greatest number.
_FLOAT_FORMATS = {"f16": (11, -14, 15), "bf16": (8, -126, 127), "f32": (24, -126, 127)}


def constant(literal: int | float, type: Number) -> Value:
    if type.kind == "float":
        text = "0x" + struct.pack(">d", _round(literal, type)).hex().upper()
    elif isinstance(literal, float):
        raise Mistake(f"`{literal}` is not an integer, so it cannot be {type}", "convert the other operand")
    elif not -(1 << type.bits - 1) <= literal < 1 << type.bits:
        raise Mistake(f"`{literal}` does not fit {type}")
    else:
        text = str(int(literal))
    return Value(type, text if type.width == 1 else f"splat ({type.llvm_element} {text})")


def _round(literal: int | float, type: Number) -> float:
    """LLVM wants a double that the narrower type holds exactly."""
    if math.isnan(literal):
        return math.nan  # The sign of a computed NaN depends on the host's processor.
    if type.name not in _FLOAT_FORMATS or math.isinf(literal):
        return float(literal)
    precision, least, greatest = _FLOAT_FORMATS[type.name]
    literal = max(min(literal, 2.0 ** (greatest + 1)), -(2.0 ** (greatest + 1)))
    step = 2.0 ** (max(math.frexp(literal)[1] - 1, least) - precision + 1)
    magnitude = round(abs(literal) / step) * step
    return math.copysign(magnitude if magnitude < 2.0 ** (greatest + 1) else math.inf, literal)


def as_value(operand: Any) -> Value:
    """A literal that meets no other type is a bool, an i32 or an f32."""
    if isinstance(operand, Value):
        return operand
    if not is_literal(operand):
        raise Mistake(f"expected a number or a pointer, found {describe(operand)}")
    return constant(operand, common_type([operand]))


def common_type(operands: Sequence[Any]) -> Number:
    """Literals take the others' type, scalars spread over vectors, and integers widen. Nothing else mixes."""
    types = [as_value(operand).number for operand in operands if not is_literal(operand)]
    if not types:
        if any(isinstance(operand, float) for operand in operands):
            return F32
        return BOOL if all(isinstance(operand, bool) for operand in operands) else I32
    if all(type is types[0] for type in types):
        return types[0]
    widest = max(types, key=lambda type: (type.kind == "float", type.bits))
    width = max(type.width for type in types)
    for type in types:
        widens = type.is_integer and widest.is_integer and type.bits < widest.bits
        if type.name != widest.name and not widens:
            raise Mistake(f"cannot mix {type} and {widest}", f"convert one, as in `{widest.name}(...)`")
        if type.width not in (1, width):
            raise Mistake(f"cannot mix vectors of {type.width} and {width}")
    return widest.times(width)


def unify(code: Builder, *operands: Any) -> list[Value]:
    type = common_type(operands)
    return [
        operand
        if isinstance(operand, Value) and operand.type is type
        else splat(code, convert(code, operand, type.element, exact=True), type.width)
        for operand in operands
    ]


def splat(code: Builder, value: Value, width: int) -> Value:
    if value.number.width == width:
        return value
    if value.number.width != 1:
        raise Mistake(f"cannot spread {value.type} over {width} lanes")
    type = value.number.times(width)
    if not value.name.startswith("%"):
        return Value(type, f"splat ({value.typed})")
    first = code.compute(type, f"insertelement {type.llvm} poison, {value.typed}, i32 0")
    return code.compute(type, f"shufflevector {first.typed}, {type.llvm} poison, <{width} x i32> zeroinitializer")


def convert(code: Builder, operand: Any, element: Number, exact: bool = False) -> Value:
    """Each lane as another type. Floats round to nearest; to an integer they truncate and saturate."""
    if is_literal(operand):
        return constant(operand if exact or element.kind == "float" else int(operand), element)
    value = as_value(operand)
    if isinstance(value.type, Pointer) and element.is_integer:
        return code.compute(element, f"ptrtoint {value.typed} to {element.llvm}")
    source = value.number
    type = element.times(source.width)
    if source.llvm == type.llvm:
        return Value(type, value.name)
    if type.kind == "bool":
        test = "fcmp une" if source.kind == "float" else "icmp ne"
        return code.compute(type, f"{test} {value.typed}, zeroinitializer")
    if source.kind == "float" and type.is_integer:
        return code.call(type, "llvm.fptosi.sat" if type.kind == "signed" else "llvm.fptoui.sat", value)
    if source.kind == "float" and source.bits == type.bits:
        return convert(code, convert(code, value, F32), element)
    return code.compute(type, f"{_conversion(source, type)} {value.typed} to {type.llvm}")


def _conversion(source: Number, type: Number) -> str:
    if source.kind == "float":
        return "fpext" if type.bits > source.bits else "fptrunc"
    if type.kind == "float":
        return "sitofp" if source.kind == "signed" else "uitofp"
    if type.bits < source.bits:
        return "trunc"
    return "sext" if source.kind == "signed" else "zext"


def lanes_of(code: Builder, operand: Any) -> tuple[Value, ...]:
    value = as_value(operand)
    type = value.number
    if type.width == 1:
        return (value,)
    return tuple(code.compute(type.element, f"extractelement {value.typed}, i32 {i}") for i in range(type.width))
