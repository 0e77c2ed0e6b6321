"""The memory requests that a wave has issued and not yet waited for.

The emulator moves data at once. These queues only say when the hardware would be sure to have done so.
"""

from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from kgen.emulator.amdgpu.lds import Write

Counter = Literal["vmcnt", "lgkmcnt"]
# A wave stalls rather than let a counter overflow.
_CAPACITY = {"vmcnt": 63, "lgkmcnt": 15}


class Request(NamedTuple):
    line: int
    registers: int = 0  # A bit for each register that it fills.
    in_order: bool = True
    write: "Write | None" = None  # What it puts in LDS.


class Counters:
    __slots__ = ("awaited", "queues")

    def __init__(self) -> None:
        self.queues: dict[Counter, tuple[Request, ...]] = {"vmcnt": (), "lgkmcnt": ()}
        self.awaited = 0  # The registers of every request.

    def copy(self) -> "Counters":
        twin = Counters()
        twin.queues, twin.awaited = dict(self.queues), self.awaited
        return twin

    def issue(self, counter: Counter, request: Request) -> list[Request]:
        """Returns the requests that must have ended to make room."""
        queue = self.queues[counter]
        if queue or request.registers or request.write:  # At the head of a queue, a store says nothing.
            self.queues[counter] = (*queue, request)
            self.awaited |= request.registers
        return self.wait(counter, _CAPACITY[counter]) if len(queue) >= _CAPACITY[counter] else []

    def wait(self, counter: Counter, left: int) -> list[Request]:
        """End, and return, the requests that are sure to be over when the counter has fallen to `left`."""
        queue = self.queues[counter]
        if not queue:
            return []
        ended: list[Request] = []
        kept: list[Request] = []
        # Those out of order may have overtaken the rest, or may be the very last.
        surplus = sum(request.in_order for request in queue) - left
        for request in queue:
            if left == 0 or (request.in_order and len(ended) < surplus):
                ended.append(request)
            elif kept or request.registers or request.write:
                kept.append(request)
        self.queues[counter] = tuple(kept)
        self.awaited = 0
        for request in self.queues["vmcnt"] + self.queues["lgkmcnt"]:
            self.awaited |= request.registers
        return ended

    def blocking(self, registers: int, behind: Counter | None = None) -> tuple[Counter, Request] | None:
        """A request that fills one of `registers`, other than those that end in order on `behind`."""
        for counter, queue in self.queues.items():
            for request in queue:
                if request.registers & registers and not (counter == behind and request.in_order):
                    return counter, request
        return None
