"""What the variants of a reduction share. The threads that share a row are its team, and each of them is a lane."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kgen import manifest
from kgen.dtypes import size_of
from kgen.plan.layout import VECTOR_BYTES, Layout
from kgen.plan.model import Planning
from kgen.plan.spell import Given, Interface, Speller, tuple_of
from kgen.plan.stages import state_words, values_of
from kgen.spec.graph import Apply, Fold, Load, walk

HELD_WORDS = 32  # Registers that a thread may fill with its row: half of what a block of 1,024 leaves it.
TEAM_SHARED_BYTES = 32 * 1024
_MANY_OPERATIONS = 20


@dataclass(frozen=True)
class Geometry:
    define: dict[str, str]  # Has `_lanes` and `_blocks`.
    block: list[str]
    threads: int  # The most that a block has.
    team: str  # The same arrangement, in the kernel language.


class Teams:
    """One loop nest at one vector width."""

    def __init__(
        self, planning: Planning, layout: Layout, width: int, prefix: str, ragged: bool = False, huge: bool = False
    ) -> None:
        self.planning, self.layout, self.width, self.prefix = planning, layout, width, prefix
        self.ragged = ragged  # Rows start anywhere, and vectors are aligned only in the layout's anchors.
        self.huge = huge  # Columns are found in 64 bits, which is slow but fits any row.
        self.target, self.nest = planning.target, layout.nest
        self.rows, self.count = layout.rows.count, layout.columns.count
        self.step = width if layout.folds_inner else 1  # Columns in a tile.
        self.threads = planning.overrides.threads or (128 if layout.folds_inner else 256)

    @cached_property
    def is_heavy(self) -> bool:
        """Whether its arithmetic takes many registers besides those of the data."""
        operations = [node for node in walk(values_of(self.nest.stores)) if isinstance(node, Apply | Fold)]
        return len(operations) > _MANY_OPERATIONS or self.nest.is_long

    @cached_property
    def state_bytes(self) -> int:
        """What a thread carries for its reductions."""
        rows = 1 if self.layout.folds_inner else self.width
        return rows * sum(state_words(fold) * size_of(fold.dtype) for fold in self.nest.folds)

    def words(self, loads: Iterable[Load], widened: bool = True) -> int:
        """Registers that one tile of these takes: as it is loaded, or once it is widened for arithmetic."""
        speller = self.speller()

        def of(node: Load) -> int:
            dtype = node.dtype if widened or speller.is_gathered(node.element) else node.element.array.dtype
            return max(1, (self.width if self.layout.inner in node.dims else 1) * size_of(dtype) // 4)

        return sum(map(of, set(loads)))

    def along_x(self, wanted: str, most: int, whole_warps: bool = False, cluster: int = 1, rounds: int = 1) -> Geometry:
        """For contiguous rows: a team of up to `most` lanes lies along x, and short rows share a block along y."""
        warp = self.target.warp
        warps = f"cdiv(_wanted, {warp}) * {warp}"
        define = {
            "_wanted": f"max(1, min({most}, {wanted}))",
            "_lanes": warps if whole_warps else f"min(pow2(_wanted), {warps})",
            "_teams": "1" if cluster > 1 else f"max(1, {self.threads} // _lanes)",
            "_blocks": f"cdiv({self.rows}, _teams)",
        }
        team = f"team_along_x({self.width}, whole_warps={whole_warps}, cluster={cluster}, rounds={rounds})"
        return Geometry(define, ["_lanes", "_teams"], max(most, self.threads), team)

    def along_y(self, lanes: str, teams: str = "") -> Geometry:
        """For strided rows: neighbouring rows lie along x, so that loads coalesce, and a team along y.

        `lanes` is a power of two. With `_sharing` of them, a full block has no more `teams` than are wanted or fit.
        """
        # Teams meet in shared memory, where each warp leaves a state for each team.
        fitting = TEAM_SHARED_BYTES // (self.state_bytes * (self.threads // self.target.warp))
        most = min(32, 1 << max(fitting.bit_length() - 1, 0))
        define = {
            "_vectors": f"cdiv({self.rows}, {self.width})",
            "_sharing": f"{self.threads} // min({most}, pow2(_vectors){teams and ', '}{teams})",
            "_lanes": lanes,
            "_teams": f"{self.threads} // (1 if _lanes == 1 else max(_lanes, _sharing))",
            "_blocks": "cdiv(_vectors, _teams)",
        }
        team = f"team_along_y({self.width}, {self.threads}, {most}, everyone={self.nest.rereads})"
        return Geometry(define, ["_teams", "_lanes"], self.threads, team)

    def speller(self, width: int | None = None) -> Speller:
        layout, unit = self.layout, 0 if self.huge else self.step
        groups, given = [layout.rows, layout.columns], Given(unit, aligned=layout.anchors if self.ragged else None)
        return Speller(Interface(self.planning.signature), groups, layout.inner, width or self.width, given=given)

    def bodies(self, speller: Speller, held: Sequence[Load] = ()) -> dict[str, Any]:
        """The whole nest's code, for a template that does it all."""
        nest, columns = self.nest, self.layout.columns
        return {
            "rounds": [speller.folding(columns, folds, held) for folds in nest.rounds],
            "per_column": speller.storing(columns, nest.per_column, held),
            "per_row": speller.storing(None, nest.per_row),
        }

    def prefetched(self, speller: Speller) -> str:
        dense = self.layout.dense_reads if self.layout.folds_inner else []
        return tuple_of(speller.interface.array(element.array) for element in dense)

    def launch(
        self,
        suffix: str,
        template: str,
        speller: Speller,
        geometry: Geometry,
        grid: list[str],
        shared_bytes: str = "0",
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
        return manifest.Launch(entry, speller.interface.parameters, grid, geometry.block, shared_bytes)

    def variant(
        self, name: str, launches: list[manifest.Launch], requires: list[str], **fields: Any
    ) -> manifest.Variant:
        requires = list(dict.fromkeys(self._requires + requires))
        return manifest.Variant(f"{name}_x{self.width}", launches, requires, **fields)

    @cached_property
    def _requires(self) -> list[str]:
        if self.huge:
            return []
        if not self.ragged:
            return self.layout.requires(self.width) + self.layout.columns.is_narrow(self.step)
        first, *others = (element.array.name for element in self.layout.anchors)
        return [f"({other} - {first}) % {VECTOR_BYTES} == 0" for other in others]
