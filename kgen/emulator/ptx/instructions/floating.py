"""Floating-point arithmetic. An approximate instruction gives the nearest value to the exact result."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import numpy as np

from kgen.emulator import floats
from kgen.emulator.ptx.datatypes import F32, F64, FLOATS, HALVES, PRED, as_bits, canonical_nan
from kgen.emulator.ptx.decoder import Decoder, instruction
from kgen.emulator.ptx.threads import Step
from kgen.emulator.storage import Array

Function = Callable[..., Array]
ROUNDINGS = ("rn", "rz", "rm", "rp")

_FLUSHABLE = (floats.F32, floats.F16)  # These can also saturate.
_UPPER_WORD = np.uint64(0xFFFFFFFF00000000)
_EXACT: dict[str, Function] = {
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "sqrt": np.sqrt,
    "rcp": np.reciprocal,
    "rsqrt": lambda a: 1 / np.sqrt(a),
}
# Each operation, and the factors for its operands that double its result.
_ROUNDED: dict[str, tuple[Function, Sequence[float]]] = {
    "add": (floats.add, (2, 2)),
    "sub": (lambda a, b, mode: floats.add(a, -b, mode), (2, 2)),
    "mul": (floats.mul, (2, 1)),
    "div": (floats.div, (2, 1)),
    "rcp": (lambda a, mode: floats.div(np.ones(1, a.dtype), a, mode), (0.5,)),
    "sqrt": (floats.sqrt, (4,)),
    "fma": (floats.fma, (2, 1, 2)),
    "mad": (floats.fma, (2, 1, 2)),
}
_NATIVE: dict[str, Function] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}


def clamp_to_unit(values: Array) -> Array:
    """`.sat`, which turns NaN and -0 into +0."""
    zero, one = values.dtype.type(0), values.dtype.type(1)
    return np.asarray(np.where(values > zero, np.minimum(values, one), zero))


def rectify(values: Array) -> Array:
    """`.relu`, which keeps NaN."""
    zero = values.dtype.type(0)
    return np.where(values <= zero, zero, values)


def _then(function: Function, finish: Function) -> Function:
    return lambda *operands: finish(function(*operands))


def takes_ftz(op: Decoder) -> bool:
    return op.type.dtype in _FLUSHABLE and bool(op.take("ftz"))


def flushing(function: Function) -> Function:
    return lambda *operands: function(*map(floats.flush, operands))


def flushing_result(function: Function, doubling: Sequence[float]) -> Function:
    """The hardware also flushes what is subnormal when rounded to the full precision.

    That shows when the result is computed at twice the size, from operands multiplied by `doubling`.
    """

    def flushed(*operands: Array) -> Array:
        result = floats.flush(function(*operands))
        least = np.finfo(result.dtype).smallest_normal
        if not (borderline := np.abs(result) == least).any():
            return result
        doubled = function(*(each * each.dtype.type(by) for each, by in zip(operands, doubling, strict=True)))
        return np.where(borderline & (np.abs(doubled) < least + least), np.copysign(0, result), result)

    return flushed


def _arithmetic(op: Decoder, function: Function, operands: int, flushes: bool = False) -> Step:
    if flushes or takes_ftz(op):
        function = _then(flushing(function), floats.flush)
    return op.compute(_then(function, canonical_nan), *[op.type] * (1 + operands))


@instruction("add sub mul fma", f"{FLOATS} f32x2")
@instruction("mad", "f32 f64")
def rounded(op: Decoder) -> Step:
    if len(op.types) == 2 and op.types[0] is F32 and op.type.name in ("f16", "bf16") and op.mnemonic != "mul":
        return _mixed(op)
    is_narrow = op.type.dtype.itemsize == 2
    modes = ("rn",) if is_narrow else ROUNDINGS
    has_default = op.mnemonic in ("add", "sub", "mul")
    mode = cast(floats.Rounding, op.take(*modes) or "rn" if has_default else op.need(*modes))
    exact, doubling = _ROUNDED[op.mnemonic]
    function: Function = partial(exact, mode=mode)
    if mode == "rn" and not is_narrow:
        function = _NATIVE.get(op.mnemonic, function)
    if takes_ftz(op):
        function = flushing(flushing_result(function, doubling))
    if op.type.dtype in _FLUSHABLE and op.mnemonic not in ("div", "rcp", "sqrt") and op.take("sat"):
        function = _then(function, clamp_to_unit)
    elif is_narrow and op.mnemonic == "fma" and op.take("relu"):
        function = _then(function, rectify)
    return op.compute(_then(function, canonical_nan), *[op.type] * (1 + len(doubling)))


def _mixed(op: Decoder) -> Step:
    """The result and the last operand are f32, and the others are widened to it."""
    _, narrow = op.take_types(2)
    mode = op.need(*ROUNDINGS) if op.mnemonic == "fma" else op.take(*ROUNDINGS) or "rn"
    exact, doubling = _ROUNDED[op.mnemonic]
    finish = clamp_to_unit if op.take("sat") else canonical_nan

    def function(*operands: Array) -> Array:
        return finish(exact(*(operand.astype(floats.F32) for operand in operands), mode=mode))

    return op.compute(function, F32, *[narrow] * (len(doubling) - 1), F32)


@instruction("div", "f32 f64")
def divide(op: Decoder) -> Step:
    match op.take("approx", "full"):
        case "approx":  # It multiplies by a reciprocal, which is zero for the largest divisors.
            return _arithmetic(op, lambda a, b: np.where(np.abs(b) > 2.0**126, a * (0 / b), a / b), 2)
        case "full":
            return _arithmetic(op, np.divide, 2)
    return rounded(op)


@instruction("rcp sqrt", "f32 f64")
def rounded_or_approximate(op: Decoder) -> Step:
    return approximate(op) if "approx" in op.words else rounded(op)


@instruction("ex2 tanh", f"f32 {HALVES}")
@instruction("lg2 sin cos", "f32")
@instruction("rsqrt", "f32 f64")
def approximate(op: Decoder) -> Step:
    op.need("approx")
    exact = _EXACT[op.mnemonic]
    flushes = bool(op.take("ftz"))
    if op.type is F64 and flushes:
        return _arithmetic(op, lambda a: _upper_word(exact(_upper_word(a))), 1, flushes)
    return _arithmetic(op, lambda a: exact(a.astype(np.float64)).astype(a.dtype), 1, flushes)


def _upper_word(values: Array) -> Array:
    return (as_bits(values) & _UPPER_WORD).view(np.float64)


@instruction("abs neg", FLOATS)
def change_sign(op: Decoder) -> Step:
    return _arithmetic(op, np.abs if op.mnemonic == "abs" else np.negative, 1)


@instruction("copysign", "f32 f64")
def copy_sign(op: Decoder) -> Step:
    return op.compute(lambda sign, magnitude: np.copysign(magnitude, sign), op.type, op.type, op.type)


@instruction("min max", FLOATS)
def extremum(op: Decoder) -> Step:
    # Equal operands differ at most in the sign of a zero, and -0 is the lesser.
    beats, settle_tie = (np.greater, np.bitwise_and) if op.mnemonic == "max" else (np.less, np.bitwise_or)
    keeps_nan = op.take("NaN")

    def function(a: Array, b: Array) -> Array:
        winner = np.where(beats(a, b) | (a != a if keeps_nan else b != b), a, b)
        return np.where(a == b, settle_tie(as_bits(a), as_bits(b)).view(a.dtype), winner)

    def of_magnitudes(a: Array, b: Array) -> Array:
        result = function(np.abs(a), np.abs(b))
        return np.where(np.signbit(a) ^ np.signbit(b), -result, result)

    def of_three(a: Array, b: Array, c: Array) -> Array:
        return function(function(a, b), c)

    if op.type is F32 and len(op.statement.operands) == 4:
        return _arithmetic(op, (lambda *each: of_three(*map(np.abs, each))) if op.take("abs") else of_three, 3)
    return _arithmetic(op, of_magnitudes if op.take("xorsign") and op.need("abs") else function, 2)


_CLASSES: dict[str, Function] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: a == a,
    "notanumber": np.isnan,
    "normal": lambda a: np.isfinite(a) & (floats.flush(a) == a),
    "subnormal": lambda a: (floats.flush(a) == 0) & (a != 0),
}


@instruction("testp", "f32 f64")
def classify(op: Decoder) -> Step:
    return op.compute(_CLASSES[op.need(*_CLASSES)], PRED, op.type)
