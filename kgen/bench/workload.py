"""One kernel at one set of sizes: its inputs, the work that it must do, and a sample of its float64 answer."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from kgen.bench.data import random_array
from kgen.check.answer import sampled_answer
from kgen.check.bounds import Bounded, Values
from kgen.dtypes import DTYPES, is_float
from kgen.kinds import module_of
from kgen.shapes import Dim
from kgen.spec.compute import Computation
from kgen.spec.graph import Array, Store
from kgen.spec.model import Kernel

Sizes = Mapping[str, int]
InPyTorch = tuple[Callable[..., Any], list[Any]]  # A function that returns a tuple of the outputs, and its arguments.

TOO_SLOW = "its launch would take too long at these sizes"
_USUAL_SCALAR = 0.5


@dataclass(frozen=True)
class Sample:
    output: str
    offsets: Values
    answer: Bounded


@dataclass(frozen=True)
class Workload:
    kernel: Kernel
    values: Sizes  # Every size and i32 input.
    inputs: Mapping[str, Any]  # Arrays are `Repeating`.
    samples: Sequence[Sample]
    bytes_moved: int  # The least possible.
    operations: int = 0  # Of a matrix unit.
    element: str = "bf16"  # The type that it could do them in.
    old_refusal: str = ""  # Why the supplied kernel and its drop-in cannot be timed on it.
    adds_into: Sequence[str] = ()  # The outputs that those need to start as zeros.
    skews: Sizes = field(default_factory=dict)  # The bytes by which arrays start past an aligned address.

    @property
    def known(self) -> Sizes:
        """What a manifest's formulas read."""
        return {**self.values, **self.skews}


class Kind(Protocol):
    """A kind's module in this package."""

    def size_names(self, kernel: Any) -> tuple[Sequence[str], Sequence[str]]:
        """Those that a user must give, and those that a user may."""

    def default_sizes(self, kernel: Any) -> list[Sizes]: ...

    def values_for(self, kernel: Any, sizes: Sizes) -> dict[str, int]:
        """With every size of the signature, and every i32 input."""

    def workload(self, kernel: Any, values: Sizes) -> Workload: ...

    def in_pytorch(self, workload: Workload, tensors: Mapping[str, Any]) -> InPyTorch: ...


def kind_of(kernel: Kernel) -> Kind:
    kind: Kind = module_of(kernel.kind, "bench")
    return kind


def shape_of(array: Array, values: Sizes) -> list[int]:
    return [dim.size.evaluate(values) for dim in array.shape]


def bytes_of(arrays: Iterable[Array], values: Sizes) -> int:
    return sum(array.itemsize * math.prod(shape_of(array, values)) for array in arrays)


def integer_inputs(kernel: Kernel, otherwise: int = 1) -> dict[str, int]:
    scalars = (scalar for scalar in kernel.signature.scalars.values() if not is_float(scalar.dtype))
    return {scalar.name: otherwise if scalar.default is None else int(scalar.default) for scalar in scalars}


def random_inputs(kernel: Kernel, values: Sizes, mean: float = 0, positive: bool = False) -> dict[str, Any]:
    inputs: dict[str, Any] = {}
    for name, declared in kernel.signature.inputs.items():
        if isinstance(declared, Array):
            inputs[name] = random_array(shape_of(declared, values), declared.dtype, name, mean, positive)
        else:
            usual = _USUAL_SCALAR if declared.default is None else declared.default
            inputs[name] = DTYPES[declared.dtype].type(values.get(name, usual))
    return inputs


def some_positions(extent: int, count: int) -> Values:
    """The first, the last, and others at random."""
    if extent <= max(count, 2):
        return np.arange(extent)
    others = np.random.default_rng(extent).integers(0, extent, max(count - 2, 0))
    return np.unique([0, extent - 1, *others])


def sample_of(
    computation: Computation, store: Store, inputs: Mapping[str, Any], values: Sizes, positions: Mapping[Dim, Values]
) -> Sample:
    return Sample(store.element.array.name, *sampled_answer(computation, store, inputs, values, positions))
