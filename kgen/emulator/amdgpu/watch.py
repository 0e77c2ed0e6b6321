"""What a caller may ask of a run beyond its results: to count its work, and to let known faults pass."""

from dataclasses import dataclass, field
from typing import Literal

# "race" is the finding of that name. "over-read" is a vector read past a buffer's end, which then gives NaN.
Excuse = Literal["race", "over-read"]


@dataclass
class Work:
    instructions: int = 0  # Each counts once for each wave that runs it.
    global_bytes: int = 0  # Read or written by vector instructions, for each active lane.
    lds_bytes: int = 0


@dataclass(frozen=True)
class Watch:
    excused: frozenset[Excuse] = frozenset()
    work: Work = field(default_factory=Work)
