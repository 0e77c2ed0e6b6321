"""The variant of a reduction that walks a row in memory, and so fits any length."""

from kgen import manifest
from kgen.plan.teams import HELD_WORDS, Geometry, Teams

CACHE_LINE = 128
_ROOMY_WORDS = 40  # Data that leaves enough of 64 registers for addresses.


def streamed_variant(teams: Teams) -> manifest.Variant:
    """A team walks its row once for each round of reductions, and once more to store."""
    geometry, speller = walking(teams, split=False), teams.speller()
    launch = teams.launch(
        f"streamed_x{teams.width}",
        "streamed.j2",
        speller,
        geometry,
        ["_blocks"],
        tiles=batch_tiles(teams),
        blocks=blocks_at_once(teams, geometry),
        prefetched=teams.prefetched(speller),
        **teams.bodies(speller),
    )
    return teams.variant("streamed", [launch], [], define=geometry.define)


def batch_tiles(teams: Teams) -> int:
    """How many a thread loads at once."""
    fitting = HELD_WORDS // max(teams.words(teams.nest.loads), 1)
    if teams.width == 1:
        most = 12 if teams.nest.per_column else 16  # Stores need addresses too.
    else:
        most = 4 if teams.step > 1 and teams.state_bytes > 8 else 8
    return teams.planning.overrides.tiles or max(1, min(most, fitting))


def blocks_at_once(teams: Teams, geometry: Geometry) -> int:
    """Left to choose for itself, `ptxas` spills a little to fit one more."""
    words = teams.words(teams.nest.loads) * batch_tiles(teams) + teams.state_bytes // 2
    return 1 if teams.is_heavy or words > _ROOMY_WORDS else 1024 // geometry.threads


def walking(teams: Teams, split: bool) -> Geometry:
    batch = teams.step * batch_tiles(teams)
    if teams.layout.folds_inner:
        return teams.along_x(f"cdiv({teams.count}, {batch})", most=256 if split else 512, whole_warps=split)
    processors = teams.target.processors
    lanes = f"1 if {teams.count} <= {2 * batch} or _vectors >= {processors * 1024} else _sharing"
    # Unsplit, a block takes fewer rows, down to one cache line of them, so that there are more blocks.
    line = max(CACHE_LINE // (teams.width * teams.layout.itemsize), 1)
    return teams.along_y(lanes, "" if split else f"max({line}, pow2(_vectors // {2 * processors}))")
