"""The calls that an attention is tried on, and how far from the float64 answer each may come out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from kgen.check.attention_problem import Array, Layout, Problem, answer, make_problem
from kgen.check.bounds import Bounded, ulp
from kgen.check.data import Dice
from kgen.spec.attention import Attention

RAGGED = (65, 0, 1, 200, 63, 64)
HEADS = (1, 3, 9, 63, 64, 126, 128)
DESCALES = (0.5, 3.0)

_F32_SLACK = 1e-5
_WEIGHT_ROUNDING = {"e4m3": 2.0**-4, "bf16": 2.0**-8, "f16": 2.0**-11}
_DOMINANT_SLACK = 0.01


@dataclass(frozen=True)
class Call:
    lengths: tuple[int, ...]
    groups: int  # Query heads for each KV head.
    parts: int | None = None  # Blocks that share the keys, if not as many as the manifest says.
    tokens: int = 1
    kv_heads: int = 1
    causal: bool = False
    # In "dominant" data one key holds half of the weight: a request's first, and the next one's last, in turn.
    data: Literal["exact", "gaussian", "dominant"] = "exact"
    far: bool = False  # Whether the pages are more than 4 GiB into the cache.

    @property
    def sizes(self) -> dict[str, int]:
        sizes = {"batch": len(self.lengths), "longest": max(self.lengths, default=0), "tokens": self.tokens}
        sizes |= {"heads": self.groups * self.kv_heads, "kv_heads": self.kv_heads, "causal": int(self.causal)}
        return sizes | ({"parts": self.parts} if self.parts else {})

    def problem(self, attention: Attention) -> Problem:
        layout = Layout(
            attention.element, attention.key_width, attention.value_width, attention.own_values, attention.page_size
        )
        problem = make_problem(
            self.lengths,
            self.groups * self.kv_heads,
            tokens=self.tokens,
            kv_heads=self.kv_heads,
            causal=self.causal,
            data="gaussian" if self.data == "gaussian" else "exact",
            descales=DESCALES if attention.descales and self.data != "dominant" else (1, 1),
            layout=layout,
            seed=repr(self),
        )
        return _with_dominant_keys(problem) if self.data == "dominant" else problem


def _with_dominant_keys(problem: Problem) -> Problem:
    """Only the keys' last column scores. Values are near 1, so that a lost weight shows."""
    dice, size, peak = Dice("dominant"), problem.k.shape[1], 8
    problem.q[...] = 0
    problem.q[..., -1] = 1
    for request, length in enumerate(problem.lengths):
        page, slot = np.divmod(np.arange(length), size)
        places = problem.table[request, page], slot
        problem.v[places] = dice.uniform(problem.v[places].size).reshape(length, *problem.v.shape[2:]) + 0.5
        scores = dice.uniform(length) - 0.5
        scores[-(request % 2)] = peak
        problem.k[*places, :, -1] = scores[:, None]
    return replace(problem, scale=float(np.float32(math.log(problem.lengths.max()) / peak)))


def rounded(value: Array, magnitude: Array, dtype: str, slack: float = 0) -> Bounded:
    """A weighted mean, computed in f32 and stored as `dtype`. `magnitude` is the same mean of absolute values."""
    error = (slack + _F32_SLACK) * magnitude
    return Bounded(value, error + ulp(np.abs(value) + error, dtype) / 2)


def logarithm(value: Array, slack: float = 0) -> Bounded:
    return Bounded(value, slack + _F32_SLACK * (1 + np.abs(np.where(np.isfinite(value), value, 0))))


def expected(call: Call, problem: Problem, attention: Attention, cuts_sums: bool = False) -> dict[str, Bounded]:
    """`cuts_sums` says that scores come from Hopper's e4m3 `wgmma`, which is exact only on exact and dominant data."""
    out, lse = answer(problem)
    if call.data == "dominant":
        return {"out": Bounded(out, _DOMINANT_SLACK * np.abs(out)), "lse": logarithm(lse)}
    magnitude, _ = answer(replace(problem, v=np.abs(problem.v)))
    slack = _WEIGHT_ROUNDING[attention.element] if call.data == "gaussian" else 0
    cut = _score_cut(problem) if cuts_sums and call.data == "gaussian" else 0
    return {"out": rounded(out, magnitude, attention.output, slack), "lse": logarithm(lse, cut)}


def _score_cut(problem: Problem) -> float:
    """Each of n terms loses up to 2^-13 of a partial sum. With random signs, those sums are about |q| |k| / sqrt(n),
    and the losses add up to sqrt(n) times one."""
    q, k = (np.nanmax(np.linalg.norm(each.astype(np.float64), axis=-1)) for each in (problem.q, problem.k))
    return float(2.0**-13 * q * k * problem.scale * problem.descale_q * problem.descale_k)


def hard_calls(rows: int, causal: bool) -> Iterator[Call]:
    """For a tile of this many rows: a second tile that is nearly empty, a mask over three tiles, and small weights."""
    yield Call(RAGGED, rows + 1, parts=4, kv_heads=2, causal=causal, far=True)
    if causal:
        yield Call((129, 30), 1, parts=1, tokens=67, causal=True)
    else:
        yield Call((2048, 2048), 3, parts=2, data="dominant")


def tuned_calls(rows: int, on_gpu: bool) -> Iterator[Call]:
    yield from hard_calls(rows, causal=False)
    yield from hard_calls(rows, causal=True)
    yield Call((), rows)
    yield Call((1100,), 3, tokens=3, causal=True)
    yield Call((300, 2, 129), rows // 4, parts=3, tokens=4, causal=True, data="gaussian")
    # Heights of tile have the counts of heads that they would be chosen for, and a GPU has time for all.
    for number, heads in enumerate(HEADS):
        if on_gpu:
            yield Call((*RAGGED, 1500), heads, tokens=number % 4 + 1, causal=number % 2 == 0)
        elif rows // 2 < min(heads, 64) <= rows or heads <= rows == 16:
            yield Call((130, 1), heads, parts=2, tokens=number % 2 + 1, causal=True)
