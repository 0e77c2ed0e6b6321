"""Registers, as seen by threads that are executing the same instruction.

A register is an array with a value for each thread, or with one value where all threads agree. Arrays are
never changed in place. Instructions know nothing of divergence: threads that part from the others take a
compact copy of each register as they need it, and commit what they changed when they stop.
"""

from collections.abc import Callable, Iterable

import numpy as np

from kgen.emulator.ptx.batch import Party
from kgen.emulator.ptx.datatypes import as_bits
from kgen.emulator.storage import Array, Indices


class Threads(dict[str, Array]):
    """The registers of a party, by name. `fetch` gives one that it has not yet touched."""

    __slots__ = ("batch", "fetch", "party")

    def __init__(self, party: Party, fetch: Callable[[str], Array]) -> None:
        self.party = party
        self.batch = party.batch
        self.fetch = fetch

    def __missing__(self, name: str) -> Array:
        self[name] = value = self.fetch(name)
        return value

    def select(self, positions: Indices) -> "Threads":
        """The threads at these ascending positions."""
        return self if len(positions) == len(self.party.ids) else _Subset(self, positions)

    def commit(self, names: Iterable[str]) -> None:
        """Hand these registers back to the threads that this selection was made from."""


class _Subset(Threads):
    __slots__ = ("fetched", "parent", "positions")

    def __init__(self, parent: Threads, positions: Indices) -> None:
        fetched: dict[str, Array] = {}

        def fetch(name: str) -> Array:
            value = parent[name]
            fetched[name] = value = value if len(value) == 1 else value[positions]
            return value

        super().__init__(parent.party.some(positions), fetch)
        self.parent = parent
        self.positions = positions
        self.fetched = fetched

    def commit(self, names: Iterable[str]) -> None:
        others_are_gone = len(self.positions) == self.batch.living
        for name in self.keys() & names:
            value = self[name]
            if value is self.fetched.get(name):
                continue
            if others_are_gone and len(value) == 1:
                self.parent[name] = value
            else:
                merged = np.empty(len(self.parent.party.ids), value.dtype)
                as_bits(merged)[:] = as_bits(self.parent[name])
                merged[self.positions] = value
                self.parent[name] = merged


Reader = Callable[[Threads], Array]
Writer = Callable[[Threads, Array], None]
Step = Callable[[Threads], None]
