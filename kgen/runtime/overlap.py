"""Finds arrays that share memory. A kernel assumes that what it writes is reached through nothing else."""

import itertools
from collections.abc import Collection, Mapping
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from kgen.errors import ArgumentError
from kgen.runtime.libraries import Library

Footprint = tuple[tuple[int, ...], tuple[int, ...], int]  # An array's shape, strides in bytes, and element's size.

_MAX_WORK: Any = 100_000  # For NumPy's exact search, which is exponential at worst.
_ANY_ADDRESS = 1 << 62


def needing_copies(library: Library, arrays: Mapping[str, Any], written: Collection[str]) -> set[str]:
    """Strided arrays, and inputs that the kernel would overwrite through another name."""
    copied = {name for name, array in arrays.items() if not library.is_contiguous(array)}
    if not written:
        return copied
    found = {
        name: (library.address(array), (array.shape, library.byte_strides(array), array.itemsize))
        for name, array in arrays.items()
        if array.nbytes
    }
    for name in filter(found.__contains__, written):
        address, footprint = found[name]
        if name in copied and _repeats_elements(footprint):
            raise ArgumentError(f"`{name}` is written, but some of its elements share memory; expected a plain array")
        for other, (other_address, other_footprint) in found.items():
            if other != name and _share_memory(footprint, other_footprint, other_address - address):
                if other in written:
                    problem = f"`{name}` and `{other}` are both written, but share memory; expected two arrays"
                    raise ArgumentError(problem)
                copied.add(other)
    return copied


def _share_memory(first: Footprint, second: Footprint, distance: int) -> bool:
    (first_start, first_end), (second_start, second_end) = _span(first), _span(second)
    return first_start - second_end < distance < first_end - second_start and _touch(first, second, distance)


@lru_cache(maxsize=1024)
def _span(footprint: Footprint) -> tuple[int, int]:
    """From its first byte to just past its last, counted from its address."""
    shape, strides, itemsize = footprint
    reaches = [stride * (size - 1) for size, stride in zip(shape, strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + itemsize


@lru_cache(maxsize=1024)
def _touch(first: Footprint, second: Footprint, distance: int) -> bool:
    """Exact, since slices of one fused projection interleave without touching."""

    def placed(footprint: Footprint, address: int) -> Any:
        """A form that NumPy can reason about. Nothing ever reads it."""
        shape, strides, itemsize = footprint
        layout = {"shape": tuple(shape), "strides": strides, "typestr": f"|V{itemsize}"}
        return np.asarray(SimpleNamespace(__array_interface__={"version": 3, "data": (address, True), **layout}))

    try:
        return bool(
            np.shares_memory(placed(first, _ANY_ADDRESS), placed(second, _ANY_ADDRESS + distance), max_work=_MAX_WORK)
        )
    except np.exceptions.TooHardError:
        return True


@lru_cache(maxsize=1024)
def _repeats_elements(footprint: Footprint) -> bool:
    """As a broadcast view or a sliding window does."""
    shape, strides, itemsize = footprint
    steps = sorted((abs(step), size) for step, size in zip(strides, shape, strict=True) if size > 1)
    reaches = itertools.accumulate((step * (size - 1) for step, size in steps), initial=itemsize)
    return any(step < reach for (step, _), reach in zip(steps, reaches, strict=False))
