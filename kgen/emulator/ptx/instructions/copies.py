"""Asynchronous copies: `cp.async` of a few bytes for each thread, and `cp.async.bulk` of a whole range."""

from collections.abc import Callable

import numpy as np

from kgen.emulator.faults import Fault
from kgen.emulator.ptx.actions import Action
from kgen.emulator.ptx.batch import Party
from kgen.emulator.ptx.datatypes import PRED, TYPES, U32
from kgen.emulator.ptx.decoder import Decoder, instruction
from kgen.emulator.ptx.flights import Flight, Groups
from kgen.emulator.ptx.instructions.mbarrier import Mbarriers
from kgen.emulator.ptx.instructions.movement import ORDERINGS, SCOPES, memory_operands, vector_length
from kgen.emulator.ptx.instructions.spaces import Generic, Shared, Space, addressed, reporting, shared_address
from kgen.emulator.ptx.symbols import RANK_SHIFT
from kgen.emulator.ptx.threads import Reader, Step, Threads
from kgen.emulator.storage import Array

_PIECE = 16  # A bulk copy's size and addresses are multiples of this.
_LARGEST_BULK = 1 << 20
_BYTE = np.dtype(np.uint8)
_NONE = np.zeros(1, np.int64)


class _Copies(Groups):
    pass


class _BulkCopies(Groups):
    pass


def _step(space: Space, act: Callable[..., None], *readers: Reader) -> Step:
    def step(threads: Threads) -> None:
        reporting(act, space, threads.party, *(threads.party.spread(read(threads)) for read in readers))

    return step


@instruction("cp.async", "none b64")
def copy(op: Decoder) -> Action | list[Action]:
    if op.take("mbarrier"):
        return _arrive_when_copied(op)
    groups = _BulkCopies if op.take("bulk") else _Copies
    if verb := op.take("commit_group", "wait_group", "wait_all"):
        return _group_actions(op, verb, groups)
    if groups is _Copies:
        return _small_copy(op)
    if op.take("prefetch"):
        op.need("global")
        memory_operands(op, 2)
        return []
    return _bulk_store(op) if op.take("bulk_group") else _bulk_load(op)


def _group_actions(op: Decoder, verb: str, groups: type[Groups]) -> list[Action]:
    op.take("read")
    operands = op.operands(int(verb == "wait_group"))
    left_pending = int(op.constant(operands[0], U32)[0]) if operands else 0

    def commit(threads: Threads) -> None:
        threads.batch.state(groups).commit(threads.party)

    def wait(threads: Threads) -> None:
        threads.batch.state(groups).wait(threads.party, left_pending)

    actions: dict[str, list[Action]] = {"commit_group": [commit], "wait_group": [wait], "wait_all": [commit, wait]}
    return actions[verb]


def _small_copy(op: Decoder) -> Step:
    widths = ("4", "8", "16") if op.need("ca", "cg") == "ca" else ("16",)
    has_size = len(op.statement.operands) - ("L2::cache_hint" in op.words) > 3
    destination, source, width_text, *size = memory_operands(op, 3 + has_size)
    if width_text not in widths:
        raise op.error(f"this copy cannot be of {width_text} bytes")
    width = int(width_text)
    shared, destinations = shared_address(op, destination)
    _, sources = addressed(op, source)

    def act(party: Party, destinations: Array, sources: Array, sizes: Array) -> None:
        if sizes.max() > width:
            raise Fault("out of bounds", f"a copy of {width} bytes from a source of {sizes.max()}", int(sizes.argmax()))
        memory, data = party.global_memory(), np.zeros((len(sizes), width), _BYTE)
        for count in np.unique(sizes[sizes > 0]).tolist():
            chosen = np.flatnonzero(sizes == count)
            try:
                data[chosen, :count] = memory.load(sources[chosen], _BYTE, count, align=width)
            except Fault as fault:
                raise Fault(fault.kind, fault.problem, int(chosen[fault.index])) from None
        held = party.batch.shared.start_store(shared.access(party, destinations), data)
        party.batch.state(_Copies).add(Flight.of(held, party))

    return _step(shared, act, destinations, sources, _source_size(op, size[0] if size else width_text, width))


def _source_size(op: Decoder, operand: str, width: int) -> Reader:
    if op.scope.registers.get(operand.removeprefix("!")) is not PRED:
        return op.source(operand, U32)
    ignores_source = op.source(operand, PRED)
    return lambda threads: np.where(ignores_source(threads), 0, width)


def _arrive_when_copied(op: Decoder) -> Step:
    op.need("arrive")
    arrivals = np.array([bool(op.take("noinc"))], np.int64)
    space, addresses = shared_address(op, op.operands(1)[0])

    def act(party: Party, addresses: Array) -> None:
        copies = party.batch.state(_Copies)
        copies.forget_landed()
        flights = [flight for flight, _ in copies.flights]
        party.batch.state(Mbarriers).signal(party, space, addresses, arrivals, _NONE, flights=flights)

    return _step(space, act, addresses)


