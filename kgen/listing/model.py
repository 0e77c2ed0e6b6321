"""What a listing holds, in terms that both vendors share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Vendor = Literal["nvidia", "amd"]
CUT_SHORT = "the file may be cut short: copy or generate it again"


@dataclass(frozen=True, slots=True)
class Instruction:
    """`@!%p1 ld.global.f32 %f1, [%rd2+4];` or `global_load_dword v1, v[2:3], off offset:4 glc`."""

    opcode: str  # With its suffixes: "ld.global.f32".
    operands: tuple[str, ...]  # Each in one canonical spelling: "[%rd2+4]", "v[2:3]".
    line: int = field(compare=False)
    guard: str = ""  # PTX's predicate: "%p1" or "!%p1".
    modifiers: tuple[str, ...] = ()  # AMD's trailing words: "offset:4", "glc".

    def __str__(self) -> str:
        words = [self.guard and f"@{self.guard}", self.opcode, ", ".join(self.operands), *self.modifiers]
        return " ".join(filter(None, words))


@dataclass(frozen=True, slots=True)
class Label:
    name: str
    line: int = field(compare=False)


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str  # As the listing gives it: "u64", "f32", "global_buffer", "by_value".
    size: int
    offset: int  # In the packed parameter block.


@dataclass(frozen=True)
class Variable:
    """Storage declared in a kernel or beside it."""

    name: str
    space: str  # "shared", "global", "const", "local" or "param".
    size: int  # 0 for dynamic shared memory.
    align: int
    content: bytes = b""


@dataclass(frozen=True)
class Resources:
    registers: Mapping[str, int]  # By class: {"vgpr": 52, "sgpr": 30}, or PTX's virtual {"b32": 22, "pred": 9}.
    shared_bytes: int = 0
    scratch_bytes: int = 0
    spills: int = 0


@dataclass(frozen=True)
class Kernel:
    """An entry point, or a device function that one calls."""

    name: str
    parameters: tuple[Parameter, ...]
    body: tuple[Instruction | Label, ...]
    resources: Resources
    line: int = field(compare=False)
    variables: tuple[Variable, ...] = ()
    max_threads: int | None = None  # The largest block that it may be launched with, where it says.
    directives: Mapping[str, str] = field(default_factory=dict)  # `.maxntid`, `.amdhsa_*` and the like.

    @property
    def instructions(self) -> list[Instruction]:
        return [statement for statement in self.body if isinstance(statement, Instruction)]


@dataclass(frozen=True)
class Listing:
    source: str = field(compare=False)  # The file's name, for messages.
    vendor: Vendor
    target: str
    kernels: Mapping[str, Kernel]
    tidy: str = field(compare=False)  # The text in a form that the vendor's assembler accepts.
    functions: Mapping[str, Kernel] = field(default_factory=dict)
    variables: tuple[Variable, ...] = ()
    notes: tuple[str, ...] = field(default=(), compare=False)  # What the reader set aside or reinterpreted.
    text: str = field(default="", compare=False, repr=False)  # As written, where `parse_listing` read it.


def align_up(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment
