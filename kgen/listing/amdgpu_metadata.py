"""The YAML between `.amdgpu_metadata` and its end: the subset that LLVM writes, and one-line collections."""

import re
from typing import Any

_ENTRY = re.compile(r"([\w.]+):(?:\s+(.*))?")
_FLOW_TOKEN = re.compile(r"""\s*('(?:[^']|'')*'|"[^"]*"|[][{},:]|[^][{},:]+)""")
_ARGUMENT_KEYS = {
    *(".name", ".type_name", ".size", ".offset", ".value_kind", ".value_type", ".pointee_align"),
    *(".address_space", ".access", ".actual_access", ".is_const", ".is_restrict", ".is_volatile", ".is_pipe"),
}


class MetadataError(ValueError):
    def __init__(self, problem: str, line: int) -> None:
        super().__init__(problem)
        self.line = line


def parse_metadata(lines: list[tuple[int, str]]) -> Any:
    """Nested dictionaries and lists of strings, from numbered lines."""
    rows: list[tuple[int, str, int]] = []  # Indent, text and line. A list item's dash is a row of its own.
    for number, line in lines:
        text = line.lstrip()
        if text in ("---", "...") or text.startswith("#"):
            continue
        while text == "-" or text.startswith("- "):
            rows.append((len(line) - len(text), "-", number))
            text = text[1:].lstrip()
        if text:
            rows.append((len(line) - len(text), text, number))
    rows.reverse()
    document = _block(rows) if rows else {}
    if rows:
        raise MetadataError("this line of the metadata is indented wrongly", rows[-1][2])
    return document


def _block(rows: list[tuple[int, str, int]]) -> Any:
    indent, text, number = rows[-1]
    if text == "-":
        items = []
        while rows and rows[-1][:2] == (indent, "-"):
            rows.pop()
            items.append(_block(rows) if rows and rows[-1][0] > indent else "")
        return items
    if not _ENTRY.fullmatch(text):
        return _inline(rows.pop()[1], number)
    entries = {}
    while rows and rows[-1][0] == indent and (entry := _ENTRY.fullmatch(rows[-1][1])):
        number = rows.pop()[2]
        nested = rows and (rows[-1][0] > indent or rows[-1][:2] == (indent, "-"))
        entries[entry[1]] = _inline(entry[2], number) if entry[2] else _block(rows) if nested else ""
    return entries


def _inline(text: str, number: int) -> Any:
    if text[0] not in "[{":
        return _scalar(text)
    try:
        return _flow([token.strip() for token in reversed(_FLOW_TOKEN.findall(text))])
    except (IndexError, TypeError):
        raise MetadataError("a bracket in the metadata is not closed", number) from None


def _flow(tokens: list[str]) -> Any:
    opening = tokens.pop()
    if opening not in ("[", "{"):
        return _scalar(opening)
    items = []
    while tokens[-1] not in ("]", "}"):
        if tokens[-1] in (",", ":"):
            tokens.pop()
        else:
            items.append(_flow(tokens))
    tokens.pop()
    return items if opening == "[" else dict(zip(items[::2], items[1::2], strict=False))


def _scalar(text: str) -> str:
    text = text.removeprefix("!str ")
    return text[1:-1] if text.startswith(("'", '"')) else text


def restore_layout(words: list[str]) -> list[str]:
    """The lines of metadata whose line breaks and indentation were lost. The schema gives them back."""
    lines: list[str] = []
    indent = 0
    in_arguments = False
    for previous, word, following in zip(["", *words], words, [*words[1:], ""], strict=False):
        if word in ("---", "...") or (word.startswith("amdhsa.") and word.endswith(":")):
            lines.append(word)
            indent = 0
        elif word.startswith(".") and word.endswith(":"):
            in_arguments = in_arguments and word[:-1] in _ARGUMENT_KEYS
            indent = 8 if in_arguments else 4
            lines.append(("- " if previous == "-" else "").rjust(indent) + word)
            in_arguments = in_arguments or word == ".args:"
        elif word == "-":
            if not following.endswith(":"):
                lines.append(" " * indent + "  -")
        elif lines:
            lines[-1] += f" {word}"
    return lines
