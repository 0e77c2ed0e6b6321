"""How much a thing changed, and how much change a check lets through."""

from enum import IntEnum
from typing import Literal


class Verdict(IntEnum):
    """In rising order: a kernel gets the highest that applies."""

    IDENTICAL = 0
    RENAMED = 1
    CODE = 2
    RESOURCES = 3
    INTERFACE = 4
    ADDED = 5
    REMOVED = 6

    def __str__(self) -> str:
        word = self.name.lower()
        if self is Verdict.RENAMED:
            return f"only {word}"
        return f"{word} changed" if Verdict.CODE <= self <= Verdict.INTERFACE else word


FailOn = Literal["renamed", "code", "resources", "interface", "results", "never"]
Format = Literal["text", "markdown", "json", "html"]
