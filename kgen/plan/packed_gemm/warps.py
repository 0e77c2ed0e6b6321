"""The matrix-vector and small-batch paths, on `mma` or MFMA. See `templates/gemm/warps.j2`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kgen import manifest
from kgen.dtypes import DTYPES
from kgen.packing import Packing
from kgen.plan.packed_gemm.launches import MAX_GRID_Y, PAIR_TABLE_BYTES, Gemm
from kgen.targets import Target

FEATURES = 16  # Of a team.
COLUMN_PADDING = 64  # Bytes.
_MFMA_CHIPS = ("gfx90a", "gfx942", "gfx950")


class Path(NamedTuple):
    name: str
    rows: int  # Of activations, in a block.
    warps: int
    blocks: int  # On one processor.
    teams: int  # The most in a block.
    fold: int = 1  # The rows of a multiply that one feature takes.


def _paths(gemm: Gemm, parts: int) -> list[Path]:
    """Small blocks hide each other's starts and ends, but each must set out all the activations for itself."""
    if gemm.target.vendor == "amd":
        return [Path("vector", 16 // parts, 8, 1, 8), Path("small_batch", 16 if parts > 1 else 32, 8, 1, 8)]
    batches = [Path(f"small_batch_{rows}", rows, 16, 1, 16) for rows in (8, 16)]
    if parts > 1:
        return [Path("vector", 1, 4, 5, 2, fold=2), Path("vector_2", 2, 4, 5, 1), batches[0]]
    # Beside a table, this path has only huge weights, which fill the chip however many a block takes.
    vector = Path("vector", 2, 4, 5, 4 if gemm.combines else 2, fold=4)
    return [vector, *batches[: 1 if gemm.suits_warpgroups else 2]]


def variants(gemm: Gemm) -> Iterator[manifest.Variant]:
    target, packing = gemm.target, gemm.packing
    element, parts = ("bf16", 3) if gemm.dtype == "f32" else (gemm.dtype, 1)
    decoder = _decoder(packing, element, may_round=parts == 1)
    if not (decoder and gemm.words() and (target.capability >= 80 or target.name in _MFMA_CHIPS)):
        return
    paths, tile = _paths(gemm, parts), 8 if target.vendor == "nvidia" else 16
    for path in paths:
        fold = path.fold if packing.planes > 1 and not packing.group else 1
        tiles = -(-path.rows * parts * fold // tile)
        combines = gemm.combines and path.blocks == 1
        # A thread's registers must hold its sums, its weights and, before them, its share of the activations.
        crowded = packing.planes * (tiles + 2) > 12 or (packing.planes > 1 and packing.scales != "plane")
        held_bytes = 256 if tiles > 1 and parts > 1 and packing.scales == "plane" else 128
        plan = {
            "element": element,
            "decoder": "Combined(Pairs(table_memory, [factor[0] for factor in factors]))" if combines else decoder,
            "table_bytes": PAIR_TABLE_BYTES * combines,
            "threads": path.warps * target.warp,
            "blocks": path.blocks,
            "resident": path.blocks * target.processors,
            "prefetched": 512 if fold > 2 else 256,
            "rows": path.rows,
            "parts": parts,
            "tiles": tiles,
            "fold": fold,
            "words": gemm.words(2 if crowded else 4),
            "depth": 2 if packing.planes == 1 and packing.bits > 1 else 1,
            "held": held_bytes // (gemm.word_codes * DTYPES[gemm.dtype].itemsize),
        }
        prefers = [] if path is paths[-1] else [f"{gemm.m} <= {path.rows}"]
        if gemm.combines and not combines:
            prefers.append(gemm.is_huge)
        yield _variant(gemm, path, plan, tiles * tile, prefers)


def _variant(gemm: Gemm, path: Path, plan: dict[str, Any], columns: int, prefers: list[str]) -> manifest.Variant:
    processors, m, k, n = gemm.target.processors, gemm.m, gemm.k, gemm.n
    parts, turn = plan["parts"], plan["depth"] * plan["fold"] * gemm.chunk(plan["words"])
    room = _shared_bytes(gemm.target) // min(path.blocks, 4) - plan["table_bytes"]
    define = {
        "_batches": f"max(1, cdiv({m}, {path.rows}))",
        "_rows": f"max(1, min({m}, {path.rows}))",
        "_tiles": f"max(1, cdiv({n}, {FEATURES // plan['fold']}))",
        # Blocks fill the chip a whole number of times, as nearly as they can.
        "_waves": f"cdiv(_tiles * _batches, {path.teams * processors})",
        "_teams": f"min({path.teams}, cdiv(_tiles, max(1, _waves * {processors} // _batches)))",
        "_turns": f"{path.warps} // _teams",
        "_turn_share": "cdiv(256, _turns)",
        # A span must fit in shared memory and, on its way there, in registers. The spans of k are about equal.
        "_row_threads": f"{plan['threads']} // pow2(_rows)",
        "_room": f"({room} // ({parts} * _rows) - {COLUMN_PADDING}) // {2 * turn}",
        "_fit": f"min(_room, {plan['held'] * gemm.word_codes} * _row_threads // {turn})",
        "_all_turns": f"max(1, cdiv({k}, {turn}))",
        "_span": f"{turn} * min(_fit, cdiv(_all_turns, cdiv(_all_turns, _fit) * _turns) * _turns)",
    }
    activations, sums = f"{parts} * _rows * (2 * _span + {COLUMN_PADDING})", 4 * path.warps * FEATURES * columns
    launch = gemm.launch(
        path.name,
        "warps",
        plan,
        grid=[f"cdiv(_tiles, _teams) * min(1, {m}, {n})", "_batches"],
        extras=dict.fromkeys(("teams", "turns", "turn_share", "span", "row_threads"), "i32"),
        shared_bytes=f"{plan['table_bytes']} + max({activations}, {sums})",
    )
    requires = [*gemm.whole_loads(plan["words"]), f"_batches <= {MAX_GRID_Y}"]
    return manifest.Variant(path.name, [launch], requires, prefers, define)


def _shared_bytes(target: Target) -> int:
    """What a block may ask for. On NVIDIA's chips, loads on their way need room in the cache that shares it."""
    if target.vendor == "amd":
        return 63 << 10
    return (162 if target.capability in (90, 100) else 98) << 10


def _decoder(packing: Packing, element: str, may_round: bool) -> str | None:
    """The cheapest in `templates/gemm/codes.j2`, or `None` if the values are too fine for the matrix unit."""
    values = [float(np.float32(value)) for value in packing.values]
    largest = max(map(abs, values)) or 1.0
    if packing.bits == 2 and set(map(abs, values)) <= {0, largest}:
        # A zero may have either sign, and the code's own upper bit is the cheapest.
        negative = tuple(value < 0 if value else code > 1 for code, value in enumerate(values))
        return f"Signs({largest}, {tuple(value != 0 for value in values)}, {negative})"
    for flip in (0, len(values) // 2):  # The second is two's complement.
        first, second, *_ = ordered = [values[code ^ flip] for code in range(len(values))]
        unit = second - first
        zero = -first / unit if unit else -1.0
        if zero in range(64) and ordered == [unit * (code - zero) for code in range(len(values))]:
            return f"Steps(Element, {unit}, {int(zero)}, {flip})"
    unit = 2.0 ** int(np.frexp(largest)[1] - 1)
    exact = all(float(DTYPES[element].type(value / unit)) == value / unit for value in values)
    return f"Lookup(Element, {unit})" if exact or may_round else None
