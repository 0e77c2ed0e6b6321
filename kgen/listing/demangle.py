"""C++ kernel names as people read and type them."""

import functools
import re

import demangle as itanium

from kgen.errors import KgenError, Place, suggest
from kgen.listing.model import Kernel, Listing


@functools.cache
def demangle(symbol: str) -> str:
    """A symbol that is not mangled, or cannot be read, stays as it is."""
    return itanium.demangle(symbol, language="itanium") if symbol.startswith("_Z") else symbol


@functools.cache
def short_name(symbol: str) -> str:
    """The demangled name without its return type and parameters."""
    if demangle(symbol) == symbol:
        return symbol
    return itanium.signature(symbol, language="itanium").qualified_name


def brief_name(symbol: str) -> str:
    """For a table's row: no namespace, and of the template's arguments only its own numbers and bools."""
    name, _, arguments = short_name(symbol).partition("<")
    while (flatter := re.sub(r"<[^<>]*>", "", arguments)) != arguments:
        arguments = flatter
    literals = re.findall(r"\b(?:\d+|true|false)\b", arguments)
    return name.rpartition("::")[2] + (f"<{', '.join(literals)}>" if literals else "")


def spellings(symbol: str) -> set[str]:
    """Every name by which a user may mean this symbol."""
    without_template = short_name(symbol).partition("<")[0]
    return {symbol, demangle(symbol), short_name(symbol), without_template, without_template.split("::")[-1]}


def find_kernel(listing: Listing, name: str) -> Kernel:
    if name in listing.kernels:
        return listing.kernels[name]
    found = [symbol for symbol in listing.kernels if name in spellings(symbol)]
    if len(found) == 1:
        return listing.kernels[found[0]]
    place = Place(listing.source)
    if found:
        remedy = "\n    ".join(["give one of these in full:", *map(demangle, found)])
        raise KgenError(f"`{name}` could mean {len(found)} kernels", place, remedy)
    raise KgenError(f"no kernel is named `{name}`", place, suggest(name, map(short_name, listing.kernels)))
