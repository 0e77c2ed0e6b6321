"""Text on its way to a terminal."""

import sys
from collections.abc import Iterable

from kgen.listing.model import Listing


def printable(text: str) -> str:
    """One line, with escapes in place of the characters that would command a terminal or reorder text."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def notes_of(listing: Listing) -> list[str]:
    return [f"{listing.source}: {note}" for note in listing.notes]


def say_once(notes: Iterable[str]) -> None:
    for note in dict.fromkeys(notes):
        print(f"note: {printable(note)}", file=sys.stderr)
