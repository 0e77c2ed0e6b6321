"""Integer arithmetic."""

from collections.abc import Callable

import numpy as np

from kgen.emulator.ptx.datatypes import INTEGERS, PRED, SIGNED, TYPES, U32, Type, as_bits
from kgen.emulator.ptx.decoder import Decoder, instruction
from kgen.emulator.ptx.threads import Step, Threads
from kgen.emulator.storage import Array

CARRY = "CC.CF"  # Kept as a predicate register.

Binary = Callable[[Array, Array], Array]


def saturate(values: Array, type_: Type) -> Array:
    wanted, held = np.iinfo(type_.dtype), np.iinfo(values.dtype)
    return values.clip(max(wanted.min, held.min), min(wanted.max, held.max)).astype(type_.dtype)


def _sum(op: Decoder, combine: Binary) -> Binary:
    if op.type.name == "s32" and op.take("sat"):
        type_ = op.type
        return lambda a, b: saturate(combine(a.astype(np.int64), b), type_)
    return combine


@instruction("add sub", f"{INTEGERS} u16x2 s16x2")
@instruction("addc subc", INTEGERS)
def add(op: Decoder) -> Step:
    if "cc" in op.words or op.mnemonic.endswith("c"):
        return _with_carry(op, (lambda a, b: (a, ~b)) if op.mnemonic.startswith("sub") else lambda a, b: (a, b), 2)
    return op.compute(_sum(op, np.add if op.mnemonic == "add" else np.subtract), op.type, op.type, op.type)


def _with_carry(op: Decoder, terms: Callable[..., tuple[Array, Array]], sources: int) -> Step:
    """As in the hardware, a difference is `a + ~b + 1`, so its carry is set when there is no borrow."""
    destination, *operands = op.operands(1 + sources)
    readers = [op.source(operand, op.type) for operand in operands]
    carry_in = op.source(CARRY if op.mnemonic.endswith("c") else str(int(op.mnemonic == "sub")), PRED)
    write, write_carry = op.target(destination, op.type), op.target(CARRY if op.take("cc") else "_", PRED)

    def step(threads: Threads) -> None:
        a, b = map(as_bits, terms(*[read(threads) for read in readers]))
        partial = a + b
        total = partial + carry_in(threads)
        write(threads, total)
        write_carry(threads, (partial < a) | (total < partial))

    return step


def _high_product(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        wide = np.dtype(f"{a.dtype.kind}{2 * a.itemsize}")
        return np.asarray(np.multiply(a, b, dtype=wide) >> 8 * a.itemsize, a.dtype)
    (a_high, a_low), (b_high, b_low) = (np.divmod(as_bits(factor), 1 << 32) for factor in (a, b))
    middle = a_high * b_low + (a_low * b_low >> 32)
    high = a_high * b_high + (middle >> 32) + (a_low * b_high + (middle & 0xFFFFFFFF) >> 32)
    return np.asarray(high.view(a.dtype) - np.where(a < 0, b, 0) - np.where(b < 0, a, 0))


def _product(op: Decoder) -> tuple[Binary, Type]:
    if op.mnemonic.endswith("24"):
        shift = 16 if op.need("lo", "hi") == "hi" else 0
        return lambda a, b: (np.multiply(a << 8 >> 8, b << 8 >> 8, dtype=np.int64) >> shift).astype(a.dtype), op.type
    half = op.need("lo", "hi", "wide") if op.type.size < 8 else op.need("lo", "hi")
    if half == "wide":
        wide = op.type.doubled.dtype
        return lambda a, b: a.astype(wide) * b.astype(wide), op.type.doubled
    return np.multiply if half == "lo" else _high_product, op.type


@instruction("mul", INTEGERS)
@instruction("mul24", "u32 s32")
def multiply(op: Decoder) -> Step:
    product, result = _product(op)
    return op.compute(product, result, op.type, op.type)


@instruction("mad madc", INTEGERS)
@instruction("mad24", "u32 s32")
def multiply_add(op: Decoder) -> Step:
    product, result = _product(op)
    if result is op.type and ("cc" in op.words or op.mnemonic == "madc"):
        return _with_carry(op, lambda a, b, c: (product(a, b), c), 3)
    total = _sum(op, np.add)
    return op.compute(lambda a, b, c: total(product(a, b), c), result, op.type, op.type, result)


@instruction("div rem", INTEGERS)
def divide(op: Decoder) -> Step:
    """The ISA leaves division by zero open. An H100 sets every bit, of the remainder too."""
    wants_quotient = op.mnemonic == "div"

    def function(a: Array, b: Array) -> Array:
        result = np.fmod(a, b)
        if wants_quotient:
            result = (a - result) // b
        return result if np.count_nonzero(b) == len(b) else np.where(b == 0, ~np.zeros_like(b), result)

    return op.compute(function, op.type, op.type, op.type)


@instruction("abs neg", SIGNED)
def change_sign(op: Decoder) -> Step:
    return op.compute(np.abs if op.mnemonic == "abs" else np.negative, op.type, op.type)


@instruction("min max", f"{INTEGERS} u16x2 s16x2")
def extremum(op: Decoder) -> Step:
    choose = np.minimum if op.mnemonic == "min" else np.maximum
    function = (lambda a, b: np.maximum(choose(a, b), 0)) if op.take("relu") else choose
    return op.compute(function, op.type, op.type, op.type)


@instruction("sad", INTEGERS)
def sum_of_absolute_difference(op: Decoder) -> Step:
    return op.compute(lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c, *[op.type] * 4)


@instruction("dp4a dp2a", "u32 s32")
def dot_product(op: Decoder) -> Step:
    first, second = op.take_types(2)
    if first.name not in ("u32", "s32"):
        raise op.unmodelled("the types")
    is_pair = op.mnemonic == "dp2a"
    a_part = TYPES[first.name[0] + ("16" if is_pair else "8")].dtype
    b_part = TYPES[second.name[0] + "8"].dtype
    used = {"lo": slice(2), "hi": slice(2, 4)}[op.need("lo", "hi")] if is_pair else slice(4)

    def function(a: Array, b: Array, c: Array) -> Array:
        products = a[:, None].view(a_part).astype(np.int32) * b[:, None].view(b_part)[:, used]
        return np.asarray(products.sum(axis=1).astype(np.uint32) + c)

    return op.compute(function, U32, U32, U32, U32)
