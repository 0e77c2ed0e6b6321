"""The tables of a spec, as they are written."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from kgen.kinds import DEFAULT_KIND


class SpecTable(Struct):
    kernel: dict[str, Any]
    targets: list[str] = []
    reference: Any = None
    templates: str | None = None


class ReferenceTable(Struct, frozen=True):
    sha256: Annotated[str, Meta(pattern="^[0-9a-fA-F]{64}$")] | None = None
    path: str | None = None


class KernelTable(Struct):
    compute: str
    inputs: dict[str, Any] = {}
    outputs: dict[str, Any] = {}
    kind: str = DEFAULT_KIND
    dims: dict[str, str] = {}
    types: dict[str, Annotated[list[str], Meta(min_length=1)]] = {}
    schedule: Any = {}
    template: Any = None
    drop_in: Any = None


class ScheduleTable(Struct, frozen=True):
    """Overrides of the planner's choices."""

    threads: Annotated[int, Meta(ge=64, le=1024)] | None = None
    tiles: Annotated[int, Meta(ge=1, le=16)] | None = None


class TensorMapTable(Struct, frozen=True):
    """A map of a whole array. The box's sides come innermost first, as a copy's coordinates do."""

    array: str
    box: list[int]
    swizzle: int = 0
    promotion: int = 0


class TemplateTable(Struct, frozen=True):
    """A kernel's own template, and its launch."""

    file: str | Annotated[list[str], Meta(min_length=1)]
    grid: Annotated[list[str | int], Meta(min_length=1, max_length=3)]
    block: Annotated[list[str | int], Meta(min_length=1, max_length=3)]
    shared_bytes: str | int = 0
    requires: list[str] = []
    constants: dict[str, int] = {}
    choices: dict[str, list[Annotated[int, Meta(ge=0)]]] = {}  # Other values of the constants, for `kgen tune` to try.
    tensor_maps: dict[str, TensorMapTable] = {}


class DropInTable(Struct):
    entry: str
    params: list[str]
    launch: str | dict[str, str] = "thread per element"
    size_type: str = "i32"
    same: dict[str, str] = {}
    functions: dict[str, str] = {}
    compute: str = ""
    adds_into: list[str] = []
    ulp: Annotated[int, Meta(ge=0)] = 0
    fast_math: bool = False
    faults: list[str] = []
