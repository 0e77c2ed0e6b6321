"""Variants of a reduction in which several blocks share a row. Each round is two launches: parts, then combining."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kgen import manifest
from kgen.plan.elementwise import Sweep, elementwise_variant
from kgen.plan.layout import Layout
from kgen.plan.model import bytes_of
from kgen.plan.rewrites import rewritten
from kgen.plan.spell import tuple_of
from kgen.plan.stages import Nest, loads_in, state_words, values_of
from kgen.plan.streamed import batch_tiles, blocks_at_once, walking
from kgen.plan.teams import Geometry, Teams
from kgen.shapes import Dim, Poly, volume
from kgen.spec.graph import Array, Fold, Store, at, load, union
from kgen.targets import MAX_THREADS

# Blocks for each processor, by the bytes of a thread's state. Many even out the work, but each has to merge its own.
_BLOCKS_BY_STATE = ((8, 16), (32, 8), (math.inf, 4))
SPLIT_BATCHES = 4  # A team that would wait for memory more times than this is worth a second launch.
_SHORT_RUN_BYTES = 512
_LEAST_FOLDED = 16  # Values to a state. With fewer, the workspace costs more than vectors save.
_WORTH_REGROUPING = 1 << 20  # Elements.
_COMBINED_BYTES = 64  # Of states, that a thread loads at once.
_COMBINING = Geometry({}, ["_combiners", "max(1, 256 // _combiners)"], MAX_THREADS, "team_along_x(1)")


@dataclass(frozen=True)
class _Parts:
    """How a row's states lie in the workspace: as `[stack, rows, each]`."""

    name: str
    stack: int
    each: Poly


_PLAIN = _Parts("split", 1, Poly.of("_parts"))


def split_variant(teams: Teams) -> manifest.Variant:
    nest, launches, workspace, requires = teams.nest, [], [], []
    for number in range(len(nest.rounds)):
        folds, *later = nest.rounds
        stem = f"_{teams.prefix}round{number}"
        totals = {f: Array(f"{stem}_total{index}", f.dtype, teams.layout.rows.dims) for index, f in enumerate(folds)}
        rest = _with_totals(nest, totals)
        still_read = {node.element.array for node in loads_in(values_of(rest.stores if later else rest.per_column))}
        saved = [Store(total.whole, fold) for fold, total in totals.items() if total in still_read]
        states = _states(teams, number, folds)
        workspace += [*states, *(store.element.array for store in saved)]
        launches += [
            _parts_launch(teams, f"part{number}", folds, states),
            _combine_launch(teams, f"combine{number}", folds, states, saved if later else saved + nest.per_row),
        ]
        nest = rest
    if nest.per_column:
        finish = Layout(Nest(nest.kept | nest.folded, frozenset(), tuple(nest.per_column)))
        sweep = Sweep(finish, finish.widths[0]) if teams.width > 1 else Sweep(finish, 1, "general")
        storing = elementwise_variant(teams.planning, [sweep], teams.prefix, f"finish_x{teams.width}")
        requires = storing.requires
        launches += storing.launches
    name, prefers = ("huge", []) if teams.huge else ("split", ["_parts > 1", f"_batches > {SPLIT_BATCHES}"])
    define = _define(teams)
    return teams.variant(name, launches, requires, prefers=prefers, define=define, workspace=bytes_of(workspace))


def regrouped_variants(teams: Teams, vectors: bool) -> Iterator[manifest.Variant]:
    """For a reduction that only folds, and whose runs in memory suit no vectors. `teams` has scalars.

    Even without `vectors`, regrouping can spare each element a division.
    """
    layout, folds, width = teams.layout, teams.nest.folds, teams.layout.vector_width
    if layout.folds_inner and len(layout.columns.axes) > 1:
        # As in `sum(x[n, c, s], n, s)`: first sum over n, for each (c, s).
        *outer, last = layout.columns.axes
        run = volume(last)
        across = [replace(fold, over=union(outer)) for fold in folds]
        is_awkward = f"({run}) % {width} != 0 or {run} < {_SHORT_RUN_BYTES // layout.itemsize}"
        parts = _Parts("across", 1, run * _PLAIN.each)
        yield from _regrouped(teams, parts, (*layout.rows.dims, *last), across, [is_awkward] * vectors, vectors)
    elif vectors and not layout.folds_inner and len(layout.columns.dims) == 1:
        # As in `sum(x[n, 10], n)`: a few lines of x, end to end, are a whole number of vectors.
        (line,) = layout.columns.dims
        stack, layer = Dim("_stack", Poly.of("_stacks")), Dim("_layer", Poly.of(width))
        position = Poly.of(stack) * width + Poly.of(layer)
        stacked = [replace(fold, operands=(at(fold.operands[0], line, position),), over=(stack,)) for fold in folds]
        parts = _Parts("stacked", width, _PLAIN.each)
        yield from _regrouped(teams, parts, (layer, *layout.rows.dims), stacked, [f"({teams.rows}) % {width} != 0"])


