"""The host program of FlashMLA's split decode: its scheduler, its parameter block and its two launches."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kgen.case import Buffer, Case, Pointer, Step, Struct
from kgen.check.attention_problem import Array, Problem
from kgen.check.data import poison

BLOCK_BYTES = 336
_REQUEST_COST = 5  # What the scheduler charges for starting on a request, in pages.
_SCHEDULE_WIDTH = 8


@dataclass(frozen=True)
class Entries:
    """The two kernels that the host has chosen, and how it launches them."""

    main: str
    tile_rows: int
    threads: int
    shared_bytes: int
    combine: str
    combine_threads: int = 128


def schedule(lengths: Sequence[int], parts: int, page_size: int = 64) -> tuple[Array, Array]:
    """A row for each part, and the running total of the requests' splits.

    A row holds the first request, its first token, the last request, its end token, and the first request's split.
    """
    pages = [-(-length // page_size) for length in lengths]
    budget = -(-(sum(pages) + _REQUEST_COST * len(pages)) // parts) + _REQUEST_COST
    rows, totals = np.zeros((parts, _SCHEDULE_WIDTH), np.int32), [0]
    request = page = split = 0
    for row in rows:
        row[[0, 1, 4]] = request, page * page_size, split
        left = budget
        while request < len(pages) and (cost := pages[request] - page + _REQUEST_COST) <= left:
            totals.append(totals[-1] + split + 1)
            request, page, split, left = request + 1, 0, 0, left - cost
        if request < len(pages) and left > _REQUEST_COST:
            page, split = page + left - _REQUEST_COST, split + 1
        row[2:4] = (request, page * page_size) if page else (request - 1, lengths[request - 1] if request else 0)
    return rows, np.array(totals, np.int32)


def host_arrays(problem: Problem, parts: int) -> dict[str, Array]:
    """What the parameter block points to. V must be a slice of K."""
    batch, tokens, heads, _ = problem.q.shape
    _, page_size, kv_heads, width = problem.v.shape
    groups = heads // kv_heads
    rows = tokens * groups
    plan, splits = schedule(problem.lengths.tolist(), parts, page_size)
    return {
        "q": problem.q.reshape(batch, tokens, kv_heads, groups, -1).swapaxes(2, 3).reshape(batch, rows, kv_heads, -1),
        "kv_cache": problem.k,
        "lengths": problem.lengths,
        "block_table": problem.table,
        "schedule": plan,
        "splits": splits,
        "descale_q": np.array([problem.descale_q], np.float32),
        "descale_k": np.array([problem.descale_k], np.float32),
        "out": poison((batch, rows, kv_heads, width), "bf16"),
        "lse": poison((batch, kv_heads, rows), "f32"),
        "partial_out": np.full((batch + parts, kv_heads, rows, width), np.nan, np.float32),
        "partial_lse": np.full((batch + parts, kv_heads, rows), np.nan, np.float32),
    }


def host_case(problem: Problem, parts: int, entries: Entries) -> Case:
    """The main launch and then the combine."""
    arrays = host_arrays(problem, parts)
    batch, rows, kv_heads, _ = arrays["q"].shape
    block = (_parameter_block(arrays, problem.q.shape[2] // kv_heads, problem.scale),)
    grid = (-(-rows // entries.tile_rows), kv_heads, parts)
    steps = (
        Step(entries.main, grid, (entries.threads, 1, 1), block, entries.shared_bytes),
        Step(entries.combine, (batch * kv_heads * rows, 1, 1), (entries.combine_threads, 1, 1), block),
    )
    return Case({name: Buffer(array) for name, array in arrays.items()}, steps)


_POINTERS = {
    0x28: "lengths",
    0x30: "q",
    0x48: "kv_cache",
    0x58: "out",
    0x60: "lse",
    0xF8: "block_table",
    0x110: "schedule",
    0x120: "splits",
    0x128: "partial_lse",
    0x130: "partial_out",
    0x140: "descale_q",
    0x148: "descale_k",
}
# Where each array's strides go, from its first dimension on. They count elements.
_STRIDES = {"q": (0x68, 0x98, 0xC8), "kv_cache": (0x80, 0xB0, 0xE0), "out": (0x90, 0xC0, 0xF0), "block_table": (0x100,)}


def _parameter_block(arrays: Mapping[str, Array], groups: int, scale: float) -> Struct:
    batch, rows, kv_heads, width = arrays["out"].shape
    counts = {0x00: batch, 0x04: rows, 0x0C: width, 0x10: kv_heads, 0x14: 1, 0x18: groups}
    fields: dict[int, Pointer | np.generic] = {0x20: np.float32(scale), 0x24: np.float32(scale * math.log2(math.e))}
    fields |= {offset: np.int32(count) for offset, count in counts.items()}
    fields |= {offset: Pointer(name) for offset, name in _POINTERS.items()}
    for name, offsets in _STRIDES.items():
        fields |= {offset: np.int64(math.prod(arrays[name].shape[axis + 1 :])) for axis, offset in enumerate(offsets)}
    return Struct(BLOCK_BYTES, fields)


def host_outputs(problem: Problem, results: Mapping[str, Array]) -> tuple[Array, Array]:
    """What the launches wrote, in the shapes of `attention_problem.answer`."""
    batch, tokens, heads, _ = problem.q.shape
    kv_heads, width = problem.v.shape[2:]
    out = results["out"].reshape(batch, tokens, -1, kv_heads, width).swapaxes(2, 3)
    lse = results["lse"].reshape(batch, kv_heads, tokens, -1).swapaxes(2, 3)
    return out.reshape(batch, tokens, heads, width), lse.reshape(batch, heads, tokens)
