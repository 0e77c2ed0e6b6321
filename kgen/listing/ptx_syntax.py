"""PTX text as a sequence of statements, and each instruction as an opcode and canonical operands."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from kgen.errors import KgenError, Place
from kgen.listing.model import CUT_SHORT

IDENTIFIER = r"(?:[A-Za-z][\w$]*+|[_$%][\w$]++)"
# A name within an operand: not the `x` of `%tid.x`, nor the tail of the number `0f3F800000`.
NAME = re.compile(rf"(?<![\w$.]){IDENTIFIER}")
INTEGER = re.compile(r"(?<![\w$.])(?:0[xX][0-9a-fA-F]{1,32}|0[bB][01]{1,128}|0[0-7]{0,40}|[1-9]\d{0,40})U?(?![\w$.])")

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_COMMENT = r"//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)"  # Python 3.11.2 misplaces the end of a possessive group here.
_STRING_OR_COMMENT = re.compile(f"{_STRING}?|{_COMMENT}")  # An unclosed string ends with its line.
_PREAMBLE = re.compile(rf"(?:[\s\ufeff]++|{_COMMENT})*+")
_VERSION = re.compile(r"^[^\S\n]*+\.version\s+\d", re.MULTILINE)
_STATEMENT = re.compile(
    rf"""\s*+(?:
      (?P<label>{IDENTIFIER})\s*+:(?!:)
    | (?P<instruction>[@a-z][^;]*+);
    | (?P<open>\{{)
    | (?P<close>\}})
    | (?P<debug>\.loc\s+\d+\s+\d+\s+\d+(?:\s*,[^\n]*)? | \.file\s[^\n]* | \.section\s[^{{]*+\{{[^}}]*+\}})
    | (?P<setting>\.version\s+\d+\.\d+ | \.address_size\s+\d+ | \.target\s+\w+(?:\s*,\s*\w+)*)
    | (?P<signature>(?:\.(?:visible|weak|extern)\s*)*\.(?:entry|func)\b(?:\.pragma[^;]*;|[^{{;])*+)(?=\{{)
    | (?P<directive>\.(?:[^;"]++|{_STRING})*+);
    | (?P<end>\Z)
    )""",
    re.VERBOSE,
)
_INSTRUCTION = re.compile(rf"(?:@\s*(!?\s*{IDENTIFIER})\s+)?([a-z]\w*+(?:\s*\.[\w:]++)*+)(.*)", re.DOTALL)
_ATOM = r"[\w$%.+\-*/!~|&^<>]"
_VECTOR = rf"\{{(?:{_ATOM}|,)++\}}"
_LIST = rf"\((?:{_ATOM}|,|\({_ATOM}*+\))*+\)"
_OPERAND = re.compile(rf"(?:{_ATOM}++|\[(?:{_ATOM}++|,|{_VECTOR}|{_LIST})++\]|{_VECTOR}|{_LIST})++", re.ASCII)
_ADJACENT_WORDS = re.compile(r"[\w$\]})]\s+[\w$%]")
_HEX_FLOAT = re.compile(r"(?<![\w$.])0([fFdD])([0-9a-fA-F]+)")


class Malformed(Exception):
    """A statement that cannot be read. Whoever knows its line makes a `KgenError` of this."""


class Statement(NamedTuple):
    kind: str  # A group of `_STATEMENT`.
    text: str
    line: int


class Source:
    """The text of a listing, less any page header and its comments."""

    def __init__(self, text: str, name: str) -> None:
        self.name = name
        self.text = text
        preamble = _PREAMBLE.match(text)
        assert preamble
        self.start = preamble.end()
        self.has_page_header = not text.startswith(".version", self.start)
        if self.has_page_header:
            version = _VERSION.search(text, self.start)
            if not version:
                raise KgenError(
                    "there is no `.version` directive",
                    Place(name),
                    "PTX starts with one, such as `.version 8.0`",
                )
            self.start = version.start()
        self.first_line = text.count("\n", 0, self.start) + 1

    def statements(self) -> Iterator[Statement]:
        code = _STRING_OR_COMMENT.sub(_blank_comment, self.text[self.start :])
        line, counted, position = self.first_line, 0, 0
        while match := _STATEMENT.match(code, position):
            kind = match.lastgroup
            assert kind
            if kind == "end":
                return
            line += code.count("\n", counted, match.start(kind))
            counted, position = match.start(kind), match.end()
            yield Statement(kind, match[kind], line)
        rest = code[position:].lstrip()
        line += code.count("\n", counted, len(code) - len(rest))
        if ";" in rest:
            raise self.error("this is not a PTX statement", line)
        raise self.error("the text ends in the middle of this statement", line, CUT_SHORT)

    def error(self, problem: str, line: int, remedy: str = "correct it, or generate the file again") -> KgenError:
        text = self.text.split("\n", line)[line - 1]
        return KgenError(problem, Place(self.name, line, text[:200]), remedy)


def _blank_comment(match: re.Match[str]) -> str:
    text = match[0]
    return text if text[0] == '"' else "\n" * text.count("\n") or " "


def split_instruction(text: str) -> tuple[str, str, list[str]]:
    """The guard, the opcode and the operands, without blanks."""
    match = _INSTRUCTION.fullmatch(text)
    if not match:
        raise Malformed("this is not a PTX instruction")
    guard, opcode, rest = match.groups("")
    if _ADJACENT_WORDS.search(rest) or (opcode in ("ret", "exit", "trap") and rest.strip()):
        raise Malformed(f"a `,` or `;` is missing from this `{opcode}`")
    rest = "".join(rest.split())
    operands = _OPERAND.findall(rest)
    if ",".join(operands) != rest:
        raise Malformed(f"the operands of `{opcode}` are malformed")
    return "".join(guard.split()), "".join(opcode.split()), operands


def canonical(operand: str) -> str:
    """One spelling for each value: decimal integers, upper-case float digits, and no `+0` in an address."""
    operand = INTEGER.sub(lambda match: str(integer(match[0])), operand)
    operand = _HEX_FLOAT.sub(lambda match: f"0{match[1].lower()}{match[2].upper()}", operand)
    return f"{operand[:-3]}]" if operand.endswith("+0]") else operand


def integer(literal: str) -> int:
    """The value of an integer literal, which is written as in C."""
    digits = literal.removeprefix("-")
    if not INTEGER.fullmatch(digits):
        raise Malformed(f"`{literal}` is not an integer")
    is_octal = digits[0] == "0" and digits[1:2].isdigit()
    return int(literal.removesuffix("U"), 8 if is_octal else 0)


def real(literal: str) -> float | None:
    """The value of a decimal literal with a point or an exponent, such as `1.5` or `1e-3`."""
    is_real = re.fullmatch(r"-?(?:(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)", literal)
    return float(literal) if is_real else None
