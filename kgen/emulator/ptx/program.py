"""A kernel and its callees, decoded into segments that the scheduler runs."""

import re
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from kgen.emulator.ptx import instructions
from kgen.emulator.ptx.actions import Control, Exit, Pause
from kgen.emulator.ptx.busy import watch
from kgen.emulator.ptx.datatypes import PRED, TYPES
from kgen.emulator.ptx.decoder import Decoder, Scope, decode
from kgen.emulator.ptx.flow import Block, basic_blocks, find_live_registers, in_running_order, reach
from kgen.emulator.ptx.fusing import fuse
from kgen.emulator.ptx.symbols import Symbols
from kgen.emulator.ptx.threads import Reader, Step, Threads
from kgen.emulator.ptx.unfenced import require_fences
from kgen.listing.model import Instruction, Label, Listing
from kgen.listing.ptx import PtxKernel, reachable

# Instructions with which a loop can wait for another thread.
_POLLING = re.compile(r"atom\.|ld\.(.+\.)?(volatile|acquire|relaxed)\.")
# Dead registers are dropped in lots of this many, so that their memory is used again while it is cached.
_DEAD_REGISTERS_KEPT = 48


@dataclass(slots=True)
class Segment:
    """Steps, and then at most one control. Threads for which `guard` is false skip the control."""

    block: Block
    line: int
    live: frozenset[str]  # The registers that matter once the steps are done.
    control: Control | None = None
    guard: Reader | None = None
    steps: list[Step] = field(default_factory=list)
    instructions: int = 0
    targets: list[int] = field(default_factory=list)
    next: int = -1
    only_exits: bool = False


class Routine:
    """A kernel or a device function. Its segments are in running order."""

    def __init__(self, function: PtxKernel, symbols: Symbols) -> None:
        names, self.frame_bytes = symbols.seen_by(function)
        registers = {name: TYPES[type_] for name, type_ in function.registers.items() if type_ in TYPES}
        self.scope = Scope(symbols, function, names, registers | {instructions.CARRY: PRED})
        end = Instruction("ret", (), function.body[-1].line if function.body else function.line)
        blocks = basic_blocks(
            [each if isinstance(each, Label) else decode(each, self.scope) for each in (*function.body, end)]
        )
        find_live_registers(blocks)
        for block in blocks:
            fuse(block, self.scope)
        require_fences(blocks)
        watch(blocks, self.scope)
        self.segments = self._link(in_running_order(blocks))
        formal = () if function is symbols.kernel else function.parameters
        self.parameters = [instructions.bytes_target(Decoder(end, self.scope), each.name) for each in formal]

    def lies_past(self, pc: int, origin: int) -> bool:
        """Whether every way from `origin` to the routine's end leads through `pc`, and none leads back."""
        block, start = self.segments[pc].block, self.segments[origin].block
        if start in reach(block.successors):
            return False
        if block is start:
            return pc > origin
        return all(each.next or each.targets for each in reach([start], avoiding=block))

    def _link(self, blocks: list[Block]) -> list[Segment]:
        segments: list[Segment] = []
        starts, ends = {}, {}
        for block in blocks:
            starts[block] = len(segments)
            segments += self._latch(block) if block.loop else _split(block, self.scope.function.line)
            ends[block] = len(segments) - 1
        for pc, segment in enumerate(segments):
            segment.next = pc + 1
        for block in blocks:
            last = segments[ends[block]]
            last.targets = [starts[target] for target in block.targets]
            last.next = starts[block.next] if block.next else -1
        for segment in reversed(segments):
            if not segment.steps and not segment.guard:
                follows_on = not segment.control and segments[segment.next].only_exits
                segment.only_exits = follows_on or isinstance(segment.control, Exit)
        return segments

    def _latch(self, latch: Block) -> list[Segment]:
        body = [statement.instruction for block in latch.loop for statement in block.body]
        functions = self.scope.symbols.listing.functions
        called = {name for each in body if each.opcode.startswith("call") for name in each.operands}
        callees = [each for name in called & functions.keys() for each in reachable(functions[name], functions)]
        executed = [*body, *(each for callee in callees for each in callee.instructions)]
        polls = any(_POLLING.match(each.opcode) for each in executed)
        line = max((each.line for each in body), default=self.scope.function.line)
        return [Segment(latch, line, frozenset(latch.loop[0].live_in), Pause() if polls else None)]


def _split(block: Block, line: int) -> list[Segment]:
    live = set(block.live_out)
    annotated = []
    for statement in reversed(block.body):
        has_control = not all(map(callable, statement.actions))
        needed = frozenset(live | statement.reads) if has_control else frozenset()
        annotated.append((statement, needed, (statement.reads | statement.writes) - live))
        live -= statement.writes
        live |= statement.reads

    live_out = frozenset(block.live_out)
    segments = [Segment(block, line, live_out)]
    dead: set[str] = set()
    for statement, needed, dying in reversed(annotated):
        segments[-1].instructions += 1
        segments[-1].line = statement.instruction.line

        for action in statement.actions:
            segment = segments[-1]
            if callable(action):
                segment.steps.append(_guarded(action, statement.guard, statement.writes))
            else:
                segment.control, segment.guard, segment.live = action, statement.guard, needed
                segments.append(Segment(block, segment.line, live_out))
        dead -= statement.writes
        dead |= dying
        if len(dead) >= _DEAD_REGISTERS_KEPT and not needed:
            segments[-1].steps.append(partial(_forget, dead))
            dead = set()
    if len(segments) > 1 and not segments[-1].instructions and not segments[-1].steps:
        segments.pop()
    return segments


def _guarded(step: Step, guard: Reader | None, writes: set[str]) -> Step:
    if not guard:
        return step

    def run(threads: Threads) -> None:
        mask = guard(threads)
        if (count := np.count_nonzero(mask)) == len(mask):
            step(threads)
        elif count:
            chosen = threads.select(mask.nonzero()[0])
            step(chosen)
            chosen.commit(writes)

    return run


def _forget(names: set[str], threads: Threads) -> None:
    for name in names:
        threads.pop(name, None)


class Program:
    def __init__(self, listing: Listing, entry: str) -> None:
        functions = reachable(listing.kernels[entry], listing.functions)
        self.symbols = Symbols(listing, functions[0])
        # Decoding them all now refuses an instruction that is not modelled whether or not it would run.
        self._routines = {function.name: Routine(function, self.symbols) for function in functions}
        self.entry = self._routines[entry]

    def routine(self, name: str) -> Routine:
        if name not in self._routines:  # Named only in a table of pointers.
            function = reachable(self.symbols.listing.functions[name], {})[0]
            self._routines[name] = Routine(function, self.symbols)
        return self._routines[name]
