"""The PTX emulator. docs/emulator-ptx.md says what it models.

Each kernel is decoded once (`program`), and then runs on batches of whole blocks (`batch`, `scheduler`).
"""

import math

from kgen.device import Launch
from kgen.emulator.memory import GlobalMemory
from kgen.emulator.programs import remembering
from kgen.emulator.ptx.batch import Batch, cluster_shape
from kgen.emulator.ptx.program import Program
from kgen.emulator.ptx.scheduler import Scheduler
from kgen.listing.model import Listing

# Enough to hide NumPy's cost per call, and few enough for the live registers to stay in the cache.
_THREADS_IN_A_BATCH = 16384
_BYTES_IN_A_BATCH = 8 << 20  # Of shared and local memory.

decoded = remembering(Program)


def run(listing: Listing, launch: Launch, memory: GlobalMemory, step_limit: int) -> None:
    """Run a checked launch to its end, or raise a `Finding`."""
    program = decoded(listing, launch.entry)
    cluster = cluster_shape(program.symbols, launch)
    blocks, threads = math.prod(launch.grid), math.prod(launch.block)
    block_bytes = program.symbols.shared_bytes + launch.shared_bytes + threads * program.entry.frame_bytes
    fitting = min(_THREADS_IN_A_BATCH // threads, _BYTES_IN_A_BATCH // max(block_bytes, 1))
    stride = max(fitting // math.prod(cluster), 1) * math.prod(cluster)
    has_waited = signals_early = False
    for first in range(0, blocks, stride):
        batch = Batch(program.symbols, launch, memory, cluster, range(first, min(first + stride, blocks)))
        Scheduler(program, batch, step_limit).run()
        has_waited = has_waited or not batch.early.all()
        signals_early = signals_early or batch.signals_early
    if not has_waited:
        problem = "this launch overlaps the one ahead, and may end first: no thread executes `griddepcontrol.wait`"
        raise batch.finding("wait", problem, program.symbols.kernel.line, 0)
    memory.end_launch(follows_earlier=not signals_early)
