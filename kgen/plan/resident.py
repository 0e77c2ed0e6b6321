"""Variants of a reduction in which a team holds its row on chip, so that every input is read once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from kgen import manifest
from kgen.plan.stages import loads_in, values_of
from kgen.plan.teams import HELD_WORDS, Geometry, Teams
from kgen.shapes import Poly
from kgen.targets import MAX_THREADS

_HELD_SCALARS = 24  # Fewer than `HELD_WORDS`, since each has a bounds test of its own.
_PAIRED_LANES = MAX_THREADS // 2  # Two such blocks fit a processor, and one works while the other waits.


@dataclass(frozen=True)
class _Tier:
    """One size of kernel. Its launch gives a row as many lanes as it needs."""

    tiles: int
    lanes: int  # The most in a block.
    whole_warps: bool = False
    cluster: int = 1
    stashed: int = 0  # Of its tiles, those that wait in shared memory.
    spare_words: int = 8  # Registers for what only the stores read, besides those that stores have freed.
    prefers: tuple[str, ...] = ()


def resident_variants(teams: Teams) -> Iterator[manifest.Variant]:
    nest, layout, speller = teams.nest, teams.layout, teams.speller()
    folded = loads_in(fold.operands[0] for fold in nest.folds)
    late = [node for node in loads_in(values_of(nest.per_column)) if node not in folded]
    held, packed = max(teams.words(folded), 1), teams.words(folded, widened=False)
    late_words = teams.words(late, widened=False)
    row_start = {dim: Poly() for dim in layout.columns.dims}
    code = {
        "prefetched": teams.prefetched(speller),
        "held": {"locate": speller.locate(layout.columns), "reads": speller.reads(folded)},
        "anchor": speller.address(layout.anchors[0].at(row_start)) if teams.ragged else "",
        **teams.bodies(speller, held=folded),
    }
    is_crowded = teams.is_heavy or len(late) > (2 if teams.target.capability >= 90 else 1)
    for tier in _tiers(teams, held, 2 * packed <= held, is_crowded):
        name = f"{'ragged_' * teams.ragged}{'cluster' if tier.cluster > 1 else 'resident'}{tier.tiles}"
        geometry = _geometry(teams, tier)
        launch = teams.launch(
            f"{name}_x{teams.width}",
            "resident.j2",
            speller,
            geometry,
            [f"_blocks * {tier.cluster}" if tier.cluster > 1 else "_blocks"],
            f"{4 * packed * tier.stashed} * _lanes" if tier.stashed else "0",
            tiles=tier.tiles,
            width=teams.width,
            stashed=tier.stashed,
            cluster=tier.cluster,
            # Left to choose for itself, `ptxas` takes so many registers that fewer blocks fit.
            blocks=MAX_THREADS // geometry.threads if tier.whole_warps else None,
            batches=tuple(end + (teams.ragged and end == tier.tiles) for end in _batches(tier, held, late_words)),
            **code,
        )
        fits = f"{teams.count} <= {teams.step * tier.tiles * tier.cluster * tier.lanes}"
        yield teams.variant(name, [launch], [fits], prefers=list(tier.prefers), define=geometry.define)


def _geometry(teams: Teams, tier: _Tier) -> Geometry:
    wanted = f"cdiv({teams.count}, {teams.step * tier.tiles * tier.cluster})"
    if teams.layout.folds_inner:
        return teams.along_x(wanted, tier.lanes, tier.whole_warps, tier.cluster, len(teams.nest.rounds))
    one_warp = f"_sharing * {teams.target.warp} // {teams.threads}"
    return teams.along_y(f"1 if {wanted} <= 1 else min({teams.threads}, max(pow2({wanted}), {one_warp}))")


def _tiers(teams: Teams, words: int, is_narrow: bool, is_crowded: bool) -> Iterator[_Tier]:
    """In the order that a host tries them. A tile takes `words`, or half of them in memory if it `is_narrow`."""
    target = teams.target
    most_tiles = (HELD_WORDS if teams.width > 1 else _HELD_SCALARS) // words
    if not most_tiles:
        return
    if not teams.layout.folds_inner:
        yield _Tier(min(most_tiles, 8), lanes=teams.threads // 8)
        return
    if teams.width == 1 and teams.layout.anchors:  # Ragged vectors take the longer rows.
        yield _Tier(min(most_tiles, 8), _PAIRED_LANES, prefers=_short_or_few(teams, 512))
        return
    shorter = {tier.tiles: tier for tier in _short_tiers(teams) if tier.tiles < most_tiles}
    # A smaller block leaves each thread more registers, and chips before sm_70 spend more of them on addresses.
    lanes = MAX_THREADS - 256 * is_crowded - 256 * (0 < target.capability < 70)
    longest = _Tier(most_tiles, lanes, whole_warps=bool(shorter) or teams.ragged)
    if target.max_cluster > 1:
        cluster = replace(longest, whole_warps=True, cluster=target.max_cluster)
        paired, few = most_tiles * teams.step * _PAIRED_LANES, target.processors // cluster.cluster
        # Narrow types take more arithmetic for each byte, and cannot spare a processor's waiting.
        if is_narrow and most_tiles > 1:
            prefers = (f"{teams.count} > {paired * cluster.cluster}", f"{teams.rows} > {few}")
            stashed = 2 * most_tiles - most_tiles * 3 // 4
            yield replace(cluster, tiles=2 * most_tiles, stashed=stashed, lanes=lanes // 2, prefers=prefers)
        is_long = f"{teams.count} > ({paired * 3 // 8} if {teams.rows} <= {few} else {paired})"
        yield replace(cluster, spare_words=8 if teams.ragged else 16, prefers=(is_long,))
    yield from shorter.values()
    yield longest


def _short_tiers(teams: Teams) -> list[_Tier]:
    chosen = teams.planning.overrides.tiles
    if teams.ragged:
        return []
    if teams.width == 1:
        return [_Tier(chosen or 8, _PAIRED_LANES)]
    shortest = _Tier(2, 256, prefers=_short_or_few(teams, 2 * teams.step * teams.target.warp))
    return [shortest, _Tier(chosen or 4, _PAIRED_LANES, whole_warps=True)]


def _short_or_few(teams: Teams, columns: int) -> tuple[str]:
    """Few rows are bound by latency, and want few elements for each lane."""
    return (f"{teams.count} <= {columns} or {teams.rows} <= {teams.target.processors}",)


def _batches(tier: _Tier, held: int, late: int) -> list[int]:
    """The tile at which each batch of late loads ends, given a tile's words. The first comes before the folds."""
    kept = tier.tiles - tier.stashed
    ends = [tier.tiles if not late or (held + late) * tier.tiles <= HELD_WORDS else 0]
    while ends[-1] < tier.tiles:
        room = tier.spare_words + HELD_WORDS - held * max(kept - ends[-1], 2 * bool(tier.stashed))
        ends.append(min(tier.tiles, ends[-1] + max(1, room // late)))
    return ends
