"""The manifest beside each listing: all that a host needs to choose a variant and launch it.

Every string that stands for a number is a launch formula. `docs/manifest.md` describes the format.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec import Struct

from kgen.device import Dim3, dim3
from kgen.errors import KgenError
from kgen.formula import evaluate, names_in
from kgen.tiling import UNIT, Tiling

FORMAT = 1
WORKSPACE_ALIGNMENT = 256


class _Part(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Argument(_Part, frozen=True):
    name: str
    type: str
    shape: list[str] | None = None  # `None` for a scalar.
    default: str | None = None  # As text, since JSON has no infinity.


class Requirement(_Part, frozen=True):
    test: str
    message: str


class TensorMap(_Part, frozen=True):
    """A `Tiling`, in formulas."""

    element: str
    sizes: list[str]
    strides: list[str]
    box: list[int]
    swizzle: int = 0
    promotion: int = 0

    def requires(self, array: str) -> list[str]:
        """What a variant must require for the driver to accept this map of an array."""
        aligned = [f"{array} % {UNIT} == 0", *(f"({stride}) % {UNIT} == 0" for stride in self.strides)]
        return [*aligned, *(f"0 < ({size}) <= {1 << 32}" for size in self.sizes)]

    def bind(self, values: Mapping[str, int]) -> Tiling:
        sizes, strides = (tuple(evaluate(each, values) for each in part) for part in (self.sizes, self.strides))
        return Tiling(self.element, sizes, strides, tuple(self.box), self.swizzle, self.promotion)


class Parameter(_Part, frozen=True):
    type: str  # "pointer", "struct", "tensor_map", or a scalar type.
    value: str  # The name of an array, a workspace or a float input; or a formula. For a struct, its size.
    fields: "dict[int, Parameter]" = {}  # Of a struct, by byte offset. Other bytes are zero.
    map: TensorMap | None = None


class Launch(_Part, frozen=True):
    entry: str
    parameters: list[Parameter]
    grid: list[str]
    block: list[str]
    shared_bytes: str = "0"  # Dynamic shared memory.
    overlaps: bool = False  # It may start before the kernel ahead has ended. The compiler sets this, from its code.


class Variant(_Part, frozen=True):
    name: str
    launches: list[Launch]
    requires: list[str] = []  # Without these, its results are wrong.
    prefers: list[str] = []  # Without these, a later variant is faster.
    define: dict[str, str] = {}  # Names for the formulas after them.
    workspace: dict[str, str] = {}  # Bytes.


class Stage(_Part, frozen=True):
    variants: list[Variant]
    prepares: bool = False  # It only fills the kernel's workspace, which later calls may use again.


class Kernel(_Part, frozen=True):
    inputs: list[Argument]
    outputs: list[Argument]
    stages: list[Stage]
    requires: list[Requirement] = []
    workspace: dict[str, str] = {}  # What stages hand on to each other.


class Manifest(_Part, frozen=True):
    generator: str
    format: int
    spec: str
    schedule: str
    target: str
    kernels: dict[str, Kernel]
    llvm: str = ""  # The release that wrote the listing.
    ir: str = ""  # A digest of what LLVM was given, which tells a new LLVM from a new kernel.


@dataclass(frozen=True)
class BoundParameter:
    type: str
    value: int | str  # A number, or the name of something that the caller has.
    fields: "Mapping[int, BoundParameter]"
    tiling: Tiling | None = None


@dataclass(frozen=True)
class BoundLaunch:
    entry: str
    grid: Dim3
    block: Dim3
    shared_bytes: int
    arguments: tuple[BoundParameter, ...]
    overlaps: bool = False


@dataclass(frozen=True)
class Schedule:
    """What one call launches."""

    variants: tuple[Variant, ...]
    launches: tuple[BoundLaunch, ...]
    workspace: Mapping[str, int]


def check_requirements(kernel: Kernel, values: Mapping[str, int]) -> None:
    for requirement in kernel.requires:
        if not evaluate(requirement.test, values):
            found = ", ".join(f"{name} = {values[name]}" for name in names_in(requirement.test))
            raise KgenError(f"{requirement.message}, but {found}")


def define(variant: Variant, values: Mapping[str, int]) -> dict[str, int]:
    """A name that the caller has set stays as it is, which is how a drop-in's block size is chosen."""
    known = dict(values)
    for name, formula in variant.define.items():
        known.setdefault(name, evaluate(formula, known))
    return known


def holds(tests: list[str], values: Mapping[str, int]) -> bool:
    return all(evaluate(test, values) for test in tests)


def schedule(kernel: Kernel, values: Mapping[str, int], insist: Variant | None = None) -> Schedule:
    """`values` has the sizes, the i32 inputs and each array's address. `insist` overrides one stage's choice."""
    chosen, launches = [], []
    workspace = {name: evaluate(size, values) for name, size in kernel.workspace.items()}
    for stage in kernel.stages:
        insisted = [variant for variant in stage.variants if variant is insist]
        for variant in insisted or stage.variants:
            known = define(variant, values)
            if holds(variant.requires, known) and (insisted or holds(variant.prefers, known)):
                break
        else:
            raise KgenError(f"no variant can run these sizes: {' and '.join(variant.requires)} is required")
        chosen.append(variant)
        workspace |= {name: evaluate(size, known) for name, size in variant.workspace.items()}
        launches += [bound for launch in variant.launches if (bound := _bind(launch, known))]
    return Schedule(tuple(chosen), tuple(launches), workspace)


def _bind(launch: Launch, values: Mapping[str, int]) -> BoundLaunch | None:
    """`None` for a launch with no threads."""

    def bound(parameter: Parameter) -> BoundParameter:
        type, value = parameter.type, parameter.value
        # An i32 input that only the kernel uses is not among the values.
        is_formula = type.startswith(("i", "u", "struct")) and (value in values or not value.isidentifier())
        fields = {offset: bound(field) for offset, field in parameter.fields.items()}
        tiling = parameter.map.bind(values) if parameter.map else None
        return BoundParameter(type, evaluate(value, values) if is_formula else value, fields, tiling)

    grid, block = (dim3(evaluate(each, values) for each in part) for part in (launch.grid, launch.block))
    if not all(grid + block):
        return None
    arguments = tuple(map(bound, launch.parameters))
    return BoundLaunch(launch.entry, grid, block, evaluate(launch.shared_bytes, values), arguments, launch.overlaps)
