"""The matrix-vector and small-batch paths, on `mma` or MFMA. See `templates/gemm/warps.j2`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kgen import manifest
from kgen.dtypes import DTYPES
from kgen.packing import Packing
from kgen.plan.packed_gemm.launches import MAX_GRID_Y, Gemm
from kgen.targets import Target

THREADS = 512
FEATURES = 16  # Of a team.
COLUMN_PADDING = 64  # Bytes.
_MFMA_CHIPS = ("gfx90a", "gfx942", "gfx950")


def variants(gemm: Gemm) -> Iterator[manifest.Variant]:
    target, planes = gemm.target, gemm.packing.planes
    element, parts = ("bf16", 3) if gemm.dtype == "f32" else (gemm.dtype, 1)
    decoder = _decoder(gemm.packing, element, may_round=parts == 1)
    if not (decoder and gemm.words() and (target.capability >= 80 or target.name in _MFMA_CHIPS)):
        return
    for name, tiles in (("vector", 1), ("small_batch", max(2, parts))):
        columns = tiles * (8 if target.vendor == "nvidia" else 16)
        # A thread has 128 registers for its sums, its weights and, before them, its share of the activations.
        words = gemm.words(2 if planes * (tiles + 2) > 12 or (planes > 1 and gemm.packing.group) else 4)
        held_bytes = 128 if tiles == 1 or gemm.packing.group else 256
        plan = {
            "element": element,
            "decoder": decoder,
            "threads": THREADS,
            "rows": columns // parts,
            "parts": parts,
            "tiles": tiles,
            "words": words,
            "ahead": 2 if tiles == 1 or planes == 1 else 1,
            "held": held_bytes // (gemm.word_codes * DTYPES[gemm.dtype].itemsize),
        }
        yield _variant(gemm, name, plan, columns)


def _variant(gemm: Gemm, name: str, plan: dict[str, Any], columns: int) -> manifest.Variant:
    target, m, k, n = gemm.target, gemm.m, gemm.k, gemm.n
    rows, parts, chunk, warps = plan["rows"], plan["parts"], gemm.chunk(plan["words"]), THREADS // target.warp
    define = {
        "_batches": f"max(1, cdiv({m}, {rows}))",
        "_rows": f"max(1, min({m}, {rows}))",
        "_tiles": f"max(1, cdiv({n}, {FEATURES}))",
        # Blocks fill the chip a whole number of times, as nearly as they can.
        "_waves": f"cdiv(_tiles * _batches, {warps * target.processors})",
        "_teams": f"min({warps}, cdiv(_tiles, max(1, _waves * {target.processors} // _batches)))",
        "_turns": f"{warps} // _teams",
        "_turn_share": "cdiv(256, _turns)",
        # A span must fit in shared memory and, on its way there, in registers. The spans of k are about equal.
        "_row_threads": f"{THREADS} // pow2(_rows)",
        "_room": f"({_shared_bytes(target)} // ({parts} * _rows) - {COLUMN_PADDING}) // {2 * chunk}",
        "_fit": f"min(_room, {plan['held'] * gemm.word_codes} * _row_threads // {chunk})",
        "_chunks": f"max(1, cdiv({k}, {chunk}))",
        "_span": f"{chunk} * min(_fit, cdiv(_chunks, cdiv(_chunks, _fit) * _turns) * _turns)",
    }
    launch = gemm.launch(
        name,
        "warps",
        plan,
        grid=[f"cdiv(_tiles, _teams) * min(1, {m}, {n})", "_batches"],
        extras=dict.fromkeys(("teams", "turns", "turn_share", "span", "row_threads"), "i32"),
        shared_bytes=f"max({parts} * _rows * (2 * _span + {COLUMN_PADDING}), {4 * warps * FEATURES * columns})",
    )
    requires = [*gemm.whole_loads(plan["words"]), f"_batches <= {MAX_GRID_Y}"]
    return manifest.Variant(name, [launch], requires, [f"{m} <= {rows}"] if plan["tiles"] == 1 else [], define)


def _shared_bytes(target: Target) -> int:
    """What a block may ask for, less a little for a decoder's table."""
    if target.vendor == "amd":
        return 63 << 10
    return {80: 162, 90: 200, 100: 200}.get(target.capability, 98) << 10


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
