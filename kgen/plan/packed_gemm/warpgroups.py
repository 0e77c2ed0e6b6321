"""The batch path, on Hopper's `wgmma`. See `templates/gemm/warpgroups.j2`."""

from collections.abc import Iterator
from typing import NamedTuple

from kgen import manifest
from kgen.plan.packed_gemm.launches import ENTRY_BYTES, MAX_GRID_Y, PAIR_TABLE_BYTES, TILE_COLUMNS, Gemm
from kgen.tiling import MAX_STRIDE

WARPGROUP = 128
FEATURES = 64  # Of a team.
HELPING_THREADS = 256  # In a block that splits activations or gathers sums.
SHARED_BYTES = 226 << 10
HEADER_BYTES = 1024
MAX_SLOTS = 4
SPANS_FIRST = 5  # The slots that activations get before codes have more than two.
MAX_SPLITS = 16
MIN_SHARE = 512  # The columns of k that are worth a block of their own.
REGISTERS = {2: 240, 3: 160, 4: 112, 6: 80}  # For a thread, by the number of warpgroups that multiply.


class Tiling(NamedTuple):
    rows: int  # Of activations, in a block.
    teams: int  # The most in a block.
    turns: int  # The warpgroups in a team.
    chunk: int  # The most columns in a slot of codes.
    span: int  # In one of activations.
    cycles: int  # What an H100 takes for a team's 16 columns.


_PLAIN_SUMS = (
    Tiling(256, teams=2, turns=1, chunk=128, span=64, cycles=161),
    Tiling(192, teams=2, turns=1, chunk=128, span=64, cycles=124),
    Tiling(128, teams=3, turns=1, chunk=256, span=64, cycles=101),
    Tiling(64, teams=3, turns=2, chunk=256, span=128, cycles=74),
    Tiling(32, teams=3, turns=2, chunk=256, span=128, cycles=64),
    Tiling(16, teams=3, turns=2, chunk=256, span=256, cycles=54),
)
# Sums that leave the matrix unit as they go need twice the registers.
_DRAINED_SUMS = (
    Tiling(128, teams=2, turns=1, chunk=128, span=64, cycles=250),
    Tiling(64, teams=3, turns=1, chunk=256, span=64, cycles=155),
    Tiling(32, teams=2, turns=2, chunk=256, span=128, cycles=107),
    Tiling(16, teams=3, turns=2, chunk=256, span=128, cycles=88),
)


def variants(gemm: Gemm) -> Iterator[manifest.Variant]:
    if not gemm.suits_warpgroups:
        return
    m, k, n = gemm.m, gemm.k, gemm.n
    # Below this, warps that multiply on their own are faster.
    enough = f"{m} > 8 or {m} > 2 and {n} * {k} > {1 << 24}" if gemm.dtype == "f32" else f"{m} > 8"
    tilings = _DRAINED_SUMS if _drains(gemm) else _PLAIN_SUMS
    for index, tiling in enumerate(tilings):
        # Each competes with the next two smaller ones.
        rivals = tilings[index + 1 : index + 3]
        define = {name: formula for each in (tiling, *rivals) for name, formula in _grid(gemm, each).items()}
        beats = [f"_cycles{tiling.rows} < _cycles{rival.rows}" for rival in rivals]
        yield _variant(gemm, tiling, define, [f"{m} > {rivals[0].rows}" if rivals else enough, *beats])


def _drains(gemm: Gemm) -> bool:
    return gemm.dtype == "f32" or gemm.packing.group > 0


def _grid(gemm: Gemm, tiling: Tiling) -> dict[str, str]:
    """Formulas for how a tiling fills the chip and how long it takes, under names that end in its rows."""
    m, k, n, rows, processors = gemm.m, gemm.k, gemm.n, tiling.rows, gemm.target.processors
    work, teams, blocks, splits = (f"_{name}{rows}" for name in ("work", "teams", "blocks", "splits"))
    waves = f"cdiv({work}, {tiling.teams * processors})"
    block_cycles = f"{teams} * cdiv({k}, 16 * {splits}) * {tiling.cycles} + {7000 + 14 * rows}"
    gathering = f"({splits} > 1) * (4000 + {splits} * {m} * {n} // 750)"
    return {
        work: f"max(1, cdiv({m}, {rows}) * cdiv({n}, {FEATURES}))",
        teams: f"max(2, cdiv({work}, {waves} * {processors}))",
        blocks: f"max(1, cdiv({m}, {rows}) * cdiv({n}, {FEATURES} * {teams}))",
        # Too few blocks to fill the chip share k.
        splits: f"max(1, min({MAX_SPLITS}, {k} // {MIN_SHARE}, {processors} // {blocks}))",
        f"_cycles{rows}": f"cdiv({blocks}, {processors}) * ({block_cycles}) + {gathering}",
    }


