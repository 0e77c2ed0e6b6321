"""Writes a spec's `compute` in PyTorch, for given sizes, operation by operation."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kgen.bench.workload import Sizes
from kgen.dtypes import DTYPES, is_float
from kgen.shapes import Dim, Poly, volume
from kgen.spec import graph
from kgen.spec.compute import Computation
from kgen.spec.graph import Array, Element, Node
from kgen.spec.operations import OPERATIONS

# Any other operation is its operator, or else PyTorch's function of the same name.
_SPELLINGS = {
    "rint": "torch.round({})",
    "fma": "torch.addcmul({2}, {0}, {1})",
    "power": "{} ** {}",
    "floor_divide": "{} // {}",
    "remainder": "{} % {}",
    "left_shift": "{} << {}",
    "right_shift": "{} >> {}",
    "where": "torch.where({}, {}, {})",
    "silu": "torch.nn.functional.silu({})",
    "gelu": "torch.nn.functional.gelu({})",
    "gelu_tanh": "torch.nn.functional.gelu({}, approximate='tanh')",
}
_WITH_A_NUMBER = {"maximum": "{}.clamp(min={})", "minimum": "{}.clamp(max={})", "fma": "{} * {} + {}"}
_REDUCTIONS = {
    "sum": "{}.sum({}, keepdim=True)",
    "mean": "{}.mean({}, keepdim=True)",
    "max": "{}.amax({}, keepdim=True)",
    "min": "{}.amin({}, keepdim=True)",
    "var": "{}.var({}, correction=0, keepdim=True)",
}

Value = str | int | float  # The name of a tensor, or a number that is known now.


def torch_function(computation: Computation, values: Sizes, inputs: Mapping[str, Any]) -> Callable[..., Any]:
    import torch

    scope: dict[str, Any] = {"torch": torch, "inf": math.inf, "nan": math.nan}
    exec(torch_source(computation, values, inputs), scope)
    function: Callable[..., Any] = scope["compute"]
    return function


def torch_source(computation: Computation, values: Sizes, inputs: Mapping[str, Any]) -> str:
    """`compute` takes the input arrays, and returns a tuple of new outputs. Of `inputs`, only scalars are read."""
    writer = _Writer(computation, values, inputs)
    outputs = [writer.output(array) for array in computation.signature.outputs.values()]
    body = [*writer.lines, f"return ({', '.join(outputs)},)"]
    return "\n    ".join([f"def compute({', '.join(writer.parameters)}):", *body]) + "\n"


def _torch_type(dtype: str) -> str:
    return "torch.bool" if dtype == "bool" else f"torch.{DTYPES[_width(dtype)].name}"


def _width(dtype: str) -> str:
    return {"int": "i64", "float": "f64"}.get(dtype, dtype)


def _spelled(value: Value) -> str:
    return f"({value})" if not isinstance(value, str) and value < 0 else str(value)


class _Writer:
    """Every tensor has an axis for each of the kernel's dimensions, of size one where it lacks it."""

    def __init__(self, computation: Computation, values: Sizes, inputs: Mapping[str, Any]) -> None:
        self._stores, self._values, self._inputs = computation.stores, values, inputs
        arrays = [each for each in computation.signature.inputs.values() if isinstance(each, Array)]
        # The suffix keeps a user's names apart from `torch` and from the values.
        self.parameters = [f"{array.name}_" for array in arrays]
        self._device = f"{self.parameters[0]}.device" if arrays else "'cuda'"
        nodes = list(graph.walk(store.value for store in self._stores))
        spans = [*(node.dims for node in nodes), *(store.dims for store in self._stores)]
        spans.sort(key=len, reverse=True)
        self._dims = graph.union(spans)
        # As users do: narrow types are widened around a reduction, and otherwise left alone.
        self._widens = any(isinstance(node, graph.Fold) for node in nodes)
        self._known: dict[Node, Value] = {}
        self.lines: list[str] = []

    def output(self, array: Array) -> str:
        parts = [store for store in self._stores if store.element.array == array]
        tensors = [self._stored(store) for store in parts]
        if len(parts) == 1:
            return f"{tensors[0]}.contiguous()"
        pairs = zip(parts[0].element.subscripts, parts[1].element.subscripts, strict=True)
        return f"torch.cat([{', '.join(tensors)}], {[a == b for a, b in pairs].index(False)})"

    def _stored(self, store: graph.Store) -> str:
        element = store.element
        tensor = self._tensor(self._of(store.value), store.value.dtype)
        order = [self._dims.index(dim) for dim in graph.union([store.dims, self._dims])]
        shape = [volume(subscript.dims).evaluate(self._values) for subscript in element.subscripts]
        whole = f"{tensor}.to({_torch_type(element.array.dtype)}).expand({self._shape(store.dims)})"
        return self._assigned(f"{whole}.permute({order}).reshape({shape})")

    def _shape(self, dims: Sequence[Dim]) -> list[int]:
        return [dim.size.evaluate(self._values) if dim in dims else 1 for dim in self._dims]

    def _assigned(self, expression: str) -> str:
        self.lines.append(f"v{len(self.lines)} = {expression}")
        return f"v{len(self.lines) - 1}"

    def _tensor(self, value: Value, dtype: str) -> str:
        if isinstance(value, str):
            return value
        return self._assigned(f"torch.full((), {value}, dtype={_torch_type(dtype)}, device={self._device})")

    def _of(self, node: Node) -> Value:
        if node not in self._known:
            self._known[node] = self._write(node)
        return self._known[node]

    def _write(self, node: Node) -> Value:
        match node:
            case graph.Literal(value=value):
                return value
            case graph.Parameter(name=name):
                return float(self._inputs[name]) if is_float(node.dtype) else int(self._inputs[name])
            case graph.Integer(value=poly):
                return self._integer(poly, node.dtype)
            case graph.Load(element=element):
                return self._load(element, node.dtype)
            case graph.Cast(to=to):
                return self._cast(self._of(node.operands[0]), to)
            case graph.Apply(operation="divide", operands=(graph.Fold(operation="sum") as fold, count)) if is_float(
                fold.dtype
            ) and self._of(count) == volume(fold.over).evaluate(self._values):
                return self._fold("mean", fold)
            case graph.Apply():
                return self._apply(node)
            case graph.Fold():
                return self._fold(node.operation, node)
        return self._of(node.operands[0])  # An assignment.

    def _integer(self, poly: Poly, dtype: str) -> Value:
        if not poly.dims:
            return poly.evaluate(self._values)

        def spell(variable: Dim | str) -> str:
            if isinstance(variable, str):
                return _spelled(self._values[variable])
            count = variable.size.evaluate(self._values)
            return f"torch.arange({count}, device={self._device}).view({self._shape([variable])})"

        return self._assigned(f"({poly.format(spell)}).to({_torch_type(dtype)})")

    def _load(self, element: Element, dtype: str) -> str:
        """A view, as a slice or a transpose would give. Only a step backwards needs a copy."""
        offset, shape = element.offset, self._shape(element.dims)
        steps = [offset.slope(dim).evaluate(self._values) for dim in self._dims]
        start = offset.substitute({dim: Poly() for dim in offset.dims}).evaluate(self._values)
        start += sum(step * (extent - 1) for step, extent in zip(steps, shape, strict=True) if step < 0)
        view = f"{element.array.name}_.as_strided({shape}, {list(map(abs, steps))}, {start})"
        if backwards := [axis for axis, step in enumerate(steps) if step < 0]:
            view += f".flip({backwards})"
        return self._assigned(f"{view}.float()" if self._widens and dtype != element.array.dtype else view)

    def _cast(self, value: Value, to: str) -> Value:
        if not isinstance(value, str):
            return bool(value) if to == "bool" else (float if is_float(to) else int)(DTYPES[to].type(value))
        return self._assigned(f"{value}.to({_torch_type(to)})" + ".float()" * (to in ("f16", "bf16")))

    def _apply(self, node: graph.Apply) -> Value:
        name, operation, operands = node.operation, OPERATIONS[node.operation], list(map(self._of, node.operands))
        tensors = sum(isinstance(operand, str) for operand in operands)
        if not tensors:
            with np.errstate(all="ignore"):
                number: Value = np.asarray(operation.exact(*map(np.asarray, operands))).item()
            return number
        if name == "where" and not isinstance(operands[0], str):
            return self._tensor(operands[1 if operands[0] else 2], node.dtype)
        if tensors < len(operands) and name in _WITH_A_NUMBER:
            spelling = _WITH_A_NUMBER[name]
            if operation.arity == 2:
                operands.sort(key=lambda operand: not isinstance(operand, str))
        elif operation.infix:
            spelling = f"{{}} {operation.infix} {{}}" if operation.arity == 2 else f"{operation.infix}{{}}"
        elif name in _SPELLINGS:
            spelling = _SPELLINGS[name]
        else:
            spelling = f"torch.{name}({', '.join(['{}'] * operation.arity)})"
            operands = [self._tensor(operand, node.dtype) for operand in operands]
        return self._assigned(spelling.format(*map(_spelled, operands)))

    def _fold(self, name: str, fold: graph.Fold) -> str:
        axes = [self._dims.index(dim) for dim in fold.over]
        operand = self._tensor(self._of(fold.operands[0]), fold.dtype)
        return self._assigned(_REDUCTIONS[name].format(operand, axes))
