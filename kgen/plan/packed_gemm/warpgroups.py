"""The large-batch path, on Hopper's `wgmma`. See `templates/gemm/warpgroups.j2`."""

from collections.abc import Iterator

from kgen import manifest
from kgen.plan.packed_gemm.launches import ENTRY_BYTES, MAX_GRID_Y, PAIR_TABLE_BYTES, Gemm

THREADS = 384
ARRANGING_THREADS = 512
GATHERING_THREADS = 256
FEATURES = 128
TILE_COLUMNS = 64
SHARED_BYTES = 227 << 10
BARRIER_BYTES = 1024
MAX_SLOTS = 6
MAX_SPLITS = 16
MIN_SHARE = 512  # The columns of k that are worth a block of their own.


def variants(gemm: Gemm) -> Iterator[manifest.Variant]:
    packing, m = gemm.packing, gemm.m
    has_table = packing.bits * packing.planes <= 8 and (packing.scales == "plane" or packing.planes == 1)
    if gemm.target.name != "sm_90a" or not has_table or gemm.chunk(gemm.words()) < TILE_COLUMNS:
        return
    # Sums that leave the matrix unit as they go need twice the registers.
    if gemm.dtype != "f32" and not packing.group:
        yield _variant(gemm, 256, f"{m} > 128 and (cdiv({m}, 128) % 2 == 0 or {m} > 512)")
    # For f32, two tiles of 32 rows take less time than one of 128.
    yield _variant(gemm, 128, f"{m} > {64 if gemm.dtype == 'f32' else 32}")
    yield _variant(gemm, 32, f"{m} > {8 if gemm.dtype == 'f32' else 16}")


def _variant(gemm: Gemm, rows: int, prefers: str) -> manifest.Variant:
    m, k, n = gemm.m, gemm.k, gemm.n
    element, parts = ("f16", 2) if gemm.dtype == "f32" else (gemm.dtype, 1)
    words = gemm.words(2 if parts > 1 and rows > 32 else 4)
    chunk, tile_bytes = gemm.chunk(words), parts * rows * TILE_COLUMNS * 2
    singles = "Singles", ENTRY_BYTES << gemm.packing.bits * gemm.packing.planes
    table, table_bytes = ("Pairs", PAIR_TABLE_BYTES) if gemm.has_pair_table else singles
    slots = min(MAX_SLOTS, (SHARED_BYTES - BARRIER_BYTES - table_bytes) // tile_bytes)
    shared_bytes = BARRIER_BYTES + max(slots * tile_bytes + table_bytes, 4 * rows * (FEATURES + 4))
    define = {
        "_rows": str(rows),
        "_chunks": f"max(1, cdiv({k}, {chunk}))",
        "_blocks": f"cdiv({m}, {rows}) * cdiv({n}, {FEATURES})",
        # Too few blocks to fill the chip share k.
        "_wanted": f"min({MAX_SPLITS}, {k} // {MIN_SHARE}, {gemm.target.processors} // max(1, _blocks))",
        "_share": "cdiv(_chunks, max(1, _wanted))",
        "_splits": "cdiv(_chunks, _share)",
    }
    workspace = {
        "_tiles": f"cdiv({m}, {rows}) * _chunks * {chunk // TILE_COLUMNS * tile_bytes}",
        "_row_factors": f"32 * cdiv({m}, 8)" if parts > 1 else "0",
        "_partials": f"4 * _splits * {m} * {n} if _splits > 1 else 0",
    }
    name, tiling = f"large_batch_{rows}", {"element": element, "parts": parts, "words": words}
    arrange = gemm.launch(
        f"arrange_{chunk}",
        "arrange",
        tiling | {"threads": ARRANGING_THREADS},
        grid=[m],
        extras={"tiles": "Ptr[u8]", "row_factors": "Ptr[f32]", "rows": "i32"},
    )
    multiply = gemm.launch(
        name,
        "warpgroups",
        tiling | {"threads": THREADS, "rows": rows, "slots": slots, "table": table},
        grid=[f"cdiv({n}, {FEATURES})", f"cdiv({m}, {rows})", "_splits"],
        extras={"tiles": "Const[u8]", "row_factors": "Const[f32]", "partials": "Ptr[f32]", "share": "i32"},
        shared_bytes=str(shared_bytes),
    )
    gather = gemm.launch(
        "gather",
        "gather",
        {"threads": GATHERING_THREADS},
        grid=[f"cdiv({n}, {GATHERING_THREADS})", f"{m} if _splits > 1 else 0"],
        extras={"partials": "Const[f32]", "splits": "i32"},
    )
    requires = [*gemm.whole_loads(words), f"{m} <= {rows * MAX_GRID_Y}"]
    return manifest.Variant(name, [arrange, multiply, gather], requires, [prefers], define, workspace)
