"""The small-batch path for the largest weights. See `templates/gemm/combined.j2`."""

from collections.abc import Iterator

from kgen import manifest
from kgen.plan.packed_gemm.launches import MAX_GRID_Y, PAIR_TABLE_BYTES, Gemm

FEATURES = 16  # In a tile.
TEAMS = 4
TURNS = 4  # The warps in a team.
ROUNDS = 4  # The most tiles that a team has.
ROW_PAIR_BYTES = 1136  # For a chunk of two rows of activations. Any more would cost the cache a step of its size.


def variants(gemm: Gemm) -> Iterator[manifest.Variant]:
    if gemm.combines:
        m, every_team_works = gemm.m, f"{gemm.n} > {(TEAMS - 1) * FEATURES * gemm.target.processors}"
        yield _variant(gemm, 8, [f"2 < {m} <= 8", gemm.is_huge, every_team_works])
        yield _variant(gemm, 16, [f"8 < {m} <= 16", gemm.is_huge, every_team_works])


def _variant(gemm: Gemm, rows: int, prefers: list[str]) -> manifest.Variant:
    m, n, processors = gemm.m, gemm.n, gemm.target.processors
    define = {
        "_batches": f"max(1, cdiv({m}, {rows}))",
        "_all_tiles": f"max(1, cdiv({n}, {FEATURES}))",
        # Blocks fill the chip a whole number of times, as nearly as they can.
        "_waves": f"cdiv(_all_tiles * _batches, {TEAMS * ROUNDS * processors})",
        "_tiles": f"min({TEAMS * ROUNDS}, cdiv(_all_tiles, max(1, _waves * {processors} // _batches)))",
    }
    plan = {
        "element": gemm.dtype,
        "threads": TEAMS * TURNS * gemm.target.warp,
        "rows": rows,
        "teams": TEAMS,
        "turns": TURNS,
        "rounds": ROUNDS,
        "words": 4,
        "table_bytes": PAIR_TABLE_BYTES,
    }
    launch = gemm.launch(
        f"combined_{rows}",
        "combined",
        plan,
        grid=[f"cdiv(_all_tiles, _tiles) * min(1, {m}, {n})", "_batches"],
        extras={"tiles": "i32"},
        shared_bytes=str(PAIR_TABLE_BYTES + TURNS * rows * ROW_PAIR_BYTES),
    )
    requires = [*gemm.whole_loads(4), f"_batches <= {MAX_GRID_Y}"]
    return manifest.Variant(f"combined_{rows}", [launch], requires, prefers, define)
