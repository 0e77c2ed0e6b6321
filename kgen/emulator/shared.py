"""Shared memory (AMD's LDS) for many blocks at once, checked for uninitialised reads and for races.

Two accesses race when they touch the same byte, come from different agents, no barrier orders them, and
they are not both reads or both atomics. The order in which the emulator ran them does not matter.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from kgen.emulator.faults import Fault
from kgen.emulator.ordering import Ordering
from kgen.emulator.storage import (
    POISON,
    Array,
    Indices,
    Update,
    as_indices,
    check_access,
    gather,
    scatter,
    update,
    width_of,
)

_NAME = "shared memory"
_WIDEST_CELL = 16
_CONFLICTS = {"read": ("atomic",), "atomic": ("read",), "write": ("read", "atomic")}
_LONGEST_LOG = 256
_Check = Callable[[str, Indices, Indices, bool], object]


class Access(NamedTuple):
    """One instruction's access. Each array has an entry for each active thread."""

    blocks: Array  # The thread's block, among those that the memory was made for.
    agents: Array  # Within the block: the thread itself in PTX, or its wave on AMD.
    addresses: Array
    line: int
    align: int | None = None  # By default the whole width (4 for 12 bytes).
    owners: Array | None = None  # Whose memory it is, numbered like `blocks`, if another's in the cluster.


class Held(NamedTuple):
    """An asynchronous access, in pieces of `width` bytes."""

    verb: str
    offsets: Indices
    width: int
    agents: Indices
    line: int


@dataclass(slots=True)
class _Touches:
    """Cells, with who touched each and when."""

    cells: Indices
    agents: Indices
    times: Array

    def __getitem__(self, which: Array) -> "_Touches":
        return _Touches(self.cells[which], self.agents[which], self.times[which])


