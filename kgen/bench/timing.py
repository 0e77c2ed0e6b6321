"""How anything is timed. `docs/bench.md` gives the reasons."""

import math
import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

ROTATED_BYTES = 200e6  # Four times the H100's L2 cache.
MAX_SETS = 16
CALLS = 16
BUDGET_MS = 40
_MAX_REPLAYS = 41
_SLOW_MICROSECONDS = 2000  # Beside this, neither the cache nor the start of a replay counts.


class Clock(Protocol):
    stream: int

    def recording(self, work: Callable[[], object]) -> AbstractContextManager[Callable[[], float]]:
        """Gives a function that replays what `work` put on the stream, and returns the microseconds that took."""


def set_count(set_bytes: float) -> int:
    """Enough sets of arrays that a large case never finds its data in the cache."""
    return max(1, min(MAX_SETS, math.ceil(ROTATED_BYTES / max(set_bytes, 1))))


def time_calls(
    clock: Clock,
    call: Callable[[int], object],
    sets: int,
    restore: Callable[[], None] = lambda: None,
    calls: int = CALLS,
    budget_ms: float = BUDGET_MS,
) -> float:
    """The median microseconds of `call(set)`, going round the sets. `restore` comes before each replay, untimed."""

    def median(count: int, budget_ms: float, least: int) -> float:
        with clock.recording(lambda: [call(index % sets) for index in range(count)]) as replay:

            def restored() -> float:
                restore()
                return replay()

            first = restored()
            replays = max(least, min(_MAX_REPLAYS, int(1000 * budget_ms / first)))
            return statistics.median([restored() for _ in range(replays)] or [first]) / count

    call(0)  # Whatever a first call compiles or allocates is not recorded.
    # Slow twice, since another process may have held up one replay.
    if median(1, 0, least=0) > _SLOW_MICROSECONDS and (alone := median(1, budget_ms, least=1)) > _SLOW_MICROSECONDS:
        return alone
    return median(sets * math.ceil(calls / sets), budget_ms, least=3)
