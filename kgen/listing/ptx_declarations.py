"""PTX's declarations: variables and their initial values, registers, and functions' signatures."""

import math
import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kgen.listing.model import Parameter, Variable, align_up
from kgen.listing.ptx_syntax import IDENTIFIER, Malformed, integer, real

TYPE_BYTES = (
    {f"{kind}{bits}": bits // 8 for kind in "bus" for bits in (8, 16, 32, 64)}
    | {"b128": 16, "f16": 2, "f16x2": 4, "bf16": 2, "bf16x2": 4, "f32": 4, "f64": 8, "pred": 1}
    | {"texref": 8, "samplerref": 8, "surfref": 8}
)
SPACES = ("reg", "param", "local", "shared", "global", "const", "tex")

_QUALIFIER = re.compile(r"\s*\.(?:align\s+(\w+)|attribute\s*\((?:[^()]|\([^()]*\))*\)|([\w:]+))")
_DECLARATOR = re.compile(rf"\s*({IDENTIFIER}|_)\s*(?:<\s*(\w+)\s*>\s*|((?:\[\s*\w*\s*\]\s*)*))")
_ADDRESS = re.compile(
    rf"(?:(?P<mask>0[xX]\w+)\()?(?P<generic>generic\()?(?P<symbol>{IDENTIFIER})\)?(?:\+(?P<addend>-?\w+))?\)?"
)
_SIGNATURE = re.compile(
    rf"""(?:\.\w+\s*)*?\.(?P<kind>entry|func)\s*(?:\.attribute\s*\((?:[^()]|\([^()]*\))*\)\s*)?
    (?:\((?P<results>[^()]*)\)\s*)? (?P<name>{IDENTIFIER})\s* (?:\((?P<parameters>[^()]*)\))?
    (?P<directives>\s*(?:\.[^()]*)?)""",
    re.VERBOSE,
)


class Reference(NamedTuple):
    """Bytes of an initial value that hold an address, which is known only once the module is loaded."""

    offset: int
    size: int
    symbol: str
    addend: int
    generic: bool
    first_byte: int  # Of the address: a packed struct takes one byte at a time.


@dataclass(frozen=True)
class PtxVariable(Variable):
    references: tuple[Reference, ...] = ()


class Declaration(NamedTuple):
    name: str
    space: str
    type: str
    lanes: int  # 4 for `.v4`.
    align: int
    shape: tuple[int, ...]  # 0 for a dimension left open.
    numbered: int | None  # 9 for `%r<9>`.
    initial: str

    @property
    def size(self) -> int:
        return TYPE_BYTES[self.type] * self.lanes * math.prod(self.shape)


class Signature(NamedTuple):
    is_entry: bool
    name: str
    results: list[Declaration]
    parameters: list[Declaration]
    directives: dict[str, str]


def read_declarations(text: str) -> Iterator[Declaration]:
    """`.reg .b32 a, b` or `.global .align 4 .u32 table[2] = {1, 2}`."""
    head, _, initial = text.partition("=")
    words, position, align = [], 0, 0
    while qualifier := _QUALIFIER.match(head, position):
        position = qualifier.end()
        if qualifier[2]:
            words.append(qualifier[2])
        elif qualifier[1] and "ptr" not in words:  # After `.ptr`, it describes what is pointed to.
            align = integer(qualifier[1])
    space = next((word for word in words if word in SPACES), None)
    type_ = next((word for word in words if word in TYPE_BYTES), None)
    if not space:
        raise Malformed(f"`{text.split()[0] if text.strip() else ','}` is not a declaration that kgen knows")
    if not type_:
        raise Malformed("this declaration has no type that PTX knows")
    lanes = next((int(word[1]) for word in words if word in ("v2", "v4", "v8")), 1)
    align = align or TYPE_BYTES[type_] * lanes
    for declarator in head[position:].split(","):
        match = _DECLARATOR.fullmatch(declarator)
        if not match:
            raise Malformed("this declaration is malformed, or its `;` is missing")
        shape = tuple(integer(length or "0") for length in re.findall(r"\[\s*(\w*)", match[3] or ""))
        numbered = integer(match[2]) if match[2] else None
        yield Declaration(match[1], space, type_, lanes, align, shape, numbered, "".join(initial.split()))


def read_signature(text: str) -> Signature:
    match = _SIGNATURE.fullmatch(text)
    if not match:
        raise Malformed("this function's signature is malformed")
    results, parameters = (
        [declared for item in listed.split(",") for declared in read_declarations(item)] if listed.strip() else []
        for listed in (match["results"] or "", match["parameters"] or "")
    )
    directives = {name: "".join(value.split()) for name, value in re.findall(r"(\.\w+)([^.;]*)", match["directives"])}
    return Signature(match["kind"] == "entry", match["name"], results, parameters, directives)


def pack_parameters(declarations: list[Declaration]) -> tuple[Parameter, ...]:
    return tuple(
        Parameter(each.name, each.type + "".join(f"[{length}]" for length in each.shape), each.size, offset)
        for each, offset in zip(declarations, lay_out(declarations)[0], strict=True)
    )


def lay_out(items: Iterable[Declaration | Variable]) -> tuple[list[int], int]:
    """The offset of each item when they follow one another, aligned, and where the last one ends."""
    offsets, end = [], 0
    for item in items:
        offsets.append(align_up(end, item.align))
        end = offsets[-1] + item.size
    return offsets, end


def make_variable(declared: Declaration, name: str) -> PtxVariable:
    """`content` holds the initial values that are given, and the rest of the variable is zero."""
    width = TYPE_BYTES[declared.type]
    content, references = bytearray(), []
    is_opaque = declared.type.endswith("ref")
    if declared.initial.count("{") != declared.initial.count("}"):
        raise Malformed(f"the initial value of `{declared.name}` has unmatched braces")
    # Unlike C, ptxas does not pad a short inner `{...}`: the values simply follow one another.
    for value in re.findall(r"[^{},]+", "" if is_opaque else declared.initial):
        if address := _ADDRESS.fullmatch(value):
            first_byte = (integer(address["mask"] or "0xFF").bit_length() - 1) // 8
            addend = integer(address["addend"] or "0")
            generic = bool(address["generic"])
            references.append(Reference(len(content), width, address["symbol"], addend, generic, first_byte))
            value = "0"
        content += literal_bits(value, declared.type).to_bytes(width, "little")
    if declared.size and len(content) > declared.size:
        raise Malformed(f"`{declared.name}` has more initial values than elements")
    size = declared.size or len(content)
    return PtxVariable(name, declared.space, size, declared.align, bytes(content), tuple(references))


def literal_bits(literal: str, type_: str) -> int:
    """The bits of a constant that is used as a `type_`."""
    width = TYPE_BYTES[type_]
    value = real(literal)
    if hexadecimal := re.fullmatch(r"0[fF]([0-9a-fA-F]{8})|0[dD]([0-9a-fA-F]{16})", literal):
        raw = bytes.fromhex(hexadecimal[1] or hexadecimal[2])
        if len(raw) <= width:  # ptxas does not convert a `0f` constant to f64: it keeps the bits.
            return int.from_bytes(raw, "big")
        (value,) = struct.unpack(">f" if len(raw) == 4 else ">d", raw)
    if value is None:
        return integer(literal) % (1 << 8 * width)
    try:
        return int.from_bytes(struct.pack({2: "<e", 4: "<f", 8: "<d"}[width], value), "little")
    except (KeyError, OverflowError):
        raise Malformed(f"`{literal}` does not fit a .{type_}") from None
