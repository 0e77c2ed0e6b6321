"""Plans a kernel of the kinds `elementwise`, `reduction` and `gates`."""

from kgen import manifest
from kgen.plan.drop_in import plan_drop_in
from kgen.plan.elementwise import plan_elementwise
from kgen.plan.layout import Layout
from kgen.plan.model import Plan, Planning
from kgen.plan.own_template import plan_own_template
from kgen.plan.resident import resident_variants
from kgen.plan.rewrites import in_one_pass, in_two_passes, rewritten
from kgen.plan.split import regrouped_variants, split_variant
from kgen.plan.staged import staged_variants
from kgen.plan.stages import Nest, cut
from kgen.plan.streamed import streamed_variant
from kgen.plan.teams import Teams
from kgen.spec.streaming import StreamingKernel
from kgen.targets import Target

_RAGGED_WIDTH = 4  # Its inputs come lane by lane, and with more lanes those loads would crowd the L1 cache.


def plan(kernel: StreamingKernel, schedule: str, target: Target) -> Plan:
    if schedule == "drop-in" and kernel.drop_in:
        return plan_drop_in(kernel.drop_in, target)
    planning = Planning(kernel.name, kernel.signature, target, kernel.requirements, kernel.schedule)
    if kernel.template:
        return plan_own_template(planning, kernel.template)
    stages, temporaries = cut(kernel.computation.stores)
    planned = []
    for number, nests in enumerate(stages):
        prefix = f"stage{number}_" if len(stages) > 1 else ""
        if nests[0].folded:
            variants = _plan_reduction(planning, nests[0], prefix)
        else:
            variants = plan_elementwise(planning, nests, prefix)
        planned.append(manifest.Stage(variants))
    return planning.finish(planned, temporaries)


def choices(kernel: StreamingKernel, target: Target) -> dict[str, tuple[int, ...]]:
    """The values of its `schedule` table that are worth timing."""
    return {"threads": (128, 256, 512), "tiles": (1, 2, 4, 8)}


def _plan_reduction(planning: Planning, nest: Nest, prefix: str) -> list[manifest.Variant]:
    """In the order that a host tries them."""
    held, walked = (Layout(rewritten(nest, rule)) for rule in (in_two_passes, in_one_pass))
    rereads = walked.nest.rereads
    variants = [] if rereads else list(regrouped_variants(Teams(planning, walked, 1, prefix)))
    for width in walked.widths:
        if width == 1:
            variants += staged_variants(Teams(planning, held, 1, prefix))
        if rereads:
            variants += resident_variants(Teams(planning, held, width, prefix))
        if rereads and width == 1 and held.anchors:
            variants += resident_variants(
                Teams(planning, held, min(_RAGGED_WIDTH, held.vector_width), prefix, ragged=True)
            )
        teams = Teams(planning, walked, width, prefix)
        variants += [split_variant(teams), streamed_variant(teams)]
    return variants
