"""Barriers in shared memory, which count arrivals and the bytes of asynchronous copies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from kgen.emulator.faults import Fault
from kgen.emulator.ptx.actions import Action, Meeting
from kgen.emulator.ptx.batch import MBARRIER_CHANNELS, Batch, Party
from kgen.emulator.ptx.datatypes import PRED, U32, U64
from kgen.emulator.ptx.decoder import Decoder, instruction
from kgen.emulator.ptx.flights import Flight, check_landed
from kgen.emulator.ptx.instructions.cluster import Visits, releases
from kgen.emulator.ptx.instructions.spaces import Shared, reporting, shared_address
from kgen.emulator.ptx.threads import Step, Threads
from kgen.emulator.storage import Array, Indices

NONE = np.zeros(1, np.int64)  # Arrivals or bytes, for each thread.
_SIZE = 8
_LARGEST_COUNT = 2**20 - 1


@dataclass
class _Phase:
    """What a thread gains by waiting for a phase."""

    released: Array | int = 0  # From `SharedMemory.release`.
    flights: list[tuple[Flight, Array]] = field(default_factory=list)  # With the pieces that it counted.
    visits: list[Array] = field(default_factory=list)  # From other blocks, which its owner is thus known to outlive.


@dataclass
class Mbarrier:
    owner: int
    channel: int
    expected: int
    pending: int
    bytes: int = 0
    phase: int = 0
    current: _Phase = field(default_factory=_Phase)
    past: _Phase = field(default_factory=_Phase)  # All completed phases as one.

    def count(self, arrivals: int, expected_bytes: int) -> None:
        self.pending -= arrivals
        self.bytes += expected_bytes
        if self.pending < 0:
            raise Fault("barrier", f"more arrivals than the {self.expected} that this phase of the mbarrier expects", 0)
        if abs(self.bytes) > _LARGEST_COUNT:
            raise Fault("barrier", f"an mbarrier cannot count {self.bytes} bytes", 0)
        if not self.pending and not self.bytes:
            self.past.released = self.current.released
            self.past.flights += self.current.flights
            self.past.visits += self.current.visits
            self.current = _Phase(self.current.released)
            self.phase, self.pending = self.phase + 1, self.expected

    def observe(self, party: Party) -> None:
        """These threads of its owner have seen the last phase complete."""
        batch, warps = party.batch, party.distinct_warps % party.batch.warps_in_block
        for flight, pieces in self.past.flights:
            if flight.held.verb == "read" and pieces.any():  # The sender must outlive a copy from its memory.
                senders, visits = np.unique(flight.ids[pieces] // batch.block_size), batch.state(Visits)
                visits.note(visits.of(party.some(np.zeros_like(senders)), senders, flight.held.line))
            flight.land(batch, pieces, self.channel)
        self.past.flights, self.past.visits = [], []
        batch.shared.acquire(self.owner, warps, np.atleast_1d(self.past.released))
        batch.shared.follow(self.owner, warps, self.channel)


class Mbarriers:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.at: dict[tuple[int, int], Mbarrier] = {}  # By block and offset.
        self.visits = batch.state(Visits)
        batch.final_checks.insert(0, self.check_unobserved)

    def places(self, party: Party, space: Shared, addresses: Array) -> Iterator[tuple[tuple[int, int], Indices]]:
        """Each block and offset addressed, with the positions in the party of those who address it."""
        access = space.access(party, addresses)
        places = (party.blocks if access.owners is None else access.owners) << 32 | access.addresses & 0xFFFFFFFF
        order = places.argsort(kind="stable")
        ends = np.flatnonzero(np.diff(places[order], append=-1)) + 1
        for start, end in pairwise([0, *ends.tolist()]):
            positions = order[start:end]
            yield divmod(int(places[positions[0]]), 1 << 32), positions

    def find(self, party: Party, space: Shared, addresses: Array) -> list[tuple[Mbarrier, Indices]]:
        """Like `places`, for barriers whose initialisation is ordered before this use."""
        self.batch.shared.inspect(space.access(party, addresses), _SIZE)
        found = []
        for place, positions in self.places(party, space, addresses):
            if place not in self.at:
                raise Fault("uninitialised", f"there is no mbarrier at offset {place[1]}", int(positions[0]))
            found.append((self.at[place], positions))
        return found

    def initialise(self, party: Party, space: Shared, addresses: Array, counts: Array) -> None:
        if (wrong := (counts == 0) | (counts > _LARGEST_COUNT)).any():
            raise Fault("barrier", f"an mbarrier needs a count from 1 to {_LARGEST_COUNT}", int(wrong.argmax()))
        space.store(party, addresses, counts.astype(np.uint64)[:, None])
        for (owner, offset), positions in self.places(party, space, addresses):
            count = int(party.spread(counts)[positions[0]])
            channel = int(self.batch.channel(owner, offset // _SIZE % MBARRIER_CHANNELS))
            self.at[owner, offset] = Mbarrier(owner, channel, count, count)

    def invalidate(self, party: Party, space: Shared, addresses: Array) -> None:
        self.find(party, space, addresses)
        for place, _ in self.places(party, space, addresses):
            del self.at[place]

    def signal(
        self,
        party: Party,
        space: Shared,
        addresses: Array,
        arrivals: Array,
        expected_bytes: Array,
        *,
        releasing: bool = False,
        drops: bool = False,
        flights: Sequence[Flight] = (),
    ) -> Array:
        """Count arrivals and bytes, tie each thread's share of `flights` to the phase, and give that phase."""
        phases = np.empty(len(party.ids), np.uint64)
        counts = np.stack([party.spread(arrivals), party.spread(expected_bytes)], axis=1, dtype=np.int64)
        for barrier, positions in self.find(party, space, addresses):
            some, phase = party.some(positions), barrier.current
            if (some.blocks != barrier.owner).any():
                owners = np.full_like(positions, barrier.owner)
                phase.visits.append(reporting(self.visits.of, space, some, owners, space.line))
            if releasing:
                phase.released = np.maximum(phase.released, self.batch.shared.release(0, some.distinct_warps))
            if flights:
                is_among = np.zeros(self.batch.size, bool)
                is_among[some.ids] = True
                phase.flights += [(flight, is_among[flight.ids]) for flight in flights]
            for position, (arriving, expecting) in zip(positions.tolist(), counts[positions].tolist(), strict=True):
                phases[position] = barrier.phase
                barrier.expected -= arriving * drops
                try:
                    barrier.count(arriving, expecting)
                except Fault as fault:
                    raise Fault(fault.kind, fault.problem, position) from None
        return phases

    def are_complete(self, party: Party, space: Shared, addresses: Array, phases: Array) -> Array:
        """The hardware keeps only a phase's parity. Where there is no barrier, the wait must end to say so."""
        complete, phases = np.ones(len(party.ids), bool), party.spread(phases)
        for place, positions in self.places(party, space, addresses):
            if barrier := self.at.get(place):
                complete[positions] = phases[positions] & 1 != barrier.phase & 1
        return complete

    def wait(self, party: Party, space: Shared, addresses: Array, phases: Array) -> Array:
        complete = self.are_complete(party, space, addresses, phases)
        for barrier, positions in self.find(party, space, addresses):
            if (party.blocks[positions] != barrier.owner).any():
                raise Fault("barrier", "a wait on an mbarrier of another block", int(positions[0]))
            if (served := positions[complete[positions]]).size:
                barrier.observe(party.some(served))
        return complete

    def check_unobserved(self) -> None:
        for phase in (phase for barrier in self.at.values() for phase in (barrier.past, barrier.current)):
            check_landed(self.batch, (flight for flight, _ in phase.flights))
            for visits in phase.visits:
                self.visits.note(visits)


