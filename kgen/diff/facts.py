"""Named values on each side, and those that differ."""

import json
from collections.abc import Mapping
from typing import NamedTuple


class Change(NamedTuple):
    what: str
    old: str | int | None  # None where that side has no such thing.
    new: str | int | None

    def __str__(self) -> str:
        old, new = ("(none)" if value is None else str(value) or "(set)" for value in (self.old, self.new))
        step = f" ({self.new - self.old:+})" if isinstance(self.old, int) and isinstance(self.new, int) else ""
        return f"{self.what}: {old} -> {new}{step}"


def changes(old: Mapping[str, str | int], new: Mapping[str, str | int], missing: int | None = None) -> list[Change]:
    every = (Change(key, old.get(key, missing), new.get(key, missing)) for key in {**old, **new})
    return [change for change in every if change.old != change.new]


def leaves(tree: object, path: str = "") -> dict[str, str]:
    """Each value in nested dictionaries and lists, by its path: "kernels[0].grid"."""
    if isinstance(tree, dict) and tree:
        branches = {f"{path}.{key.removeprefix('.')}" if path else key: value for key, value in tree.items()}
    elif isinstance(tree, list) and any(isinstance(item, dict | list) for item in tree):
        branches = {f"{path}[{index}]": item for index, item in enumerate(tree)}
    else:
        return {path: tree if isinstance(tree, str) else json.dumps(tree)} if path or tree else {}
    return {key: leaf for branch, value in branches.items() for key, leaf in leaves(value, branch).items()}
