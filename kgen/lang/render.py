"""Renders a template, and remembers which line of which template wrote each line of the result."""

import ast
import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate, count
from pathlib import Path
from types import CodeType
from typing import Any

import jinja2
from jinja2.bccache import Bucket
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream
from jinja2.sandbox import SandboxedEnvironment

from kgen.errors import KgenError, Place
from kgen.spec.own_template import BESIDE_THE_SPEC, TemplateFolders

_PACKAGE = Path(__file__).parent.parent
BUILT_IN_TEMPLATES = (_PACKAGE / "templates", _PACKAGE.parent / "templates")  # Installed, and in a checkout.

MAX_RENDERED = 16 << 20
MAX_STEPS = 1_000_000
_STEPS = ContextVar("steps", default=0)  # Of the rendering that this thread is doing.
_MARK = "\0"
_BEFORE_FUNCTION = re.compile(r"(?<=\n\n)(?=def |@)")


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
        """Most of the text is the library, so it is parsed a function at a time, and each function only once."""
        with suppress(SyntaxError, RecursionError, MemoryError):  # A cut may fall inside a string.
            pieces = _BEFORE_FUNCTION.split(self.text)
            starts = accumulate((piece.count("\n") for piece in pieces), initial=0)
            return [statement for statements in map(_parsed, pieces, starts) for statement in statements]
        try:
            return ast.parse(self.text).body
        except SyntaxError as error:
            line = min(error.lineno or 1, len(self.lines))
            # Line numbers inside the message would count rendered lines.
            problem = re.sub(r" (on|\(detected at) line \d+\)?", "", error.msg)
            raise KgenError(problem, self.lines[line - 1]) from None
        except (RecursionError, MemoryError):
            raise KgenError("this code nests too deeply", Place(self.lines[-1].file)) from None


@lru_cache(maxsize=1024)
def _parsed(text: str, lines_before: int) -> list[ast.stmt]:
    return ast.parse("\n" * lines_before + text).body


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


class _Sandbox(SandboxedEnvironment):
    """Jinja's sandbox lets one operator use up all memory, and nested loops all time."""

    intercepted_binops = frozenset(["*", "**"])

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = super().call(context, function, *args, **kwargs)
        _STEPS.set(_STEPS.get() + (len(result) if isinstance(result, range) else 1))
        if _STEPS.get() > MAX_STEPS:
            raise OverflowError(f"this template takes more than {MAX_STEPS:,} calls and steps of `range`")
        return result

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(side) if isinstance(side, str | list | tuple) else 0 for side in (left, right)]
        if operator == "**" and isinstance(left, int) and isinstance(right, int):
            size = left.bit_length() * right
        else:
            size = sizes[0] * right if isinstance(right, int) else 0
            size += sizes[1] * left if isinstance(left, int) else 0
        if size > MAX_RENDERED:
            raise OverflowError("this value is too large")
        return super().call_binop(context, operator, left, right)


class _Loader(jinja2.BaseLoader):
    """`kgen/name` is always the built-in template, and `./name` is beside the spec."""

    def __init__(self, folders: TemplateFolders | None) -> None:
        first = [folders.first] if folders and folders.first else []
        self._folders = {"kgen/": BUILT_IN_TEMPLATES, BESIDE_THE_SPEC: [folders.beside] if folders else []}
        self._folders[""] = [*first, *BUILT_IN_TEMPLATES]
        self.places: dict[str, list[Place]] = {}  # Each line, by the template's name and by its file's.

    def get_source(self, environment: jinja2.Environment, template: str) -> tuple[str, str, None]:
        prefix = next(prefix for prefix in self._folders if template.startswith(prefix))
        parts = jinja2.loaders.split_template_path(template.removeprefix(prefix))
        for path in (folder.joinpath(*parts) for folder in self._folders[prefix]):
            # Nothing else can be read, so that a pull request cannot print a CI machine's files.
            if path.is_file() and path.resolve().suffix == ".j2":
                text = path.read_text(encoding="utf-8-sig").removesuffix("\n") + "\n"  # A last line is marked too.
                lines = [Place(str(path), number, line) for number, line in enumerate(text.split("\n"), start=1)]
                self.places[template] = self.places[str(path)] = lines
                return text, str(path), None
        raise jinja2.TemplateNotFound(template)


class _Compiled(jinja2.BytecodeCache):
    """Jinja takes longer to compile a template than to render it, so all specs share the result."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[str, CodeType | None]] = {}

    def load_bytecode(self, bucket: Bucket) -> None:
        checksum, code = self._latest.get(bucket.key, ("", None))
        bucket.code = code if checksum == bucket.checksum else None

    def dump_bytecode(self, bucket: Bucket) -> None:
        self._latest[bucket.key] = bucket.checksum, bucket.code


_COMPILED = _Compiled()


class Templates:
    """The built-in templates, behind any folders of a user's own."""

    def __init__(self, folders: TemplateFolders | None) -> None:
        self._loader = _Loader(folders)
        self._environment = _Sandbox(
            loader=self._loader,
            extensions=[_MarkLines],
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            auto_reload=False,
            bytecode_cache=_COMPILED,
        )

    def render(self, name: str, context: Mapping[str, Any]) -> Source:
        _STEPS.set(0)
        try:
            pieces, size = [], 0
            for piece in self._environment.get_template(name).generate(context):
                pieces.append(piece)
                if (size := size + len(piece)) > MAX_RENDERED:
                    raise OverflowError(f"this template renders more than {MAX_RENDERED >> 20} MB")
        except jinja2.TemplateSyntaxError as error:
            raise KgenError(str(error.message), self._place(error.name or name, error.lineno)) from None
        except Exception as error:  # A template's expressions can raise anything.
            problem = (
                f"there is no template `{error.name}`" if isinstance(error, jinja2.TemplateNotFound) else str(error)
            )
            raise KgenError(problem, self._failing_place(error, name)) from None
        return self._unmark("".join(pieces), name)

    def _unmark(self, marked: str, name: str) -> Source:
        lines: list[str] = []
        places: list[Place] = []
        for line in marked.split("\n"):
            text, _, mark = line.partition(_MARK)
            lines.append(text)
            if mark:
                # The lines of a value that spans several belong to the template line that ends them.
                number, _, template = mark.partition(_MARK)[0].partition(":")
                places += [self._place(template, int(number))] * (len(lines) - len(places))
        places += [Place(self._place(name, 1).file)] * (len(lines) - len(places))
        return Source("\n".join(lines), tuple(places))

    def _place(self, template: str, line: int) -> Place:
        places = self._loader.places[template]
        return places[min(line, len(places)) - 1]

    def _failing_place(self, error: Exception, name: str) -> Place:
        """Jinja rewrites tracebacks so that their frames name template files and lines."""
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if frame.filename in self._loader.places and frame.lineno:
                return self._place(frame.filename, frame.lineno)
        return Place(self._place(name, 1).file if name in self._loader.places else name)


@lru_cache(maxsize=16)
def templates_in(folders: TemplateFolders | None) -> Templates:
    """A reading of a spec reads each file once."""
    return Templates(folders)


def starters(kind: str) -> dict[str, str]:
    """The files that `kgen new` copies, by their suffixes."""
    files = (file for folder in BUILT_IN_TEMPLATES for file in sorted(folder.glob(f"new/{kind}.*"), reverse=True))
    return {file.suffix: file.read_text() for file in files}
