"""The emulators as a `Device`."""

import importlib

import numpy as np

from kgen.device import Bytes, Launch
from kgen.emulator import tensor_map
from kgen.emulator.launch import checked_launch
from kgen.emulator.memory import GlobalMemory
from kgen.listing.model import Listing
from kgen.tiling import Tiling

# Instructions that one thread may execute in a launch.
STEP_LIMIT = 1_000_000

_EMULATORS = {"nvidia": "kgen.emulator.ptx", "amd": "kgen.emulator.amdgpu"}


class Emulator:
    """Runs listings of either vendor on the CPU.

    A vendor's `run(listing, launch, memory, step_limit)` gets a `GlobalMemory` and a launch that has been
    checked, whose `entry` is a key of `listing.kernels`. NumPy's floating-point warnings are off.
    """

    def __init__(self, step_limit: int = STEP_LIMIT) -> None:
        self.step_limit = step_limit
        self.memory = GlobalMemory()

    def upload(self, name: str, content: Bytes, skew: int = 0) -> int:
        return self.memory.upload(name, content, skew)

    def tensor_map(self, address: int, tiling: Tiling) -> bytes:
        return tensor_map.encode(address, tiling)

    def launch(self, listing: Listing, launch: Launch) -> None:
        launch = checked_launch(listing, launch)
        emulator = importlib.import_module(_EMULATORS[listing.vendor])
        with np.errstate(all="ignore"):
            emulator.run(listing, launch, self.memory, self.step_limit)

    def download(self, address: int) -> Bytes:
        return self.memory.download(address)

    def free(self) -> None:
        self.memory.free()
