"""A cluster's barrier, and the rule that a block's shared memory is there only while the block is known to run."""

from collections.abc import Iterator, Sequence

import numpy as np

from kgen.emulator.faults import Fault
from kgen.emulator.ptx.actions import Action, Meeting
from kgen.emulator.ptx.batch import Batch, Party
from kgen.emulator.ptx.decoder import Decoder
from kgen.emulator.storage import Array, Indices

# An access to another block. Its owner outlives it by passing the cluster's barrier `waits` times, or by seeing `time`.
_VISIT = np.dtype([(name, np.int64) for name in ("owner", "warp", "waits", "time", "thread", "line")])


class ClusterBarrier:
    """Each thread's count of arrivals and waits, and what each phase of each cluster has released."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.arrivals = np.zeros(batch.size, np.int64)
        self.waits = np.zeros(batch.size, np.int64)
        self.released: dict[int, Array] = {}  # By phase, with a row for each cluster.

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
            there = party if lowest == highest else party.some(arrivals == phase)
            yield phase, there.lanes_by_warp != 0


class Visits:
    """Each warp's last access to each other block of its cluster."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.barrier = batch.state(ClusterBarrier)
        self.last = np.zeros((batch.blocks, batch.cluster_size * batch.warps_in_block), _VISIT)
        batch.final_checks.append(self.check)

    def of(self, party: Party, owners: Indices, line: int) -> Array:
        """The visits among these threads' accesses, which the caller is about to make."""
        remote = np.flatnonzero(owners != party.blocks)
        if (is_early := self._waits()[party.blocks[remote]] == 0).any():
            position = int(remote[is_early.argmax()])
            problem = f"{self._access_to(owners[position])}, before any cluster barrier shows that it has started"
            raise Fault("race", problem, position)
        visits, ids = np.empty(len(remote), _VISIT), party.ids[remote]
        visits["owner"], visits["warp"] = owners[remote], party.warps[remote] % self.last.shape[1]
        visits["waits"], visits["time"] = self.barrier.arrivals[ids] + 1, self.batch.shared.order.tick(line)
        visits["thread"], visits["line"] = ids, line
        return visits

    def note(self, visits: Array) -> None:
        later = visits[visits["time"] > self.last["time"][visits["owner"], visits["warp"]]]
        self.last[later["owner"], later["warp"]] = later

    def check(self) -> None:
        if not self.last["time"].any():
            return
        unseen = self.batch.shared.order.seen_by_blocks() < self.last["time"]
        for visit in self.last[unseen & (self._waits()[:, None] < self.last["waits"])]:
            problem = f"{self._access_to(visit['owner'])}, with no barrier between it and that block's exit"
            raise self.batch.finding("race", problem, visit["line"], visit["thread"])

    def _waits(self) -> Array:
        return np.asarray(self.barrier.waits.reshape(self.batch.blocks, -1).max(axis=1))

    def _access_to(self, block: int) -> str:
        return f"access to the shared memory of the cluster's block {block % self.batch.cluster_size}"


def releases(op: Decoder) -> bool:
    """A relaxed arrival orders nothing, unless a fence does it instead."""
    opcodes = (each.opcode for each in op.scope.function.instructions)
    return op.take("release", "relaxed") != "relaxed" or any(each.startswith(("fence", "membar")) for each in opcodes)


def cluster_barrier(op: Decoder) -> Action:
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
