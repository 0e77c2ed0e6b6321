"""Plans a stage with no reductions. Its loop nests share one launch."""

from collections.abc import Sequence

from kgen import manifest
from kgen.plan.layout import VECTOR_BYTES, Layout
from kgen.plan.model import Planning
from kgen.plan.spell import Interface, Speller
from kgen.plan.stages import Nest, loads_in, values_of

THREADS = 256
BYTES_IN_FLIGHT = 16  # For each thread. With fewer, memory latency shows.


def plan_elementwise(planning: Planning, nests: Sequence[Nest], prefix: str) -> list[manifest.Variant]:
    layouts = [Layout(nest) for nest in nests]
    variants = []
    for widths in dict.fromkeys(tuple(layout.widths[end] for layout in layouts) for end in (0, -1)):
        name = f"x{max(widths)}"
        requires = [test for layout, width in zip(layouts, widths, strict=True) for test in layout.requires(width)]
        launch = elementwise_launch(planning, list(zip(layouts, widths, strict=True)), prefix + name)
        variants.append(manifest.Variant(name, [launch], requires=list(dict.fromkeys(requires))))
        if not requires:
            break
    return variants


def elementwise_launch(planning: Planning, nests: Sequence[tuple[Layout, int]], suffix: str) -> manifest.Launch:
    """Each nest comes with its vector width."""
    threads = planning.overrides.threads or THREADS
    interface = Interface(planning.signature)
    loops, blocks = [], []
    for layout, width in nests:
        tiles = planning.overrides.tiles or _tiles(layout, width)
        speller = Speller(interface, [layout.rows], layout.inner, width)
        body = speller.storing(layout.rows, layout.nest.stores)
        loops.append({"count": speller.integer(layout.rows.count), "width": width, "tiles": tiles, "body": body})
        blocks.append(f"cdiv({layout.rows.count}, {threads * tiles * width})")
    # From sm_100, `ptxas` spills a little to fit one more block, unless it is told that one is enough.
    plan = {"threads": threads, "blocks": 1 if planning.target.capability >= 100 else None, "loops": loops}
    entry = planning.add(suffix, "elementwise.j2", interface.params, plan)
    return manifest.Launch(entry, interface.parameters, [" + ".join(blocks)], [str(threads)])


def _tiles(layout: Layout, width: int) -> int:
    """Enough loads in flight. Broadcast arrays do not count, since they come from the cache."""
    streamed = [node.element for node in loads_in(values_of(layout.nest.stores)) if set(node.dims) == layout.nest.kept]
    per_tile = width * (sum(element.array.itemsize for element in streamed) or layout.itemsize)
    return max(1, min(BYTES_IN_FLIGHT // per_tile, VECTOR_BYTES // 2)) if layout.rows.axes else 1
