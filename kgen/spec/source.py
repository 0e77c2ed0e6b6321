"""A TOML file that can say where each of its keys stands, which `tomllib` cannot."""

import re
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from kgen.errors import KgenError, Place, suggest

MAX_SPEC_BYTES = 4 << 20

Key = tuple[str | int, ...]
Table = TypeVar("Table", bound=msgspec.Struct)

_TOKEN = re.compile(
    r"""
    (?P<skip> [ \t]+ | \#[^\n]* )
  | (?P<word> \"\"\"(?:\\.|[^\\])*?\"{3,5} | '''.*?'{3,5} | "(?:\\.|[^"\\])*" | '[^']*' | [^\s\[\]{}=,.\#]+ )
  | (?P<mark> . )
    """,
    re.VERBOSE | re.DOTALL,
)
# `tomllib` takes quadratic time over the parts of a dotted key.
_ENDLESS_KEY = re.compile(r"^(?:[^.,\n=\#]*+\.){200}", re.MULTILINE)
_TYPE_WORDS = {
    "str": "a string",
    "int": "an integer",
    "float": "a float",
    "object": "a table",
    "array": "a list",
}


class SpecFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if path.stat().st_size > MAX_SPEC_BYTES:
                raise KgenError(f"a spec may have at most {MAX_SPEC_BYTES >> 20} MB", Place(str(path)), "split it")
            self.text = path.read_text(encoding="utf-8-sig")
            if endless := _ENDLESS_KEY.search(self.text):
                raise KgenError("this TOML nests too deeply", Place(str(path), self.place(endless.start(), 1).line))
            self.content = tomllib.loads(self.text)
        except OSError as error:
            raise KgenError(f"cannot read this spec: {error.strerror}", Place(str(path))) from None
        except UnicodeDecodeError:
            raise KgenError("this is not UTF-8 text", Place(str(path)), "save the spec as UTF-8") from None
        except RecursionError:
            raise KgenError("this TOML nests too deeply", Place(str(path))) from None
        except ValueError as error:
            raise self._syntax_error(str(error)) from None

    def _syntax_error(self, message: str) -> KgenError:
        problem, _, position = message.partition(" (at ")
        lines = self.text.rstrip().split("\n")
        line, column = [int(number) for number in re.findall(r"\d+", position)] or (len(lines), 1)
        text = lines[min(line, len(lines)) - 1]
        if re.search("[\u2018\u2019\u201c\u201d\xa0]", text):
            remedy = "this line has curly quotes or a no-break space: type plain ones"
        elif "overwrite" in problem or "twice" in problem:
            remedy = "give each key and table once"
        else:
            remedy = 'check quotes and brackets: text goes in "...", or in """...""" if it has several lines'
        return KgenError(f"invalid TOML: {problem}", Place(str(self.path), line, text, (column - 1, column)), remedy)

    def place(self, start: int, length: int) -> Place:
        line_start = self.text.rfind("\n", 0, start) + 1
        text = self.text[line_start:].partition("\n")[0]
        column = start - line_start
        span = (column, min(column + length, len(text)))
        return Place(str(self.path), self.text.count("\n", 0, start) + 1, text, span)

    @cached_property
    def spans(self) -> dict[Key, "_Spans"]:
        return _Locator(self.text).spans


