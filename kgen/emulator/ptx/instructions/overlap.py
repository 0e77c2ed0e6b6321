"""`griddepcontrol`. Launches run one after another here, so it only decides what a thread may touch."""

from kgen.emulator.ptx.batch import Batch
from kgen.emulator.ptx.decoder import Decoder, instruction
from kgen.emulator.ptx.threads import Step


@instruction("griddepcontrol")
def control_dependent_grids(op: Decoder) -> Step:
    op.operands(0)
    act = (
        Batch.wait_for_earlier_grids if op.need("wait", "launch_dependents") == "wait" else Batch.let_later_grids_start
    )
    return lambda threads: act(threads.batch, threads.party)
