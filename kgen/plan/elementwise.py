"""Plans a stage with no reductions. Its loop nests share one launch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from kgen import manifest
from kgen.plan.layout import BY_LANE_WIDTH, VECTOR_BYTES, Layout
from kgen.plan.model import Planning
from kgen.plan.spell import Given, Interface, Speller
from kgen.plan.stages import Nest
from kgen.shapes import Poly, volume

THREADS = 256
BYTES_IN_FLIGHT = 16  # For each thread. With fewer, memory latency shows.
_SMALL_BYTES = 4096  # Of one array, for each processor.

# "aligned": vectors lie along the last axis, and are aligned in every array.
# "flat": they lie along the flat index, and may straddle the ends of an axis. Scalars finish the tail.
# "skewed": the same, but only what is stored is aligned, and loads come lane by lane.
# "general": scalars, whose positions are found in 64 bits. "plain": the same, with one for each thread.
Way = Literal["aligned", "flat", "skewed", "general", "plain"]


@dataclass(frozen=True)
class Sweep:
    """One way through a loop nest."""

    layout: Layout
    width: int
    way: Way = "aligned"

    @cached_property
    def given(self) -> Given:
        layout, unit = self.layout, {"aligned": self.width, "flat": 1, "skewed": 1}.get(self.way, 0)
        # Where each element needs an address of its own, those are worked out in 32 bits too.
        others = [element for element in layout.elements if element.dims and element not in layout.dense]
        near = others if unit == 1 and len(layout.rows.axes) > 1 else []
        stored = [store.element for store in layout.nest.stores]
        return Given(unit, near, {"flat": layout.dense, "skewed": stored}.get(self.way))

    @property
    def is_flat(self) -> bool:
        return self.way in ("flat", "skewed")

    @property
    def requires(self) -> list[str]:
        layout, rows, given = self.layout, self.layout.rows, self.given
        tests = layout.is_aligned(given.aligned or (), self.width) if self.is_flat else layout.requires(self.width)
        tests += [f"{rows.sizes[-1]} >= {self.width}"] if self.straddles else []
        tests += rows.is_narrow(given.unit) if given.unit else []
        return tests + [f"{volume(element.array.shape)} <= {1 << 32}" for element in given.near]

    @property
    def straddles(self) -> bool:
        return self.is_flat and len(self.layout.rows.axes) > 1

    @property
    def is_short(self) -> bool:
        """Whether it has vectors of less than 16 bytes."""
        return self.width > 1 and self.width * self.layout.itemsize < VECTOR_BYTES

    @property
    def tiles(self) -> int:
        """Enough loads in flight. Broadcast arrays do not count, since they come from the cache."""
        layout, nest = self.layout, self.layout.nest
        streamed = [node.element.array.itemsize for node in nest.loads if set(node.dims) == nest.kept]
        per_tile = self.width * (sum(streamed) or layout.itemsize // 2)
        if self.way == "plain" or not nest.kept:
            return 1
        if self.width == 1:
            most = BYTES_IN_FLIGHT // layout.itemsize if len(streamed) == 1 else 4 if streamed else 8
            return max(1, min(most, 2 * BYTES_IN_FLIGHT // per_tile))
        # Narrow types leave so little time for each element that a thread's setting up may count.
        is_slow = layout.itemsize < 4 and nest.is_long and per_tile <= 2 * BYTES_IN_FLIGHT
        return max(1 + (is_slow or self.is_short), BYTES_IN_FLIGHT // per_tile)

    def plan(self, interface: Interface, tiles: int) -> dict[str, Any]:
        layout, rows = self.layout, self.layout.rows
        speller = Speller(interface, [rows], layout.inner, self.width, given=self.given)
        return {
            "body": speller.storing(rows, layout.nest.stores),
            "count": speller.integer(rows.count),
            "run": speller.divisor(rows.sizes[-1]) if self.straddles else "",
            "has_tail": self.is_flat,
            "width": self.width,
            "tiles": tiles,
        }


def plan_elementwise(planning: Planning, nests: Sequence[Nest], prefix: str) -> list[manifest.Variant]:
    layouts = [Layout(nest) for nest in nests]
    choices = dict(_choices(layouts))
    work = sum((layout.rows.count * layout.itemsize for layout in layouts), Poly())
    # The plain way is the fastest while every processor can run all its threads at once.
    is_large = [f"{work} > {planning.target.processors * _SMALL_BYTES}"] if "plain_x1" in choices else []
    return [
        elementwise_variant(planning, sweeps, prefix, name, [] if name == "plain_x1" else is_large)
        for name, sweeps in choices.items()
    ]


def _choices(layouts: Sequence[Layout]) -> Iterator[tuple[str, list[Sweep]]]:
    """In the order that a host tries them."""
    vectors = [vector_sweep(layout) for layout in layouts]
    if (width := max(sweep.width for sweep in vectors)) > 1:
        yield f"x{width}", vectors
    first, *others = layouts
    if not others and len(first.rows.axes) > 1 and first.has_flat_vectors:
        # Loads that come lane by lane are worth it only for narrow types. Wide ones keep up as scalars.
        by_lane = any(first.inner in element.dims for element in first.elements if element not in first.dense)
        if first.itemsize < 4 or not by_lane:
            width = BY_LANE_WIDTH if by_lane else first.vector_width
            yield f"straddling_x{width}", [Sweep(first, width, "flat")]
        if first.itemsize < 4 and first.dense_reads:
            yield f"skewed_x{BY_LANE_WIDTH}", [Sweep(first, BY_LANE_WIDTH, "skewed")]
    yield "x1", [Sweep(layout, 1) for layout in layouts]
    if any(len(layout.rows.axes) > 1 or layout.nest.is_long for layout in layouts):
        yield "plain_x1", [Sweep(layout, 1, "plain") for layout in layouts]


def vector_sweep(layout: Layout) -> Sweep:
    """The widest way that loads whole vectors."""
    if len(layout.rows.axes) == 1 and all(element in layout.dense or not element.dims for element in layout.elements):
        return Sweep(layout, layout.vector_width, "flat")
    return Sweep(layout, layout.widths[0])


def elementwise_variant(
    planning: Planning, sweeps: Sequence[Sweep], prefix: str, name: str, prefers: Sequence[str] = ()
) -> manifest.Variant:
    threads = planning.overrides.threads or (THREADS // 2 if sweeps[0].is_short else THREADS)
    interface = Interface(planning.signature)
    loops = [sweep.plan(interface, planning.overrides.tiles or sweep.tiles) for sweep in sweeps]
    blocks = [
        f"cdiv({sweep.layout.rows.count}, {threads * loop['tiles'] * sweep.width})"
        for sweep, loop in zip(sweeps, loops, strict=True)
    ]
    # For the oldest and newest chips, `ptxas` spills a little to fit one more block, unless told that one is enough.
    plan = {"threads": threads, "blocks": None if 70 <= planning.target.capability < 100 else 1, "loops": loops}
    entry = planning.add(prefix + name, "elementwise.j2", interface.params, plan)
    launch = manifest.Launch(entry, interface.parameters, [" + ".join(blocks)], [str(threads)])
    requires = dict.fromkeys(test for sweep in sweeps for test in sweep.requires)
    return manifest.Variant(name, [launch], list(requires), list(prefers))
