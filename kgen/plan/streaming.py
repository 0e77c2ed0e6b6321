"""Plans a kernel of the kinds `elementwise`, `reduction` and `gates`."""

from collections.abc import Iterator

from kgen import manifest
from kgen.plan.drop_in import plan_drop_in
from kgen.plan.elementwise import elementwise_variant, plan_elementwise, vector_sweep
from kgen.plan.layout import BY_LANE_WIDTH, Layout
from kgen.plan.model import Plan, Planning
from kgen.plan.own_template import plan_own_template
from kgen.plan.resident import resident_variants
from kgen.plan.rewrites import in_one_pass, in_two_passes, rewritten, without
from kgen.plan.split import regrouped_variants, split_variant
from kgen.plan.staged import staged_variants
from kgen.plan.stages import Nest, cut
from kgen.plan.streamed import streamed_variant
from kgen.plan.teams import Teams
from kgen.shapes import Poly
from kgen.spec.streaming import StreamingKernel
from kgen.targets import Target


def plan(kernel: StreamingKernel, schedule: str, target: Target) -> Plan:
    if schedule == "drop-in" and kernel.drop_in:
        return plan_drop_in(kernel.drop_in, target)
    planning = Planning(kernel.name, kernel.signature, target, kernel.requirements, kernel.schedule)
    if kernel.template:
        return plan_own_template(planning, kernel.template)
    stages, temporaries = cut(kernel.computation.stores)
    planned = []
    for number, (nest, *others) in enumerate(stages):
        prefix = f"stage{number}_" if len(stages) > 1 else ""
        variants = [] if others else list(_unit_variants(planning, Layout(nest), prefix))
        if nest.folded:
            variants += _reduction_variants(planning, nest, prefix)
        else:
            variants += plan_elementwise(planning, [nest, *others], prefix)
        planned.append(manifest.Stage(variants))
    return planning.finish(planned, temporaries)


def choices(kernel: StreamingKernel, target: Target) -> dict[str, tuple[int, ...]]:
    """The values of its `schedule` table that are worth timing."""
    return {"threads": (128, 256, 512), "tiles": (1, 2, 4, 8)}


def _unit_variants(planning: Planning, layout: Layout, prefix: str) -> Iterator[manifest.Variant]:
    """Where values are reduced or repeated along the innermost dimension, and its size turns out to be 1."""
    nest, inner = layout.nest, layout.inner
    if not inner or inner.size not in map(Poly.of, inner.size.names) or not nest.kept - {inner}:
        return
    repeats = any(node.dims and inner not in node.dims for node in nest.loads)
    if nest.folded == {inner} or (repeats and not nest.folded):
        sweep = vector_sweep(Layout(without(nest, inner)))
        if sweep.width > 1:
            variant = elementwise_variant(planning, [sweep], prefix, f"unit_x{sweep.width}")
            yield manifest.Variant(variant.name, variant.launches, [f"{inner.size} == 1", *variant.requires])


def _reduction_variants(planning: Planning, nest: Nest, prefix: str) -> Iterator[manifest.Variant]:
    """In the order that a host tries them."""
    held, walked = (Layout(rewritten(nest, rule)) for rule in (in_two_passes, in_one_pass))
    rereads = walked.nest.rereads
    if not rereads:
        yield from regrouped_variants(Teams(planning, walked, 1, prefix), vectors=True)
    for width in walked.widths:
        if width == 1:
            yield from staged_variants(Teams(planning, held, 1, prefix))
        if rereads:
            yield from resident_variants(Teams(planning, held, width, prefix))
        if width == 1 and held.anchors:
            ragged = Teams(planning, held, min(BY_LANE_WIDTH, held.vector_width), prefix, ragged=True)
            yield from resident_variants(ragged)
        teams = Teams(planning, walked, width, prefix)
        if width == 1 and not rereads:
            yield from regrouped_variants(teams, vectors=False)
        yield from (split_variant(teams), streamed_variant(teams))
    if walked.columns.is_narrow():
        yield split_variant(Teams(planning, walked, 1, f"{prefix}huge_", huge=True))