def _regrouped(
    teams: Teams, parts: _Parts, dims: tuple[Dim, ...], folds: list[Fold], prefers: list[str], vectors: bool = True
) -> Iterator[manifest.Variant]:
    """First take other `folds`, whose rows lie along `dims` and each give parts of a real row; if vectors suit them."""
    stores = tuple(Store(Array("_parts", fold.dtype, dims).whole, fold) for fold in folds)
    layout = Layout(Nest(frozenset(dims), frozenset(folds[0].over), stores))
    if layout.rows.axes != (dims,) or layout.widths == [1]:
        return
    first = Teams(teams.planning, layout, layout.vector_width if vectors else 1, teams.prefix)
    states = _states(teams, 0, teams.nest.folds, parts)
    launches = [
        _parts_launch(first, parts.name, folds, states),
        _combine_launch(teams, f"{parts.name}_combine", teams.nest.folds, states, teams.nest.per_row, parts),
    ]
    is_stacked = parts.stack > 1
    yield first.variant(
        parts.name,
        launches,
        [f"({teams.count}) % {parts.stack} == 0"] * is_stacked,
        prefers=[*prefers, f"{first.count} >= {_LEAST_FOLDED}", f"{teams.rows * teams.count} >= {_WORTH_REGROUPING}"],
        define=({"_stacks": f"({teams.count}) // {parts.stack}"} if is_stacked else {}) | _define(first, parts),
        workspace=bytes_of(states),
    )


def _define(teams: Teams, parts: _Parts = _PLAIN) -> dict[str, str]:
    blocks = teams.target.processors * next(count for size, count in _BLOCKS_BY_STATE if teams.state_bytes <= size)
    return walking(teams, split=True).define | {
        "_batches": f"cdiv({teams.count}, _lanes * {teams.step * batch_tiles(teams)})",
        "_parts": f"max(1, min(_batches, {blocks} // max(1, _blocks)))",
        "_combiners": f"min({MAX_THREADS}, pow2({parts.each}))",
    }


def _states(teams: Teams, number: int, folds: Sequence[Fold], parts: _Parts = _PLAIN) -> list[Array]:
    return [
        Array(
            f"_{teams.prefix}round{number}_parts{index}",
            fold.dtype,
            (*fold.dims, Dim("parts", parts.each * (parts.stack * state_words(fold)))),
        )
        for index, fold in enumerate(folds)
    ]


def _parts_launch(teams: Teams, name: str, folds: list[Fold], states: list[Array]) -> manifest.Launch:
    speller, geometry = teams.speller(), walking(teams, split=True)
    return teams.launch(
        f"{name}_x{teams.width}",
        "split.j2",
        speller,
        geometry,
        ["_blocks", "_parts"],
        tiles=batch_tiles(teams),
        blocks=blocks_at_once(teams, geometry),
        round=speller.folding(teams.layout.columns, folds),
        parts=speller.interface.number("_parts"),
        states=tuple_of(speller.interface.array(array, written=True) for array in states),
    )


def _combine_launch(
    teams: Teams, name: str, folds: list[Fold], states: list[Array], stores: list[Store], parts: _Parts = _PLAIN
) -> manifest.Launch:
    speller = teams.speller(width=1)
    return teams.launch(
        name,
        "combine.j2",
        speller,
        _COMBINING,
        [f"cdiv({teams.rows}, {_COMBINING.block[1]})"],
        folds=speller.folds(folds),
        results=speller.results(folds),
        per_row=speller.storing(None, stores),
        stack=parts.stack,
        batch=max(1, min(4, _COMBINED_BYTES // (parts.stack * teams.state_bytes))),
        parts=speller.integer(parts.each),
        states=tuple_of(map(speller.interface.array, states)),
    )


def _with_totals(nest: Nest, totals: dict[Fold, Array]) -> Nest:
    """The nest with some reductions done, and read from memory."""
    return rewritten(nest, lambda node: load(totals[node].whole) if isinstance(node, Fold) and node in totals else None)
