"""Holds results to a workload's sample of the answer. Each check raises `Failure`."""

from collections.abc import Callable

import numpy as np

from kgen.bench.workload import Workload, shape_of
from kgen.check.bounds import Values
from kgen.check.verdict import Failure, NotRun

Found = Callable[[str, Values], Values]  # The elements at some offsets of an output.

_NEAR = 1e-3
_NEAR_IF_NARROW = 5e-2


def place(workload: Workload, name: str, offset: int) -> str:
    index = np.unravel_index(offset, shape_of(workload.kernel.signature.outputs[name], workload.values))
    return f"{name}{list(map(int, index)) or ''}"


def require_right(workload: Workload, found: Found) -> None:
    """Each element within the bound that validation allows it."""
    meaningful = False
    for sample in workload.samples:
        results, answer = found(sample.output, sample.offsets), sample.answer
        with np.errstate(all="ignore"):
            wrong = np.flatnonzero(~answer.admits(results))
        if wrong.size:
            first, count = wrong[0], f"{wrong.size} of the {results.size} checked differ"
            where = place(workload, sample.output, sample.offsets[first])
            raise Failure(f"{where} is {results[first].item()!r}, where the answer is {answer.value[first]} ({count})")
        meaningful |= bool((np.isfinite(answer.value) & np.isfinite(answer.error)).any())
    if not meaningful:
        raise NotRun("random inputs give it no finite answer to check")


def require_near(workload: Workload, found: Found) -> None:
    """In relative L2. That suits code which rounds in its own way, and shows that it computes the same thing."""
    narrow = any(array.itemsize == 2 for array in workload.kernel.signature.arrays.values())
    for sample in workload.samples:
        known = np.isfinite(sample.answer.value) & np.isfinite(sample.answer.error)
        answer, results = sample.answer.value[known], found(sample.output, sample.offsets)[known]
        with np.errstate(all="ignore"):
            error, size = np.linalg.norm(results.astype(np.float64) - answer), np.linalg.norm(answer)
            allowed = (_NEAR_IF_NARROW if narrow else _NEAR) * size + np.linalg.norm(sample.answer.error[known])
            if not error <= allowed:
                raise Failure(f"`{sample.output}` is off by {error / size:.2g} of its size")
