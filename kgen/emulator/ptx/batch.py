"""Some whole blocks of a launch, which run together: their threads, memories and special registers."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from kgen.device import Dim3, Launch, dim3
from kgen.emulator.faults import Fault, finding
from kgen.emulator.memory import GlobalMemory, PrivateMemory
from kgen.emulator.ptx.symbols import Symbols
from kgen.emulator.shared import SharedMemory
from kgen.emulator.storage import Array, Indices
from kgen.errors import Finding, KgenError, Place
from kgen.listing.ptx_syntax import integer

WARP = 32
# Each block has channels for its mbarriers, which take them in turn by address, and then one for each warpgroup.
MBARRIER_CHANNELS = 64
_CHANNELS = MBARRIER_CHANNELS + 8
State = TypeVar("State")


class Batch:
    """Blocks are counted cluster by cluster, and threads block by block, from 0 in each batch."""

    def __init__(self, symbols: Symbols, launch: Launch, memory: GlobalMemory, cluster: Dim3, blocks: range) -> None:
        self.symbols = symbols
        self.launch = launch
        self.memory = memory
        self.cluster = cluster
        self.cluster_size = math.prod(cluster)
        self.block_size = math.prod(launch.block)
        self.warps_in_block = -(-self.block_size // WARP)
        self.first_block = blocks.start
        self.blocks = len(blocks)
        self.size = self.blocks * self.block_size
        self.everyone = Party(self, np.arange(self.size))
        self.living = self.size
        self.is_alive = np.ones(self.size, bool)
        self.early = np.full(self.size, launch.overlaps)  # The threads that an earlier launch may still run beside.
        self.has_early_threads = launch.overlaps
        self.signals_early = False  # Whether such a thread has let the next launch start.
        self.local = PrivateMemory(self.size, 0)
        self.final_checks: list[Callable[[], None]] = []
        self._survivors: Party | None = self.everyone
        self._states: dict[Callable[[Batch], Any], Any] = {}

    @cached_property
    def shared(self) -> SharedMemory:
        size = self.symbols.shared_bytes + self.launch.shared_bytes
        channels = self.cluster_size * _CHANNELS if self.symbols.has_asynchronous_units else 0
        return SharedMemory(self.blocks, size, self.block_size, warp=WARP, cluster=self.cluster_size, channels=channels)

    def channel(self, blocks: Array | int, number: Array | int) -> Array:
        return np.asarray(blocks % self.cluster_size * _CHANNELS + number)

    @cached_property
    def parameters(self) -> Array:
        block = bytearray()
        for parameter, argument in zip(self.symbols.kernel.parameters, self.launch.arguments, strict=True):
            block += bytes(parameter.offset - len(block)) + argument
        return np.frombuffer(block, np.uint8)

    def state(self, make: Callable[["Batch"], State]) -> State:
        """What a family of instructions keeps for each batch, made on first use."""
        if make not in self._states:
            self._states[make] = make(self)
        state: State = self._states[make]
        return state

    @property
    def survivors(self) -> "Party":
        self._survivors = self._survivors or Party(self, np.flatnonzero(self.is_alive))
        return self._survivors

    def retire(self, ids: Indices) -> None:
        self.is_alive[ids] = False
        self.living -= len(ids)
        self._survivors = None

    def wait_for_earlier_grids(self, party: "Party") -> None:
        self.early[party.ids] = False
        self.has_early_threads = bool(self.early.any())

    def let_later_grids_start(self, party: "Party") -> None:
        self.signals_early |= bool(self.early[party.ids].any())

    @property
    def clusters_in_grid(self) -> list[int]:
        return [blocks // size for blocks, size in zip(self.launch.grid, self.cluster, strict=True)]

    def cluster_number(self) -> Indices:
        return (self.everyone.blocks + self.first_block) // self.cluster_size

    def rank(self) -> Indices:
        return self.everyone.blocks % self.cluster_size

    def block_index(self, axis: int) -> Indices:
        corner = _coordinate(self.cluster_number(), self.clusters_in_grid, axis) * self.cluster[axis]
        return corner + _coordinate(self.rank(), self.cluster, axis) if self.cluster_size > 1 else corner

    def finding(self, kind: str, problem: str, line: int, thread_id: int | np.integer[Any]) -> Finding:
        x, y, z = (int(self.block_index(axis)[thread_id]) for axis in range(3))
        block = x + self.launch.grid[0] * (y + self.launch.grid[1] * z)
        thread = int(thread_id) % self.block_size
        return finding(kind, problem, self.symbols.listing, self.launch, line=line, block=block, thread=thread)


class Party:
    """Some threads of a batch, and where each one stands. Warps are counted across the batch."""

    def __init__(self, batch: Batch, ids: Indices) -> None:
        self.batch = batch
        self.ids = ids

    @cached_property
    def blocks(self) -> Indices:
        return self.ids // self.batch.block_size

    @cached_property
    def threads(self) -> Indices:
        """Within the block."""
        return self.ids - self.blocks * self.batch.block_size

    @cached_property
    def threads_by_block(self) -> Indices:
        return np.bincount(self.blocks, minlength=self.batch.blocks)

    @cached_property
    def warps(self) -> Indices:
        return self.blocks * self.batch.warps_in_block + self.threads // WARP

    @cached_property
    def distinct_warps(self) -> Indices:
        return np.bincount(self.warps).nonzero()[0]

    @cached_property
    def lanes(self) -> Indices:
        return self.threads & WARP - 1

    @cached_property
    def lane_bits(self) -> Indices:
        return 1 << self.lanes

    @cached_property
    def lanes_by_warp(self) -> Indices:
        """For each warp of the batch, a mask of the lanes that are in this party."""
        return self.ballot(self.lane_bits)

    @cached_property
    def is_whole_warps(self) -> bool:
        """Whether each 32 threads in a row are one warp's lanes, in order."""
        if len(self.ids) % WARP or self.batch.block_size % WARP:
            return False
        by_warp = self.ids.reshape(-1, WARP)
        return bool((by_warp == (by_warp[:, :1] & -WARP) + np.arange(WARP)).all())

    def some(self, positions: Array) -> "Party":
        return Party(self.batch, self.ids[positions])

    def global_memory(self) -> GlobalMemory:
        if self.batch.has_early_threads and (early := self.batch.early[self.ids]).any():
            problem = "access to global memory before `griddepcontrol.wait`, in a launch that overlaps the one ahead"
            raise Fault("wait", problem, int(early.argmax()))
        return self.batch.memory

    def fills(self, size: int) -> Array:
        """Whether the party has all of each thread's run of `size` threads: its warp, or its warpgroup."""
        if (
            self.is_whole_warps
            if size == WARP
            else len(self.ids) == self.batch.size and not self.batch.block_size % size
        ):
            return np.ones(1, bool)
        runs = self.ids - self.threads % size
        return np.asarray(np.bincount(runs)[runs] == size)

    def ballot(self, bits: Array) -> Indices:
        """For each warp of the batch, the sum of its threads' `bits`."""
        warps = self.batch.blocks * self.batch.warps_in_block
        return np.bincount(self.warps, bits, warps).astype(np.int64)

    def spread(self, values: Array) -> Array:
        """A value for each thread, from what may be one value for all."""
        return values if len(values) == len(self.ids) else values.repeat(len(self.ids), axis=0)


