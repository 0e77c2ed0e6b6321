"""Shared memory (AMD's LDS) for many blocks at once, checked for uninitialised reads and for races.

Two accesses race when they touch the same byte, come from different agents, no barrier orders them, and
they are not both reads or both atomics. The order in which the emulator ran them does not matter.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from kgen.emulator.faults import Fault
from kgen.emulator.history import History, Pages, Touches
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
_CONFLICTS = {"read": ("atomic",), "atomic": ("read",), "write": ("read", "atomic")}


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
    pages: Pages
    agents: Indices
    line: int


class _Reach(NamedTuple):
    """What an access touches. It has `span` cells for each offset, and an agent and a settled time for each cell."""

    offsets: Indices
    pages: Pages
    span: int
    cells: Indices
    agents: Indices
    settled: Array


_Check = Callable[[str, _Reach, bool], None]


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
        # It has the time of each verb's latest access, the "writer", and for the asynchronous accesses of a verb,
        # how many hold each cell and the last one's line. Its logs have the reads and atomics since the last write.
        self._history = History(blocks, size)
        self._content = np.full(blocks * self._history.stride, POISON, np.uint8)

    def load(self, access: Access, dtype: DTypeLike, count: int | None = None, *, unwritten_ok: bool = False) -> Array:
        """With `unwritten_ok`, bytes never written read as `POISON` and are no fault."""
        width = np.dtype(dtype).itemsize * (count or 1)
        return gather(self._content, self._touch("read", access, width, unwritten_ok).offsets, dtype, count)

    def store(self, access: Access, values: Array) -> None:
        scatter(self._content, self._touch("write", access, width_of(values), True).offsets, values)

    def atomic(self, access: Access, operation: Update, *operands: Array) -> Array:
        """As `GlobalMemory.atomic`."""
        offsets = self._touch("atomic", access, operands[0].itemsize, False).offsets
        return update(self._content, offsets, operation, operands)

    def inspect(self, access: Access, width: int) -> None:
        """Check a read, and keep no record of it."""
        self._touch("read", access, width, False, self._check_writes)

    def start_load(self, access: Access, width: int) -> tuple[Array, Held]:
        """A read through the asynchronous proxy, which gives bytes."""
        reach = self._touch("read", access, width, False, self._check_proxy)
        return gather(self._content, reach.offsets, np.uint8, width), self._hold("read", reach, width, access.line)

    def start_store(self, access: Access, values: Array) -> Held:
        reach = self._touch("write", access, width_of(values), True)
        scatter(self._content, reach.offsets, values)
        return self._hold("write", reach, width_of(values), access.line)

    def finish(self, held: Held, pieces: Indices, channels: Array | int | None) -> None:
        agents = held.agents[pieces] if channels is None else np.broadcast_to(~channels, pieces.shape)
        cells, span = self._history.cells(held.offsets[pieces], held.width, held.pages)
        np.subtract.at(self._history[f"{held.verb} holds"], cells, np.int32(1))
        self.order.tick(held.line)
        self._record(held.verb, held.pages, cells, agents.repeat(span))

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

    def _touch(self, verb: str, access: Access, width: int, unwritten_ok: bool, check: _Check | None = None) -> _Reach:
        """Check and record an access, or only `check` it."""
        addresses, blocks = as_indices(access.addresses), as_indices(access.blocks)
        if not addresses.size:
            return _Reach(addresses, Pages(0, 1), 1, addresses, addresses, addresses)
        check_access(verb, _NAME, self.size, addresses, width, access.align)
        owners = blocks if access.owners is None else as_indices(access.owners)
        offsets, pages = owners * self._history.stride + addresses, self._history.pages(addresses, width)
        cells, span = self._history.cells(offsets, width, pages)
        agents, settled = blocks * self.order.stride + as_indices(access.agents), self.order.settled[owners]
        if span > 1:
            agents, settled = agents.repeat(span), settled.repeat(span)
        reach = _Reach(offsets, pages, span, cells, agents, settled)
        self.order.tick(access.line)
        try:
            self._check_holds(verb, cells)
            (check or self._check_and_record)(verb, reach, unwritten_ok)
        except Fault as fault:
            index = fault.index // span
            offset = int(addresses[index])
            problem = f"{verb} of {width} bytes at offset {offset} of {_NAME}, {fault.problem}"
            raise Fault(fault.kind, problem, index, _NAME, offset) from None
        return reach

    def _hold(self, verb: str, reach: _Reach, width: int, line: int) -> Held:
        np.add.at(self._history[f"{verb} holds"], reach.cells, np.int32(1))
        self._history[f"{verb} lines"][reach.cells] = line
        return Held(verb, reach.offsets, width, reach.pages, reach.agents[:: reach.span], line)

    def _check_holds(self, verb: str, cells: Indices) -> None:
        for other in ("write",) if verb == "read" else ("write", "read"):
            if f"{other} holds" in self._history and (holds := self._history[f"{other} holds"][cells]).any():
                index = int(holds.argmax())
                line = self._history[f"{other} lines"][cells[index]]
                raise Fault("wait", f"before any wait for the asynchronous {other} at line {line}", index)

    def _check_proxy(self, verb: str, reach: _Reach, unwritten_ok: bool) -> None:
        self._check_writes(verb, reach, unwritten_ok)
        written = self._history["write"][reach.cells]
        if (unfenced := self.order.unfenced(self._history["writer"][reach.cells], written, reach.agents)).any():
            index = int(unfenced.argmax())
            problem = f"with no `fence.proxy.async` between it and the write at line {self.order.lines[written[index]]}"
            raise Fault("race", problem, index)

    def _check_writes(self, verb: str, reach: _Reach, unwritten_ok: bool) -> None:
        """Hold an access against the last write of each cell."""
        written = self._history["write"][reach.cells]
        if not unwritten_ok and not written.all():
            raise Fault("uninitialised", "which nothing has written before it", int(written.argmin()))
        if (recent := (written > reach.settled).nonzero()[0]).size:
            self._check_order("write", self._history["writer"][reach.cells[recent]], written[recent], reach, recent)

    def _check_and_record(self, verb: str, reach: _Reach, unwritten_ok: bool) -> None:
        history, cells = self._history, reach.cells
        self._check_writes(verb, reach, unwritten_ok)
        self._record(verb, reach.pages, cells, reach.agents)
        if verb == "write" and (rivals := (history["writer"][cells] != reach.agents).nonzero()[0]).size:
            times = np.full(len(rivals), self.order.now)
            self._check_order("write", history["writer"][cells[rivals]], times, reach, rivals)
        for other in _CONFLICTS[verb]:
            runs = history.logged(other, reach.pages)
            if runs and (recent := (history[other][cells] > reach.settled).nonzero()[0]).size:
                for run in runs:
                    if not (verb == "write" and self._supersede(run)):
                        self._check_log(other, Touches.merged(run), reach, recent)

    def _record(self, verb: str, pages: Pages, cells: Indices, agents: Indices) -> None:
        self._history[verb][cells] = self.order.now
        if verb == "write":
            self._history["writer"][cells] = agents
        else:
            touches = Touches(cells, agents, np.full(len(cells), self.order.now, np.int32))
            self._history.log(verb, pages, touches, self.order.settled)

    def _supersede(self, run: list[Touches]) -> bool:
        """If all came before the write just made, forget touches of its cells: it now stands for them."""
        run[:] = [past := Touches.merged(run)]
        if not (overwritten := self._history["write"][past.cells] == self.order.now).any():
            return True
        gone = past[overwritten]
        if self.order.unordered(gone.agents, gone.times, self._history["writer"][gone.cells]).any():
            return False
        run[:] = [] if overwritten.all() else [past[~overwritten]]
        return True

    def _check_log(self, verb: str, past: Touches, reach: _Reach, recent: Indices) -> None:
        """Hold the `recent` positions of this access against every logged touch of the same cell."""
        recent = recent[reach.cells[recent].argsort(kind="stable")]
        first = reach.cells[recent].searchsorted(past.cells, "left")
        matches = reach.cells[recent].searchsorted(past.cells, "right") - first
        earlier = np.arange(len(matches)).repeat(matches)
        later = recent[np.arange(len(earlier)) + (first - matches.cumsum() + matches)[earlier]]
        self._check_order(verb, past.agents[earlier], past.times[earlier], reach, later)

    def _check_order(self, verb: str, earlier: Indices, times: Array, reach: _Reach, later: Indices) -> None:
        racing = self.order.unordered(earlier, times, reach.agents[later])
        if not racing.any():
            return
        pair = racing.argmax()
        block, agent = divmod(int(earlier[pair]), self.order.stride)
        rival = f"asynchronous {verb}" if block < 0 else f"{verb} by {self._agent} {agent}"
        if block >= 0 and block != reach.agents[later[pair]] // self.order.stride:
            rival += f" of the cluster's block {block % self.order.cluster}"
        problem = f"with no barrier between it and the {rival} at line {self.order.lines[times[pair]]}"
        raise Fault("race", problem, int(later[pair]))

    def _forget_settled(self) -> None:
        if self.order.settled.min() == self.order.now:
            self._history.forget_logs()
