"""Puts a kernel into PyTorch's graphs, as the operator `kgen::launch`.

Dynamo does not read kgen's Python: it runs the call on tensors that have no data. That call is checked as usual, then
allocates its results and leaves the operator in the graph. When the graph runs, the operator makes the real call.
"""

from itertools import chain
from operator import itemgetter
from typing import Any

import torch

from kgen.dtypes import NUMPY_NAMES, is_float
from kgen.runtime.binding import Shape
from kgen.runtime.parameters import Arguments
from kgen.runtime.tracing import BY_HANDLE
from kgen.spec.signature import Signature

# Each operation, with the names of its values. A graph may outlive what `kgen.load` returned.
_IN_GRAPHS: dict[str, tuple[Any, list[str]]] = {}


def call_by_handle(handle: str, /, *arguments: Any, **keywords: Any) -> Any:
    return BY_HANDLE[handle](*arguments, **keywords)


def record(operation: Any, signature: Signature, given: Arguments, sizes: Shape, shapes: tuple[Shape, ...]) -> Any:
    arrays = dict(given.arrays)
    device = next(iter(arrays.values())).device
    for name, shape in zip(operation.parameters.arrays, shapes, strict=True):
        if name not in arrays:
            dtype = getattr(torch, NUMPY_NAMES[signature.arrays[name].dtype])
            arrays[name] = torch.empty(shape, dtype=dtype, device=device)
    values = arrays | dict(zip((*signature.sizes, *signature.scalars), (*sizes, *given.scalars), strict=True))
    floats = [name for name, scalar in signature.scalars.items() if is_float(scalar.dtype)]
    groups = (  # The names in each of the operator's lists.
        [name for name in signature.arrays if name not in signature.outputs],
        list(signature.outputs),
        [name for name in (*signature.sizes, *signature.scalars) if name not in floats],
        floats,
    )
    _IN_GRAPHS[operation.handle] = operation, list(chain(*groups))
    torch.ops.kgen.launch(operation.handle, *([values[name] for name in group] for group in groups))
    return itemgetter(*signature.outputs)(arrays)


def _launch(handle: str, *groups: list[Any]) -> None:
    operation, names = _IN_GRAPHS[handle]
    values = dict(zip(names, chain(*groups), strict=True))
    values[operation.parameters.out_keyword] = [values.pop(name) for name in operation.parameters.results]
    operation(**values)


torch.compiler.allow_in_graph(call_by_handle)
torch.library.define(
    "kgen::launch", "(str kernel, Tensor[] read, Tensor(a!)[] written, SymInt[] integers, float[] floats) -> ()"
)
torch.library.impl("kgen::launch", "default", _launch)
torch.library.register_fake("kgen::launch", lambda *arguments: None)
