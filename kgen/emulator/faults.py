"""Faults, as memory raises them, and the findings that an emulator makes of them."""

import numpy as np

from kgen.device import Dim3, Launch
from kgen.errors import Finding
from kgen.listing.model import Listing


class Fault(Exception):
    """One element of a vectorised access went wrong. `index` is its position among the addresses given.

    The emulator knows which thread that position stands for, and words the report with `finding`.
    """

    def __init__(self, kind: str, problem: str, index: int, buffer: str = "", offset: int = 0) -> None:
        super().__init__(kind, problem, index, buffer, offset)
        self.kind = kind
        self.problem = problem
        self.index = index
        self.buffer = buffer
        self.offset = offset


def finding(
    kind: str, problem: str, listing: Listing, launch: Launch, *, line: int, block: int, thread: int
) -> Finding:
    """The report of any misbehaviour. `block` (in the grid) and `thread` (in the block) count x fastest."""
    return Finding(
        kind,
        f"{problem}\n  in {launch.entry}, at {listing.source} line {line}, "
        f"thread {_coordinates(thread, launch.block)} of block {_coordinates(block, launch.grid)}",
    )


def _coordinates(index: int, extent: Dim3) -> str:
    x, y, z = np.unravel_index(index, extent, order="F")
    return str(x) if extent[1:] == (1, 1) else f"({x}, {y}, {z})"
