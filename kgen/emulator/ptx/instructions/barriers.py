"""Barriers for a warp, a block, some warps of a block, and a cluster."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kgen.emulator.ptx.actions import Action, Meeting
from kgen.emulator.ptx.batch import WARP, Batch, Party
from kgen.emulator.ptx.datatypes import PRED, U32
from kgen.emulator.ptx.decoder import Decoder, instruction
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
        return _cluster_barrier(op)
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
    party.batch.shared.warp_barrier(*np.divmod(party.lanes_by_warp.nonzero()[0], party.batch.warps_in_block))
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


class ClusterBarrier:
    """Each thread's count of arrivals and waits, and what each phase of each cluster has released."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.arrivals = np.zeros(batch.size, np.int64)
        self.waits = np.zeros(batch.size, np.int64)
        self.released: dict[int, Array] = {}  # By phase, with a row for each cluster.
        # For each block: the waits that it needs to outlive its last visitor, that thread, and the line.
        self.visits = np.zeros((batch.blocks, 3), np.int64)
        batch.final_checks.append(self.check_visits)

    def arrive(self, party: Party, releases: bool) -> None:
        self.arrivals[party.ids] += 1
        for phase, present in self.phases(party) if releases else ():
            self.released[phase] = np.maximum(self.released.get(phase, 0), self.batch.shared.order.gather(present))

    def is_complete(self, party: Party) -> Array:
        threads = self.batch.block_size * self.batch.cluster_size
        arrivals = np.where(self.batch.is_alive, self.arrivals, np.iinfo(np.int64).max)
        return np.asarray(arrivals.reshape(-1, threads).min(axis=1)[party.ids // threads] > self.waits[party.ids])

    def leave(self, party: Party) -> Sequence[Array]:
        self.waits[party.ids] += 1
        for phase, present in self.phases(party):
            if phase in self.released:
                self.batch.shared.order.scatter(present, self.released[phase])
        return []

    def phases(self, party: Party) -> Iterator[tuple[int, Array]]:
        """Each phase that the party is in, and whether each warp of the batch is there."""
        arrivals = self.arrivals[party.ids]
        lowest, highest = int(arrivals.min()), int(arrivals.max())
        for phase in range(lowest, highest + 1):
            there = party if lowest == highest else Party(self.batch, party.ids[arrivals == phase])
            yield phase, there.lanes_by_warp != 0

    def visits_of(self, party: Party, owners: Indices, line: int) -> Array:
        """For each access to another block: that block, and a row for `visits`."""
        columns = [owners, self.arrivals[party.ids] + 1, party.ids, np.full_like(owners, line)]
        return np.asarray(np.stack(columns, axis=1)[owners != party.blocks])

    def note(self, visits: Array) -> None:
        later = visits[visits[:, 1] > self.visits[visits[:, 0], 0]]
        self.visits[later[:, 0]] = later[:, 1:]

    def check_visits(self) -> None:
        too_early = self.waits.reshape(self.batch.blocks, -1).max(axis=1) < self.visits[:, 0]
        if too_early.any():
            block = int(too_early.argmax())
            _, visitor, line = self.visits[block].tolist()
            problem = (
                f"access to the shared memory of the cluster's block {block % self.batch.cluster_size}, "
                "with no cluster barrier between it and that block's exit"
            )
            raise self.batch.finding("race", problem, line, visitor)


def releases(op: Decoder) -> bool:
    """A relaxed arrival orders nothing, unless a fence does it instead."""
    opcodes = (each.opcode for each in op.scope.function.instructions)
    return op.take("release", "relaxed") != "relaxed" or any(each.startswith(("fence", "membar")) for each in opcodes)


def _cluster_barrier(op: Decoder) -> Action:
    op.operands(0)
    if op.need("arrive", "wait") == "arrive":
        releasing = releases(op)
        return lambda threads: threads.batch.state(ClusterBarrier).arrive(threads.party, releasing)
    op.take("acquire")
    return Meeting(
        kind="cluster",
        inputs=[],
        ready=lambda party: party.batch.state(ClusterBarrier).is_complete(party),
        act=lambda party: party.batch.state(ClusterBarrier).leave(party),
        outputs=[],
        awaited="all living threads of its cluster",
    )
