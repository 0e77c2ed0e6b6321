"""Vectorised access to an array of bytes, which every kind of memory is built on."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kgen.device import Bytes
from kgen.emulator.faults import Fault

Array = NDArray[Any]
Indices = NDArray[np.int64]
# Gives the new value from the old one and the operands. A ufunc is much the fastest under contention.
Update = Callable[..., Array]

# What memory holds before it is written: a NaN in every float type that has an all-ones NaN.
POISON = 0xFF

_CELL_TYPES = {width: np.dtype(f"u{width}") for width in (1, 2, 4, 8)}


def as_indices(addresses: Array) -> Indices:
    return addresses.view(np.int64) if addresses.dtype == np.uint64 else addresses.astype(np.int64, copy=False)


def width_of(values: Array) -> int:
    """Bytes for each thread, in values of shape (threads,) or (threads, count)."""
    return values.itemsize * (values.shape[1] if values.ndim == 2 else 1)


def check_access(
    verb: str, name: str, size: int, offsets: Indices, width: int, align: int | None, base: int = 0
) -> None:
    """Raise a `Fault` for the first access that leaves `size` bytes at `base`, or is misaligned."""
    if not offsets.size:
        return

    def fault(kind: str, wrong: Array, reason: str) -> Fault:
        index = int(wrong.argmax())
        offset = int(offsets[index])
        problem = f"{verb} of {width} bytes at offset {offset} of {name}, {reason}"
        return Fault(kind, problem, index, name, offset)

    if int(offsets.view(np.uint64).max()) + width > size:
        raise fault("out of bounds", (offsets < 0) | (offsets > size - width), f"which has {size} bytes")
    align = align or width & -width
    addresses = offsets + base if base % align else offsets
    if np.bitwise_or.reduce(addresses) % align:
        raise fault("misaligned", addresses % align != 0, f"an address that is no multiple of {align}")


def gather(content: Bytes, offsets: Indices, dtype: DTypeLike, count: int | None) -> Array:
    width = np.dtype(dtype).itemsize * (count or 1)
    values: Array = _cells(content, width)[offsets].view(dtype)
    return values if count is None else values.reshape(-1, count)


def scatter(content: Bytes, offsets: Indices, values: Array) -> None:
    cells = _cells(content, width_of(values))
    cells[offsets] = np.ascontiguousarray(values).reshape(-1).view(cells.dtype)


def update(content: Bytes, offsets: Indices, operation: Update, operands: tuple[Array, ...]) -> Array:
    """Apply atomics one after another, in the order given, and return the value that each one found."""
    dtype = operands[0].dtype
    order = offsets.argsort(kind="stable")
    places, starts, lengths = np.unique(offsets[order], return_index=True, return_counts=True)
    values = gather(content, places, dtype, None)
    found = np.empty(len(offsets), dtype)
    longest = int(lengths.max(initial=0))
    if isinstance(operation, np.ufunc) and len(places) < longest:
        for place, queue in enumerate(np.split(order, starts[1:])):
            history = operation.accumulate(np.append(values[place], operands[0][queue]), dtype=dtype)
            found[queue], values[place] = history[:-1], history[-1]
    else:
        waiting = np.arange(len(places))
        for turn in range(longest):
            waiting = waiting[lengths[waiting] > turn]
            served = order[starts[waiting] + turn]
            found[served] = values[waiting]
            values[waiting] = operation(values[waiting], *(operand[served] for operand in operands))
    scatter(content, places, values)
    return found


def runs_of(array: Array, count: int) -> Array:
    """A view with a row of `count` elements starting at every element."""
    return np.ndarray((array.size - count + 1, count), array.dtype, array, strides=(array.itemsize,) * 2)


def _cells(content: Bytes, width: int) -> Array:
    """A view with one cell of `width` bytes starting at every byte."""
    dtype = _CELL_TYPES.get(width) or np.dtype((np.void, width))
    return np.ndarray((max(content.size - width + 1, 0),), dtype, content, strides=(1,))
