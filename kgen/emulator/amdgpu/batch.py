"""Runs a batch of blocks to its end.

Waves at the same instruction run it together. A branch may part them. The group that is furthest behind
then runs first, so that it catches up with the others and joins them again.
"""

import math
from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from kgen.device import Launch
from kgen.emulator.amdgpu.attendance import Attendance
from kgen.emulator.amdgpu.chips import Unmodelled
from kgen.emulator.amdgpu.control import END
from kgen.emulator.amdgpu.lanes import WAVE
from kgen.emulator.amdgpu.lds import Lds
from kgen.emulator.amdgpu.program import Program
from kgen.emulator.amdgpu.spaces import Global, Scratch, Spaces
from kgen.emulator.amdgpu.startup import Dispatch
from kgen.emulator.amdgpu.symbols import Symbols
from kgen.emulator.amdgpu.watch import Watch
from kgen.emulator.amdgpu.waves import Waves
from kgen.emulator.faults import Fault, finding
from kgen.emulator.memory import GlobalMemory, PrivateMemory
from kgen.emulator.storage import Array
from kgen.errors import Finding

# After this many instructions a group lets the others run, in case it is spinning until they do.
_TURN = 20_000


class Batch:
    def __init__(
        self,
        program: Program,
        launch: Launch,
        dispatch: Dispatch,
        memory: GlobalMemory,
        blocks: range,
        limit: int,
        watch: Watch,
    ) -> None:
        self._program = program
        self._launch = launch
        self._blocks = blocks
        self._limit = limit
        self._work = watch.work
        self._width = width = dispatch.waves_per_block
        count = len(blocks)
        self._attendance = Attendance(count, width) if program.has_barriers else None
        self._spaces = Spaces(
            Global(memory, program.alignment, self._attendance, watch),
            Lds(count, dispatch.lds_bytes, width, program.alignment, program.atomic_reads, watch),
            Scratch(PrivateMemory(count * width * WAVE, dispatch.scratch_bytes, "scratch"), program.alignment),
            Symbols(program.listing, program.labels, memory).address_of,
        )
        self.executed = np.zeros(count * width, np.int64)  # Instructions, by wave.
        self._clock = 0  # Instructions of all groups.
        # Each group is kept with the number of its next instruction.
        self._ready: defaultdict[int, list[Waves]] = defaultdict(list)
        self._resting: list[tuple[int, Waves]] = []  # They have had their turn.
        self._waiting: list[tuple[int, Waves]] = []  # At a barrier.
        self._ready[program.entry].append(dispatch.start(self._spaces, blocks))

    def run(self) -> None:
        while self._ready:
            position = min(self._ready)
            for waves in _joined(self._ready.pop(position)):
                try:
                    self._advance(waves, position)
                except Fault as fault:
                    raise self._finding(fault.kind, fault.problem, waves.line, fault.index) from None
                except Unmodelled as what:
                    raise self._program.refusal(waves.line, str(what)) from None
            if not self._ready:
                self._open_barriers()
                while self._resting:
                    position, waves = self._resting.pop()
                    self._ready[position].append(waves)
        if self._attendance and (absentee := self._attendance.absentee()):
            thread, line = absentee
            raise self._finding("barrier", "this thread goes round a barrier at which others wait", line, thread)

    def _advance(self, waves: Waves, position: int) -> None:
        """Run one basic block, and queue the waves wherever it sends them."""
        block = self._program.block(position, waves.mode)
        counters = waves.counters
        for line, registers, step in block.steps:
            waves.line = line
            if registers & counters.awaited:
                waves.check_ready(registers)
            step(waves)

        self._clock += len(block.steps)
        self.executed[waves.ids] += len(block.steps)
        self._work.instructions += len(block.steps) * len(waves.ids)
        if self._clock > self._limit and (late := self.executed[waves.ids] > self._limit).any():
            raise waves.part(late).fault("step limit", f"still running after {self._limit:,} instructions")
        for target, group in _parted(waves, block.jump(waves)):
            if block.barrier:
                self._waiting.append((target, group))
            elif target == END:
                continue
            elif self._clock % _TURN < len(block.steps):
                self._resting.append((target, group))
            else:
                self._ready[target].append(group)

    def _open_barriers(self) -> None:
        """No group is ready, so a block is complete unless one of its waves is resting."""
        if not self._waiting:
            return
        lines: Array = np.zeros(len(self.executed), np.int64)  # Of the barrier at which each wave waits.
        for _, waves in self._waiting:
            lines[waves.ids] = waves.line
        lines = lines.reshape(-1, self._width)
        complete = np.asarray(lines.any(axis=1))
        for _, waves in self._resting:
            complete[waves.ids // self._width] = False
        if len(self._waiting) > 1:
            self._check_same_barrier(lines * complete[:, None])
        self._spaces.lds.barrier(np.flatnonzero(complete))

        waiting, self._waiting = self._waiting, []
        for position, waves in waiting:
            for passes, group in _parted(waves, complete[waves.ids // self._width]):
                if passes:
                    self._pass_barrier(group)
                    self._ready[position].append(group)
                else:
                    self._waiting.append((position, group))

    def _check_same_barrier(self, lines: Array) -> None:
        last = lines.max(axis=1, keepdims=True)
        if (apart := (lines != 0) & (lines != last)).any():
            wave = int(apart.argmax())
            problem = f"other waves of the block wait at the barrier at line {last[wave // self._width, 0]}"
            raise self._finding("barrier", problem, int(lines.flat[wave]), wave * WAVE)

    def _pass_barrier(self, waves: Waves) -> None:
        if self._attendance:
            self._attendance.barrier(waves.active, waves.line)
        for request in waves.counters.queues["lgkmcnt"]:
            if request.write:
                self._spaces.lds.miss_barrier(request.write, waves.ids)

    def _finding(self, kind: str, problem: str, line: int, thread: int) -> Finding:
        block, thread = divmod(thread, self._width * WAVE)
        # A kernel can switch on lanes past the end of its block.
        thread = min(thread, math.prod(self._launch.block) - 1)
        listing = self._program.listing
        return finding(kind, problem, listing, self._launch, line=line, block=self._blocks[block], thread=thread)


def _joined(groups: list[Waves]) -> list[Waves]:
    if len(groups) == 1:
        return groups
    alike: defaultdict[Hashable, list[Waves]] = defaultdict(list)
    for waves in groups:
        alike[waves.mode, *waves.counters.queues.values()].append(waves)
    return [Waves.joined(same) for same in alike.values()]


def _parted(waves: Waves, choices: int | Array) -> list[tuple[int, Waves]]:
    """A group for each choice that the waves make."""
    if isinstance(choices, int):
        return [(choices, waves)]
    distinct = sorted(set(choices.tolist()))
    return [(choice, waves if len(distinct) == 1 else waves.part(choices == choice)) for choice in distinct]
