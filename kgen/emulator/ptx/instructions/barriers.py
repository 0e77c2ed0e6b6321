"""Barriers for a warp, a block, and some warps of a block."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kgen.emulator.ptx.actions import Action, Meeting
from kgen.emulator.ptx.batch import WARP, Batch, Party
from kgen.emulator.ptx.datatypes import PRED, U32
from kgen.emulator.ptx.decoder import Decoder, instruction
from kgen.emulator.ptx.instructions.cluster import cluster_barrier
from kgen.emulator.ptx.instructions.warp import exchange, members_are_here
from kgen.emulator.ptx.threads import Reader, Writer
from kgen.emulator.storage import Array, Indices

_BARRIERS = 16
_WHOLE_WARP = np.array([0xFFFFFFFF])
# From the number of threads whose predicate is true, and the number of threads.
Reduction = Callable[[Array, Array], Array]
_REDUCTIONS: dict[str, Reduction] = {
    "popc": lambda ayes, voters: ayes.astype(np.uint32),
    "and": lambda ayes, voters: ayes == voters,
    "or": lambda ayes, voters: ayes > 0,
}


@instruction("bar barrier", "none u32 pred")
def barrier(op: Decoder) -> Action | list[Action]:
    if op.take("warp"):
        return exchange(op, _order_warps, [], [])
    is_aligned = bool(op.take("aligned")) or op.mnemonic == "bar"
    if op.take("cluster"):
        return cluster_barrier(op)
    op.take("cta")
    mode = op.need("sync", "arrive", "red")
    operands = list(op.operands(3, 4) if mode == "red" else op.operands(1, 2))
    reduction = None
    if mode == "red":
        reduction = _REDUCTIONS[op.need("and", "or") if op.take_types(1)[0] is PRED else op.need("popc")]
    outputs = [op.target(operands.pop(0), op.type)] if reduction else []
    vote = op.source(operands.pop() if reduction else "0", PRED)
    number, *count = (op.source(operand, U32) for operand in operands)
    if count:
        return _named_barrier(op.line, [number, count[0], vote], reduction, outputs)[: 1 if mode == "arrive" else 2]
    if mode == "arrive":
        raise op.error("`arrive` needs a count of threads")

    def release(party: Party, _: Array, votes: Array) -> Sequence[Array]:
        voters = party.threads_by_block
        party.batch.shared.barrier(voters.nonzero()[0])
        if not reduction:
            return []
        return [reduction(np.bincount(party.blocks, party.spread(votes), len(voters)), voters)[party.blocks]]

    kind = None if is_aligned else op.statement.opcode
    return Meeting(kind, [number, vote], _block_is_here, release, outputs, "all living threads of its block")


def _order_warps(party: Party, members: Array) -> Sequence[Array]:
    party.batch.shared.warp_barrier(*np.divmod(party.distinct_warps, party.batch.warps_in_block))
    return []


def _block_is_here(party: Party, numbers: Array, votes: Array) -> Array:
    if len(party.ids) == party.batch.living and len(numbers) == 1:
        return np.ones(1, bool)
    if len(numbers) == 1:
        return np.asarray(party.threads_by_block == party.batch.survivors.threads_by_block)[party.blocks]
    barriers = party.blocks * _BARRIERS + numbers % _BARRIERS
    return np.asarray(np.bincount(barriers)[barriers] == party.batch.survivors.threads_by_block[party.blocks])


@dataclass
class _Phase:
    """One use of a named barrier, from its first arrival to its completion."""

    released: Array | int = 0  # What `SharedMemory.release` gave the arrivals.
    warps: int = 0
    voters: int = 0
    ayes: int = 0
    is_complete: bool = False


class _NamedBarriers:
    def __init__(self, batch: Batch) -> None:
        self.open: dict[tuple[int, int], _Phase] = {}  # By block and number.
        self.joined: dict[int, _Phase] = {}  # By warp.


def _named_barrier(line: int, inputs: list[Reader], reduction: Reduction | None, outputs: list[Writer]) -> list[Action]:
    """A barrier with a count of threads. Warps arrive whole, and then they wait."""

    def arrive(party: Party, numbers: Array, counts: Array, votes: Array) -> Sequence[Array]:
        batch, state = party.batch, party.batch.state(_NamedBarriers)
        numbers, counts = party.spread(numbers), party.spread(counts)
        if (wrong := (numbers >= _BARRIERS) | (counts % WARP != 0) | (counts == 0)).any():
            problem = f"a barrier needs a number below {_BARRIERS}, and a count of whole warps"
            raise batch.finding("barrier", problem, line, party.ids[wrong.argmax()])
        ayes = party.ballot(party.spread(votes))
        for warp, first, voters in zip(*np.unique(party.warps, return_index=True, return_counts=True), strict=True):
            block, within = divmod(int(warp), batch.warps_in_block)
            state.joined[warp] = phase = state.open.setdefault((block, numbers[first]), _Phase())
            phase.released = np.maximum(phase.released, batch.shared.release(block, [within]))
            phase.warps += 1
            phase.voters += voters
            phase.ayes += ayes[warp]
            if phase.warps * WARP >= counts[first]:
                state.open.pop((block, numbers[first])).is_complete = True
        return []

    def phases(party: Party) -> tuple[Indices, list[_Phase], Indices]:
        warps, inverse = np.unique(party.warps, return_inverse=True)
        return warps, [party.batch.state(_NamedBarriers).joined[warp] for warp in warps], inverse

    def is_complete(party: Party) -> Array:
        _, joined, inverse = phases(party)
        return np.array([phase.is_complete for phase in joined])[inverse]

    def leave(party: Party) -> Sequence[Array]:
        warps, joined, inverse = phases(party)
        for warp, phase in zip(warps.tolist(), joined, strict=True):
            block, within = divmod(warp, party.batch.warps_in_block)
            party.batch.shared.acquire(block, [within], np.asarray(phase.released))
        ayes, voters = np.array([(phase.ayes, phase.voters) for phase in joined]).T
        return [reduction(ayes, voters)[inverse]] if reduction else []

    def warp_is_here(party: Party, *_: Array) -> Array:
        return members_are_here(party, _WHOLE_WARP)

    return [
        Meeting("arrive", inputs, warp_is_here, arrive, [], "all living threads of its warp"),
        Meeting(f"wait at line {line}", [], is_complete, leave, outputs, "the barrier's count of threads"),
    ]