@instruction("mbarrier", "b64")
def mbarrier(op: Decoder) -> Action:
    op.take("cta", "cluster")
    verb = op.need("init", "inval", "test_wait", "try_wait", "arrive", "arrive_drop", "complete_tx", "expect_tx")
    if verb in ("test_wait", "try_wait"):
        return _wait(op, takes_time_limit=verb == "try_wait")
    if verb not in ("init", "inval"):
        return _signal(op, verb)
    address, *counts = op.operands(2 if verb == "init" else 1)
    space, addresses = shared_address(op, address)
    readers = [addresses, *(op.source(count, U32) for count in counts)]

    def step(threads: Threads) -> None:
        state = threads.batch.state(Mbarriers)
        act = state.initialise if counts else state.invalidate
        reporting(act, space, threads.party, space, *(read(threads) for read in readers))

    return step


def _signal(op: Decoder, verb: str) -> Step:
    if verb.startswith("arrive"):
        op.take("noComplete")
        expects = op.take("expect_tx")
        result, address, number = (*op.operands(2 + bool(expects), 3), "1")[:3]
        arrivals, expected_bytes = ("1", number) if expects else (number, "0")
        releasing = releases(op)
    else:
        op.take("relaxed")
        result, arrivals, releasing = "_", "0", False
        address, expected_bytes = op.operands(2)
    space, addresses = shared_address(op, address)
    write, read_arrivals, read_bytes = op.target(result, U64), op.source(arrivals, U32), op.source(expected_bytes, U32)
    sign = np.int64(-1 if verb == "complete_tx" else 1)

    def signal(party: Party, *operands: Array) -> Array:
        state = party.batch.state(Mbarriers)
        return state.signal(party, space, *operands, releasing=releasing, drops=verb == "arrive_drop")

    def step(threads: Threads) -> None:
        operands = addresses(threads), read_arrivals(threads), sign * read_bytes(threads)
        write(threads, reporting(signal, space, threads.party, *operands))

    return step


def _wait(op: Decoder, takes_time_limit: bool) -> Meeting:
    """A thread may be as slow as it likes, so it stays here until the phase is complete or nobody else can run."""
    op.take("acquire", "relaxed")
    result, address, phase, *_ = op.operands(3, 3 + takes_time_limit)
    space, addresses = shared_address(op, address)
    read_phase = op.source(phase, U32 if op.take("parity") else U64)

    def ready(party: Party, *inputs: Array) -> Array:
        return np.asarray(reporting(party.batch.state(Mbarriers).are_complete, space, party, space, *inputs))

    def act(party: Party, *inputs: Array) -> Sequence[Array]:
        return [reporting(party.batch.state(Mbarriers).wait, space, party, space, *inputs)]

    inputs, outputs = [addresses, read_phase], [op.target(result, PRED)]
    return Meeting(f"statement {id(op.statement)}", inputs, ready, act, outputs, "an mbarrier's phase", times_out=True)
