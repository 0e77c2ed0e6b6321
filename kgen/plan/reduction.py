"""Plans a stage with reductions. Its variants, in the order that a host tries them:

- resident: a team holds its row in registers, so that every input is read once;
- split: several blocks share each of a few long rows, and a second launch combines their parts;
- streamed: a team walks its row once for each round of reductions. It fits any size.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from kgen import manifest
from kgen.dtypes import DTYPES
from kgen.plan import teams
from kgen.plan.elementwise import elementwise_launch
from kgen.plan.layout import VECTOR_BYTES, Layout
from kgen.plan.model import Planning, bytes_of
from kgen.plan.spell import Interface, Speller, tuple_of
from kgen.plan.stages import Nest, loads_in, rounds_of, values_of
from kgen.shapes import Dim, Poly
from kgen.spec import arithmetic
from kgen.spec.graph import Array, Fold, Load, Node, Store, folds_in, load, named, rewrite

HELD_WORDS = 32  # Registers that a thread may fill with its row: half of what a block of 1,024 leaves it.
STREAMED_TILES = 4
BLOCKS_PER_PROCESSOR = 4  # Of 256 threads each. They fit at once, and keep memory busy.
SPLIT_BATCHES = 4  # A team that would wait for memory this many times in a row is worth a second launch.
TEAM_SHARED_BYTES = 32 * 1024
STATE_WORDS = {"var": 4}  # As in `lib/fold.j2`. Other reductions carry one number.


def plan_reduction(planning: Planning, nest: Nest, prefix: str) -> list[manifest.Variant]:
    layout = Layout(nest)
    variants: list[manifest.Variant] = []
    for width in layout.widths:
        variants += _Planner(planning, layout, width, prefix).variants()
    return variants


@dataclass(frozen=True)
class _Tier:
    """One size of resident kernel."""

    tiles: int
    lanes: int  # The most in a block.
    cluster: int = 1
    prefers: str = ""


@dataclass
class _Planner:
    planning: Planning
    layout: Layout
    width: int
    prefix: str

    def __post_init__(self) -> None:
        self.target = self.planning.target
        self.nest = self.layout.nest
        self.rows, self.count = self.layout.rows.count, self.layout.columns.count
        self.step = self.width if self.layout.folds_inner else 1  # Columns in a tile.
        self.threads = self.planning.overrides.threads or (128 if self.layout.folds_inner else 256)

    def variants(self) -> Iterator[manifest.Variant]:
        if self.nest.per_column or len(rounds_of(values_of(self.nest.stores))) > 1:
            yield from self._resident_variants()
        yield self._split()
        yield self._streamed()

    def _variant(
        self, name: str, launches: list[manifest.Launch], requires: list[str], **fields: Any
    ) -> manifest.Variant:
        requires = list(dict.fromkeys(self.layout.requires(self.width) + requires))
        return manifest.Variant(f"{name}_x{self.width}", launches, requires, **fields)

    def _speller(self, width: int | None = None) -> Speller:
        interface = Interface(self.planning.signature)
        return Speller(interface, [self.layout.rows, self.layout.columns], self.layout.inner, width or self.width)

    def _launch(
        self,
        suffix: str,
        template: str,
        speller: Speller,
        geometry: teams.Geometry,
        grid: list[str],
        **plan: Any,
    ) -> manifest.Launch:
        plan |= {
            "threads": geometry.threads,
            "team": geometry.team,
            "rows": speller.integer(self.rows),
            "count": speller.integer(self.count),
            "locate_row": speller.locate(self.layout.rows),
        }
        entry = self.planning.add(self.prefix + suffix, template, speller.interface.params, plan)
        return manifest.Launch(entry, speller.interface.parameters, grid, geometry.block)

    def _most_teams(self) -> int:
        """Teams along y meet in shared memory, where each warp leaves a state for each team."""
        folds = folds_in(values_of(self.nest.stores))
        state_bytes = sum(STATE_WORDS.get(fold.operation, 1) * DTYPES[fold.dtype].itemsize for fold in folds)
        fitting = TEAM_SHARED_BYTES // (state_bytes * self.width * (self.threads // self.target.warp))
        return min(32, 1 << max(fitting.bit_length() - 1, 0))

    # Resident variants

    def _resident_variants(self) -> Iterator[manifest.Variant]:
        stores = [replace(store, value=_in_two_passes(store.value)) for store in self.nest.stores]
        nest = replace(self.nest, stores=tuple(stores))
        folded = loads_in(fold.operands[0] for fold in folds_in(values_of(stores)))
        launches: dict[tuple[int, int], manifest.Launch] = {}
        for tier in self._tiers(max(self._words(folded), 1)):
            columns = self.step * tier.tiles * tier.cluster
            wanted = f"cdiv({self.count}, {columns})"
            if self.layout.folds_inner:
                geometry = teams.along_x(
                    self.layout, self.width, self.target, wanted, (self.threads, tier.lanes), tier.cluster
                )
            else:
                lanes = f"1 if {wanted} <= 1 else min({self.threads}, max(pow2({wanted}), _sharing))"
                geometry = teams.along_y(self.layout, self.width, lanes, self.threads, ("32", self._most_teams()))
            name = f"{'cluster' if tier.cluster > 1 else 'resident'}{tier.tiles}"
            if (key := (tier.tiles, tier.cluster)) not in launches:
                launches[key] = self._resident(name, nest, folded, tier, geometry)
            yield self._variant(
                name,
                [launches[key]],
                [f"{self.count} <= {columns * tier.lanes}"],
                prefers=[tier.prefers] if tier.prefers else [],
                define=geometry.define,
            )

    def _words(self, loads: list[Load]) -> int:
        """Registers that one tile of these takes, once it is widened for arithmetic."""
        return sum(
            (self.width if self.layout.inner in node.dims else 1) * DTYPES[node.dtype].itemsize // 4 for node in loads
        )

    def _tiers(self, words: int) -> Iterator[_Tier]:
        most_tiles = min(HELD_WORDS // words, 16)
        if not most_tiles:
            return
        if not self.layout.folds_inner:
            yield _Tier(min(most_tiles, 8), lanes=self.threads // 8)
            return
        # Few rows leave the card idle, so they are spread as thinly as they can be.
        one_wave = self.target.processors * 1024
        cluster = _Tier(most_tiles, 1024, self.target.max_cluster)
        if cluster.cluster > 1:
            few = f"{self.rows} <= {self.target.processors // cluster.cluster} and {self.count} > {4 * 512 * self.step}"
            yield replace(cluster, prefers=few)
        usual = min(self.planning.overrides.tiles or (4 if self.width > 1 else 16), most_tiles)
        thin = 1 if self.width > 1 else 4
        if thin < usual:
            small = (
                f"{self.rows * self.count} <= {one_wave * thin * self.step} or {self.count} <= {2 * thin * self.step}"
            )
            yield _Tier(thin, 1024, prefers=small)
        if usual < most_tiles:
            yield _Tier(usual, 512)
        yield _Tier(most_tiles, 1024)
        if cluster.cluster > 1:
            yield cluster

    def _resident(
        self, name: str, nest: Nest, folded: list[Load], tier: _Tier, geometry: teams.Geometry
    ) -> manifest.Launch:
        # Where there is room, what only the stores need is read at the start too, to hide its latency.
        everything = list(dict.fromkeys(folded + loads_in(values_of(nest.per_column))))
        held = everything if self._words(everything) * tier.tiles <= HELD_WORDS // 2 else folded
        speller, columns = self._speller(), self.layout.columns
        return self._launch(
            f"{name}_x{self.width}",
            "resident.j2",
            speller,
            geometry,
            [f"_blocks * {tier.cluster}" if tier.cluster > 1 else "_blocks"],
            tiles=tier.tiles,
            cluster=tier.cluster,
            held={"locate": speller.locate(columns), "reads": speller.reads(held)},
            rounds=[speller.folding(columns, folds, held) for folds in rounds_of(values_of(nest.stores))],
            per_column=speller.storing(columns, nest.per_column, held),
            late_tiles=_late_tiles(tier.tiles, self._words([node for node in everything if node not in held])),
            per_row=speller.storing(None, nest.per_row),
        )

    # Variants that stream

    def _streamed_tiles(self) -> int:
        words = max(self._words(loads_in(values_of(self.nest.stores))), 1)
        usual = STREAMED_TILES * (1 if self.width > 1 else VECTOR_BYTES // 8)
        return self.planning.overrides.tiles or max(1, min(usual, HELD_WORDS // words))

    def _streamed_geometry(self, split: bool) -> teams.Geometry:
        batch = self.step * self._streamed_tiles()
        if self.layout.folds_inner:
            wanted = f"cdiv({self.count}, {batch})"
            threads = (256, 256) if split else (self.threads, 512)
            return teams.along_x(self.layout, self.width, self.target, wanted, threads)
        processors = self.target.processors
        lanes = f"1 if {self.count} <= {2 * batch} or _vectors >= {processors * 1024} else _sharing"
        # Unsplit, a block takes fewer rows, down to one cache line of them, so that there are more blocks.
        line = max(128 // (self.width * self.layout.itemsize), 1)
        wanted = "32" if split else f"max({line}, pow2(_vectors // {2 * processors}))"
        return teams.along_y(self.layout, self.width, lanes, self.threads, (wanted, self._most_teams()))

    def _streamed(self) -> manifest.Variant:
        geometry, speller, columns = (
            self._streamed_geometry(split=False),
            self._speller(),
            self.layout.columns,
        )
        launch = self._launch(
            f"streamed_x{self.width}",
            "streamed.j2",
            speller,
            geometry,
            ["_blocks"],
            tiles=self._streamed_tiles(),
            rounds=[speller.folding(columns, folds) for folds in rounds_of(values_of(self.nest.stores))],
            per_column=speller.storing(columns, self.nest.per_column),
            per_row=speller.storing(None, self.nest.per_row),
        )
        return self._variant("streamed", [launch], [], define=geometry.define)

    def _split(self) -> manifest.Variant:
        geometry, tiles = self._streamed_geometry(split=True), self._streamed_tiles()
        blocks_wanted = self.target.processors * BLOCKS_PER_PROCESSOR
        define = geometry.define | {
            "_batches": f"cdiv({self.count}, _lanes * {self.step * tiles})",
            "_parts": f"max(1, min(_batches, {blocks_wanted} // max(1, _blocks)))",
            "_combiners": "min(256, pow2(_parts))",
        }
        combining = teams.Geometry({}, ["_combiners", "256 // _combiners"], 256, "team_along_x(1, 1)")
        launches: list[manifest.Launch] = []
        workspace: list[Array] = []
        nest = self.nest
        for number in range(len(rounds_of(values_of(nest.stores)))):
            folds, *later = rounds_of(values_of(nest.stores))
            stem = f"_{self.prefix}round{number}"
            parts = [_parts_array(f"{stem}_parts{index}", fold) for index, fold in enumerate(folds)]
            totals = {
                fold: Array(f"{stem}_total{index}", fold.dtype, self.layout.rows.dims)
                for index, fold in enumerate(folds)
            }
            rest = _with_totals(nest, totals)
            still_read = {node.element.array for node in loads_in(values_of(rest.stores if later else rest.per_column))}
            saved = [Store(total.whole, fold) for fold, total in totals.items() if total in still_read]
            workspace += [*parts, *(store.element.array for store in saved)]

            speller = self._speller()
            body = speller.folding(self.layout.columns, folds)
            pointers = tuple_of(speller.interface.array(array, written=True) for array in parts)
            plan = {
                "tiles": tiles,
                "round": body,
                "parts": speller.interface.number("_parts"),
                "states": pointers,
            }
            suffix = f"part{number}_x{self.width}"
            launches.append(self._launch(suffix, "split.j2", speller, geometry, ["_blocks", "_parts"], **plan))

            speller = self._speller(width=1)
            plan = {
                "folds": speller.folds(folds),
                "results": speller.results(folds),
                "per_row": speller.storing(None, saved + ([] if later else nest.per_row)),
                "parts": speller.interface.number("_parts"),
                "states": tuple_of(map(speller.interface.array, parts)),
            }
            grid = [f"cdiv({self.rows}, 256 // _combiners)"]
            launches.append(self._launch(f"combine{number}", "combine.j2", speller, combining, grid, **plan))
            nest = rest

        requires = []
        if nest.per_column:
            finish = Layout(Nest(nest.kept | nest.folded, frozenset(), tuple(nest.per_column)))
            width = finish.widths[0 if self.width > 1 else -1]
            requires = finish.requires(width)
            launches.append(elementwise_launch(self.planning, [(finish, width)], f"{self.prefix}finish_x{width}"))
        prefers = [f"_parts > 1 and _batches > {SPLIT_BATCHES}"]
        return self._variant("split", launches, requires, prefers=prefers, define=define, workspace=bytes_of(workspace))


def _late_tiles(tiles: int, words: int) -> int:
    """How many tiles at a time the stores' own inputs are read, in the registers that the row leaves."""
    return max(1, min(tiles, HELD_WORDS // 2 // max(words, 1)))


def _parts_array(name: str, fold: Fold) -> Array:
    return Array(name, fold.dtype, (*fold.dims, Dim("parts", Poly.of("_parts") * STATE_WORDS.get(fold.operation, 1))))


def _with_totals(nest: Nest, totals: dict[Fold, Array]) -> Nest:
    """The nest with some reductions done, and read from memory."""

    def rule(node: Node) -> Node | None:
        return load(totals[node].whole) if isinstance(node, Fold) and node in totals else None

    return replace(nest, stores=tuple(replace(store, value=rewrite(store.value, rule)) for store in nest.stores))


def _in_two_passes(root: Node) -> Node:
    """With the row at hand, a variance is cheapest from its deviations. Their mean undoes the first pass's error."""

    def rule(node: Node) -> Node | None:
        if not (isinstance(node, Fold) and node.operation == "var"):
            return None
        value, apply = _in_two_passes(node.operands[0]), arithmetic.apply
        deviation = named(
            "deviation", apply("subtract", named("value", value), arithmetic.reduce("mean", value, node.over))
        )
        error = named("error", arithmetic.reduce("mean", deviation, node.over))
        squares = arithmetic.reduce("mean", apply("multiply", deviation, deviation), node.over)
        variance = apply("subtract", squares, apply("multiply", error, error))
        return named("variance", apply("maximum", variance, arithmetic.literal(0)))

    return rewrite(root, rule)
