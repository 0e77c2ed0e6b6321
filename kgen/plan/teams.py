"""What the variants of a reduction share. The threads that share a row are its team, and each of them is a lane."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kgen import manifest
from kgen.dtypes import DTYPES
from kgen.plan.layout import Layout
from kgen.plan.model import Planning
from kgen.plan.spell import Interface, Speller
from kgen.plan.stages import values_of
from kgen.spec.graph import Apply, Fold, Load, folds_in, walk

HELD_WORDS = 32  # Registers that a thread may fill with its row: half of what a block of 1,024 leaves it.
TEAM_SHARED_BYTES = 32 * 1024
_MANY_OPERATIONS = 20
_LONG = ("sin", "cos", "power", "erf", "gelu", "gelu_tanh", "floor_divide", "remainder")


@dataclass(frozen=True)
class Geometry:
    define: dict[str, str]  # Has `_lanes` and `_blocks`.
    block: list[str]
    threads: int  # The most that a block has.
    team: str  # The same arrangement, in the kernel language.


def state_words(fold: Fold) -> int:
    """The numbers that a reduction carries, as in `lib/fold.j2`."""
    return {"var": 4, "sum_exp": 2}.get(fold.operation, 1)


class Teams:
    """One loop nest at one vector width."""

    def __init__(self, planning: Planning, layout: Layout, width: int, prefix: str) -> None:
        self.planning, self.layout, self.width, self.prefix = planning, layout, width, prefix
        self.target, self.nest = planning.target, layout.nest
        self.rows, self.count = layout.rows.count, layout.columns.count
        self.step = width if layout.folds_inner else 1  # Columns in a tile.
        self.threads = planning.overrides.threads or (128 if layout.folds_inner else 256)

    @cached_property
    def is_heavy(self) -> bool:
        """Whether its arithmetic takes many registers besides those of the data."""
        operations = [node for node in walk(values_of(self.nest.stores)) if isinstance(node, Apply | Fold)]
        return len(operations) > _MANY_OPERATIONS or any(n.dtype == "f64" or n.operation in _LONG for n in operations)

    def state_bytes(self) -> int:
        """What a thread carries for its reductions."""
        folds = folds_in(values_of(self.nest.stores))
        rows = 1 if self.layout.folds_inner else self.width
        return rows * sum(state_words(fold) * DTYPES[fold.dtype].itemsize for fold in folds)

    def words(self, loads: Iterable[Load]) -> int:
        """Registers that one tile of these takes, once it is widened for arithmetic."""
        lanes = {node: self.width if self.layout.inner in node.dims else 1 for node in loads}
        return sum(count * DTYPES[node.dtype].itemsize // 4 for node, count in lanes.items())

    def along_x(self, wanted: str, most: int, whole_warps: bool = False, cluster: int = 1, rounds: int = 1) -> Geometry:
        """For contiguous rows: a team of up to `most` lanes lies along x, and short rows share a block along y."""
        warp = self.target.warp
        warps = f"cdiv(_wanted, {warp}) * {warp}"
        define = {
            "_wanted": f"max(1, min({most}, {wanted}))",
            "_lanes": warps if whole_warps else f"min(pow2(_wanted), {warps})",
            "_teams": "1" if cluster > 1 else f"max(1, {min(self.threads, most)} // _lanes)",
            "_blocks": f"cdiv({self.rows}, _teams)",
        }
        team = f"team_along_x({self.width}, whole_warps={whole_warps}, cluster={cluster}, rounds={rounds})"
        return Geometry(define, ["_lanes", "_teams"], most, team)

    def along_y(self, lanes: str, teams: str = "") -> Geometry:
        """For strided rows: neighbouring rows lie along x, so that loads coalesce, and a team along y.

        `lanes` is 1 or at least `_sharing`, which leaves a block no more `teams` than are wanted or fit.
        """
        # Teams meet in shared memory, where each warp leaves a state for each team.
        fitting = TEAM_SHARED_BYTES // (self.state_bytes() * (self.threads // self.target.warp))
        most = min(32, 1 << max(fitting.bit_length() - 1, 0))
        define = {
            "_vectors": f"cdiv({self.rows}, {self.width})",
            "_sharing": f"{self.threads} // min({most}, pow2(_vectors){teams and ', '}{teams})",
            "_lanes": lanes,
            "_blocks": f"cdiv(_vectors, {self.threads} // _lanes)",
        }
        team = f"team_along_y({self.width}, {self.threads}, {most})"
        return Geometry(define, [f"{self.threads} // _lanes", "_lanes"], self.threads, team)

    def speller(self, width: int | None = None) -> Speller:
        groups = [self.layout.rows, self.layout.columns]
        return Speller(Interface(self.planning.signature), groups, self.layout.inner, width or self.width)

    def launch(
        self, suffix: str, template: str, speller: Speller, geometry: Geometry, grid: list[str], **plan: Any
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

    def variant(
        self, name: str, launches: list[manifest.Launch], requires: list[str], **fields: Any
    ) -> manifest.Variant:
        requires = list(dict.fromkeys(self.layout.requires(self.width) + requires))
        return manifest.Variant(f"{name}_x{self.width}", launches, requires, **fields)
