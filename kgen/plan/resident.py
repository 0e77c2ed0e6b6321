"""Variants of a reduction in which a team holds its row in registers, so that every input is read once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from kgen import manifest
from kgen.plan.stages import Nest, loads_in, rounds_of, values_of
from kgen.plan.teams import HELD_WORDS, Geometry, Teams
from kgen.spec.graph import Load, folds_in

_HELD_SCALARS = 24  # Fewer than `HELD_WORDS`, since each has a bounds test of its own.
_LATE_WORDS = 8  # Registers for what only the stores read.


@dataclass(frozen=True)
class _Tier:
    """One size of kernel. Its launch gives a row as many lanes as it needs."""

    tiles: int
    lanes: int  # The most in a block.
    whole_warps: bool = False
    cluster: int = 1
    prefers: tuple[str, ...] = ()


def resident_variants(teams: Teams) -> Iterator[manifest.Variant]:
    nest, stores = teams.nest, teams.nest.stores
    folded = loads_in(fold.operands[0] for fold in folds_in(values_of(stores)))
    late = [node for node in loads_in(values_of(nest.per_column)) if node not in folded]
    rounds = len(rounds_of(values_of(stores)))
    crowded = len(late) > 1 or len(folds_in(values_of(stores))) > 2 or teams.is_heavy
    for tier in _tiers(teams, max(teams.words(folded), 1), crowded):
        columns = teams.step * tier.tiles * tier.cluster
        wanted = f"cdiv({teams.count}, {columns})"
        if teams.layout.folds_inner:
            geometry = teams.along_x(wanted, tier.lanes, tier.whole_warps, tier.cluster, rounds)
        else:
            geometry = teams.along_y(f"1 if {wanted} <= 1 else min({teams.threads}, max(pow2({wanted}), _sharing))")
        name = f"{'cluster' if tier.cluster > 1 else 'resident'}{tier.tiles}"
        yield teams.variant(
            name,
            [_launch(teams, name, nest, folded, late, tier, geometry)],
            [f"{teams.count} <= {columns * tier.lanes}"],
            prefers=list(tier.prefers),
            define=geometry.define,
        )


def _tiers(teams: Teams, words: int, crowded: bool) -> Iterator[_Tier]:
    """From the shortest rows to the longest."""
    target, vectors = teams.target, teams.width > 1
    most_tiles = (HELD_WORDS if vectors else _HELD_SCALARS) // words
    if not most_tiles:
        return
    if not teams.layout.folds_inner:
        yield _Tier(min(most_tiles, 8), lanes=teams.threads // 8)
        return
    # A smaller block leaves each thread more registers, and chips before sm_70 spend more of them on addresses.
    longest = _Tier(most_tiles, 1024 - 256 * crowded - 256 * (0 < target.capability < 70), whole_warps=True)
    cluster = replace(longest, cluster=target.max_cluster)
    if cluster.cluster > 1:
        few_long_rows = (f"{teams.rows} <= {target.processors // cluster.cluster}", f"{teams.count} > 8192")
        yield replace(cluster, prefers=few_long_rows)
    if vectors:
        tiers = [_Tier(2, target.warp), _Tier(teams.planning.overrides.tiles or 4, 512, whole_warps=True)]
    else:
        tiers = [_Tier(teams.planning.overrides.tiles or 8, 512)]
    shorter = {tier.tiles: tier for tier in tiers if tier.tiles < most_tiles}
    yield from shorter.values()
    yield replace(longest, whole_warps=bool(shorter))
    if cluster.cluster > 1:
        yield cluster


def _launch(
    teams: Teams, name: str, nest: Nest, folded: list[Load], late: list[Load], tier: _Tier, geometry: Geometry
) -> manifest.Launch:
    """`folded` is what the reductions read, and `late` what only the stores do."""
    # Where there is room, that is read at the start too, to hide its latency.
    early = teams.words(folded + late) * tier.tiles <= (HELD_WORDS if teams.width > 1 else HELD_WORDS // 2)
    held = folded + late if early else folded
    speller, columns = teams.speller(), teams.layout.columns
    return teams.launch(
        f"{name}_x{teams.width}",
        "resident.j2",
        speller,
        geometry,
        [f"_blocks * {tier.cluster}" if tier.cluster > 1 else "_blocks"],
        tiles=tier.tiles,
        cluster=tier.cluster,
        held={"locate": speller.locate(columns), "reads": speller.reads(held)},
        rounds=[speller.folding(columns, folds, held) for folds in rounds_of(values_of(nest.stores))],
        per_column=speller.storing(columns, nest.per_column, held),
        late_tiles=max(1, _LATE_WORDS // max(teams.words(late), 1)),
        per_row=speller.storing(None, nest.per_row),
    )
