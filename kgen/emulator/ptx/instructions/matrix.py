"""A warp's matrix instructions, and how matrices are spread over the lanes of a warp.

Each group of four lanes holds a row, and each of those lanes a short run of it. A lane's next run lies eight rows
down, if the matrix has sixteen, and then further along the rows.
"""

from collections.abc import Callable, Sequence

import numpy as np

from kgen.emulator import floats
from kgen.emulator.ptx.actions import Meeting
from kgen.emulator.ptx.batch import WARP, Party
from kgen.emulator.ptx.datatypes import U32, Type, canonical_nan
from kgen.emulator.ptx.decoder import Decoder, instruction
from kgen.emulator.ptx.instructions.spaces import addressed, reporting
from kgen.emulator.ptx.tensor_core import as_factor, multiply_add
from kgen.emulator.ptx.threads import Reader, Writer
from kgen.emulator.storage import Array

# The factors that each type of accumulator takes, and the depths k that `mma` has for each size of factor.
_FACTORS = {"f32": "f16 bf16 tf32 e4m3 e5m2", "f16": "f16 e4m3 e5m2", "s32": "s8 u8"}
_DEPTHS = {1: (16, 32), 2: (8, 16), 4: (4, 8)}
_HALF = np.dtype(np.uint16)


def matrix_of(fragments: Array, rows: int, run: int) -> Array:
    """A matrix for each warp, from a row of elements for each thread."""
    warps = len(fragments) // WARP
    runs = _as_runs(fragments, run).reshape(warps, 8, 4, -1, rows // 8).transpose(0, 4, 1, 3, 2)
    return np.ascontiguousarray(runs).reshape(warps, rows, -1).view(fragments.dtype)


def fragments_of(matrices: Array, run: int) -> Array:
    """The inverse of `matrix_of`, as registers."""
    warps, rows, _ = matrices.shape
    runs = _as_runs(matrices, run).reshape(warps, rows // 8, 8, -1, 4).transpose(0, 2, 4, 3, 1)
    return np.ascontiguousarray(runs).reshape(warps * WARP, -1).view(np.uint32)


def _as_runs(elements: Array, run: int) -> Array:
    return np.ascontiguousarray(elements).view(f"u{run * elements.itemsize}")


def factor_of(registers: Array, type_: Type, rows: int) -> Array:
    return as_factor(matrix_of(registers, rows, 1), type_)


def accumulator_of(registers: Array, type_: Type) -> Array:
    return matrix_of(registers.view(type_.dtype), 16, 2)


def check_types(op: Decoder, d: Type, a: Type, b: Type) -> None:
    allowed = _FACTORS.get(d.name, "").split()
    if a.name not in allowed or b.name not in allowed or (a is not b and a.size + b.size > 2):
        raise op.unmodelled("the types")


def together(
    op: Decoder, act: Callable[..., Sequence[Array]], inputs: list[Reader], outputs: list[Writer], warps: int = 1
) -> Meeting:
    """An instruction that every thread of a warp, or of a warpgroup, must come to. They are given in order."""
    op.need("sync")
    op.need("aligned")
    return Meeting(
        kind=f"statement {id(op.statement)}",
        inputs=inputs,
        ready=lambda party, *_: party.fills(warps * WARP),
        act=lambda party, *values: act(party, *map(party.spread, values)),
        outputs=outputs,
        awaited=f"all {warps * WARP} threads of its {'warp' if warps == 1 else 'warpgroup'}",
    )


@instruction("mma", "f32 f16 s32")
def matrix_multiply_add(op: Decoder) -> Meeting:
    d, a, b, c = op.take_types(4)
    check_types(op, d, a, b)
    depth = int(op.need(*(f"m16n8k{k}" for k in _DEPTHS[a.size])).removeprefix("m16n8k"))
    is_fp8 = a.size == 1 and a.is_float
    if c is not d or (is_fp8 and depth != 32):
        raise op.unmodelled("the types")
    op.need("row")
    op.need("col")
    saturate = not d.is_float and bool(op.take("satfinite"))
    counts = (d.size, depth * a.size // 8, depth * a.size // 16, d.size)
    result, *sources = map(op.elements, op.operands(4), counts)

    def act(party: Party, left: Array, right: Array, addend: Array) -> Sequence[Array]:
        matrices = factor_of(left, a, 16), factor_of(right, b, 8), accumulator_of(addend, c)
        return [fragments_of(_through_f16(*matrices) if is_fp8 else multiply_add(*matrices, saturate=saturate), 2)]

    return together(op, act, [op.sources(each, U32) for each in sources], [op.targets(result, U32)])


def _through_f16(a: Array, b: Array, c: Array) -> Array:
    """An H100 has no `mma` of fp8. It multiplies each register's low half as f16, then the high, and adds c last."""
    total = np.zeros_like(c)
    for half in (0, 1):
        columns = np.flatnonzero(np.arange(a.shape[2]) // 2 % 2 == half)
        total = multiply_add(a[..., columns].astype(floats.F16), b[..., columns].astype(floats.F16), total)
    return canonical_nan(floats.add(total, c))


def _transposed(registers: Array) -> Array:
    """Each register of a warp holds a matrix of 8 by 8 halves."""
    squares = matrix_of(registers, 8, 1).view(_HALF).reshape(-1, 8, registers.shape[1], 8)
    return fragments_of(squares.transpose(0, 3, 2, 1).reshape(len(squares), 8, -1), 2)


def _row_holders(party: Party, addresses: Array, count: int) -> tuple[Party, Array]:
    """The lanes that give the addresses of rows."""
    if count == 4:
        return party, addresses
    holds = party.lanes < 8 * count
    return party.some(holds), addresses[holds]


def _squares(op: Decoder) -> tuple[int, bool]:
    """How many, and whether they are transposed."""
    op.need("m8n8")
    return int(op.need("x1", "x2", "x4")[1:]), bool(op.take("trans"))


@instruction("ldmatrix", "b16")
def load_matrix(op: Decoder) -> Meeting:
    count, transposes = _squares(op)
    destination, address = op.operands(2)
    space, addresses = addressed(op, address)

    def act(party: Party, starts: Array) -> Sequence[Array]:
        rows = reporting(space.load, space, *_row_holders(party, starts, count), U32.dtype, 4)
        registers = rows.reshape(-1, count, WARP).transpose(0, 2, 1).reshape(-1, count)
        return [_transposed(registers) if transposes else registers]

    return together(op, act, [addresses], [op.targets(op.elements(destination, count), U32)])


@instruction("stmatrix", "b16")
def store_matrix(op: Decoder) -> Meeting:
    count, transposes = _squares(op)
    address, source = op.operands(2)
    space, addresses = addressed(op, address)

    def act(party: Party, starts: Array, registers: Array) -> Sequence[Array]:
        registers = _transposed(registers) if transposes else registers
        rows = registers.reshape(-1, WARP, count).transpose(0, 2, 1).reshape(-1, 4)
        reporting(space.store, space, *_row_holders(party, starts, count), rows)
        return []

    return together(op, act, [addresses, op.sources(op.elements(source, count), U32)], [])


@instruction("movmatrix", "b16")
def move_matrix(op: Decoder) -> Meeting:
    op.need("m8n8")
    op.need("trans")
    destination, source = op.operands(2)
    inputs, outputs = [op.sources([source], U32)], [op.targets([destination], U32)]
    return together(op, lambda party, registers: [_transposed(registers)], inputs, outputs)
