"""Times GPU work as `docs/performance.md` describes. Needs PyTorch."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch

ROTATED_BYTES = 200e6  # Four times the H100's L2 cache.
MAX_SETS = 16

Inputs = Sequence[Any]


def input_sets(make: Callable[[], Inputs], set_bytes: float) -> list[Inputs]:
    """Enough sets of inputs that a large case never finds its data in the cache."""
    return [make() for _ in range(max(1, min(MAX_SETS, math.ceil(ROTATED_BYTES / max(set_bytes, 1)))))]


def microseconds(call: Callable[..., Any], sets: Sequence[Inputs], calls: int = 16, budget_ms: float = 40) -> float:
    """The median time of `call(*inputs)`, over replays of a CUDA graph that goes round the sets."""
    calls = len(sets) * math.ceil(calls / len(sets))
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call(*sets[0])
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        # Results are kept for a round, so that the outputs rotate too.
        results = [None] * len(sets)
        for index in range(calls):
            results[index % len(sets)] = call(*sets[index % len(sets)])
        graph.capture_end()
        first = _replay_ms(graph)
        times = [_replay_ms(graph) for _ in range(max(3, min(41, int(budget_ms / first))))]
    return statistics.median(times) * 1000 / calls


def _replay_ms(graph: torch.cuda.CUDAGraph) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(100_000)  # The host queues the replay meanwhile, so that its own delay is not timed.
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)
