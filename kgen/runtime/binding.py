"""Checks a call's arrays against a kernel's signature, and finds its sizes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kgen.dtypes import DTYPES
from kgen.errors import ArgumentError
from kgen.runtime.batch import batch_dim
from kgen.runtime.libraries import CPU, Library
from kgen.shapes import Dim, Poly, solve
from kgen.spec.model import Kernel

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Binding:
    kernel: Kernel
    sizes: dict[str, int]
    device: int
    shapes: dict[str, tuple[Shape, Any]]  # Each array's shape, and the library's dtype.


def bind(kernels: Sequence[Kernel], library: Library, arrays: Mapping[str, Any], given: Mapping[str, Any]) -> Binding:
    """`kernels` differ only in their types. `given` has the sizes that were passed by name."""
    kernel = _by_types(kernels, library, arrays)
    first, device = next(((name, library.device(array)) for name, array in arrays.items()), ("", CPU))
    for name, array in arrays.items():
        if library.device(array) != device:
            raise ArgumentError(
                f"`{name}` is on {array.device}, but `{first}` is on {arrays[first].device}; expected one device"
            )
    batch = batch_dim(kernel)
    leading = _leading(kernel, batch, arrays)
    sizes = _sizes(kernel, arrays, given, batch if leading else None)
    shapes = {}
    for name, declared in kernel.signature.arrays.items():
        shape = tuple(dim.size.evaluate(sizes) for dim in declared.shape)
        if any(extent < 0 for extent in shape):
            raise ArgumentError(f"`{name}` is {declared}, which at these sizes would have the shape {shape}")
        if leading and batch in declared.shape:
            shape = (*leading, *shape[1:])
        shapes[name] = (shape, library.dtype(declared.dtype))
    return Binding(kernel, sizes, device, shapes)


def _by_types(kernels: Sequence[Kernel], library: Library, arrays: Mapping[str, Any]) -> Kernel:
    for name, array in arrays.items():
        wanted = [kernel.signature.arrays[name].dtype for kernel in kernels]
        kernels = [kernel for kernel, dtype in zip(kernels, wanted, strict=True) if library.dtype(dtype) == array.dtype]
        if not kernels:
            expected = " or ".join(f"{dtype} ({DTYPES[dtype].name})" for dtype in dict.fromkeys(wanted))
            raise ArgumentError(f"`{name}` has dtype {array.dtype}; expected {expected}")
    if len(kernels) > 1:
        names = ", ".join(kernel.name for kernel in kernels)
        raise ArgumentError("the arguments leave a type open", remedy=f"pass `out=`, or call one of {names}")
    return kernels[0]


def _leading(kernel: Kernel, batch: Dim | None, arrays: Mapping[str, Any]) -> Shape:
    """What stands in the place of the batch dimension, if that is several dimensions. All arrays must agree."""
    declared = kernel.signature.arrays
    found = {
        name: tuple(array.shape)[: max(0, array.ndim - len(declared[name].shape) + 1)]
        for name, array in arrays.items()
        if batch in declared[name].shape
    }
    first = next((name for name, leading in found.items() if len(leading) > 1), None)
    if first is None:
        return ()
    for name, leading in found.items():
        if leading != found[first]:
            expected = f"{declared[name]}, with {batch} = {found[first]} from `{first}`"
            raise ArgumentError(f"`{name}` has shape {tuple(arrays[name].shape)}; expected {expected}")
    return found[first]


def _sizes(kernel: Kernel, arrays: Mapping[str, Any], given: Mapping[str, int], merged: Dim | None) -> dict[str, int]:
    """`merged` is the batch dimension, if the arrays have several in its place."""
    signature, sizes = kernel.signature, dict(given)
    extents: list[tuple[str, Poly, int]] = []
    for name, array in arrays.items():
        declared, shape = signature.arrays[name], tuple(array.shape)
        if merged in declared.shape:
            count = len(shape) - len(declared.shape) + 1
            shape = (math.prod(shape[:count]), *shape[count:])
        if len(shape) != len(declared.shape):
            raise ArgumentError(f"`{name}` has shape {tuple(array.shape)}; expected {declared}")
        extents += [(name, dim.size, extent) for dim, extent in zip(declared.shape, shape, strict=True)]

    origins = dict.fromkeys(sizes, "the call")
    for solution in solve([size for _, size, _ in extents], sizes):
        name, _, extent = extents[solution.source]
        slope = solution.slope.evaluate(sizes)
        sizes[solution.name] = max(0, (extent - solution.rest.evaluate(sizes)) // slope) if slope else 0
        origins[solution.name] = f"`{name}`"
    if missing := [name for name in signature.sizes if name not in sizes]:
        raise ArgumentError(f"no argument gives the size `{missing[0]}`", remedy=f"pass `{missing[0]}=...`")
    for name, size, extent in extents:
        if size.evaluate(sizes) != extent:
            known = [
                f"{part} = {sizes[part]} from {origins[part]}" for part in size.names if origins[part] != f"`{name}`"
            ]
            expected = f"{signature.arrays[name]}{', with ' * bool(known)}{' and '.join(known)}"
            raise ArgumentError(f"`{name}` has shape {tuple(arrays[name].shape)}; expected {expected}")
    return sizes
