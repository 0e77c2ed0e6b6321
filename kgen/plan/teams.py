"""Launch geometry for reductions. The threads that share a row are its team, and each of them is a lane."""

from dataclasses import dataclass

from kgen.plan.layout import Layout
from kgen.targets import Target


@dataclass(frozen=True)
class Geometry:
    define: dict[str, str]  # Has `_lanes` and `_blocks`.
    block: list[str]
    threads: int  # The most that a block has.
    team: str  # The same arrangement, in the kernel language.


def along_x(
    layout: Layout, width: int, target: Target, lanes_wanted: str, threads: tuple[int, int], cluster: int = 1
) -> Geometry:
    """For rows that are contiguous: a team lies along x, and short rows share a block along y.

    `threads` gives the usual size of a block, and the greatest.
    """
    usual, most = threads
    warp = target.warp
    define = {
        "_wanted": f"max(1, min({most}, {lanes_wanted}))",
        "_lanes": f"min(pow2(_wanted), cdiv(_wanted, {warp}) * {warp})",
        "_teams": f"max(1, {min(usual, most)} // _lanes)",
        "_blocks": f"cdiv({layout.rows.count}, _teams)",
    }
    if cluster > 1:
        define |= {"_lanes": f"cdiv(_wanted, {warp}) * {warp}", "_teams": "1"}
    return Geometry(define, ["_lanes", "_teams"], most, f"team_along_x({width}, {cluster})")


def along_y(layout: Layout, width: int, lanes: str, threads: int, teams: tuple[str, int]) -> Geometry:
    """For rows that are strided: neighbouring rows lie along x, so that loads coalesce, and a team along y.

    `teams` gives how many a block should hold if each has several lanes, and the most that it can.
    """
    wanted, most = teams
    define = {
        "_vectors": f"cdiv({layout.rows.count}, {width})",
        "_sharing": f"{threads} // min({most}, pow2(_vectors), {wanted})",
        "_lanes": lanes,
        "_blocks": f"cdiv(_vectors, {threads} // _lanes)",
    }
    return Geometry(define, [f"{threads} // _lanes", "_lanes"], threads, f"team_along_y({width}, {threads}, {most})")
