"""Finds barriers that some living threads went round.

The hardware counts waves, and neither a lane that is switched off nor a wave that has ended holds a barrier
up. So a thread that skips one looks like a thread that has returned, until it does more work. The sign of
it is that two threads of a block end with the same store, having passed different numbers of barriers.
"""

import numpy as np

from kgen.emulator.amdgpu.lanes import WAVE, Lanes
from kgen.emulator.storage import Indices


class Attendance:
    def __init__(self, blocks: int, waves_per_block: int) -> None:
        self._threads_per_block = waves_per_block * WAVE
        self._passed = np.zeros(blocks * self._threads_per_block, np.int64)
        self._last_barrier = np.zeros_like(self._passed)
        self._last_store = np.zeros_like(self._passed)  # Its line, if it came after the last barrier.

    def barrier(self, lanes: Lanes, line: int) -> None:
        threads = lanes.threads
        self._passed[threads] += 1
        self._last_barrier[threads] = line
        self._last_store[threads] = 0

    def store(self, lanes: Lanes, line: int) -> None:
        self._last_store[lanes.threads] = line

    def absentee(self) -> tuple[int, int] | None:
        """Once all waves have ended: a thread that went round a barrier, and that barrier's line."""
        threads: Indices = np.flatnonzero(self._last_store)
        passed = self._passed[threads]
        if not threads.size or passed.min() == passed.max():
            return None
        company = self._last_store[threads] << 32 | threads // self._threads_per_block
        order = np.lexsort((passed, company))
        threads, passed, company = threads[order], passed[order], company[order]
        differing = np.flatnonzero((company[1:] == company[:-1]) & (passed[1:] != passed[:-1]))
        if not differing.size:
            return None
        first = differing[0]
        return int(threads[company.searchsorted(company[first])]), int(self._last_barrier[threads[first + 1]])
