"""Waves that stand at the same instruction, and so run it together: their registers and counters."""

from collections.abc import Callable, Sequence

import numpy as np

from kgen.emulator.amdgpu.chips import Mode
from kgen.emulator.amdgpu.counters import Counter, Counters, Request
from kgen.emulator.amdgpu.lanes import WAVE, Lanes, unpack_mask
from kgen.emulator.amdgpu.spaces import Spaces
from kgen.emulator.faults import Fault
from kgen.emulator.storage import Array, Indices

# Registers are numbered in one series: the scalars as instructions encode them, the VGPRs, the AGPRs.
FLAT_SCRATCH, VCC, M0, SCC, EXEC = 102, 106, 124, 125, 126  # SCC borrows a number that has no register.
SCALARS = 128
VGPRS = 256
# What a register holds before it is written: a NaN as f32, as f64, and as f16 in both halves.
UNWRITTEN = 0x7FFEFEED


def register_name(number: int) -> str:
    if number >= SCALARS:
        file, index = divmod(number - SCALARS, VGPRS)
        return f"{'va'[file]}{index}"
    return "vcc" if number in (VCC, VCC + 1) else f"s{number}"


class Waves:
    """`s[i]` has shape (waves, 1) and `v[i]` shape (waves, 64), so the two broadcast against each other."""

    def __init__(
        self, spaces: Spaces, ids: Indices, scalars: Array, vectors: Array, mode: Mode, counters: Counters
    ) -> None:
        self.spaces = spaces
        self.ids = ids  # Each wave's number in its batch.
        self.mode = mode
        self.counters = counters
        self.line = 0
        self.scalars = scalars  # Shape (waves, 128), so that an aligned pair is also one 64-bit value.
        self.s = scalars.T[:, :, None]
        self.pairs = scalars.view(np.uint64).T[:, :, None]
        self.v = vectors
        self.typed = {"u32": vectors, "i32": vectors.view(np.int32), "f32": vectors.view(np.float32)}
        self.exec_changed()

    def exec_changed(self) -> None:
        self.enabled = unpack_mask(self.pairs[EXEC // 2])
        self.all_enabled = np.count_nonzero(self.enabled) == self.enabled.size
        self._active: Lanes | None = None

    @property
    def active(self) -> Lanes:
        if self._active is None:
            self._active = Lanes(self.ids, None if self.all_enabled else self.enabled.ravel().nonzero()[0])
        return self._active

    def part(self, chosen: Array) -> "Waves":
        scalars, vectors = self.scalars[chosen], self.v.compress(chosen, axis=1)
        part = Waves(self.spaces, self.ids[chosen], scalars, vectors, self.mode, self.counters.copy())
        part.line = self.line
        return part

    @staticmethod
    def joined(groups: Sequence["Waves"]) -> "Waves":
        first = groups[0]
        if len(groups) == 1:
            return first
        ids = np.concatenate([group.ids for group in groups])
        scalars = np.concatenate([group.scalars for group in groups])
        vectors = np.concatenate([group.v for group in groups], axis=1)
        return Waves(first.spaces, ids, scalars, vectors, first.mode, first.counters)

    def fault(self, kind: str, problem: str) -> Fault:
        """A fault of all these waves, laid on their first active thread."""
        wave, lane = divmod(int(self.enabled.argmax()), WAVE)
        return Fault(kind, problem, int(self.ids[wave]) * WAVE + lane)

    def check_ready(self, registers: int, behind: Counter | None = None) -> None:
        if blocking := self.counters.blocking(registers, behind):
            counter, request = blocking
            name = register_name((request.registers & registers).bit_length() - 1)
            problem = f"{name} is used before `s_waitcnt {counter}` covers its load at line {request.line}"
            raise self.fault("wait", problem)

    def issue(self, counters: Sequence[Counter], request: Request) -> None:
        if request.registers & self.counters.awaited:
            self.check_ready(request.registers, counters[0] if request.in_order else None)
        for counter in counters:
            self._end(self.counters.issue(counter, request))

    def wait(self, counter: Counter, left: int) -> None:
        self._end(self.counters.wait(counter, left))

    def _end(self, requests: list[Request]) -> None:
        for request in requests:
            if request.write:
                self.spaces.lds.finish(request.write, self.ids)


Step = Callable[[Waves], None]
Reader = Callable[[Waves], Array]
Writer = Callable[[Waves, Array], None]
