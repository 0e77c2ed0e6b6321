"""Compare files, folders of them, or their texts."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kgen.diff.compare import compare
from kgen.diff.facts import changes, leaves
from kgen.diff.levels import Verdict
from kgen.diff.report import FileDiff, Origin, RunBoth
from kgen.errors import KgenError, Place
from kgen.listing.demangle import short_name, spellings
from kgen.listing.model import Listing
from kgen.listing.read import parse_listing, read_listing, read_text, vendor_of
from kgen.patterns import check_patterns

# In a folder, these must be listings. Any other file is one if it starts like one, unless it is of a kind
# that might merely quote one.
_LISTING_SUFFIXES = {".ptx", ".s"}
_QUOTING_SUFFIXES = {".md", ".rst", ".html", ".json", ".toml", ".diff", ".patch", ".py", ".rs", ".go", ".h", ".c"}
_SNIFFED_BYTES = 2**18


def compare_paths(a: Path, b: Path, kernels: Sequence[str] = (), run_both: RunBoth | None = None) -> list[FileDiff]:
    """Two listings, or the listings and manifests at the same paths in two folders. See `compare`."""
    for path, other in ((a, b), (b, a)):
        if not path.exists():
            raise KgenError("there is no such file or folder", Place(str(path)))
        if path.is_dir() and other.exists() and not other.is_dir():
            raise KgenError(f"a folder cannot be compared with the file {other}", Place(str(path)))
    diffs, symbols = [], set()
    for old, new in _pairs(a, b) if a.is_dir() else [(a, b)]:
        listings = [read_listing(path) if path.exists() else None for path in (old, new)]
        symbols |= {symbol for listing in listings if listing for symbol in listing.kernels}
        diff = compare(listings[0], listings[1], kernels, run_both)
        if diff.kernels or not kernels:
            diffs.append(diff)
        manifests = old.with_suffix(".json"), new.with_suffix(".json")
        if a.is_dir() and not kernels and any(path.is_file() for path in manifests):
            texts = [read_text(path) if path.is_file() else None for path in manifests]
            diffs.append(_compare_manifests(texts[0], texts[1], *map(str, manifests)))
    if kernels:
        check_patterns(kernels, {name for each in symbols for name in spellings(each)}, {*map(short_name, symbols)})
    return diffs


def compare_texts(name: str, old: str | None, new: str | None) -> FileDiff:
    """Two versions of a listing, or of a manifest if `name` ends in .json. None stands for no file."""
    if name.endswith(".json"):
        return _compare_manifests(old, new, name, name)

    def parse(text: str | None) -> Listing | None:
        return None if text is None else parse_listing(text, name)

    return compare(parse(old), parse(new))


def _pairs(a: Path, b: Path) -> list[tuple[Path, Path]]:
    names = {path.relative_to(folder) for folder in (a, b) for path in _listings_in(folder)}
    if not names:
        raise KgenError(f"neither {a} nor {b} holds a listing")
    return [(a / name, b / name) for name in sorted(names)]


def _listings_in(folder: Path) -> list[Path]:
    found = []
    for path in folder.iterdir():
        if path.name.startswith(".") or (path.is_symlink() and path.is_dir()):
            continue
        if path.is_dir():
            found += _listings_in(path)
        elif path.suffix.lower() in _LISTING_SUFFIXES or _looks_like_a_listing(path):
            found.append(path)
    return found


def _looks_like_a_listing(path: Path) -> bool:
    if path.suffix.lower() in _QUOTING_SUFFIXES or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_SNIFFED_BYTES)
    return b"\0" not in start and vendor_of(start.decode("latin-1")) is not None


def _compare_manifests(old: str | None, new: str | None, old_name: str, new_name: str) -> FileDiff:
    fields = [_fields(text, name) for text, name in ((old, old_name), (new, new_name)) if text is not None]
    if old is None:
        return FileDiff(None, new_name, Verdict.ADDED)
    if new is None:
        return FileDiff(old_name, None, Verdict.REMOVED)
    # These two say how a listing came about. Whether its code changed is for the listing to show.
    llvm, ir = ((fields[0].pop(name, None), fields[1].pop(name, None)) for name in ("llvm", "ir"))
    differing = changes(fields[0], fields[1])
    origin = Origin(llvm, same_input=ir[0] is not None and ir[0] == ir[1] and not differing)
    same = FileDiff(old_name, new_name, Verdict.IDENTICAL if old == new else Verdict.RENAMED, origin=origin)
    return replace(same, verdict=Verdict.CODE, changes=differing) if differing else same


def _fields(text: str, name: str) -> dict[str, str]:
    try:
        return leaves(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise KgenError(f"the manifest is not JSON: {error}", Place(name), "generate it again") from None
