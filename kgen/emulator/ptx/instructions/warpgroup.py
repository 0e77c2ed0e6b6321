"""`wgmma`: matrix products of four warps, which read shared memory and fill registers asynchronously."""

from collections.abc import Sequence

import numpy as np

from kgen.emulator.ptx.actions import Action, Meeting
from kgen.emulator.ptx.batch import MBARRIER_CHANNELS, WARP, Party
from kgen.emulator.ptx.datatypes import PRED, U32, U64, Type
from kgen.emulator.ptx.decoder import Decoder, instruction
from kgen.emulator.ptx.flights import Flight, Groups
from kgen.emulator.ptx.instructions.matrix import accumulator_of, check_types, factor_of, fragments_of, together
from kgen.emulator.ptx.instructions.spaces import Shared, reporting
from kgen.emulator.ptx.tensor_core import as_factor, multiply_add
from kgen.emulator.storage import Array, Indices

_WARPS = 4
_THREADS = _WARPS * WARP
_ROWS = 64
_PIECE = 16  # Bytes that lie together whatever the layout. A row of a factor is two of them.
_PIECES_SWIZZLED = np.array([1, 8, 4, 2])  # By the descriptor's mode.


class Products(Groups):
    """A product is complete for a whole warpgroup at once, so its reads count as those of the group's channel."""

    def land(self, flight: Flight, chosen: Array) -> None:
        flight.land(self.batch, chosen, self.channels(flight.ids[chosen & flight.is_open]))

    def wait(self, party: Party, left_pending: int) -> None:
        super().wait(party, left_pending)
        leaders = party.ids[::WARP]
        self.batch.shared.follow(0, party.warps[::WARP], self.channels(leaders))

    def channels(self, ids: Indices) -> Array:
        blocks, threads = np.divmod(ids, self.batch.block_size)
        return self.batch.channel(blocks, MBARRIER_CHANNELS + threads // _THREADS)


@instruction("wgmma")
def synchronise(op: Decoder) -> Meeting:
    verb = op.need("fence", "commit_group", "wait_group")
    left_pending = [int(op.constant(operand, U32)[0]) for operand in op.operands(int(verb == "wait_group"))]

    def act(party: Party) -> Sequence[Array]:
        if verb == "commit_group":
            party.batch.state(Products).commit(party)
        elif verb == "wait_group":
            party.batch.state(Products).wait(party, *left_pending)
        return []

    return together(op, act, [], [], _WARPS)


@instruction("wgmma", "f16 bf16 tf32 e4m3 e5m2 s8 u8")
def multiply(op: Decoder) -> Meeting:
    op.need("mma_async")
    d, a, b = op.take_types(3)
    check_types(op, d, a, b)
    depth = 2 * _PIECE // a.size
    shapes = {f"m{_ROWS}n{n}k{depth}": n for n in range(8, 257, 8)}
    columns = shapes[op.need(*shapes)]
    saturate = not d.is_float and bool(op.take("satfinite"))
    in_registers = op.operands(4, 8)[1][0] == "{"
    accumulator, left, right, keeps, *options = op.operands(4 + 2 * a.is_float + (a.size == 2) * (2 - in_registers))
    signs, transposes = options[:2], ["0", "0", *options[2:]][-2:]
    if not {*signs} <= {"1", "-1"} or not {*transposes} <= {"0", "1"}:
        raise op.error("the scales must be 1 or -1, and the transpositions 0 or 1")
    space = Shared(op.line)

    def act(party: Party, left: Array, right: Array, addend: Array, keeps: Array) -> Sequence[Array]:
        if in_registers:
            first = factor_of(left, a, 16).reshape(-1, _ROWS, depth)
        else:
            first = _fetch(party, space, left, a, _ROWS, transposes[0] == "1")
        second = _fetch(party, space, right, b, columns, transposes[1] == "1")
        kept = accumulator_of(addend * keeps[:, None], d).reshape(-1, _ROWS, columns)
        total = multiply_add(-first if len({*signs}) == 2 else first, second, kept, saturate=saturate)
        return [fragments_of(total.reshape(-1, 16, columns), 2)]

    registers = op.elements(accumulator, columns * d.size // 8)
    inputs = [
        op.sources(op.elements(left, 4), U32) if in_registers else op.source(left, U64),
        op.source(right, U64),
        op.sources(registers, U32),
        op.source(keeps, PRED),
    ]
    return together(op, act, inputs, [op.targets(registers, U32)], _WARPS)


def _fetch(party: Party, space: Shared, descriptors: Array, type_: Type, rows: int, is_transposed: bool) -> Array:
    """Start to read a factor for each warpgroup, of shape (warpgroups, rows, k)."""
    by_group = descriptors.view(np.int64).reshape(-1, _THREADS)
    if (differs := by_group != by_group[:, :1]).any():
        problem = "the threads of a warpgroup give different matrix descriptors"
        raise party.batch.finding("barrier", problem, space.line, party.ids[differs.argmax()])
    addresses = _piece_addresses(by_group[:, :1, None], rows, is_transposed).ravel()
    # The threads share the pieces out, so each warp answers for its own rows of A, and for some of B.
    shares = np.arange(2 * rows) * _THREADS // (2 * rows)
    readers = Party(party.batch, party.ids.reshape(-1, _THREADS)[:, shares].ravel())
    start = party.batch.shared.start_load
    data, held = reporting(lambda each: start(space.access(each, addresses), _PIECE), space, readers)
    party.batch.state(Products).add(Flight.of(held, readers))
    bits = data.view(type_.raw.dtype)
    if is_transposed:
        bits = bits.reshape(-1, rows // 8, 16, 8).transpose(0, 1, 3, 2)
    return as_factor(bits.reshape(len(by_group), rows, -1), type_)


def _piece_addresses(descriptors: Array, rows: int, is_transposed: bool) -> Array:
    """By row and half of k; or, if transposed, by eight rows and k."""
    start, leading, stride = ((descriptors >> bit & 0x3FFF) * _PIECE for bit in (0, 16, 32))
    base_offset, width = descriptors >> 49 & 7, _PIECES_SWIZZLED[descriptors >> 62 & 3]
    if is_transposed:
        piece, k = np.arange(rows // 8)[:, None], np.arange(16)
        along, down = np.where(width == 1, stride, leading), np.where(width == 1, leading, stride)
        plain = start + piece // width * along + k // 8 * down + (k % 8 * width + piece % width) * _PIECE
    else:
        row, half = np.arange(rows)[:, None], np.arange(2)
        plain = start + row // 8 * stride + row % 8 * width * _PIECE + half * np.where(width == 1, leading, _PIECE)
    return np.asarray(plain ^ ((plain >> 7) - base_offset & width - 1) * _PIECE)


@instruction("setmaxnreg", "u32")
def set_register_limit(op: Decoder) -> Action:
    """Registers here are virtual, so it is only a meeting."""
    op.need("inc", "dec")
    if op.constant(op.operands(1)[0], U32)[0] not in range(24, 257, 8):
        raise op.error("the count must be a multiple of 8 from 24 to 256")
    return together(op, lambda party: [], [], [], _WARPS)