@dataclass(frozen=True)
class At:
    """A key of a spec. Finding its place is left until something has gone wrong."""

    file: SpecFile
    key: Key = ()

    def __truediv__(self, part: str | int) -> "At":
        return At(self.file, (*self.key, part))

    def error(self, problem: str, remedy: str = "", words: str = "") -> KgenError:
        """Point at `words` in the value, if given, and otherwise at the key."""
        spans = self._spans()
        if spans is None:
            return KgenError(problem, Place(str(self.file.path)), remedy)
        start = self.file.text.find(words, *spans.value) if words else -1
        if start < 0:
            return KgenError(problem, self.file.place(spans.name[0], spans.name[1] - spans.name[0]), remedy)
        return KgenError(problem, self.file.place(start, len(words)), remedy)

    def error_in_text(self, problem: str, remedy: str, lines: list[str], line: int, span: tuple[int, int]) -> KgenError:
        """Point at some columns of one line of a string, whose `lines` may have lost their indentation."""
        spans = self._spans()
        assert spans is not None
        position = spans.value[0]
        for text in lines[:line]:
            start = self.file.text.find(text, position, spans.value[1])
            if start < 0:  # The file spells it with escapes.
                return self.error(problem, remedy)
            position = start + len(text)
        return KgenError(problem, self.file.place(start + span[0], span[1] - span[0]), remedy)

    def check_choice(self, word: str, choices: Collection[str], what: str) -> None:
        if word not in choices:
            raise self.error(f"unknown {what} `{word}`", suggest(word, choices), words=word)

    def _spans(self) -> "_Spans | None":
        keys = (self.key[:length] for length in range(len(self.key), 0, -1))
        return next((self.file.spans[key] for key in keys if key in self.file.spans), None)

    def read(self, content: Any, schema: type[Table]) -> Table:
        if not isinstance(content, dict):
            raise self.error(f"`{self.key[-1]}` must be a table", f"start it with `[{'.'.join(map(str, self.key))}]`")
        fields = {field.name: field for field in msgspec.structs.fields(schema)}
        for name in content:
            if name not in fields:
                raise (self / name).error(f"unknown key `{name}`", suggest(name, fields))
        for field in fields.values():
            if field.required and field.name not in content:
                raise self.error(f"`{field.name}` is missing", f"add `{field.name} = ...` to this table")
        return schema(**{name: (self / name).convert(value, fields[name].type) for name, value in content.items()})

    def convert(self, content: Any, type: Any) -> Any:
        try:
            return msgspec.convert(content, type)
        except msgspec.ValidationError as error:
            reason = str(error).partition(" - at ")[0].replace(" | null", "")
            reason = re.sub(r"`(\w+)`", lambda match: _TYPE_WORDS.get(match[1], match[0]), reason)
            raise self.error(f"`{self.key[-1]}` has a wrong value", reason[0].lower() + reason[1:]) from None


@dataclass(frozen=True)
class _Spans:
    name: tuple[int, int]
    value: tuple[int, int]


class _Locator:
    """Walks TOML that is known to be valid."""

    def __init__(self, text: str) -> None:
        self.spans: dict[Key, _Spans] = {}
        self._tokens = [token for token in _TOKEN.finditer(text + "\n") if token.lastgroup != "skip"]
        self._next = 0
        table: Key = ()
        while self._next < len(self._tokens):
            if self._peek() == "\n":
                self._next += 1
            elif self._peek() == "[":
                table = self._key((), "]")
                self._take_until("\n")
            else:
                self._value(self._key(table, "="))

    def _peek(self) -> str:
        return self._tokens[self._next][0]

    def _take_until(self, *ends: str) -> Iterator[re.Match[str]]:
        first = self._next
        while self._peek() not in ends:
            self._next += 1
        return iter(self._tokens[first : self._next])

    def _key(self, key: Key, end: str) -> Key:
        for token in self._take_until(end):
            if token.lastgroup == "word":
                key = (*key, token[0].strip("\"'"))
                self.spans.setdefault(key, _Spans(token.span(), token.span()))
        self._next += 1
        return key

    def _value(self, key: Key) -> None:
        first = self._tokens[self._next]
        if first[0] in ("[", "{"):
            self._next += 1
            count = 0
            while self._peek() not in ("]", "}"):
                if self._peek() in (",", "\n"):
                    self._next += 1
                else:
                    self._value((*key, count) if first[0] == "[" else self._key(key, "="))
                    count += 1
            self._next += 1
        else:
            self._take_until(",", "]", "}", "\n")
        value = (first.start(), self._tokens[self._next - 1].end())
        self.spans[key] = _Spans(self.spans[key].name if key in self.spans else value, value)