def cluster_shape(symbols: Symbols, launch: Launch) -> Dim3:
    """The blocks in a cluster. Raises `KgenError` where a driver would refuse the launch's shape."""
    kernel = symbols.kernel

    def required(directive: str, default: Dim3) -> Dim3:
        written = kernel.directives.get(directive)
        return dim3(map(integer, written.split(","))) if written else default

    place = Place(symbols.listing.source, kernel.line)
    if (block := required(".reqntid", launch.block)) != tuple(launch.block):
        raise KgenError(f"`{kernel.name}` cannot run in blocks of {launch.block}", place, f"use {block}")
    cluster = required(".reqnctapercluster", (1, 1, 1))
    if any(size < 1 or blocks % size for blocks, size in zip(launch.grid, cluster, strict=True)):
        problem = f"the grid {launch.grid} is no whole number of `{kernel.name}`'s clusters"
        raise KgenError(problem, place, f"use a multiple of {cluster}")
    return cluster


def _coordinate(index: Indices, extent: Dim3 | list[int], axis: int) -> Indices:
    return index // math.prod(extent[:axis]) % extent[axis]


_VECTORS: dict[str, Callable[[Batch, int], Indices | int]] = {
    "%tid": lambda batch, axis: _coordinate(batch.everyone.threads, batch.launch.block, axis),
    "%ntid": lambda batch, axis: batch.launch.block[axis],
    "%ctaid": Batch.block_index,
    "%nctaid": lambda batch, axis: batch.launch.grid[axis],
    "%clusterid": lambda batch, axis: _coordinate(batch.cluster_number(), batch.clusters_in_grid, axis),
    "%nclusterid": lambda batch, axis: batch.clusters_in_grid[axis],
    "%cluster_ctaid": lambda batch, axis: _coordinate(batch.rank(), batch.cluster, axis),
    "%cluster_nctaid": lambda batch, axis: batch.cluster[axis],
}
_SCALARS: dict[str, Callable[[Batch], Indices | int]] = {
    "%laneid": lambda batch: batch.everyone.lanes,
    "%warpid": lambda batch: batch.everyone.threads // WARP,
    "%lanemask_eq": lambda batch: batch.everyone.lane_bits,
    "%lanemask_lt": lambda batch: batch.everyone.lane_bits - 1,
    "%lanemask_le": lambda batch: 2 * batch.everyone.lane_bits - 1,
    "%lanemask_ge": lambda batch: -batch.everyone.lane_bits,
    "%lanemask_gt": lambda batch: -2 * batch.everyone.lane_bits,
    "%cluster_ctarank": Batch.rank,
    "%cluster_nctarank": lambda batch: batch.cluster_size,
    "%is_explicit_cluster": lambda batch: ".reqnctapercluster" in batch.symbols.kernel.directives,
    "%dynamic_smem_size": lambda batch: batch.launch.shared_bytes,
    "WARP_SZ": lambda batch: WARP,
}
SPECIAL_REGISTERS = {*_SCALARS, *(f"{name}.{axis}" for name in _VECTORS for axis in "xyz")}


def special_register(batch: Batch, name: str) -> Array:
    base, _, axis = name.partition(".")
    value = _VECTORS[base](batch, "xyz".index(axis)) if axis else _SCALARS[name](batch)
    return np.atleast_1d(value).astype(np.uint32)
