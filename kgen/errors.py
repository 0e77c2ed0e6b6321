"""Errors that users can act on: a place, a problem and a remedy."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

MAX_CHOICES_SHOWN = 50


@dataclass(frozen=True)
class Place:
    """Where in a user's file something stands. `text` is that line, and `span` the columns to underline."""

    file: str
    line: int | None = None
    text: str = ""
    span: tuple[int, int] | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"

    def excerpt(self) -> list[str]:
        if not self.text.strip():
            return []
        lines = [f"    {self.text.rstrip()}"]
        if self.span:
            start, end = self.span
            indent = "".join(char if char == "\t" else " " for char in self.text[:start])
            lines.append(f"    {indent}{'^' * max(end - start, 1)}")
        return lines


class KgenError(Exception):
    """Bad input. The command line prints it and exits with status 2."""

    def __init__(self, problem: str, place: Place | None = None, remedy: str = "") -> None:
        super().__init__(problem, place, remedy)
        self.problem = problem
        self.place = place
        self.remedy = remedy
        self.callers: list[Place] = []

    def through(self, caller: Place) -> Self:
        """Note a call that led to the problem, where it comes from another file."""
        last = self.callers[-1] if self.callers else self.place
        if last is None or last.file != caller.file:
            self.callers.append(caller)
        return self

    def __str__(self) -> str:
        lines = [f"{self.place}: {self.problem}", *self.place.excerpt()] if self.place else [self.problem]
        for caller in self.callers:
            lines += [f"  called from {caller}", *caller.excerpt()]
        if self.remedy:
            lines.append(f"  {self.remedy}")
        return "\n".join(lines)


class ArgumentError(KgenError, TypeError, ValueError):
    """A loaded kernel was called with something that it cannot take. Nothing was launched."""


class Mistake(Exception):
    """A fault in an expression or a statement. Whatever is reading it adds the place, and raises a `KgenError`."""

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(problem)
        self.problem = problem
        self.remedy = remedy


class Finding(Exception):
    """A kernel misbehaved. The command line prints it and exits with status 1."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind  # Such as "out of bounds" or "race". `docs/run.md` lists them.
        self.message = message

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


def suggest(word: str, known: Iterable[str]) -> str:
    """A remedy for an unknown word: the nearest known one, or else all of them."""
    choices = sorted(known)
    in_other_case = [choice for choice in choices if choice.lower() == word.lower()]
    if nearest := in_other_case or difflib.get_close_matches(word, choices, n=1):
        return f"did you mean `{nearest[0]}`?"
    return f"choose from {', '.join(choices)}" if 0 < len(choices) <= MAX_CHOICES_SHOWN else ""
