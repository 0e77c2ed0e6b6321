"""A spec, once it has been read and checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from kgen.shapes import Dim, Poly
from kgen.spec.graph import Store
from kgen.spec.indexing import Requirement
from kgen.spec.schema import ReferenceTable, ScheduleTable
from kgen.spec.signature import Signature
from kgen.spec.source import At
from kgen.targets import Target


@dataclass(frozen=True)
class Computation:
    signature: Signature
    stores: tuple[Store, ...]
    requirements: tuple[Requirement, ...]


@dataclass(frozen=True)
class Contract:
    """How a host launches the old kernel. The order of its sums follows from this."""

    dims: tuple[Dim, ...]  # One thread, or one block, for each position along these.
    block_per_row: bool = False
    fixed: bool = False  # The two dimensions are the grid and the block, and nothing checks bounds.


@dataclass(frozen=True)
class DropIn:
    entry: str
    params: tuple[str | Poly, ...]  # Inputs and outputs by name, and sizes.
    size_type: str
    contract: Contract
    computation: Computation  # With the table's overrides.
    base: Computation  # Without them, but over the same dimensions.
    functions: Mapping[str, str]
    adds_into: tuple[str, ...]
    ulp: int
    faults: tuple[str, ...]
    at: At


@dataclass(frozen=True)
class Kernel:
    name: str
    family: str  # Its name in the spec. With `types`, each choice is a kernel named `<family>_<type>`.
    computation: Computation
    schedule: ScheduleTable
    drop_in: DropIn | None
    at: At


@dataclass(frozen=True)
class Spec:
    path: Path
    targets: tuple[Target, ...]
    kernels: tuple[Kernel, ...]
    reference: ReferenceTable | None

    @property
    def name(self) -> str:
        return self.path.stem

    def scheduled(self, schedule: str) -> list[Kernel]:
        """The kernels that have this schedule. One with no outputs is only a drop-in."""
        if schedule == "drop-in":
            return [kernel for kernel in self.kernels if kernel.drop_in]
        return [kernel for kernel in self.kernels if kernel.computation.stores]
