"""The patterns of `--kernel`: a name as it stands, or a glob."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from kgen.errors import KgenError, suggest


def is_chosen(names: Collection[str], patterns: Collection[str]) -> bool:
    """Whether a kernel that goes by these names is wanted. With no pattern, all are."""
    return not patterns or any(name == each or fnmatchcase(name, each) for name in names for each in patterns)


def check_patterns(patterns: Iterable[str], names: Collection[str], usual_names: Collection[str]) -> None:
    for pattern in patterns:
        if not is_chosen(names, [pattern]):
            raise KgenError(f"no kernel matches `{pattern}`", remedy=suggest(pattern, usual_names))
