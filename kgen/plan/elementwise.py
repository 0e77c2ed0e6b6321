"""Plans a stage with no reductions. Its loop nests share one launch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kgen import manifest
from kgen.plan.layout import VECTOR_BYTES, Layout
from kgen.plan.model import Planning
from kgen.plan.spell import Interface, Speller
from kgen.plan.stages import Nest, loads_in, values_of
from kgen.shapes import Poly

THREADS = 256
BYTES_IN_FLIGHT = 16  # For each thread. With fewer, memory latency shows.
_SMALL_BYTES = 4096  # Of one array, for each processor.


@dataclass(frozen=True)
class Sweep:
    """One way through a loop nest."""

    layout: Layout
    width: int
    straddles: bool = False  # A vector may run over the end of the last axis.
    is_plain: bool = False  # One element for each thread, and positions in 64 bits.

    @property
    def requires(self) -> list[str]:
        layout, rows = self.layout, self.layout.rows
        if self.straddles:
            whole = [f"({rows.count}) % {self.width} == 0", f"{rows.sizes[-1]} >= {self.width}"]
            return layout.is_aligned(self.width) + whole + rows.is_narrow()
        return [] if self.is_plain else layout.requires(self.width) + rows.is_narrow(self.width)

    @property
    def tiles(self) -> int:
        """Enough loads in flight. Broadcast arrays do not count, since they come from the cache."""
        nest = self.layout.nest
        streamed = [node.element for node in loads_in(values_of(nest.stores)) if set(node.dims) == nest.kept]
        per_tile = self.width * (sum(element.array.itemsize for element in streamed) or self.layout.itemsize)
        if self.is_plain or not nest.kept:
            return 1
        if self.width == 1:
            return max(1, min(2 * BYTES_IN_FLIGHT // per_tile, BYTES_IN_FLIGHT // self.layout.itemsize))
        slow = self.layout.itemsize < 4 and self.layout.nest.is_long and per_tile <= 2 * BYTES_IN_FLIGHT
        return max(1 + slow, BYTES_IN_FLIGHT // per_tile)

    def plan(self, interface: Interface, tiles: int) -> dict[str, Any]:
        rows, narrow = self.layout.rows, 0 if self.is_plain else 1 if self.straddles else self.width
        speller = Speller(interface, [rows], self.layout.inner, self.width, narrow=narrow)
        return {
            "body": speller.storing(rows, self.layout.nest.stores),
            "count": speller.integer(rows.count),
            "run": speller.divisor(rows.sizes[-1]) if self.straddles else "",
            "width": self.width,
            "tiles": tiles,
        }


def plan_elementwise(planning: Planning, nests: Sequence[Nest], prefix: str) -> list[manifest.Variant]:
    layouts = [Layout(nest) for nest in nests]
    vectors = [Sweep(layout, layout.widths[0]) for layout in layouts]
    choices = [("", vectors)] if any(sweep.width > 1 for sweep in vectors) else []
    if len(layouts) == 1 and layouts[0].may_straddle:
        choices.append(("straddling_", [Sweep(layouts[0], VECTOR_BYTES // layouts[0].itemsize, straddles=True)]))
    choices.append(("", [Sweep(layout, 1) for layout in layouts]))
    prefers = []
    if any(len(layout.rows.axes) > 1 or layout.nest.is_long for layout in layouts):
        # Besides fitting any size, it is the fastest while it leaves no processor with more than it can run at once.
        choices.append(("plain_", [Sweep(layout, 1, is_plain=True) for layout in layouts]))
        work = sum((layout.rows.count * layout.itemsize for layout in layouts), Poly())
        prefers = [f"{work} > {planning.target.processors * _SMALL_BYTES}"]
    variants = []
    for kind, sweeps in choices:
        name = f"{kind}x{max(sweep.width for sweep in sweeps)}"
        requires = list(dict.fromkeys(test for sweep in sweeps for test in sweep.requires))
        launch = elementwise_launch(planning, sweeps, prefix + name)
        variants.append(manifest.Variant(name, [launch], requires, [] if sweeps[0].is_plain else prefers))
    return variants


def elementwise_launch(planning: Planning, sweeps: Sequence[Sweep], suffix: str) -> manifest.Launch:
    threads = planning.overrides.threads or THREADS
    interface = Interface(planning.signature)
    loops = [sweep.plan(interface, planning.overrides.tiles or sweep.tiles) for sweep in sweeps]
    blocks = [
        f"cdiv({sweep.layout.rows.count}, {threads * loop['tiles'] * sweep.width})"
        for sweep, loop in zip(sweeps, loops, strict=True)
    ]
    # From sm_100, `ptxas` spills a little to fit one more block, unless it is told that one is enough.
    plan = {"threads": threads, "blocks": 1 if planning.target.capability >= 100 else None, "loops": loops}
    entry = planning.add(suffix, "elementwise.j2", interface.params, plan)
    return manifest.Launch(entry, interface.parameters, [" + ".join(blocks)], [str(threads)])
