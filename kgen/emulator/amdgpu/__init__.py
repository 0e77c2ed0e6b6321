"""An emulator and sanitizer for AMDGPU assembly of the gfx9 family. See docs/emulator-amdgpu.md."""

import math

from kgen.device import Launch
from kgen.emulator.amdgpu.batch import Batch
from kgen.emulator.amdgpu.lanes import WAVE
from kgen.emulator.amdgpu.program import Program
from kgen.emulator.amdgpu.startup import Dispatch
from kgen.emulator.amdgpu.watch import Watch
from kgen.emulator.memory import GlobalMemory
from kgen.emulator.programs import remembering
from kgen.listing.model import Listing

# Enough waves to hide the cost of a NumPy call, and few enough for the registers to stay in cache.
_BATCH_WAVES = 256
_BATCH_BYTES = 16 << 20  # Of LDS and scratch.

decoded = remembering(Program)


def run(listing: Listing, launch: Launch, memory: GlobalMemory, step_limit: int, watch: Watch | None = None) -> None:
    """Run a checked launch to its end. Raises `Finding`, or `KgenError` for what is not modelled."""
    program = decoded(listing, launch.entry)
    dispatch = Dispatch(program, launch, memory)
    block_bytes = dispatch.lds_bytes + dispatch.scratch_bytes * dispatch.waves_per_block * WAVE
    size = max(min(_BATCH_WAVES // dispatch.waves_per_block, _BATCH_BYTES // max(block_bytes, 1)), 1)
    blocks = math.prod(launch.grid)
    for first in range(0, blocks, size):
        batch = range(first, min(first + size, blocks))
        Batch(program, launch, dispatch, memory, batch, step_limit, watch or Watch()).run()
