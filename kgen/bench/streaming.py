"""Workloads for the kinds `elementwise`, `reduction` and `gates`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kgen import manifest
from kgen.bench.torch_source import torch_function
from kgen.bench.workload import (
    TOO_SLOW,
    InPyTorch,
    Sizes,
    Workload,
    bytes_of,
    integer_inputs,
    random_inputs,
    sample_of,
    shape_of,
    some_positions,
)
from kgen.check.bounds import Values
from kgen.errors import KgenError
from kgen.shapes import Dim, Poly, volume
from kgen.spec.drop_in import DropIn
from kgen.spec.graph import Array, Load, Store, folds_in, walk
from kgen.spec.streaming import StreamingKernel

# The elements of the largest array or loop, and the length of a row.
SWEEP = ((1 << 15, 4096), (1 << 21, 4096), (1 << 26, 4096), (1 << 26, 128), (1 << 26, 769), (1 << 26, 131072))
_MEAN = 0.5  # Around zero, a long sum would be smaller than what its roundings are allowed.
_SAMPLED = 1 << 19  # Elements that the answer for a store is worked out from, if its rows are short enough.
_MOST_SAMPLED = 1 << 27
_OLD_STEPS, _OLD_STEPS_OF_A_THREAD = 1 << 35, 1 << 21


def size_names(kernel: StreamingKernel) -> tuple[Sequence[str], Sequence[str]]:
    return kernel.signature.sizes, list(integer_inputs(kernel))


def values_for(kernel: StreamingKernel, sizes: Sizes) -> dict[str, int]:
    """An i32 input with no default is 1, or else 0 if that suits the subscripts."""
    choices = [{**integer_inputs(kernel, otherwise), **sizes} for otherwise in (1, 0)]
    return next((values for values in choices if _accepts(kernel, values)), choices[0])


def _accepts(kernel: StreamingKernel, values: Sizes) -> bool:
    arrays, tests = kernel.signature.arrays, [requirement.test for requirement in kernel.requirements]
    if own := kernel.template:
        values, tests = {**values, **own.table.constants, **dict.fromkeys(arrays, 0)}, tests + own.table.requires
    extents = (dim.size.evaluate(values) for array in arrays.values() for dim in array.shape)
    return all(extent > 0 for extent in extents) and manifest.holds(tests, values)


def _spans(kernel: StreamingKernel) -> list[Poly]:
    """The volume of each array and loop."""
    loops = {node.dims for node in walk(store.value for store in kernel.computation.stores)}
    return [volume(dims) for dims in (*loops, *(array.shape for array in kernel.signature.arrays.values()))]


def default_sizes(kernel: StreamingKernel) -> list[Sizes]:
    """A row is along the last dimension of the largest array. The other sizes grow together."""
    names, spans = kernel.signature.sizes, _spans(kernel)
    arrays = sorted(kernel.signature.arrays.values(), key=lambda array: -len(volume(array.shape).names))
    row = arrays[0].shape[-1].size.names[-1:] if len(names) > 1 else ()

    def fits(sizes: Sizes, elements: float) -> bool:
        return max(span.evaluate(sizes) for span in spans) <= elements and _accepts(kernel, values_for(kernel, sizes))

    def grown(elements: float, length: int) -> Sizes | None:
        fixed = dict.fromkeys(row, length)
        sizes = next((each for each in _starts(names, fixed) if fits(each, elements)), None)
        while sizes:
            doubled = (sizes | {name: 2 * sizes[name]} for name in sorted(names, key=sizes.__getitem__))
            moves = (each for each in doubled if fixed.items() <= each.items() and max(each.values()) <= elements)
            if (larger := next((each for each in moves if fits(each, elements)), None)) is None:
                break
            sizes = larger
        return sizes

    if not names:
        return [{}]
    found = [sizes for elements, length in SWEEP if (sizes := grown(elements, length))]
    return [sizes for index, sizes in enumerate(found) if sizes not in found[:index]]


def _starts(names: Sequence[str], fixed: Sizes) -> Iterator[dict[str, int]]:
    """Small sizes, and then the same with one much larger, as a subscript with an offset may need."""
    for least in (1, 2, 4, 16, 128):
        sizes = {name: fixed.get(name, least) for name in names}
        yield sizes
        yield from (sizes | {name: 4 * max(sizes.values())} for name in names if name not in fixed)


def workload(kernel: StreamingKernel, values: Sizes) -> Workload:
    """On signed values, or on positive ones if those give more of an answer, as under a logarithm."""
    computation = kernel.computation
    positions = [_positions(store, values) for store in computation.stores]
    tried = []
    for positive in (False, True):
        inputs = random_inputs(kernel, values, _MEAN, positive)
        samples = [
            sample_of(computation, store, inputs, values, chosen)
            for store, chosen in zip(computation.stores, positions, strict=True)
        ]
        tried.append((sum(np.isnan(sample.answer.value).sum() for sample in samples), inputs, samples))
        if not tried[-1][0]:
            break
    _, inputs, samples = min(tried, key=lambda each: each[0])
    work = Workload(kernel, values, inputs, samples, _bytes_moved(kernel, values))
    if old := kernel.drop_in:
        return replace(work, old_refusal=_old_refusal(kernel, old, values), adds_into=old.adds_into)
    return work


def _positions(store: Store, values: Sizes) -> dict[Dim, Values]:
    """Some along each dimension that is not reduced."""
    reduced = {dim for fold in folds_in([store.value]) for dim in fold.over}
    others = sorted((dim for dim in store.dims if dim not in reduced), key=lambda dim: dim.size.evaluate(values))
    loops = {node.dims for node in walk([store.value])} | {store.dims}
    elements = max(volume(dim for dim in dims if dim in reduced).evaluate(values) for dims in loops)
    positions = {}
    for index, dim in enumerate(others):
        share = round((_SAMPLED / elements) ** (1 / (len(others) - index)))
        positions[dim] = some_positions(dim.size.evaluate(values), share)
        elements *= len(positions[dim])
    if elements > _MOST_SAMPLED:
        problem = f"checking `{store.element.array.name}` would take {elements:,} elements"
        raise KgenError(problem, remedy=f"give sizes at which its reductions cover at most {_MOST_SAMPLED // 2:,}")
    return positions


def _bytes_moved(kernel: StreamingKernel, values: Sizes) -> int:
    """Of an input, only what its subscripts reach."""
    reached: dict[Array, int] = {}
    for node in walk(store.value for store in kernel.computation.stores):
        if isinstance(node, Load):
            array = node.element.array
            reached[array] = reached.get(array, 0) + array.itemsize * volume(node.dims).evaluate(values)
    read = sum(min(size, bytes_of([array], values)) for array, size in reached.items())
    return read + bytes_of(kernel.signature.outputs.values(), values)


def _old_refusal(kernel: StreamingKernel, old: DropIn, values: Sizes) -> str:
    for name, array in old.computation.signature.arrays.items():
        if shape_of(array, values) != shape_of(kernel.signature.arrays[name], values):
            return f"it needs `{name}` to be {array}"
    for store in (each for each in old.computation.stores if each.element.array.name not in old.adds_into):
        # A thread walks the dimensions that its launch lacks, and takes each whole reduction for itself.
        walks = [[dim for dim in store.dims if dim not in old.contract.dims]]
        walks += [list(fold.over) for fold in folds_in([store.value])]
        steps = max(volume(dims).evaluate(values) for dims in walks)
        threads = volume(dim for dim in store.dims if dim in old.contract.dims).evaluate(values)
        if steps > _OLD_STEPS_OF_A_THREAD or steps * threads > _OLD_STEPS:
            return TOO_SLOW
    return ""


def in_pytorch(workload: Workload, tensors: Mapping[str, Any]) -> InPyTorch:
    assert isinstance(workload.kernel, StreamingKernel)
    return torch_function(workload.kernel.computation, workload.values, workload.inputs), list(tensors.values())
