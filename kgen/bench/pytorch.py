"""Times PyTorch's functions, by the same clock as kgen's."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from kgen.bench.card import open_card
from kgen.bench.data import Repeating
from kgen.bench.judge import require_near
from kgen.bench.timing import BUDGET_MS, CALLS, Clock, set_count, time_calls
from kgen.bench.workload import InPyTorch, Workload, kind_of
from kgen.check.verdict import Failure

Inputs = Sequence[Any]


def input_sets(make: Callable[[], Inputs], set_bytes: float) -> list[Inputs]:
    return [make() for _ in range(set_count(set_bytes))]


@cache
def _clock() -> Clock:
    return open_card("bench")


def microseconds(
    call: Callable[..., Any], sets: Sequence[Inputs], calls: int = CALLS, budget_ms: float = BUDGET_MS
) -> float:
    """The time of `call(*inputs)`, which must work on PyTorch's current stream."""
    results = [None] * len(sets)  # Kept for a round, so that the outputs rotate too.

    def one(index: int) -> None:
        results[index] = None
        results[index] = call(*sets[index])

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.ExternalStream(_clock().stream)):
        return time_calls(_clock(), one, len(sets), calls=calls, budget_ms=budget_ms)


def tensor_of(array: Repeating, device: str) -> Any:
    """By its bytes, since PyTorch does not know NumPy's bf16 and fp8."""
    period, count = array.period, math.prod(array.shape)
    content = torch.from_numpy(period.view(np.uint8)).to(device).repeat(-(-count // len(period)))
    return content[: count * period.itemsize].view(getattr(torch, period.dtype.name)).view(array.shape).clone()


def check_peer(workload: Workload, function: Callable[..., Any], arguments: Inputs) -> None:
    outputs = dict(zip(workload.kernel.signature.outputs, function(*arguments), strict=True))

    def found(name: str, offsets: Any) -> Any:
        return outputs[name].reshape(-1)[torch.tensor(offsets, device=outputs[name].device)].double().cpu().numpy()

    require_near(workload, found)


def tensors_of(workload: Workload, device: str = "cuda") -> dict[str, Any]:
    """The input arrays."""
    arrays = workload.kernel.signature.arrays
    return {name: tensor_of(value, device) for name, value in workload.inputs.items() if name in arrays}


def own_form(workload: Workload, device: str = "cuda") -> InPyTorch:
    """The kernel's own `compute`."""
    return kind_of(workload.kernel).in_pytorch(workload, tensors_of(workload, device))


def compiled_form(workload: Workload, device: str = "cuda") -> InPyTorch:
    function, arguments = own_form(workload, device)
    torch.compiler.reset()  # After a few compilations of one function, it would quietly fall back to eager.
    return torch.compile(function, dynamic=False, fullgraph=True), arguments


def _copy(tensor: Any, skew: int) -> Any:
    return tensor.new_empty(skew + tensor.numel())[skew:].view(tensor.shape).copy_(tensor)


def time_peer(form: Callable[[Workload], InPyTorch], workload: Workload) -> float:
    try:
        function, arguments = form(workload)
        sets = input_sets(lambda: [_copy(each, bool(workload.skews)) for each in arguments], workload.bytes_moved)
        del arguments[:]
        check_peer(workload, function, sets[0])
        return microseconds(function, sets)
    except Failure:
        raise
    except Exception as error:  # PyTorch has no one class for what it cannot do.
        raise Failure(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}") from None
    finally:
        torch.cuda.empty_cache()
