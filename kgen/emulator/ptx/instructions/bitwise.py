"""Logic, shifts and bit fields. Like PTX, NumPy shifts everything out when the amount is too large."""

import numpy as np

from kgen.emulator import words
from kgen.emulator.ptx.datatypes import BITS, INTEGERS, U32, as_bits
from kgen.emulator.ptx.decoder import Decoder, instruction
from kgen.emulator.ptx.threads import Step
from kgen.emulator.storage import Array

LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}

# For each mode of `prmt`, the ordinary selector that each value of the low two bits stands for.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _ones(count: Array, like: Array) -> Array:
    """The low `count` bits, in the unsigned type of `like`'s size."""
    dtype = as_bits(like).dtype
    return np.asarray(~(~np.zeros(1, dtype) << count.astype(dtype)))


def _bit_length(values: Array) -> Array:
    for shift in (1, 2, 4, 8, 16, 32):
        values = values | values >> shift
    return np.asarray(np.bitwise_count(values), np.uint32)


def _amount(values: Array, clamps: bool) -> Array:
    return np.minimum(values, 32) if clamps else values & 31


@instruction("and or xor", f"pred {BITS}")
def logic(op: Decoder) -> Step:
    return op.compute(LOGIC[op.mnemonic], op.type, op.type, op.type)


@instruction("not", f"pred {BITS}")
def invert(op: Decoder) -> Step:
    return op.compute(np.invert, op.type, op.type)


@instruction("cnot", BITS)
def is_zero(op: Decoder) -> Step:
    return op.compute(lambda a: (a == 0).astype(a.dtype), op.type, op.type)


@instruction("lop3", "b32")
def look_up(op: Decoder) -> Step:
    table = int(op.constant(op.operands(5)[4], U32)[0])
    return op.compute(words.truth_table(table), *[U32] * 5)


@instruction("shl", BITS)
@instruction("shr", f"{BITS} {INTEGERS}")
def shift(op: Decoder) -> Step:
    move = np.left_shift if op.mnemonic == "shl" else np.right_shift
    if op.type.dtype in (np.uint32, np.uint64):
        return op.compute(move, op.type, op.type, U32)
    return op.compute(lambda a, b: move(a, np.minimum(b, 64).astype(a.dtype)), op.type, op.type, U32)


@instruction("shf", "b32")
def funnel_shift(op: Decoder) -> Step:
    is_left, clamps = op.need("l", "r") == "l", op.need("clamp", "wrap") == "clamp"

    def function(a: Array, b: Array, c: Array) -> Array:
        amount = _amount(c, clamps)
        return np.asarray(words.join_words(a, b) >> (32 - amount if is_left else amount), np.uint32)

    return op.compute(function, *[U32] * 4)


@instruction("popc", "b32 b64")
def count_ones(op: Decoder) -> Step:
    return op.compute(lambda a: np.bitwise_count(a).astype(np.uint32), U32, op.type)


@instruction("clz", "b32 b64")
def count_leading_zeros(op: Decoder) -> Step:
    return op.compute(lambda a: 8 * a.itemsize - _bit_length(a), U32, op.type)


@instruction("bfind", "u32 u64 s32 s64")
def find_top_bit(op: Decoder) -> Step:
    as_shift = op.take("shiftamt")

    def function(a: Array) -> Array:
        length = _bit_length(as_bits(np.where(a < 0, ~a, a)))
        return np.where(length > 0, 8 * a.itemsize - length, length - 1) if as_shift else length - 1

    return op.compute(function, U32, op.type)


@instruction("brev", "b32 b64")
def reverse(op: Decoder) -> Step:
    return op.compute(words.reverse, op.type, op.type)


def _field(a: Array, start: Array, length: Array) -> Array:
    """`length` bits from `start`, extended as `a`'s type says."""
    shifted = a >> start.astype(a.dtype)
    spare = (8 * a.itemsize - np.minimum(length, 8 * a.itemsize)).astype(a.dtype)
    return np.asarray(shifted << spare >> spare)


@instruction("bfe", "u32 u64 s32 s64")
def extract_field(op: Decoder) -> Step:
    return op.compute(lambda a, b, c: _field(a, b & 0xFF, c & 0xFF), op.type, op.type, U32, U32)


@instruction("szext", "u32 s32")
def extend(op: Decoder) -> Step:
    clamps = op.need("clamp", "wrap") == "clamp"
    return op.compute(lambda a, b: _field(a, np.zeros_like(b), _amount(b, clamps)), op.type, op.type, U32)


@instruction("bfi", "b32 b64")
def insert_field(op: Decoder) -> Step:
    def function(a: Array, b: Array, start: Array, length: Array) -> Array:
        mask = _ones(length & 0xFF, a) << (start & 0xFF)
        return np.asarray(b & ~mask | a << (start & 0xFF) & mask)

    return op.compute(function, op.type, op.type, op.type, U32, U32)


@instruction("bmsk", "b32")
def make_mask(op: Decoder) -> Step:
    clamps = op.need("clamp", "wrap") == "clamp"
    return op.compute(lambda a, b: _ones(_amount(b, clamps), a) << _amount(a, clamps), U32, U32, U32)


@instruction("prmt", "b32")
def permute(op: Decoder) -> Step:
    selectors = np.array(_PERMUTATIONS.get(op.take(*_PERMUTATIONS), ()), np.uint32)
    places = np.array([0, 4, 8, 12], np.uint32)

    def function(a: Array, b: Array, c: Array) -> Array:
        nibbles = (selectors[c & 3] if selectors.size else c)[:, None] >> places
        chosen = (words.join_words(a, b)[:, None] >> 8 * (nibbles & 7)).astype(np.int8)
        return np.where(nibbles & 8, chosen >> 7, chosen).view(np.uint32)[:, 0]

    return op.compute(function, *[U32] * 4)
