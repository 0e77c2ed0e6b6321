"""What an instruction decodes to: steps that threads take alone, and controls that need the scheduler."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kgen.emulator.ptx.threads import Reader, Step, Writer
from kgen.emulator.storage import Array
from kgen.listing.model import Instruction


@dataclass(frozen=True)
class Jump:
    labels: Sequence[str]
    index: Reader | None = None  # Which of several labels.


@dataclass(frozen=True)
class Exit:
    pass


@dataclass(frozen=True)
class Call:
    """Arguments and results travel as bytes, of shape (threads, size)."""

    address: Reader
    arguments: Sequence[Reader]
    results: Sequence[Writer]


@dataclass(frozen=True)
class Return:
    results: Sequence[Reader]


@dataclass(frozen=True)
class Pause:
    """The end of one turn of a loop that polls memory, where other threads get to run."""


@dataclass(frozen=True)
class Meeting:
    """An instruction at which threads wait for others.

    `ready(party, *inputs)` says which of the waiting threads may go on, and `act(party, *inputs)` gives
    the outputs for those. Threads at different instructions meet if these are of the same `kind`. With no
    kind, all threads of a block must come to this very instruction.
    """

    kind: str | None
    inputs: Sequence[Reader]
    ready: Callable[..., Array]
    act: Callable[..., Sequence[Array]]
    outputs: Sequence[Writer]
    awaited: str  # For the report of a deadlock: "all living threads of the block".
    times_out: bool = False  # When nobody else can run, threads go on though they are not ready.


Control = Jump | Exit | Call | Return | Pause | Meeting
Action = Step | Control


@dataclass(slots=True)
class Decoded:
    instruction: Instruction
    actions: Sequence[Action]
    guard: Reader | None
    reads: set[str]  # A guarded instruction also reads what it writes, since it may leave that as it was.
    writes: set[str]
