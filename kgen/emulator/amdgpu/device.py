"""The AMDGPU emulator as a `Device` that counts work, and can run kernels with known faults."""

from collections.abc import Iterable

import numpy as np

from kgen.device import Launch
from kgen.emulator import amdgpu
from kgen.emulator.amdgpu.watch import Excuse, Watch, Work
from kgen.emulator.device import STEP_LIMIT, Emulator
from kgen.emulator.launch import checked_launch
from kgen.listing.model import Listing


class AmdEmulator(Emulator):
    def __init__(self, excused: Iterable[Excuse] = (), step_limit: int = STEP_LIMIT) -> None:
        super().__init__(step_limit)
        self.excused = frozenset(excused)
        self.work: list[Work] = []  # Of each launch.

    def launch(self, listing: Listing, launch: Launch) -> None:
        watch = Watch(self.excused)
        with np.errstate(all="ignore"):
            amdgpu.run(listing, checked_launch(listing, launch), self.memory, self.step_limit, watch)
        self.work.append(watch.work)
