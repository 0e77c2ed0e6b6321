"""Writes the tuning file."""

import os
from pathlib import Path

from kgen.errors import KgenError, Place
from kgen.jsontext import json_text
from kgen.output import replace_file
from kgen.spec.tuning import FORMAT, Tuning, Winner, read_winners, tuning_path


def save(spec: Path, searched: Winner, winner: Winner | None) -> bool:
    """Put `winner` in the place of what the file has for the purpose of `searched`. Returns whether that changed it.

    The file is read again, since another run or an editor may have changed it.
    """
    before = read_winners(spec)
    if winner and any(each.purpose == winner.purpose and _choice(each) == _choice(winner) for each in before):
        return False  # New figures alone would only make work for a reviewer.
    after = [each for each in before if each.purpose != searched.purpose] + ([winner] if winner else [])
    if after == before:
        return False
    text = json_text(Tuning(FORMAT, sorted(after, key=lambda each: each.purpose)))
    replace_file(tuning_path(spec).resolve(), text.encode() if after else None)
    return True


def _choice(winner: Winner) -> object:
    return winner.variant, winner.schedule, winner.definition


def check_writable(spec: Path) -> None:
    """Before the search, whose result would otherwise be lost."""
    if not os.access(tuning_path(spec).resolve().parent, os.W_OK):
        raise KgenError("its folder is read-only, so no tuning can be saved", Place(str(spec)), "tune a copy of it")
