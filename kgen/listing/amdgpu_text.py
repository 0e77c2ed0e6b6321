"""AMDGPU text as statements, and an instruction as its opcode, operands and modifiers."""

import re
from collections.abc import Iterator

from kgen.listing.amdgpu_expression import SYMBOL
from kgen.listing.amdgpu_metadata import restore_layout

METADATA_START = ".amdgpu_metadata"
METADATA_END = ".end_amdgpu_metadata"
STRING = r'"(?:[^"\\\n]|\\.)*"'

_LABEL = re.compile(rf"({SYMBOL}):\s*")
# A string that is never closed ends with its line, rather than be scanned again from each quote within.
_STRING_OR_COMMENT = re.compile(rf"{STRING}?|(;.*|//.*|^[ \t]*#.*|/\*(?s:.*?)(?:\*/|\Z))", re.MULTILINE)
_WORD = re.compile(rf"{STRING}?\S*|\S+")
_MNEMONIC = re.compile(r"(?!flat_scratch)(?:[sv]|ds|global|flat|scratch|t?buffer|image|matrix)_\w+")
_DIRECTIVE = re.compile(r"\.[a-z]\w*")
_TAKES_A_SYMBOL = {
    *(".section", ".globl", ".global", ".protected", ".hidden", ".weak", ".local", ".addrsig_sym"),
    *(".amdhsa_kernel", ".cfi_sections", ".long", ".quad"),
}

_OPCODE = re.compile(r"[a-z]+_\w+|exp")
_BRACKETED = r"\[[^][]*\]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_FIELD = re.compile(rf"(?:[^][(),\s]|{_BRACKETED})+|\S")
_LOOSE_OPERATOR = re.compile(r"(?<=[\w)])\s*([:*/+]|<<|>>|-(?=\s))\s*")
_NAMED_VALUE = re.compile(r"[a-z]\w*:|(?:vm|exp|lgkm)cnt\(")
_LONE_REGISTER = re.compile(r"\b([vsa])\[(\d+)(?::\2)?\]")
_FLAGS = {
    *("glc", "slc", "scc", "sc0", "sc1", "nt", "offen", "idxen", "lds", "gds", "tfe", "clamp", "high"),
    *("row_mirror", "row_half_mirror"),
}
_REGISTER = re.compile(r"[vsa][\d[]|m0$")


def statements(text: str) -> Iterator[tuple[int, str]]:
    """Each label, directive and instruction with its line. The metadata's lines keep their indentation."""

    def blank_comment(match: re.Match[str]) -> str:
        return " " + "\n" * match[1].count("\n") if match[1] else match[0]

    in_metadata = False
    for number, line in enumerate(_STRING_OR_COMMENT.sub(blank_comment, text).split("\n"), start=1):
        statement = line.strip()
        if in_metadata and statement != METADATA_END:
            if statement:
                yield number, line.rstrip()
            continue
        start = 0
        while label := _LABEL.match(statement, start):
            yield number, f"{label[1]}:"
            start = label.end()
        if statement := statement[start:]:
            yield number, statement
            in_metadata = statement == METADATA_START


def restore_lines(text: str) -> tuple[list[str], int]:
    """The live statements of a listing whose line breaks became spaces, and how many were disabled.

    A statement starts at a mnemonic, a directive, a label or `;`. A lone `#` disables the next statement.
    """
    code, has_metadata, rest = text.partition(METADATA_START)
    metadata, has_end, tail = rest.partition(METADATA_END)
    lines, disabled = _restore_code(code)
    if has_metadata:
        lines += [METADATA_START, *restore_layout(metadata.split())]
    if has_end:
        lines += [METADATA_END, *_restore_code(tail)[0]]
    return lines, disabled


def _restore_code(text: str) -> tuple[list[str], int]:
    declared = set(re.findall(rf"\.type\s+({SYMBOL})", text))
    live: list[list[str]] = [[]]
    current = live[0]
    disabled = 0
    in_comment = False
    previous = ""
    for word in _WORD.findall(text):
        if word[0] == ";" or word == "#":
            disabled += word == "#" or bool(_MNEMONIC.fullmatch(word, 1))
            current, in_comment = [], True
        elif previous in _TAKES_A_SYMBOL or current[-2:] == ["Begin", "function"]:
            current.append(word)  # A symbol, even if it looks like a mnemonic: "global_sum".
        elif (
            _MNEMONIC.fullmatch(word)
            or _DIRECTIVE.fullmatch(word)
            # Comments have words that end in a colon too: "in Loop: Header=BB0_4".
            or (word[-1] == ":" and (not in_comment or word.startswith(".L") or word[:-1] in declared))
        ):
            current, in_comment = [word], previous == "#"
            if not in_comment:
                live.append(current)
        else:
            current.append(word)
        previous = word
    return [" ".join(words) for words in live if words], disabled


def split_instruction(statement: str) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    """The opcode, operands and modifiers, each in one spelling. Raises `ValueError` on anything else.

    Commas do not tell operands from modifiers: the assembler lets them be left out or added.
    """
    opcode, *rest = statement.split(None, 1)
    if not _OPCODE.fullmatch(opcode):
        raise ValueError(f"`{opcode[:40]}` is not an instruction, a label or a directive")
    operands: list[str] = []
    modifiers: list[str] = []
    after_comma = True
    for field in _FIELD.findall(_LOOSE_OPERATOR.sub(r"\1", rest[0])) if rest else ():
        if field in ("[", "]", "(", ")"):
            raise ValueError(f"`{field}` has no partner")
        if field in (",", "&"):
            if after_comma:
                raise ValueError("an operand is missing before a comma")
            after_comma = True
            continue
        if "[" in field or "(" in field:
            field = _LONE_REGISTER.sub(r"\1\2", "".join(field.split()))
        is_operand = after_comma or _REGISTER.match(field)
        if modifiers or not is_operand or field in _FLAGS or _NAMED_VALUE.match(field):
            modifiers.append(field)
        else:
            operands.append(field)
        after_comma = False
    if rest and after_comma:
        raise ValueError("an operand is missing after the last comma")
    return opcode, tuple(operands), tuple(modifiers)