def _in_pieces(party: Party, sizes: Array, *starts: Array) -> tuple[Party, list[Array]]:
    """A party in which each thread stands once for each piece of its copy, and the addresses of those pieces."""
    if (wrong := (sizes % _PIECE != 0) | (sizes > _LARGEST_BULK)).any():
        size = int(sizes[wrong.argmax()])
        kind, reason = ("misaligned", f"no multiple of {_PIECE}") if size % _PIECE else ("out of bounds", "too many")
        raise Fault(kind, f"a bulk copy of {size} bytes, which is {reason}", int(wrong.argmax()))
    counts = (sizes // _PIECE).astype(np.int64)
    offsets = _PIECE * (np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)).astype(np.uint64)
    return Party(party.batch, party.ids.repeat(counts)), [start.repeat(counts) + offsets for start in starts]


def _start_reading(party: Party, space: Shared, addresses: Array) -> tuple[Array, Flight]:
    data, held = reporting(
        lambda party: party.batch.shared.start_load(space.access(party, addresses), _PIECE), space, party
    )
    return data, Flight.of(held, party)


def _bulk_store(op: Decoder) -> Step:
    destination, source, size = memory_operands(op, 3)
    space, destinations = addressed(op, destination)
    shared, sources = shared_address(op, source)

    def act(party: Party, sizes: Array, *starts: Array) -> None:
        if sizes.any():
            pieces, (destinations, sources) = _in_pieces(party, sizes, *starts)
            data, flight = _start_reading(pieces, shared, sources)
            reporting(space.store, space, pieces, destinations, data)
            party.batch.state(_BulkCopies).add(flight)

    return _step(shared, act, op.source(size, U32), destinations, sources)


def _bulk_load(op: Decoder) -> Step:
    op.need("mbarrier::complete_tx::bytes")
    is_multicast = bool(op.take("multicast::cluster"))
    destination, source, size, barrier, *mask = memory_operands(op, 4 + is_multicast)
    shared, destinations = shared_address(op, destination)
    space, sources = addressed(op, source) if "global" in op.words else shared_address(op, source)
    _, barriers = shared_address(op, barrier, Shared)

    def load(party: Party, sizes: Array, destinations: Array, sources: Array, barriers: Array) -> None:
        flights: list[Flight] = []
        if sizes.any():
            pieces, (destinations, sources) = _in_pieces(party, sizes, destinations, sources)
            if isinstance(space, Shared):
                data, *flights = _start_reading(pieces, space, sources)
            else:
                data = reporting(space.load, space, pieces, sources, _BYTE, _PIECE)
            start = party.batch.shared.start_store
            held = reporting(lambda each: start(shared.access(each, destinations), data), shared, pieces)
            flights.append(Flight.of(held, pieces))
        party.batch.state(Mbarriers).signal(party, shared, barriers, _NONE, -sizes.astype(np.int64), flights=flights)

    def multicast(
        party: Party, sizes: Array, destinations: Array, sources: Array, barriers: Array, masks: Array
    ) -> None:
        for rank in range(int(masks.max()).bit_length()):
            if (chosen := np.flatnonzero(masks >> rank & 1)).size:
                there = [
                    each[chosen] % (1 << RANK_SHIFT) + (rank + 1 << RANK_SHIFT) for each in (destinations, barriers)
                ]
                senders = Party(party.batch, party.ids[chosen])
                reporting(load, shared, senders, sizes[chosen], there[0], sources[chosen], there[1])

    readers = op.source(size, U32), destinations, sources, barriers, *(op.source(each, TYPES["b16"]) for each in mask)
    return _step(shared, multicast if mask else load, *readers)


@instruction("st.async", "b32 b64 u32 u64 s32 s64 f32 f64")
def store_asynchronously(op: Decoder) -> Step:
    op.need("mbarrier::complete_tx::bytes")
    op.ignore({"weak", "cluster"})
    destination, source, barrier = op.operands(3)
    count, has_space = vector_length(op), "shared::cluster" in op.words
    shared, destinations = shared_address(op, destination)
    _, barriers = shared_address(op, barrier, Shared if has_space else Generic)
    arrived = np.array([-count * op.type.size])

    def act(party: Party, destinations: Array, values: Array, barriers: Array) -> None:
        flight = Flight.of(party.batch.shared.start_store(shared.access(party, destinations), values), party)
        party.batch.state(Mbarriers).signal(party, shared, barriers, _NONE, arrived, flights=[flight])

    return _step(shared, act, destinations, op.sources(op.elements(source, count), op.type), barriers)


@instruction("fence")
def fence(op: Decoder) -> list[Action]:
    """Every access takes effect at once, so only a proxy fence changes anything."""
    op.ignore({*ORDERINGS, *SCOPES, "mbarrier_init", "alias", "shared::cta", "shared::cluster"})
    if not op.take("proxy") or not op.take("async") or op.take("global"):
        return []
    return [lambda threads: threads.batch.shared.proxy_fence(threads.party.warps)]
