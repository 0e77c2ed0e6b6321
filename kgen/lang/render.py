"""Renders a template, and remembers which line of which template wrote each line of the result."""

import ast
import re
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import count
from pathlib import Path
from typing import Any

import jinja2
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream
from jinja2.sandbox import SandboxedEnvironment

from kgen.errors import KgenError, Place

_PACKAGE = Path(__file__).parent.parent
BUILT_IN_TEMPLATES = (_PACKAGE / "templates", _PACKAGE.parent / "templates")  # Installed, and in a checkout.

_MARK = "\0"


@dataclass(frozen=True)
class Source:
    text: str
    lines: tuple[Place, ...]  # For each line of the text, the template's line as its author wrote it.

    def place(self, node: ast.expr | ast.stmt) -> Place:
        """Underline the node too, if the template has it word for word."""
        place = self.lines[node.lineno - 1]
        rendered = self.text.split("\n")[node.lineno - 1].encode()
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        before, words = rendered[: node.col_offset].decode(), rendered[node.col_offset : end].decode()
        start = len(before) if place.text.startswith(before + words) else place.text.find(words)
        return replace(place, span=(start, start + len(words))) if start >= 0 else place

    def parse(self) -> list[ast.stmt]:
        try:
            return ast.parse(self.text).body
        except SyntaxError as error:
            line = min(error.lineno or 1, len(self.lines))
            # Line numbers inside the message would count rendered lines.
            problem = re.sub(r" (on|\(detected at) line \d+\)?", "", error.msg)
            raise KgenError(problem, self.lines[line - 1]) from None
        except (RecursionError, MemoryError):
            raise KgenError("this code nests too deeply", Place(self.lines[-1].file)) from None


class _MarkLines(Extension):
    """Ends each line of a template's own text with a mark that says where it is from."""

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for token in stream:
            if token.type == "data":
                numbers = count(token.lineno)
                *lines, rest = token.value.split("\n")
                marked = "".join(f"{line}{_MARK}{next(numbers)}:{stream.name}\n" for line in lines)
                yield Token(token.lineno, token.type, marked + rest)
            else:
                yield token


class _Loader(jinja2.FileSystemLoader):
    def get_source(self, environment: jinja2.Environment, template: str) -> tuple[str, str, Any]:
        text, file, is_current = super().get_source(environment, template)
        return text.removesuffix("\n") + "\n", file, is_current  # A last line needs its mark too.


class Templates:
    """The built-in templates, behind any folders of a user's own."""

    def __init__(self, *folders: Path) -> None:
        self._loader = _Loader([*folders, *BUILT_IN_TEMPLATES], encoding="utf-8-sig")
        self._environment = SandboxedEnvironment(
            loader=self._loader,
            extensions=[_MarkLines],
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            auto_reload=False,
        )
        self._places = lru_cache(maxsize=None)(self._read_places)

    def render(self, name: str, context: Mapping[str, Any]) -> Source:
        try:
            marked = self._environment.get_template(name).render(context)
        except jinja2.TemplateSyntaxError as error:
            raise KgenError(str(error.message), self._place(error.name or name, error.lineno)) from None
        except Exception as error:  # A template's expressions can raise anything.
            problem = (
                f"there is no template `{error.name}`" if isinstance(error, jinja2.TemplateNotFound) else str(error)
            )
            raise KgenError(problem, self._failing_place(error)) from None
        return self._unmark(marked, name)

    def _unmark(self, marked: str, name: str) -> Source:
        lines: list[str] = []
        places: list[Place] = []
        for line in marked.split("\n"):
            text, _, mark = line.partition(_MARK)
            lines.append(text)
            if mark:
                # The lines of a value that spans several belong to the template line that ends them.
                number, _, template = mark.partition(":")
                places += [self._place(template, int(number))] * (len(lines) - len(places))
        places += [Place(self._place(name, 1).file)] * (len(lines) - len(places))
        return Source("\n".join(lines), tuple(places))

    def _read_places(self, template: str) -> list[Place]:
        text, file, _ = self._loader.get_source(self._environment, template)
        return [Place(file, number, line) for number, line in enumerate(text.split("\n"), start=1)]

    def _place(self, template: str, line: int) -> Place:
        places = self._places(template)
        return places[min(line, len(places)) - 1]

    def _failing_place(self, error: Exception) -> Place | None:
        """Jinja rewrites tracebacks so that their frames name template files and lines."""
        folders = [Path(folder) for folder in self._loader.searchpath]
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            for folder in folders:
                if Path(frame.filename).is_relative_to(folder) and frame.lineno:
                    return self._place(Path(frame.filename).relative_to(folder).as_posix(), frame.lineno)
        return None


@cache
def built_in_templates() -> Templates:
    return Templates()
