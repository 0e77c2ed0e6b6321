"""Variants of a reduction that walk a row in memory, and so fit any size."""

from dataclasses import replace

from kgen import manifest
from kgen.plan.elementwise import elementwise_launch
from kgen.plan.layout import Layout
from kgen.plan.model import bytes_of
from kgen.plan.spell import tuple_of
from kgen.plan.stages import Nest, loads_in, rounds_of, values_of
from kgen.plan.teams import HELD_WORDS, Geometry, Teams, state_words
from kgen.shapes import Dim, Poly
from kgen.spec.graph import Array, Fold, Node, Store, load, rewrite

BLOCKS_PER_PROCESSOR = 4  # Of 256 threads each. They fit at once, and keep memory busy.
SPLIT_BATCHES = 4  # A team that would wait for memory more times than this is worth a second launch.
CACHE_LINE = 128
_ROOMY_WORDS = 40  # Data that leaves enough of 64 registers for addresses.
_COMBINING = Geometry({}, ["_combiners", "256 // _combiners"], 256, "team_along_x(1)")


def streamed_variant(teams: Teams) -> manifest.Variant:
    """A team walks its row once for each round of reductions, and once more to store."""
    nest, geometry, speller, columns = teams.nest, _geometry(teams, split=False), teams.speller(), teams.layout.columns
    launch = teams.launch(
        f"streamed_x{teams.width}",
        "streamed.j2",
        speller,
        geometry,
        ["_blocks"],
        tiles=_tiles(teams),
        blocks=_blocks_at_once(teams, geometry),
        rounds=[speller.folding(columns, folds) for folds in rounds_of(values_of(nest.stores))],
        per_column=speller.storing(columns, nest.per_column),
        per_row=speller.storing(None, nest.per_row),
    )
    return teams.variant("streamed", [launch], [], define=geometry.define)


def split_variant(teams: Teams) -> manifest.Variant:
    """Several blocks share each of a few long rows. Each round is two launches: its parts, then their combining."""
    geometry = _geometry(teams, split=True)
    blocks = teams.target.processors * BLOCKS_PER_PROCESSOR
    define = geometry.define | {
        "_batches": f"cdiv({teams.count}, _lanes * {teams.step * _tiles(teams)})",
        "_parts": f"max(1, min(_batches, {blocks} // max(1, _blocks)))",
        "_combiners": "min(256, pow2(_parts))",
    }
    nest, launches, workspace, requires = teams.nest, [], [], []
    for number in range(len(rounds_of(values_of(nest.stores)))):
        folds, *later = rounds_of(values_of(nest.stores))
        stem = f"_{teams.prefix}round{number}"
        parts = [_parts_array(f"{stem}_parts{index}", fold) for index, fold in enumerate(folds)]
        totals = {f: Array(f"{stem}_total{index}", f.dtype, teams.layout.rows.dims) for index, f in enumerate(folds)}
        rest = _with_totals(nest, totals)
        still_read = {node.element.array for node in loads_in(values_of(rest.stores if later else rest.per_column))}
        saved = [Store(total.whole, fold) for fold, total in totals.items() if total in still_read]
        workspace += [*parts, *(store.element.array for store in saved)]
        launches += [
            _parts_launch(teams, number, folds, parts, geometry),
            _combine_launch(teams, number, folds, parts, saved if later else saved + nest.per_row),
        ]
        nest = rest
    if nest.per_column:
        finish = Layout(Nest(nest.kept | nest.folded, frozenset(), tuple(nest.per_column)))
        width = finish.widths[0 if teams.width > 1 else -1]
        requires = finish.requires(width)
        launches.append(elementwise_launch(teams.planning, [(finish, width)], f"{teams.prefix}finish_x{width}"))
    prefers = ["_parts > 1", f"_batches > {SPLIT_BATCHES}"]
    return teams.variant("split", launches, requires, prefers=prefers, define=define, workspace=bytes_of(workspace))


def _tiles(teams: Teams) -> int:
    fitting = HELD_WORDS // max(teams.words(loads_in(values_of(teams.nest.stores))), 1)
    return teams.planning.overrides.tiles or max(1, min(4 if teams.step > 1 else 8, fitting))


def _blocks_at_once(teams: Teams, geometry: Geometry) -> int:
    """Left to choose for itself, `ptxas` spills a little to fit one more."""
    words = teams.words(loads_in(values_of(teams.nest.stores))) * _tiles(teams) + teams.state_bytes() // 2
    return 1 if teams.is_heavy or words > _ROOMY_WORDS else 1024 // geometry.threads


def _geometry(teams: Teams, split: bool) -> Geometry:
    batch = teams.step * _tiles(teams)
    if teams.layout.folds_inner:
        return teams.along_x(f"cdiv({teams.count}, {batch})", most=256 if split else 512, whole_warps=split)
    processors = teams.target.processors
    lanes = f"1 if {teams.count} <= {2 * batch} or _vectors >= {processors * 1024} else _sharing"
    # Unsplit, a block takes fewer rows, down to one cache line of them, so that there are more blocks.
    line = max(CACHE_LINE // (teams.width * teams.layout.itemsize), 1)
    return teams.along_y(lanes, "" if split else f"max({line}, pow2(_vectors // {2 * processors}))")


def _parts_launch(
    teams: Teams, number: int, folds: list[Fold], parts: list[Array], geometry: Geometry
) -> manifest.Launch:
    speller = teams.speller()
    return teams.launch(
        f"part{number}_x{teams.width}",
        "split.j2",
        speller,
        geometry,
        ["_blocks", "_parts"],
        tiles=_tiles(teams),
        blocks=_blocks_at_once(teams, geometry),
        round=speller.folding(teams.layout.columns, folds),
        parts=speller.interface.number("_parts"),
        states=tuple_of(speller.interface.array(array, written=True) for array in parts),
    )


def _combine_launch(
    teams: Teams, number: int, folds: list[Fold], parts: list[Array], stores: list[Store]
) -> manifest.Launch:
    speller = teams.speller(width=1)
    return teams.launch(
        f"combine{number}",
        "combine.j2",
        speller,
        _COMBINING,
        [f"cdiv({teams.rows}, 256 // _combiners)"],
        folds=speller.folds(folds),
        results=speller.results(folds),
        per_row=speller.storing(None, stores),
        parts=speller.interface.number("_parts"),
        states=tuple_of(map(speller.interface.array, parts)),
    )


def _parts_array(name: str, fold: Fold) -> Array:
    return Array(name, fold.dtype, (*fold.dims, Dim("parts", Poly.of("_parts") * state_words(fold))))


def _with_totals(nest: Nest, totals: dict[Fold, Array]) -> Nest:
    """The nest with some reductions done, and read from memory."""

    def rule(node: Node) -> Node | None:
        return load(totals[node].whole) if isinstance(node, Fold) and node in totals else None

    return replace(nest, stores=tuple(replace(store, value=rewrite(store.value, rule)) for store in nest.stores))
