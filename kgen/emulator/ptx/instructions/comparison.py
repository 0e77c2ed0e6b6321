"""Comparison and selection."""

import numpy as np

from kgen.emulator.ptx.datatypes import BITS, FLOATS, INTEGERS, PRED, TYPES
from kgen.emulator.ptx.decoder import Decoder, instruction
from kgen.emulator.ptx.instructions.bitwise import LOGIC
from kgen.emulator.ptx.instructions.floating import Function, flushing, takes_ftz
from kgen.emulator.ptx.threads import Reader, Step, Threads
from kgen.emulator.storage import Array

_ORDERED: dict[str, Function] = {
    "eq": np.equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_OF_SIGNED: dict[str, Function] = _ORDERED | {"ne": np.not_equal}
_OF_UNSIGNED: dict[str, Function] = _OF_SIGNED | {
    "lo": np.less,
    "ls": np.less_equal,
    "hi": np.greater,
    "hs": np.greater_equal,
}
_OF_FLOATS: dict[str, Function] = _ORDERED | {
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}


def _comparison(op: Decoder) -> Function:
    table = _OF_FLOATS if op.type.is_float else _OF_SIGNED if op.type.is_signed else _OF_UNSIGNED
    compare = table[op.need(*table)]
    return flushing(compare) if takes_ftz(op) else compare


def _condition(op: Decoder) -> tuple[Reader, Function]:
    """The comparison, of shape (threads, lanes), and a function that joins it with the predicate operand."""
    compare, join = _comparison(op), LOGIC.get(op.take(*LOGIC))
    _, first, second, *third = op.operands(4 if join else 3)
    a, b, lanes = op.source(first, op.type), op.source(second, op.type), op.type.lanes
    c = op.source(third[0], PRED) if join else None

    def joined(threads: Threads, truth: Array) -> Array:
        return join(truth, c(threads)[:, None]) if join and c else truth

    return lambda threads: compare(a(threads), b(threads)).reshape(-1, lanes), joined


@instruction("setp", f"{BITS} {INTEGERS} {FLOATS}")
def set_predicate(op: Decoder) -> Step:
    destinations = op.operands(3, 4)[0].split("|", 1)
    if len(destinations) == 1 and len(op.statement.operands) == 3 and op.type.lanes == 1:
        return op.compute(_comparison(op), PRED, op.type, op.type)
    compare, joined = _condition(op)
    write = op.targets([*destinations, "_"][:2], PRED)

    def step(threads: Threads) -> None:
        truth = compare(threads)
        write(threads, joined(threads, np.hstack([truth, ~truth])[:, :2]))

    return step


@instruction("set", f"{BITS} {INTEGERS} {FLOATS}")
def set_value(op: Decoder) -> Step:
    result, source = op.take_types(2)
    if source.lanes == 2 and result.name in ("u32", "s32"):
        result = TYPES["u16x2"]
    if result.lanes != source.lanes:
        raise op.unmodelled("the types")
    true = np.ones(1, result.dtype) if result.is_float else ~np.zeros(1, result.dtype)
    false = np.zeros_like(true)
    compare, joined = _condition(op)
    write = op.target(op.statement.operands[0], result)
    shape = (-1, 2) if result.lanes > 1 else (-1,)
    return lambda threads: write(threads, np.where(joined(threads, compare(threads)), true, false).reshape(shape))


@instruction("selp", f"{BITS} {INTEGERS} f32 f64")
def select(op: Decoder) -> Step:
    return op.compute(lambda a, b, c: np.where(c, a, b), op.type, op.type, op.type, PRED)


@instruction("slct", "s32 f32")
def select_by_sign(op: Decoder) -> Step:
    result, condition = op.take_types(2)
    compare = flushing(np.greater_equal) if takes_ftz(op) else np.greater_equal
    zero = np.zeros(1, condition.dtype)
    return op.compute(lambda a, b, c: np.where(compare(c, zero), a, b), result, result, result, condition)
