"""Plans a kernel of the kinds `elementwise`, `reduction` and `gates`."""

from kgen import manifest
from kgen.plan.drop_in import plan_drop_in
from kgen.plan.elementwise import plan_elementwise
from kgen.plan.model import Plan, Planning
from kgen.plan.reduction import plan_reduction
from kgen.plan.stages import cut
from kgen.spec.streaming import StreamingKernel
from kgen.targets import Target


def plan(kernel: StreamingKernel, schedule: str, target: Target) -> Plan:
    if schedule == "drop-in" and kernel.drop_in:
        return plan_drop_in(kernel.drop_in, target)
    planning = Planning(kernel.name, kernel.signature, target, kernel.requirements, kernel.schedule)
    stages, temporaries = cut(kernel.computation.stores)
    planned = []
    for number, nests in enumerate(stages):
        prefix = f"stage{number}_" if len(stages) > 1 else ""
        if nests[0].folded:
            variants = plan_reduction(planning, nests[0], prefix)
        else:
            variants = plan_elementwise(planning, nests, prefix)
        planned.append(manifest.Stage(variants))
    return planning.finish(planned, temporaries)
