"""`griddepcontrol`. Launches run one after another here, so the wait only opens global memory to its threads."""

from kgen.emulator.ptx.actions import Action
from kgen.emulator.ptx.decoder import Decoder, instruction


@instruction("griddepcontrol")
def control_dependent_grids(op: Decoder) -> list[Action]:
    op.operands(0)
    if op.need("wait", "launch_dependents") != "wait":
        return []
    return [lambda threads: threads.batch.wait_for_earlier_grids(threads.party)]
