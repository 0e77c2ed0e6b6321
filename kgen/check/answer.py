"""The float64 answer: a spec's `compute`, evaluated by NumPy."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kgen.check import bounds
from kgen.check.bounds import Bounded, Values
from kgen.check.fast_math import flushed
from kgen.dtypes import DTYPES
from kgen.shapes import Dim, Poly
from kgen.spec import graph
from kgen.spec.compute import Computation
from kgen.spec.operations import OPERATIONS


def answer(
    computation: Computation,
    inputs: Mapping[str, Any],
    sizes: Mapping[str, int],
    variants: Mapping[str, str] | None = None,
    serial: bool = False,
    fast_math: bool = False,
) -> dict[str, Bounded]:
    """Each output, with how far a correct kernel may be from it.

    A drop-in may have other `variants` of functions, and may take its sums one term after another, `serial`.
    The kernel that it replaces may flush denormals, with `fast_math`.
    """
    evaluation = _Evaluation(computation, inputs, sizes, variants or {}, serial, fast_math)
    outputs = {}
    for name, array in computation.signature.outputs.items():
        shape = [dim.size.evaluate(sizes) for dim in array.shape]
        outputs[name] = Bounded(np.zeros(shape), np.zeros(shape))
    with np.errstate(all="ignore"):
        for store in computation.stores:
            output = outputs[store.element.array.name]
            if output.value.size:
                stored = bounds.cast(evaluation.of(store.value), store.element.array.dtype)
                offsets = evaluation.spread(evaluation.integers(store.element.offset), store.dims)
                np.put(output.value, offsets, evaluation.spread(stored.value, store.dims))
                np.put(output.error, offsets, evaluation.spread(stored.error, store.dims))
    return outputs


def sampled_answer(
    computation: Computation,
    store: graph.Store,
    inputs: Mapping[str, Any],
    sizes: Mapping[str, int],
    positions: Mapping[Dim, Values],
) -> tuple[Values, Bounded]:
    """Offsets into a store's array, and what belongs there, at only some `positions` of dimensions not reduced."""
    evaluation = _Evaluation(replace(computation, stores=(store,)), inputs, sizes, {}, False, False, positions)
    with np.errstate(all="ignore"):
        stored = bounds.cast(evaluation.of(store.value), store.element.array.dtype)
    parts = evaluation.integers(store.element.offset), stored.value, stored.error
    offsets, value, error = (evaluation.spread(part, store.dims).ravel() for part in parts)
    return offsets, Bounded(value, error)


class _Evaluation:
    """Every value has an axis for each of the kernel's dimensions, of size one where it lacks it."""

    def __init__(
        self,
        computation: Computation,
        inputs: Mapping[str, Any],
        sizes: Mapping[str, int],
        variants: Mapping[str, str],
        serial: bool,
        fast_math: bool,
        positions: Mapping[Dim, Values] | None = None,
    ) -> None:
        self._inputs, self._variants, self._serial, self._fast_math = inputs, variants, serial, fast_math
        nodes = graph.walk(store.value for store in computation.stores)
        self._dims = graph.union([*(node.dims for node in nodes), *(store.dims for store in computation.stores)])
        chosen = positions or {}
        along = {dim: chosen[dim] if dim in chosen else np.arange(dim.size.evaluate(sizes)) for dim in self._dims}
        self._extents = {dim: len(along[dim]) for dim in self._dims}
        self._variables: dict[str | Dim, Any] = dict(sizes.items())
        self._variables |= {name: inputs[name] for name in computation.signature.scalars}
        for dim in self._dims:
            self._variables[dim] = along[dim].reshape(self._shape((dim,)))
        self._known: dict[graph.Node, Bounded] = {}

    def _shape(self, dims: tuple[Dim, ...]) -> list[int]:
        return [self._extents[dim] if dim in dims else 1 for dim in self._dims]

    def spread(self, values: Values, dims: tuple[Dim, ...]) -> Values:
        return np.broadcast_to(values, self._shape(dims))

    def integers(self, poly: Poly) -> Values:
        terms = (
            math.prod((self._variables[name] for name in monomial), start=np.int64(factor))
            for monomial, factor in poly.terms
        )
        return np.asarray(sum(terms), np.int64)

    def of(self, root: graph.Node) -> Bounded:
        for node in graph.walk([root]):
            if node not in self._known:
                operands = [self._known[operand] for operand in node.operands]
                self._known[node] = self._evaluate(node, operands)
                if self._fast_math and node.dtype == "f32":
                    factors = operands if isinstance(node, graph.Apply) else []
                    self._known[node] = flushed(self._known[node], factors)
        return self._known[root]

    def _evaluate(self, node: graph.Node, operands: list[Bounded]) -> Bounded:
        match node:
            case graph.Literal(value=value):
                return Bounded.exact(np.array(value, DTYPES.get(node.dtype, np.bool_)))
            case graph.Parameter(name=name):
                return Bounded.exact(self._inputs[name])
            case graph.Integer(value=poly):
                return Bounded.exact(self.integers(poly))
            case graph.Load(element=element):
                given, offsets = self._inputs[element.array.name], self.integers(element.offset)
                if isinstance(given, Bounded):  # It was computed, as a GEMM's product is.
                    return Bounded(np.take(given.value, offsets), np.take(given.error, offsets))
                return Bounded.exact(np.take(given, offsets))
            case graph.Cast(to=to):
                return bounds.cast(operands[0], to)
            case graph.Apply(operation=name):
                operation = OPERATIONS[name]
                ulps = operation.variants[self._variants[name]] if name in self._variants else operation.ulp
                return bounds.apply(name, operands, node.dtype, ulps)
            case graph.Fold(operation=name, over=over):
                whole = Bounded(self.spread(operands[0].value, node.operands[0].dims), operands[0].error)
                return bounds.fold(name, whole, tuple(map(self._dims.index, over)), node.dtype, self._serial)
        return operands[0]  # An assignment.