class SharedMemory:
    """`size` bytes for each of `blocks` blocks, each of which has `agents` agents.

    PTX passes `warp=32`, the number of agents that a warp barrier orders. AMD passes `agent="wave"`.
    Each run of `cluster` consecutive blocks is a cluster. Values are shaped as for `GlobalMemory`, and
    a bad access raises `Fault`.

    An asynchronous access holds its bytes from `start_load` or `start_store` until `finish`. It then counts as
    its agent's, or as that of one of the cluster's `channels`, which only warps that `follow` it come after.
    """

    def __init__(
        self,
        blocks: int,
        size: int,
        agents: int,
        *,
        warp: int = 1,
        agent: str = "thread",
        cluster: int = 1,
        channels: int = 0,
    ) -> None:
        self.size = size
        self._agent = agent
        self.order = Ordering(blocks, agents, warp, cluster, channels)
        self._stride = -(-size // _WIDEST_CELL) * _WIDEST_CELL
        self._content = np.full(blocks * self._stride, POISON, np.uint8)
        # Histories are kept by cell. Cells start wide, and split when a narrower access comes.
        self._cell = _WIDEST_CELL
        cells = self._content.size // self._cell
        self._latest = {verb: np.zeros(cells, np.int32) for verb in _CONFLICTS}
        self._writers = np.zeros(cells, np.int64)
        # A cell has one last writer, but any number of reads and atomics since.
        self._logs: dict[str, list[_Touches]] = {"read": [], "atomic": []}
        # By verb, once there has been one: how many asynchronous accesses hold each cell, and the last one's line.
        self._holds: dict[str, tuple[Array, Array]] = {}

    def load(self, access: Access, dtype: DTypeLike, count: int | None = None, *, unwritten_ok: bool = False) -> Array:
        """With `unwritten_ok`, bytes never written read as `POISON` and are no fault."""
        width = np.dtype(dtype).itemsize * (count or 1)
        return gather(self._content, self._touch("read", access, width, unwritten_ok), dtype, count)

    def store(self, access: Access, values: Array) -> None:
        scatter(self._content, self._touch("write", access, width_of(values), True), values)

    def atomic(self, access: Access, operation: Update, *operands: Array) -> Array:
        """As `GlobalMemory.atomic`."""
        offsets = self._touch("atomic", access, operands[0].itemsize, False)
        return update(self._content, offsets, operation, operands)

    def inspect(self, access: Access, width: int) -> None:
        """Check a read, and keep no record of it."""
        self._touch("read", access, width, False, self._check_writes)

    def start_load(self, access: Access, width: int) -> tuple[Array, Held]:
        """A read through the asynchronous proxy, which gives bytes."""
        offsets = self._touch("read", access, width, False, self._check_proxy)
        return gather(self._content, offsets, np.uint8, width), self._hold("read", access, offsets, width)

    def start_store(self, access: Access, values: Array) -> Held:
        offsets = self._touch("write", access, width_of(values), True)
        scatter(self._content, offsets, values)
        return self._hold("write", access, offsets, width_of(values))

    def finish(self, held: Held, pieces: Indices, channels: Array | int | None) -> None:
        agents = held.agents[pieces] if channels is None else np.broadcast_to(~channels, pieces.shape)
        cells, agents = self._cells(held.offsets[pieces], held.width, agents)
        np.subtract.at(self._holds[held.verb][0], cells, np.int32(1))
        self.order.tick(held.line)
        self._latest[held.verb][cells] = self.order.now
        if held.verb == "write":
            self._writers[cells] = agents
        else:
            self._log("read", cells, agents)

    def follow(self, block: int, warps: Array, channels: Array | int) -> None:
        """These warps, counted from the block's first, come after all that the channels have finished."""
        self.order.follow(block * self.order.warps + warps, channels)

    def barrier(self, blocks: Array) -> None:
        """All living threads of each of these blocks have met."""
        self.order.join_blocks(as_indices(blocks))
        self._forget_settled()

    def cluster_barrier(self, clusters: Array) -> None:
        """All living threads of each of these clusters (block // cluster) have met."""
        self.order.join_clusters(as_indices(clusters))
        self._forget_settled()

    def warp_barrier(self, blocks: Array, warps: Array) -> None:
        """The threads of warp `warps[i]` of block `blocks[i]` have met, for each i."""
        self.order.join((as_indices(blocks) * self.order.warps + as_indices(warps))[:, None])

    def release(self, block: int, warps: Sequence[int] | Array) -> Array:
        """These warps arrive at a named or split barrier. Combine results with `np.maximum`."""
        return self.order.release(block * self.order.warps + np.array([warps], np.int64))

    def acquire(self, block: int, warps: Sequence[int] | Array, released: Array) -> None:
        """These warps leave a barrier, and so follow all that `release` recorded on arrival."""
        self.order.acquire(block * self.order.warps + np.array([warps], np.int64), released)

    def _touch(self, verb: str, access: Access, width: int, unwritten_ok: bool, check: _Check | None = None) -> Indices:
        """Check and record an access, or only `check` it, and return its offsets into the content."""
        addresses, blocks = as_indices(access.addresses), as_indices(access.blocks)
        if not addresses.size:
            return addresses
        check_access(verb, _NAME, self.size, addresses, width, access.align)
        offsets = (blocks if access.owners is None else as_indices(access.owners)) * self._stride + addresses
        self._split_cells(int(np.bitwise_or.reduce(addresses)) | width)
        self.order.tick(access.line)
        cells, agents = self._cells(offsets, width, self._agents(access))
        try:
            self._check_holds(verb, cells)
            (check or self._check_and_record)(verb, cells, agents, unwritten_ok)
        except Fault as fault:
            index = fault.index // (width // self._cell)
            offset = int(addresses[index])
            problem = f"{verb} of {width} bytes at offset {offset} of {_NAME}, {fault.problem}"
            raise Fault(fault.kind, problem, index, _NAME, offset) from None
        return offsets

    def _agents(self, access: Access) -> Indices:
        return as_indices(access.blocks) * self.order.stride + as_indices(access.agents)

    def _cells(self, offsets: Indices, width: int, agents: Indices) -> tuple[Indices, Indices]:
        cells = offsets // self._cell
        if (span := width // self._cell) > 1:
            return (cells[:, None] + np.arange(span)).ravel(), agents.repeat(span)
        return cells, agents

    def _hold(self, verb: str, access: Access, offsets: Indices, width: int) -> Held:
        held = Held(verb, offsets, width, self._agents(access), access.line)
        if verb not in self._holds:
            self._holds[verb] = np.zeros_like(self._latest[verb]), np.zeros_like(self._latest[verb])
        (counts, lines), (cells, _) = self._holds[verb], self._cells(offsets, width, held.agents)
        np.add.at(counts, cells, np.int32(1))
        lines[cells] = access.line
        return held

    def _check_holds(self, verb: str, cells: Indices) -> None:
        for other, (counts, lines) in self._holds.items():
            if (verb, other) != ("read", "read") and (holds := counts[cells]).any():
                index = int(holds.argmax())
                problem = f"before any wait for the asynchronous {other} at line {lines[cells[index]]}"
                raise Fault("wait", problem, index)

    def _check_proxy(self, verb: str, cells: Indices, agents: Indices, unwritten_ok: bool) -> None:
        self._check_writes(verb, cells, agents, unwritten_ok)
        written = self._latest["write"][cells]
        if (unfenced := self.order.unfenced(self._writers[cells], written, agents)).any():
            index = int(unfenced.argmax())
            problem = f"with no `fence.proxy.async` between it and the write at line {self.order.lines[written[index]]}"
            raise Fault("race", problem, index)

    def _check_writes(self, verb: str, cells: Indices, agents: Indices, unwritten_ok: bool) -> Array:
        """Hold an access against the last write of each cell, and give the time up to which each is settled."""
        written = self._latest["write"][cells]
        if not unwritten_ok and not written.all():
            raise Fault("uninitialised", "which nothing has written before it", int(written.argmin()))
        settled: Array = self.order.settled[cells // (self._stride // self._cell)]
        if (recent := np.flatnonzero(written > settled)).size:
            self._check_order("write", self._writers[cells[recent]], written[recent], agents, recent)
        return settled

    def _check_and_record(self, verb: str, cells: Indices, agents: Indices, unwritten_ok: bool) -> None:
        now, settled = self.order.now, self._check_writes(verb, cells, agents, unwritten_ok)
        self._latest[verb][cells] = now
        if verb == "write":
            self._writers[cells] = agents
            if (rivals := np.flatnonzero(self._writers[cells] != agents)).size:
                self._check_order("write", self._writers[cells[rivals]], np.full(len(rivals), now), agents, rivals)
        for other in _CONFLICTS[verb]:
            if not (log := self._logs[other]):
                continue
            recent = np.flatnonzero(self._latest[other][cells] > settled)
            if recent.size and not (verb == "write" and self._supersede(log)):
                self._check_log(other, cells, agents, recent)
        if verb != "write":
            self._log(verb, cells, agents)

    def _log(self, verb: str, cells: Indices, agents: Indices) -> None:
        log = self._logs[verb]
        log.append(_Touches(cells, agents, np.full(len(cells), self.order.now, np.int32)))
        if len(log) > _LONGEST_LOG:
            self._compact(log)

    def _supersede(self, log: list[_Touches]) -> bool:
        """If all came before the write just made, forget touches of its cells: it now stands for them."""
        past = self._merge(log)
        overwritten = self._latest["write"][past.cells] == self.order.now
        writers = self._writers[past.cells]
        others = overwritten & (past.agents != writers)
        if self.order.unordered(past.agents[others], past.times[others], writers[others]).any():
            return False
        log[:] = [past[~overwritten]]
        return True

    def _check_log(self, verb: str, cells: Indices, agents: Indices, recent: Indices) -> None:
        """Hold the `recent` positions of this access against every logged touch of the same cell."""
        past = self._merge(self._logs[verb])
        recent = recent[cells[recent].argsort(kind="stable")]
        first = cells[recent].searchsorted(past.cells, "left")
        matches = cells[recent].searchsorted(past.cells, "right") - first
        earlier = np.arange(len(matches)).repeat(matches)
        later = recent[np.arange(len(earlier)) + (first - matches.cumsum() + matches)[earlier]]
        self._check_order(verb, past.agents[earlier], past.times[earlier], agents, later)

    def _check_order(self, verb: str, earlier: Indices, times: Array, agents: Indices, later: Indices) -> None:
        racing = self.order.unordered(earlier, times, agents[later])
        if not racing.any():
            return
        pair = racing.argmax()
        block, agent = divmod(int(earlier[pair]), self.order.stride)
        rival = f"asynchronous {verb}" if block < 0 else f"{verb} by {self._agent} {agent}"
        if block >= 0 and block != agents[later[pair]] // self.order.stride:
            rival += f" of the cluster's block {block % self.order.cluster}"
        problem = f"with no barrier between it and the {rival} at line {self.order.lines[times[pair]]}"
        raise Fault("race", problem, int(later[pair]))

    @staticmethod
    def _merge(log: list[_Touches]) -> _Touches:
        return _Touches(
            np.concatenate([touches.cells for touches in log]),
            np.concatenate([touches.agents for touches in log]),
            np.concatenate([touches.times for touches in log]),
        )

    def _compact(self, log: list[_Touches]) -> None:
        """Keep each agent's last touch of each cell, unless it is settled."""
        past = self._merge(log)
        past = past[past.times > self.order.settled[past.cells // (self._stride // self._cell)]]
        pairs = past.agents * len(self._writers) + past.cells
        log[:] = [past[len(pairs) - 1 - np.unique(pairs[::-1], return_index=True)[1]]]

    def _forget_settled(self) -> None:
        if self.order.settled.min() == self.order.now:
            for log in self._logs.values():
                log.clear()

    def _split_cells(self, multiple: int) -> None:
        """Make cells narrow enough to divide `multiple`."""
        if (parts := self._cell // (multiple & -multiple)) <= 1:
            return
        self._cell //= parts
        self._latest = {verb: times.repeat(parts) for verb, times in self._latest.items()}
        self._writers = self._writers.repeat(parts)
        self._holds = {
            verb: (counts.repeat(parts), lines.repeat(parts)) for verb, (counts, lines) in self._holds.items()
        }
        for log in self._logs.values():
            for index, touches in enumerate(log):
                cells = (touches.cells[:, None] * parts + np.arange(parts)).ravel()
                log[index] = _Touches(cells, touches.agents.repeat(parts), touches.times.repeat(parts))
