"""Runs a batch: divergence, reconvergence, calls, and waiting at barriers and warp-wide instructions.

Threads that stand at the same position run together, and the earliest position runs first. Threads that
must wait for others are parked until nobody else can run. If none of them can go on then, it is a finding.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from kgen.emulator.ptx.actions import Call, Exit, Jump, Meeting, Pause, Return
from kgen.emulator.ptx.batch import SPECIAL_REGISTERS, Batch, Party, special_register
from kgen.emulator.ptx.program import Program, Routine, Segment
from kgen.emulator.ptx.symbols import FRAME_ALIGNMENT
from kgen.emulator.ptx.threads import Threads
from kgen.emulator.storage import Array, Indices
from kgen.errors import Finding
from kgen.listing.model import align_up

_DEEPEST_CALL = 256
_LARGEST_STACK = 512 * 1024  # For each thread, as on a GPU.
_MOST_TIME_OUTS = 200  # In a row, with no wait satisfied, before it is taken for a deadlock.

# The segment and callee of each call on the way, and then the segment in the innermost routine.
Position = tuple[int, ...]


class Frame:
    """A routine as reached by one chain of calls, with registers for every thread of the batch."""

    def __init__(self, routine: Routine, batch: Batch, path: Position = (), caller: "Frame | None" = None) -> None:
        self.routine = routine
        self.path = path
        self.caller = caller
        base = align_up(caller.end, FRAME_ALIGNMENT) if caller else 0
        self.end: int = base + routine.frame_bytes
        if self.end > _LARGEST_STACK:
            problem = f"`{routine.scope.function.name}` needs more than {_LARGEST_STACK} bytes of local memory"
            raise batch.finding("out of bounds", problem, routine.scope.function.line, 0)
        batch.local.reserve(self.end)
        scope = routine.scope

        def first_value(name: str) -> Array:
            if type_ := scope.registers.get(name):
                return ~np.zeros(1, bool if type_.name == "pred" else type_.raw.dtype)
            if name in SPECIAL_REGISTERS:
                return special_register(batch, name)
            symbol = scope.names[name]
            address = scope.symbols.address(symbol, batch.memory) + (base if symbol.space == "local" else 0)
            return np.array([address], np.uint64)

        self.registers = Threads(batch.everyone, first_value)


class Group(NamedTuple):
    frame: Frame
    pc: int
    ids: Indices

    @property
    def segment(self) -> Segment:
        return self.frame.routine.segments[self.pc]

    @property
    def meeting(self) -> Meeting:
        meeting = self.segment.control
        assert isinstance(meeting, Meeting)
        return meeting


class Queue(dict[Position, Group]):
    def add(self, frame: Frame, pc: int, ids: Indices) -> None:
        position = (*frame.path, pc)
        if position in self:
            ids = np.concatenate([self[position].ids, ids])
            ids.sort(kind="stable")
        self[position] = Group(frame, pc, ids)


class Scheduler:
    def __init__(self, program: Program, batch: Batch, step_limit: int) -> None:
        self.program = program
        self.batch = batch
        self.step_limit = step_limit
        self.executed = np.zeros(batch.size, np.int64)
        self.frames: dict[Position, Frame] = {}
        self.runnable, self.parked, self.paused = Queue(), Queue(), Queue()

    def run(self) -> None:
        self.send(Frame(self.program.entry, self.batch), 0, self.batch.everyone.ids)
        time_outs = 0
        while self.batch.living:
            if self.runnable:
                self.advance(*self.runnable.pop(min(self.runnable)))
                continue
            if self.hold_meetings():
                time_outs = 0
            elif (self.paused or time_outs < _MOST_TIME_OUTS) and self.time_out():
                time_outs += 1
            elif not self.paused:
                raise self.deadlock()
            while self.paused:
                self.send(*self.paused.popitem()[1])
        for check in self.batch.final_checks:
            check()

    def send(self, frame: Frame, pc: int, ids: Indices) -> None:
        if frame.routine.segments[pc].only_exits:
            self.batch.retire(ids)
        elif len(ids):
            self.runnable.add(frame, pc, ids)

    def advance(self, frame: Frame, pc: int, ids: Indices) -> None:
        """Run these threads until they part, wait, or pass others."""
        threads = frame.registers.select(ids)
        segments = frame.routine.segments
        rival = min(self.runnable, default=None)
        allowance, spent = self.step_limit - int(self.executed[ids].max()), 0
        while True:
            segment = segments[pc]
            spent += segment.instructions
            if spent > allowance:
                problem = f"the kernel has not ended after {self.step_limit} instructions"
                raise self.batch.finding("step limit", problem, segment.line, ids[self.executed[ids].argmax()])
            for step in segment.steps:
                step(threads)
            following = self.go_on_together(segment, threads)
            if following is None or (rival and (*frame.path, following) >= rival):
                break
            pc = following
        self.executed[ids] += spent
        threads.commit(segment.live)
        if following is not None:
            self.send(frame, following, ids)
            return
        if segment.guard:
            taken = threads.party.spread(segment.guard(threads))
            self.send(frame, segment.next, ids[~taken])
            ids = ids[taken]
        self.transfer(Group(frame, pc, ids))

    def go_on_together(self, segment: Segment, threads: Threads) -> int | None:
        """The next segment, if these threads can all go there now."""
        control = segment.control
        if control is None:
            return segment.next
        if segment.guard:
            taken = segment.guard(threads)
            if not (count := np.count_nonzero(taken)):
                return segment.next
            if count < len(taken):
                return None
        if isinstance(control, Jump) and not control.index:
            return segment.targets[0]
        if isinstance(control, Meeting):
            inputs = [read(threads) for read in control.inputs]
            if control.ready(threads.party, *inputs).all():
                for write, values in zip(control.outputs, control.act(threads.party, *inputs), strict=True):
                    write(threads, values)
                return segment.next
        return None

    def transfer(self, group: Group) -> None:
        frame, pc, ids = group
        segment = group.segment
        match segment.control:
            case Jump(index=None):
                self.send(frame, segment.targets[0], ids)
            case Jump(index=read) if read:
                indices = np.broadcast_to(read(frame.registers.select(ids)), ids.shape)
                if indices.max() >= len(segment.targets):
                    problem = f"branch to entry {indices.max()} of a table of {len(segment.targets)}"
                    raise self.batch.finding("out of bounds", problem, segment.line, ids[indices.argmax()])
                for index in np.unique(indices):
                    self.send(frame, segment.targets[index], ids[indices == index])
            case Exit():
                self.batch.retire(ids)
            case Pause():
                self.paused.add(frame, segment.next, ids)
            case Meeting(kind=kind):
                if kind is None:
                    self.check_nobody_is_past(group)
                self.parked.add(frame, pc, ids)
            case Call() as call:
                addresses = np.broadcast_to(call.address(frame.registers.select(ids)), ids.shape)
                for address in np.unique(addresses).tolist():
                    self.enter(Group(frame, pc, ids[addresses == address]), call, address)
            case Return(results):
                assert frame.caller
                site = frame.caller.routine.segments[frame.path[-2]]
                assert isinstance(site.control, Call)
                callee, caller = frame.registers.select(ids), frame.caller.registers.select(ids)
                for write, read in zip(site.control.results, results, strict=False):
                    write(caller, read(callee))
                caller.commit(site.live)
                self.send(frame.caller, site.next, ids)

    def enter(self, group: Group, call: Call, address: int) -> None:
        frame, pc, ids = group
        path = (*frame.path, pc, address)
        name = self.program.symbols.function_at.get(address)
        if not name or len(path) > 2 * _DEEPEST_CALL:
            problem = f"calls nested {_DEEPEST_CALL} deep" if name else f"call of {address:#x}, which is no function"
            raise self.batch.finding("out of bounds", problem, group.segment.line, ids[0])
        if path not in self.frames:
            self.frames[path] = Frame(self.program.routine(name), self.batch, path, frame)
        entered = self.frames[path]
        caller, callee = frame.registers.select(ids), entered.registers.select(ids)
        for write, read in zip(entered.routine.parameters, call.arguments, strict=False):
            write(callee, read(caller))
        callee.commit(entered.routine.scope.registers)
        self.send(entered, 0, ids)

    def hold_meetings(self) -> bool:
        """Let the parked threads go on that can, and say whether there were any."""
        kinds: dict[object, list[Group]] = defaultdict(list)
        for position, group in self.parked.items():
            kinds[group.meeting.kind or position].append(group)
        self.parked = Queue()
        return sum(self.hold(groups) for groups in kinds.values()) > 0

    def time_out(self) -> bool:
        impatient = [position for position, group in self.parked.items() if group.meeting.times_out]
        for position in impatient:
            self.hold([self.parked.pop(position)], ready_or_not=True)
        return bool(impatient)

    def hold(self, groups: list[Group], ready_or_not: bool = False) -> bool:
        meeting = groups[0].meeting
        party = Party(self.batch, np.concatenate([group.ids for group in groups]))
        inputs = [np.concatenate(parts) for parts in zip(*map(_inputs, groups), strict=True)]
        ready = party.spread(meeting.ready(party, *inputs)) | ready_or_not
        leaving = party.some(ready)
        outputs = meeting.act(leaving, *(values[ready] for values in inputs)) if ready.any() else ()
        start = done = 0
        for group in groups:
            goes = ready[start : start + len(group.ids)]
            count = np.count_nonzero(goes)
            if count < len(goes):
                self.parked.add(group.frame, group.pc, group.ids[~goes])
            if count:
                threads = group.frame.registers.select(group.ids[goes])
                for write, values in zip(group.meeting.outputs, outputs, strict=True):
                    write(threads, leaving.spread(values)[done : done + count])
                threads.commit(group.segment.live)
                self.send(group.frame, group.segment.next, group.ids[goes])
            start, done = start + len(goes), done + int(count)
        return done > 0

    def check_nobody_is_past(self, waiting: Group) -> None:
        """Threads may exit instead of coming to a block's barrier, but not skip it and carry on beyond."""
        origin = (*waiting.frame.path, waiting.pc)
        for frame, pc, ids in self.runnable.values():
            depth = len(frame.path)
            if origin[:depth] != frame.path or len(origin) <= depth:
                continue
            skipping = ids[np.isin(ids // self.batch.block_size, waiting.ids // self.batch.block_size)]
            if len(skipping) and frame.routine.lies_past(pc, origin[depth]):
                problem = "this thread goes past a barrier at which others of its block wait"
                raise self.batch.finding("barrier", problem, waiting.segment.line, skipping[0])

    def deadlock(self) -> Finding:
        first, *others = (self.parked[position] for position in sorted(self.parked))
        problem = f"this thread waits in vain for {first.meeting.awaited}"
        if lines := sorted({group.segment.line for group in others}):
            problem += f", while others wait at line {', '.join(map(str, lines))}"
        return self.batch.finding("barrier", problem, first.segment.line, first.ids[0])


def _inputs(group: Group) -> list[Array]:
    threads = group.frame.registers.select(group.ids)
    return [threads.party.spread(read(threads)) for read in group.meeting.inputs]
