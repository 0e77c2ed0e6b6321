"""Measures a card's ceilings. The probes are plain PTX, so that they owe nothing to the compiler that they judge."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from kgen.bench.card import Card
from kgen.bench.data import random_array
from kgen.bench.rendering import rendered
from kgen.bench.timing import time_calls
from kgen.dtypes import DTYPES
from kgen.manifest import BoundLaunch, BoundParameter

COPIED_BYTES = 1 << 28
THREADS = 256
ROUNDS = 1000
_PAUSE_CYCLES = 200_000
_MULTIPLIES = 4  # By each warp or warpgroup, in a round.


def _launcher(card: Card, probe: str, blocks: int, arrays: list[str], **plan: Any) -> Callable[[list[Any]], None]:
    pointers = tuple(BoundParameter("pointer", name, {}) for name in arrays)
    launch = BoundLaunch(probe, (blocks, 1, 1), (THREADS, 1, 1), 0, pointers)
    return card.launcher(rendered(f"{probe}.ptx.j2", threads=THREADS, **plan), [launch], arrays)


def pause(card: Card) -> Callable[[list[Any]], None]:
    return _launcher(card, "pause", 1, [], cycles=_PAUSE_CYCLES)


def copy_rate(card: Card) -> float:
    """The bytes that a kernel can read and write in a microsecond. A memcpy in a graph reaches a fifth less."""
    with ExitStack() as held:
        addresses = []
        for _ in range(2):
            addresses.append(card.allocate(COPIED_BYTES))
            held.callback(card.release, addresses[-1])
        random_array([COPIED_BYTES // 4], "f32", "copy").upload(card, addresses[0])
        launch = _launcher(card, "copy", COPIED_BYTES // (16 * THREADS), ["source", "copy"])
        return 2 * COPIED_BYTES / time_calls(card, lambda _: launch(addresses), sets=1)


def matrix_rate(card: Card, element: str) -> float | None:
    """The operations in a microsecond of the matrix unit, on bf16 or e4m3, if it never waits for memory."""
    target = card.target
    if target.capability < 80:
        return None
    element = element if target.capability >= 89 else "bf16"
    k = 32 // DTYPES[element].itemsize
    # The probe, its tile, the threads that share one, and the blocks for each processor.
    probe, (m, n), team, blocks = ("wgmma", (64, 256), 128, 1) if target.name == "sm_90a" else ("mma", (16, 8), 32, 4)
    blocks *= card.processors
    sums = card.allocate(4 * THREADS * blocks)
    try:
        plan = {"element": element, "k": k, "rounds": ROUNDS, "multiplies": _MULTIPLIES}
        launch = _launcher(card, probe, blocks, ["sums"], **plan)
        operations = 2 * m * n * k * _MULTIPLIES * ROUNDS * blocks * THREADS // team
        return operations / time_calls(card, lambda _: launch([sums]), sets=1, calls=4)
    finally:
        card.release(sums)
