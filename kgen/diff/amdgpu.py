"""AMDGPU's names and directives, for comparison. Its registers are physical, and some cannot be renamed."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from kgen.diff.code import Name, Piece
from kgen.diff.facts import leaves
from kgen.listing.amdgpu_data import LinkedVariable
from kgen.listing.amdgpu_expression import SYMBOL
from kgen.listing.amdgpu_metadata import parse_metadata
from kgen.listing.amdgpu_text import METADATA_END, METADATA_START
from kgen.listing.model import Kernel, Listing, Variable

_REGISTERS = re.compile(r"([vsa])(?:(\d{1,3})|\[(\d{1,3}(?::\d{1,3})+)\])")
_SETTING = re.compile(r"^\t(\.amdgcn_target|\.amdhsa_code_object_version) (.*)", re.MULTILINE)
# The compiler's own symbols, which count a function's resources, have a dot in their names.
_CONSTANT = re.compile(
    rf"^\t\.(?:set|equ) (?!\S*\.(?:num\w*gpr|num_named|max_num|private_seg|uses_|has_))({SYMBOL})\s*,\s*(.*)",
    re.MULTILINE,
)
_LINKAGE = re.compile(rf"^\t(\.(?:globa?l|weak|protected|hidden)) ({SYMBOL})", re.MULTILINE)
_PLACEMENT = re.compile(
    rf"^(?:\t(?:\.section \"?)?(\.(?:text|data|rodata|bss))|\t\.p2align (\w+)|({SYMBOL}):)", re.MULTILINE
)
# These use registers that they do not name: by a calling convention, an index or a raw encoding.
_HIDDEN_USE = re.compile(r"s_(?:swappc|call|trap|set_gpr_idx)|[sv]_movrel|s_cbranch_(?:._fork|join)|\.")
_UNREAD_REGISTER = re.compile(r"\b(?:[vsa]\[(?![\d:]+\])|acc[\d[])")
# Chips that need register tuples to start at even numbers, and pack all thread indices into v0.
_CDNA2_ONWARD = re.compile(r"gfx9(?:0a|4.|5.)")
_MOST_USER_SGPRS = 16
# Metadata that only documents, or that the model already holds.
_UNTOLD_METADATA = re.compile(
    r".*\.(?:name|symbol|type_name|language.*|offset|size|value_kind|[vsa]gpr_count|max_flat_workgroup_size"
    r"|reqd_workgroup_size.*|kernarg_segment_size|uniform_work_group_size|wavefront_size)"
)


class Amdgpu:
    word = re.compile(rf"(?<![\w.$@])(?:[vsa]\[[\d:]+\]|{SYMBOL})")
    terminator = ""
    reads_only = re.compile(r"\w*_(?:store|write(?!lane))|s_(?:cmp|bitcmp|c?branch|setpc)|matrix_load")

    def __init__(self, listing: Listing) -> None:
        code, _, metadata = listing.tidy.partition(METADATA_START)
        metadata, _, tail = metadata.partition(METADATA_END)
        code += tail
        self.settings: dict[str, str] = {}
        for key, value in (*_SETTING.findall(code), *_CONSTANT.findall(code)):
            self.settings[key] = f"{self.settings.get(key, '')} {value}".strip()
        self.linkage: dict[str, str] = {}
        for directive, symbol in sorted(_LINKAGE.findall(code)):
            self.linkage[symbol] = f"{self.linkage.get(symbol, '')} {directive}".strip()
        self._placements = _placements(code)
        document = parse_metadata([row for row in enumerate(metadata.split("\n")) if row[1].strip()])
        self._records: dict[str, Any] = {
            record[".symbol"].removesuffix(".kd"): record for record in document.pop("amdhsa.kernels")
        }
        self.settings |= leaves(document)
        self._is_cdna2 = bool(_CDNA2_ONWARD.fullmatch(listing.target))

    def register(self, word: str, function: Kernel) -> Piece | None:
        """A tuple is its registers one by one, so a renaming has to keep it together."""
        if not (match := _REGISTERS.fullmatch(word)):
            return None
        kind, numbers = match[1], [int(number) for number in (match[2] or match[3]).split(":")]
        is_range = len(numbers) == 2
        if is_range:
            numbers = list(range(numbers[0], numbers[1] + 1))
        if not numbers:
            return None
        alignment = min(len(numbers), 4 if kind == "s" else 2 if self._is_cdna2 else 1)
        spacing = len(numbers) if is_range else [number - numbers[0] for number in numbers]
        shape = f"§{kind}{spacing}+{numbers[0] % alignment}"
        return shape, tuple(Name(kind, str(number), function.name) for number in numbers)

    def fixed(self, functions: list[Kernel], names: set[Name]) -> Iterable[Name]:
        """Registers that hold something at entry or lie past the allocation; all, if their use is hidden."""
        registers = [name for name in names if name.kind in ("v", "s", "a")]
        if len(functions) != 1 or _hides_registers(functions[0]):
            return registers
        free = self._free_registers(functions[0].directives)
        return [name for name in registers if int(name.text) not in free[name.kind]]

    def _free_registers(self, directives: Mapping[str, str]) -> dict[str, range]:
        def value(key: str, default: int = 0) -> int:
            return int(directives.get(f".amdhsa_{key}", default))

        filled_sgprs = value("user_sgpr_count", _MOST_USER_SGPRS) + value("system_sgpr_workgroup_id_x", 1)
        for key in ("workgroup_id_y", "workgroup_id_z", "workgroup_info", "private_segment_wavefront_offset"):
            filled_sgprs += value(f"system_sgpr_{key}")
        filled_vgprs = 1 if self._is_cdna2 else 1 + value("system_vgpr_workitem_id")
        vgprs = value("next_free_vgpr")
        return {
            "s": range(filled_sgprs, value("next_free_sgpr")),
            "v": range(filled_vgprs, min(vgprs, value("accum_offset", vgprs))),
            "a": range(vgprs - value("accum_offset")),
        }

    def positional(self, function: Kernel) -> Mapping[str, str]:
        return {}

    def directives(self, function: Kernel) -> Mapping[str, str]:
        metadata = leaves(self._records.get(function.name, {}))
        if (name := metadata.get(".name", "(missing)")) != function.name and metadata:
            metadata["name given to the runtime"] = name
        return {
            **{key: value for key, value in metadata.items() if not _UNTOLD_METADATA.fullmatch(key)},
            **function.directives,
            "linkage": self.linkage.get(function.name, "none"),
            "placement": self._placements.get(function.name, ""),
        }

    def addresses(self, variable: Variable) -> list[tuple[str, str]]:
        pointers = variable.pointers if isinstance(variable, LinkedVariable) else ()
        return [(f"at {offset}, the address", expression) for offset, expression in pointers]


def _placements(code: str) -> dict[str, str]:
    """Each label's section and alignment."""
    placements = {}
    section, align = ".text", ""
    for new_section, power, label in _PLACEMENT.findall(code):
        section = new_section or section
        if label:
            placements[label] = section + align
        align = power and f" .p2align {power}"
    return placements


def _hides_registers(function: Kernel) -> bool:
    instructions = function.instructions
    opcodes = {instruction.opcode for instruction in instructions}
    operands = {operand for instruction in instructions for operand in instruction.operands}
    # `s_setpc` is a call unless it is a long branch, whose target is a label.
    jumps_out = "s_setpc_b64" in opcodes and not any(".Lpost_getpc" in operand for operand in operands)
    return jumps_out or any(map(_HIDDEN_USE.match, opcodes)) or any(map(_UNREAD_REGISTER.search, operands))
