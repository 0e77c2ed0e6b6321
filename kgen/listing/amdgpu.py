"""Read AMDGPU assembly of the gfx9 family.

A kernel's `parameters` are those that its caller passes. Its `directives` hold the descriptor's `.amdhsa_*`
values, the metadata that bears on a launch, and the offset of each hidden argument (`.hidden_group_size_x`).
Labels that no instruction names, such as those of debug lines, are left out of its body.
"""

import re
from dataclasses import dataclass, field
from typing import Any

from kgen.errors import KgenError, Place
from kgen.listing.amdgpu_data import DATA_DIRECTIVES, Content
from kgen.listing.amdgpu_expression import SYMBOL, evaluate
from kgen.listing.amdgpu_metadata import MetadataError, parse_metadata
from kgen.listing.amdgpu_text import (
    METADATA_END,
    METADATA_START,
    restore_lines,
    split_instruction,
    statements,
)
from kgen.listing.model import CUT_SHORT, Instruction, Kernel, Label, Listing, Parameter, Resources, Variable

_ASSIGNMENT = re.compile(rf"({SYMBOL})\s*=\s*(.+)")
_DECLARATION = re.compile(rf"\.type\s+({SYMBOL})\s*,\s*[@%](\w+)|\.amdhsa_kernel\s+({SYMBOL})")
_LOCAL_LABEL = re.compile(r"\.L[\w.$]+")
_MACRO_DIRECTIVE = re.compile(r"\.(?:macro|rept|irpc?|if\w*|include|incbin)")
_LAUNCH_METADATA = (
    ".kernarg_segment_size",
    ".reqd_workgroup_size",
    ".uniform_work_group_size",
    ".wavefront_size",
)
_REGISTER_CLASSES = ("vgpr", "agpr", "sgpr")
_PADDING = re.compile(r"\d+\s*,\s*4\s*,\s*(?:0xbf800000|3212836864)")  # `.fill` with the code of `s_nop 0`.


def read_amdgpu(text: str, source: str) -> Listing:
    text = text.removeprefix("\ufeff")
    notes = []
    if "\n" not in text.strip():
        lines, disabled = restore_lines(text)
        text = "\n".join(lines)
        notes.append("the listing is all on one line: line numbers refer to its tidied form")
        if disabled:
            notes.append(f"set aside {disabled} statements that a `#` or a `;` disables")
    return _Reader(text, source).read(tuple(notes))


@dataclass
class _Function:
    name: str
    line: int
    body: list[Instruction | Label] = field(default_factory=list)


