"""Plans the tuned schedule: the fastest correct code, with its own launch geometry."""

from kgen import manifest
from kgen.plan.elementwise import plan_elementwise
from kgen.plan.model import Plan, Planning
from kgen.plan.reduction import plan_reduction
from kgen.plan.stages import cut
from kgen.spec.model import Kernel
from kgen.targets import Target


def plan_tuned(kernel: Kernel, target: Target) -> Plan:
    planning = Planning(kernel.name, kernel.computation, target, kernel.schedule)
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
