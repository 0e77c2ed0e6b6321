"""Finds arrays that share memory. A kernel assumes that what it writes is reached through nothing else."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.errors import ArgumentError
from kgen.runtime.libraries import Library

_MAX_WORK: Any = 100_000  # For NumPy's exact search, which is exponential at worst.


def needing_copies(library: Library, arrays: Mapping[str, Any], written: Collection[str]) -> set[str]:
    """Strided arrays, and inputs that the kernel would overwrite through another name."""
    copied = {name for name, array in arrays.items() if not library.is_contiguous(array)}
    for name in written:
        if name in copied and _repeats_elements(library, arrays[name]):
            raise ArgumentError(f"`{name}` is written, but some of its elements share memory; expected a plain array")
        for other, array in arrays.items():
            if other != name and _share_memory(library, arrays[name], array):
                if other in written:
                    problem = f"`{name}` and `{other}` are both written, but share memory; expected two arrays"
                    raise ArgumentError(problem)
                copied.add(other)
    return copied


@dataclass(frozen=True)
class _Footprint:
    """An array's addresses in a form that NumPy can reason about. Nothing ever reads them."""

    __array_interface__: dict[str, Any]


def _footprint(library: Library, array: Any) -> Any:
    interface = {
        "version": 3,
        "data": (library.address(array), True),
        "shape": tuple(array.shape),
        "strides": library.byte_strides(array),
        "typestr": f"|V{array.itemsize}",
    }
    return np.asarray(_Footprint(interface))


def _share_memory(library: Library, a: Any, b: Any) -> bool:
    if not (a.nbytes and b.nbytes):
        return False
    if library.is_contiguous(a) and library.is_contiguous(b):
        return bool(-b.nbytes < library.address(b) - library.address(a) < a.nbytes)
    try:
        # Exact, since slices of one fused projection interleave without touching.
        return bool(np.shares_memory(_footprint(library, a), _footprint(library, b), max_work=_MAX_WORK))
    except np.exceptions.TooHardError:
        return True


def _repeats_elements(library: Library, array: Any) -> bool:
    """As a broadcast view or a sliding window does."""
    steps = sorted(
        (abs(step), size) for step, size in zip(library.byte_strides(array), array.shape, strict=True) if size > 1
    )
    reaches = itertools.accumulate((step * (size - 1) for step, size in steps), initial=array.itemsize)
    return bool(array.nbytes) and any(step < reach for (step, _), reach in zip(steps, reaches, strict=False))