class _Reader:
    def __init__(self, text: str, source: str) -> None:
        self.text = text
        self.source = source
        self.kinds = {  # "function" or "object", by symbol.
            typed or kernel: kind or "function" for typed, kind, kernel in _DECLARATION.findall(text)
        }
        self.line = 1
        self.tidy: list[str] = []
        self.target = ""
        self.section = ".text"
        self.align = 1
        self.symbols: dict[str, str] = {}
        self.values: dict[str, int] = {}
        self.functions: dict[str, _Function] = {}
        self.contents: list[Content] = []
        self.shared: list[Variable] = []
        self.descriptors: dict[str, dict[str, tuple[int, str]]] = {}
        self.metadata: list[tuple[int, str]] = []
        self.metadata_line = 0
        self.split: dict[str, tuple[str, tuple[str, ...], tuple[str, ...]]] = {}
        # What the next statement belongs to.
        self.function: _Function | None = None
        self.content: Content | None = None
        self.descriptor: dict[str, tuple[int, str]] | None = None
        self.in_metadata = False

    def error(self, problem: str, remedy: str = "") -> KgenError:
        text = self.text.split("\n")[self.line - 1][:160]
        return KgenError(problem, Place(self.source, self.line, text), remedy)

    def read(self, notes: tuple[str, ...]) -> Listing:
        try:
            for line, statement in statements(self.text):
                self.line = line
                self.statement(statement)
            self.check_complete()
            kernels = self.kernels()
            functions = {name: self.device_function(name) for name in self.functions if name not in kernels}
        except (ValueError, OverflowError) as error:
            self.line = error.line if isinstance(error, MetadataError) else self.line
            raise self.error(str(error), "correct the line, or generate the file again") from None
        return Listing(
            source=self.source,
            vendor="amd",
            target=self.target,
            kernels=kernels,
            tidy="\n".join(self.tidy) + "\n",
            functions=functions,
            variables=(*(content.variable() for content in self.contents), *self.shared),
            notes=notes,
        )

    def statement(self, text: str) -> None:
        if self.in_metadata and text != METADATA_END:
            self.metadata.append((self.line, text))
            self.tidy.append(text)
        elif text[-1] == ":" and " " not in text and "\t" not in text:
            self.label(text[:-1])
            self.tidy.append(text)
        elif "=" in text and (assignment := _ASSIGNMENT.fullmatch(text)):
            self.statement(f".set {assignment[1]}, {assignment[2]}")
        else:
            name, *rest = text.split(None, 1)
            self.tidy.append("\t" + " ".join([name, *rest]))
            if name[0] == ".":
                self.directive(name, "".join(rest))
            else:
                self.instruction(text)

    def label(self, name: str) -> None:
        kind = self.kinds.get(name)
        if kind == "function":
            if name in self.functions:
                raise ValueError(f"`{name}` is defined twice")
            self.function = self.functions[name] = _Function(name, self.line)
        elif kind == "object":
            self.content = Content(name, "const" if ".ro" in self.section else "global", self.align)
            self.contents.append(self.content)
            self.align = 1
        elif self.function and self.section.startswith(".text"):
            self.function.body.append(Label(name, self.line))

    def instruction(self, text: str) -> None:
        if text not in self.split:
            self.split[text] = split_instruction(text)
        if not self.function:
            raise self.error("this instruction is in no function", "declare one with `.type NAME,@function`")
        opcode, operands, modifiers = self.split[text]
        self.function.body.append(Instruction(opcode, operands, self.line, "", modifiers))

    def directive(self, name: str, arguments: str) -> None:
        if self.descriptor is not None:
            if name == ".end_amdhsa_kernel":
                self.descriptor = None
            elif name.startswith(".amdhsa_") and name != ".amdhsa_kernel":
                self.descriptor[name] = (self.line, arguments)
            else:
                raise self.error("a kernel descriptor is still open here", "end it with `.end_amdhsa_kernel`")
        elif name in DATA_DIRECTIVES:
            self.data(name, arguments)
        elif name in (".text", ".data", ".bss", ".rodata", ".section"):
            self.section = arguments.partition(",")[0].strip('"') or name
            self.content = None
        elif name == ".p2align":
            self.align = 1 << min(evaluate(arguments.partition(",")[0], self.value_of), 32)
        elif name == ".size":
            self.function = self.content = None
        elif name in (".set", ".equ"):
            symbol, _, expression = arguments.partition(",")
            self.symbols[symbol.strip()] = expression.strip()
        elif name in (".comm", ".lcomm", ".amdgpu_lds"):
            self.reserve(name, arguments)
        elif name == ".amdgcn_target":
            self.set_target(arguments)
        elif name == ".amdhsa_kernel":
            if arguments not in self.kinds:
                raise ValueError("the descriptor names no kernel")
            self.descriptor = self.descriptors[arguments] = {}
        elif name in (METADATA_START, METADATA_END):
            self.in_metadata = name == METADATA_START
            self.metadata_line = self.metadata_line or self.line
        elif _MACRO_DIRECTIVE.fullmatch(name):
            raise self.error(f"kgen does not expand `{name}`", "expand the file with `llvm-mc` first")

    def data(self, name: str, arguments: str) -> None:
        if self.content:
            self.content.append(name, arguments, self.value_of)
        elif self.function and self.section.startswith(".text") and not _PADDING.fullmatch(arguments):
            # An instruction given by its encoding. It must count in a diff, and stop the emulator.
            self.function.body.append(Instruction(name, ("".join(arguments.split()),), self.line))

    def reserve(self, directive: str, arguments: str) -> None:
        name, size, *rest = (item.strip() for item in arguments.split(","))
        align = evaluate(rest[0], self.value_of) if rest else 4
        if directive == ".amdgpu_lds":
            self.shared.append(Variable(name, "shared", evaluate(size, self.value_of), align))
        else:
            self.contents.append(Content(name, "global", align))
            self.contents[-1].append(".zero", size, self.value_of)

    def set_target(self, triple: str) -> None:
        chip = re.search(r"gfx\w+", triple)
        if not chip or not re.fullmatch(r"gfx9\w\w", chip[0]):
            raise self.error(f"{triple} is not a chip of the gfx9 family", "kgen reads gfx900 to gfx950")
        self.target = chip[0]

    def value_of(self, symbol: str) -> int:
        if symbol not in self.values:
            if symbol not in self.symbols:
                raise ValueError(f"`{symbol}` is never given a value")
            self.values[symbol] = evaluate(self.symbols[symbol], self.value_of)
        return self.values[symbol]

    def check_complete(self) -> None:
        """The metadata comes last, so a file that is cut anywhere lacks its end."""
        if not self.tidy:
            raise KgenError("the listing is empty", Place(self.source), CUT_SHORT)
        if self.descriptor is not None:
            raise self.error("the listing ends inside a kernel descriptor", CUT_SHORT)
        if self.in_metadata:
            raise self.error(f"the listing ends before `{METADATA_END}`", CUT_SHORT)
        if not self.metadata_line:
            inside = f" inside `{self.function.name}`," if self.function else ""
            raise self.error(f"the listing ends{inside} before its `{METADATA_START}`", CUT_SHORT)

    def kernels(self) -> dict[str, Kernel]:
        self.line = self.metadata_line
        document = parse_metadata(self.metadata)
        try:
            if not self.target:
                self.set_target(document["amdhsa.target"])
            records = {record[".symbol"].removesuffix(".kd"): record for record in document["amdhsa.kernels"]}
            for name in sorted({*records, *self.descriptors}):
                for part, owners in (
                    ("code", self.functions),
                    ("descriptor", self.descriptors),
                    ("metadata", records),
                ):
                    if name not in owners:
                        raise self.error(f"kernel `{name}` has no {part}", CUT_SHORT)
            return {name: self.kernel(name, records[name]) for name in self.functions if name in records}
        except KeyError as key:
            raise ValueError(f"the metadata lacks `{key.args[0]}`") from None
        except (TypeError, AttributeError, RecursionError):
            raise ValueError("the metadata is not laid out as a list of kernels and their arguments") from None

    def kernel(self, name: str, record: dict[str, Any]) -> Kernel:
        body = self.body(name)
        directives = {}
        for directive, (line, expression) in self.descriptors[name].items():
            self.line = line
            directives[directive] = str(evaluate(expression, self.value_of))
        self.line = self.metadata_line
        for key in _LAUNCH_METADATA:
            if value := record.get(key):
                directives[key] = ", ".join(str(int(item)) for item in ([value] if isinstance(value, str) else value))
        parameters = []
        for index, argument in enumerate(record.get(".args", ())):
            kind, size, offset = argument[".value_kind"], int(argument[".size"]), int(argument[".offset"])
            if not kind.startswith("hidden_"):
                parameters.append(Parameter(str(argument.get(".name", f"arg{index}")), kind, size, offset))
            elif kind != "hidden_none":
                directives[f".{kind}"] = str(offset)
        resources = Resources(
            {kind: int(record[f".{kind}_count"]) for kind in _REGISTER_CLASSES if f".{kind}_count" in record},
            shared_bytes=int(directives.get(".amdhsa_group_segment_fixed_size", 0)),
            scratch_bytes=int(directives.get(".amdhsa_private_segment_fixed_size", 0)),
            spills=int(record.get(".vgpr_spill_count", 0)) + int(record.get(".sgpr_spill_count", 0)),
        )
        max_threads = int(record.get(".max_flat_workgroup_size", 0)) or None
        line = self.functions[name].line
        return Kernel(name, tuple(parameters), body, resources, line, (), max_threads, directives)

    def device_function(self, name: str) -> Kernel:
        body = self.body(name)
        self.line = self.functions[name].line
        counts = {"vgpr": f"{name}.num_vgpr", "agpr": f"{name}.num_agpr", "sgpr": f"{name}.numbered_sgpr"}
        registers = {kind: self.value_of(symbol) for kind, symbol in counts.items() if symbol in self.symbols}
        stack = f"{name}.private_seg_size"
        resources = Resources(registers, scratch_bytes=self.value_of(stack) if stack in self.symbols else 0)
        return Kernel(name, (), body, resources, self.line)

    def body(self, name: str) -> tuple[Instruction | Label, ...]:
        body = self.functions[name].body
        defined = set()
        for label in body:
            if isinstance(label, Label):
                if label.name in defined:
                    self.line = label.line
                    raise ValueError(f"`{label.name}` is defined twice")
                defined.add(label.name)
        named: set[str] = set()
        for instruction in body:
            if isinstance(instruction, Label) or not instruction.opcode.startswith("s_"):
                continue
            named.update(_LOCAL_LABEL.findall(instruction.operands[-1]) if instruction.operands else ())
            if instruction.opcode.startswith(("s_branch", "s_cbranch")):
                self.line = instruction.line
                label_name = "".join(instruction.operands[-1:])
                if label_name not in defined:
                    raise ValueError(f"`{name}` has no label `{label_name}` to branch to")
                named.add(label_name)
        return tuple(item for item in body if isinstance(item, Instruction) or item.name in named)
