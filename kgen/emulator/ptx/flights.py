"""Asynchronous accesses to shared memory, from their issue until someone has waited for them.

The bytes move at once. Until the wait they are held, so that touching them is a finding whenever the hardware
would have moved them.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from kgen.emulator.ptx.batch import Batch, Party
from kgen.emulator.shared import Held
from kgen.emulator.storage import Array, Indices


@dataclass
class Flight:
    """`ids` has the thread that each piece of the access belongs to."""

    held: Held
    ids: Indices
    is_open: Array

    @classmethod
    def of(cls, held: Held, party: Party) -> "Flight":
        return cls(held, party.ids, np.ones(len(party.ids), bool))

    def land(self, batch: Batch, chosen: Array, channels: Array | int | None = None) -> None:
        """End these pieces. They count as their thread's accesses, or else as those of a channel."""
        if (pieces := np.flatnonzero(chosen & self.is_open)).size:
            self.is_open[pieces] = False
            batch.shared.finish(self.held, pieces, channels)


def check_landed(batch: Batch, flights: Iterable[Flight]) -> None:
    """At the end. Once a block has gone, another may have its shared memory."""
    for flight in flights:
        if flight.is_open.any():
            problem = f"a block exits with no wait for this asynchronous {flight.held.verb} of its shared memory"
            raise batch.finding("wait", problem, flight.held.line, flight.ids[flight.is_open.argmax()])


class Groups:
    """The flights that each thread has committed, in numbered groups. Each kind of group is a subclass."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.committed = np.zeros(batch.size, np.int32)
        self.completed = np.zeros(batch.size, np.int32)
        self.flights: list[tuple[Flight, Array]] = []  # With each piece's group.

    def add(self, flight: Flight) -> None:
        self.flights.append((flight, self.committed[flight.ids]))

    def commit(self, party: Party) -> None:
        self.committed[party.ids] += 1

    def wait(self, party: Party, left_pending: int) -> None:
        self.completed[party.ids] = np.maximum(self.completed[party.ids], self.committed[party.ids] - left_pending)
        for flight, groups in self.flights:
            self.land(flight, groups < self.completed[flight.ids])
        self.forget_landed()

    def forget_landed(self) -> None:
        self.flights = [(flight, groups) for flight, groups in self.flights if flight.is_open.any()]

    def land(self, flight: Flight, chosen: Array) -> None:
        flight.land(self.batch, chosen)
