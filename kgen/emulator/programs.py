"""Keeps decoded kernels, since a check launches each many times."""

from collections.abc import Callable
from typing import TypeVar

from kgen.listing.model import Listing

Program = TypeVar("Program")
_KEPT = 64


def remembering(decode: Callable[[Listing, str], Program]) -> Callable[[Listing, str], Program]:
    """Like `lru_cache`, for listings, which are too large to hash. One that is kept keeps its id."""
    kept: dict[tuple[int, str], tuple[Listing, Program]] = {}  # The newest last.

    def decoded(listing: Listing, entry: str) -> Program:
        key = id(listing), entry
        kept[key] = kept.pop(key) if key in kept else (listing, decode(listing, entry))
        if len(kept) > _KEPT:
            del kept[next(iter(kept))]
        return kept[key][1]

    return decoded
