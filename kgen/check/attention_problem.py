"""Seeded inputs for paged attention, and its float64 answer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kgen.check.data import Dice
from kgen.dtypes import DTYPES

Array = NDArray[Any]
# On "exact" data every weight is a power of two that e4m3 holds, so that rounding the weights hides no mistake.
Data = Literal["exact", "gaussian"]

_NON_ZEROS = 4  # In each query of exact data. Scores then span 2^8, which is within e4m3's range.
_NO_PAGE = 0x7BADBEEF  # What unused entries of the block table hold.


@dataclass(frozen=True)
class Layout:
    element: str = "e4m3"
    key_width: int = 576
    value_width: int = 512
    own_values: bool = False  # Otherwise a key's first columns are its value.
    page_size: int = 64


@dataclass(frozen=True)
class Problem:
    q: Array  # [batch, tokens, heads, key width]
    k: Array  # [pages, page size, KV heads, key width]
    v: Array  # [pages, page size, KV heads, value width]: an array of its own, or a view of `k`.
    table: Array  # [batch, most pages]
    lengths: Array  # [batch]
    scale: float
    causal: bool = False
    descale_q: float = 1.0
    descale_k: float = 1.0  # Of the values too.


def make_problem(
    lengths: Sequence[int],
    heads: int,
    *,
    tokens: int = 1,
    kv_heads: int = 1,
    causal: bool = False,
    data: Data = "exact",
    descales: tuple[float, float] = (1.0, 1.0),
    layout: Layout = Layout(),
    first_page: int = 0,
    seed: str = "",
) -> Problem:
    """Pages are shuffled, unused slots hold NaN, and unused entries of the table name no page.

    Pages before `first_page` are zeros that take up no memory, so that offsets may be large at no cost.
    """
    dice, dtype, size = Dice(f"attention {seed}"), DTYPES[layout.element], layout.page_size
    counts = [-(-length // size) for length in lengths]
    pages = sum(counts) + 1  # One belongs to no request.
    table = np.full((len(lengths), max([*counts, 1])), _NO_PAGE, np.int32)
    order = dice.uniform(pages).argsort(kind="stable")[1:]
    table[np.arange(table.shape[1]) < np.array(counts, int)[:, None]] = first_page + order

    def cache(width: int) -> Array:
        whole = np.zeros((first_page + pages, size, kv_heads, width), dtype)
        whole[first_page:] = np.nan
        for row, length in zip(table, lengths, strict=True):
            page, slot = np.divmod(np.arange(length), size)
            whole[row[page], slot] = _values(dice, (length, kv_heads, width), data)
        return whole

    k = cache(layout.key_width)
    v = cache(layout.value_width) if layout.own_values else k[..., : layout.value_width]
    q = (_sparse_signs if data == "exact" else _gaussian)(dice, (len(lengths), tokens, heads, layout.key_width))
    scale = math.log(2) if data == "exact" else layout.key_width**-0.5
    scale, *factors = (float(np.float32(each)) for each in (scale / math.prod(descales), *descales))
    return Problem(q.astype(dtype), k, v, table, np.array(lengths, np.int32), scale, causal, *factors)


def _values(dice: Dice, shape: tuple[int, ...], data: Data) -> Array:
    return (
        np.floor(dice.uniform(math.prod(shape)) * 3).reshape(shape) - 1 if data == "exact" else _gaussian(dice, shape)
    )


def _gaussian(dice: Dice, shape: tuple[int, ...]) -> Array:
    radius, angle = dice.uniform(2 * math.prod(shape)).reshape(2, *shape)
    return np.asarray(np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * angle))


def _sparse_signs(dice: Dice, shape: tuple[int, ...]) -> Array:
    """One non-zero in each quarter of every row."""
    rows = np.zeros((math.prod(shape[:-1]) * _NON_ZEROS, shape[-1] // _NON_ZEROS))
    columns = (dice.uniform(len(rows)) * rows.shape[1]).astype(int)
    rows[np.arange(len(rows)), columns] = np.where(dice.uniform(len(rows)) < 0.5, -1, 1)
    return rows.reshape(shape)


def answer(problem: Problem) -> tuple[Array, Array]:
    """The output, as [batch, tokens, heads, value width], and the log of the sum of weights, as [batch, heads, tokens].

    A row with no key gives 0 and +inf.
    """
    batch, tokens, heads, _ = problem.q.shape
    _, size, kv_heads, width = problem.v.shape
    out, lse = np.zeros((batch, tokens, heads, width)), np.zeros((batch, heads, tokens))
    for request, length in enumerate(problem.lengths):
        page, slot = np.divmod(np.arange(length), size)
        places = problem.table[request, page], slot
        k, v = (each[places].astype(np.float64).swapaxes(0, 1) * problem.descale_k for each in (problem.k, problem.v))
        q = problem.q[request].astype(np.float64).reshape(tokens, kv_heads, heads // kv_heads, -1) * problem.descale_q
        scores = q @ k.swapaxes(1, 2) * problem.scale
        if problem.causal:  # The last query token is the last key.
            hidden = np.arange(length) > length - tokens + np.arange(tokens)[:, None]
            scores = np.where(hidden[:, None, None], -np.inf, scores)
        peak = scores.max(axis=-1, keepdims=True, initial=np.finfo(np.float64).min)
        weights = np.exp(scores - peak)
        total = weights.sum(axis=-1, keepdims=True)
        divisor = np.where(total == 0, 1, total)
        out[request] = (weights @ v / divisor).reshape(tokens, heads, width)
        lse[request] = np.where(total == 0, np.inf, peak + np.log(divisor)).reshape(tokens, heads).T
    return out, lse
