"""Checks a call's arrays against a kernel's signature, and finds its sizes."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kgen.dtypes import DTYPES, is_float
from kgen.errors import ArgumentError
from kgen.runtime.libraries import CPU, Library
from kgen.shapes import Poly, solve
from kgen.spec.graph import Scalar
from kgen.spec.model import Kernel


@dataclass(frozen=True)
class Binding:
    kernel: Kernel
    sizes: dict[str, int]
    device: int
    shapes: dict[str, tuple[tuple[int, ...], Any]]  # Each array's shape, and the library's dtype.


def bind(kernels: Sequence[Kernel], library: Library, arrays: Mapping[str, Any], given: Mapping[str, Any]) -> Binding:
    """`kernels` differ only in their types. `given` has the sizes that were passed by name."""
    kernel = _by_types(kernels, library, arrays)
    first, device = next(((name, library.device(array)) for name, array in arrays.items()), ("", CPU))
    for name, array in arrays.items():
        if library.device(array) != device:
            raise ArgumentError(
                f"`{name}` is on {array.device}, but `{first}` is on {arrays[first].device}; expected one device"
            )
    sizes = _sizes(kernel, arrays, given)
    shapes = {}
    for name, declared in kernel.signature.arrays.items():
        shape = tuple(dim.size.evaluate(sizes) for dim in declared.shape)
        if min(shape, default=0) < 0:
            raise ArgumentError(f"`{name}` is {declared}, which at these sizes would have the shape {shape}")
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


def _sizes(kernel: Kernel, arrays: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, int]:
    signature = kernel.signature
    sizes = {name: whole_number(name, size, 0, 1 << 62) for name, size in given.items()}
    extents: list[tuple[str, Poly, int]] = []
    for name, array in arrays.items():
        declared = signature.arrays[name]
        if len(array.shape) != len(declared.shape):
            raise ArgumentError(f"`{name}` has shape {tuple(array.shape)}; expected {declared}")
        extents += [(name, dim.size, extent) for dim, extent in zip(declared.shape, array.shape, strict=True)]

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


def whole_number(name: str, value: Any, least: int, greatest: int) -> int:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= greatest:
        raise ArgumentError(f"`{name}` is {_shown(value)}; expected an integer from {least} to {greatest}")
    return int(value)


def scalar_value(scalar: Scalar, value: Any) -> int | float:
    if type(value) is float and scalar.dtype != "i32":  # The usual case, ahead of the slow tests.
        return value
    if not is_float(scalar.dtype):
        return whole_number(scalar.name, value, -(1 << 31), (1 << 31) - 1)
    if not isinstance(value, numbers.Real | DTYPES["bf16"].type):
        raise ArgumentError(f"`{scalar.name}` is {_shown(value)}; expected a number ({scalar.dtype})")
    return float(value)


def _shown(value: Any) -> str:
    return repr(value) if isinstance(value, numbers.Number | str | None) else f"a {type(value).__name__}"