def _variant(gemm: Gemm, tiling: Tiling, grid: dict[str, str], prefers: list[str]) -> manifest.Variant:
    m, k, n, packing, rows = gemm.m, gemm.k, gemm.n, gemm.packing, tiling.rows
    element, parts = ("f16", 2) if gemm.dtype == "f32" else (gemm.dtype, 1)
    chunk = min(tiling.chunk, 64 * packing.codes_per_byte)
    span, width = min(tiling.span, chunk), chunk // packing.codes_per_byte
    singles = "Singles", ENTRY_BYTES << packing.bits * packing.planes
    table, table_bytes = ("Pairs", PAIR_TABLE_BYTES) if gemm.has_pair_table else singles
    table_bytes += -table_bytes % 1024
    room, span_bytes = SHARED_BYTES - table_bytes, 2 * parts * rows * span
    chunk_bytes = f"_teams * {packing.planes * FEATURES * width}"
    define = grid | {
        "_teams": f"_teams{rows}",
        "_share": f"max(1, cdiv({k}, {chunk} * _splits{rows}))",
        "_splits": f"cdiv({k}, {chunk} * _share)",
        "_chunk_slots": f"max(2, min({MAX_SLOTS}, {max(0, room - SPANS_FIRST * span_bytes)} // ({chunk_bytes})))",
        "_span_slots": f"min({2 * MAX_SLOTS}, ({room} - _chunk_slots * {chunk_bytes}) // {span_bytes})",
        "_aligned": gemm.aligned,
    }
    rings = f"{table_bytes} + _span_slots * {span_bytes} + _chunk_slots * {chunk_bytes}"
    products = f"_teams * {4 * tiling.turns * rows * (FEATURES + 4)}"
    groups = tiling.teams * tiling.turns
    plan = {
        "element": element,
        "parts": parts,
        "drains": _drains(gemm),
        "rows": rows,
        "turns": tiling.turns,
        "chunk": chunk,
        "span": span,
        "table": table,
        "table_bytes": table_bytes,
        "threads": (groups + 1) * WARPGROUP,
        "registers": REGISTERS[groups],
        "reads_once": rows <= 64,
    }
    numbers = dict.fromkeys(("share", "span_slots", "chunk_slots", "aligned"), "i32")
    multiply = gemm.launch(
        f"large_batch_{rows}",
        "warpgroups",
        plan,
        grid=[f"cdiv({n}, {FEATURES} * _teams)", f"cdiv({m}, {rows})", "_splits"],
        extras={"row_factors": "Const[f32]", "partials": "Ptr[f32]", **numbers},
        shared_bytes=f"{HEADER_BYTES} + max({rings}, {products})",
        threads=f"{tiling.turns * WARPGROUP} * _teams + {WARPGROUP}",
        maps=_maps(gemm, element, parts, rows, width),
    )
    workspace = {
        "_row_factors": f"4 * {m}" if parts > 1 else "0",
        "_partials": f"16 * _splits * {m} * cdiv({n}, 4) if _splits > 1 else 0",
        **({"_parts": f"4 * {m} * {k}"} if parts > 1 else {}),
    }
    launches = [*([_split(gemm)] if parts > 1 else []), multiply, _gather(gemm)]
    requires = [*gemm.whole_loads(4), f"0 < {m} <= {rows * MAX_GRID_Y}", f"0 < {n}"]
    requires.append(f"2 * {k} * max({m}, {n}) < {MAX_STRIDE}")
    return manifest.Variant(f"large_batch_{rows}", launches, requires, prefers, define, workspace)


def _maps(gemm: Gemm, element: str, parts: int, rows: int, width: int) -> dict[str, manifest.Parameter]:
    """A box is a tile of each part of the activations, or `width` bytes of a team's rows in each plane."""
    m, k, n, operands, planes = gemm.m, gemm.k, gemm.n, gemm.kernel.operands, gemm.packing.planes
    row = f"{k} // {gemm.packing.codes_per_byte}"
    activations = manifest.TensorMap(
        element, [k, m, str(parts)], [f"2 * {k}", f"2 * {k} * {m}"], [TILE_COLUMNS, rows, parts], 128, 128
    )
    weights = manifest.TensorMap(
        "u8", [row, n, str(planes)], [row, f"{row} * {n}"], [width, FEATURES, planes], width if width > 16 else 0, 128
    )
    source = "_parts" if parts > 1 else operands.activations.name
    return {
        "activations_map": manifest.Parameter("tensor_map", source, map=activations),
        "weights_map": manifest.Parameter("tensor_map", operands.weights.name, map=weights),
    }


def _split(gemm: Gemm) -> manifest.Launch:
    extras = {"parts": "Ptr[f16]", "row_factors": "Ptr[f32]"}
    return gemm.launch("split", "split", {"threads": HELPING_THREADS}, [gemm.m], extras)


def _gather(gemm: Gemm) -> manifest.Launch:
    grid = f"cdiv({gemm.m} * cdiv({gemm.n}, 4), {HELPING_THREADS}) if _splits > 1 else 0"
    extras = {"partials": "Const[f32]", "splits": "i32", "aligned": "i32"}
    return gemm.launch("gather", "gather", {"threads": HELPING_THREADS}, [grid], extras)
