"""`cp.async.bulk`: one thread copies a whole range, or a box of a tensor, in pieces of 16 bytes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from kgen.emulator import tensor_map
from kgen.emulator.faults import Fault
from kgen.emulator.ptx.actions import Action
from kgen.emulator.ptx.batch import Batch, Party
from kgen.emulator.ptx.datatypes import BYTE, S32, TYPES, U32, U64
from kgen.emulator.ptx.decoder import Decoder
from kgen.emulator.ptx.flights import Flight, Groups, check_landed
from kgen.emulator.ptx.instructions.mbarrier import NONE, Mbarriers
from kgen.emulator.ptx.instructions.movement import memory_operands
from kgen.emulator.ptx.instructions.spaces import Generic, Shared, addressed, reporting, reporting_step, shared_address
from kgen.emulator.ptx.symbols import RANK_SHIFT
from kgen.emulator.ptx.threads import Reader, Step
from kgen.emulator.storage import Array, as_indices
from kgen.tiling import MAP_ALIGNMENT, MAP_BYTES, MAX_RANK, UNIT

_LARGEST_RANGE = 1 << 20
_RANKS = [f"{rank}d" for rank in range(1, MAX_RANK + 1)]
# For a party, its addresses in shared memory and other operands, it gives each thread's count of pieces, where each
# piece goes, their bytes, and any flights that read them.
_Fetch = Callable[..., tuple[Array, Array, Array, list[Flight]]]


class BulkCopies(Groups):
    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        batch.final_checks.append(lambda: check_landed(batch, (flight for flight, _ in self.flights)))


def bulk_copy(op: Decoder) -> Action | list[Action]:
    rank = int(op.need(*_RANKS)[0]) if op.take("tensor") else 0
    if rank:
        op.take("tile")
    if op.take("prefetch"):
        op.need("global")
        memory_operands(op, 1 if rank else 2)
        return []
    if op.take("bulk_group"):
        return _store_box(op, rank) if rank else _store_range(op)
    op.need("mbarrier::complete_tx::bytes")
    is_multicast = bool(op.take("multicast::cluster"))
    operands = list(memory_operands(op, (3 if rank else 4) + is_multicast))
    masks = op.source(operands.pop(), TYPES["b16"]) if is_multicast else None
    shared, destinations = shared_address(op, operands[0])
    fetch, readers = _fetch_box(op, operands[1], rank) if rank else _fetch_range(op, *operands[1:3])
    _, barriers = shared_address(op, operands[-1], Shared)

    def load(party: Party, destinations: Array, barriers: Array, *operands: Array) -> None:
        counts, places, data, flights = fetch(party, destinations, *operands)
        if len(data):
            pieces, start = _pieces(party, counts), party.batch.shared.start_store
            held = reporting(lambda each: start(shared.access(each, places), data), shared, pieces)
            flights.append(Flight.of(held, pieces))
        party.batch.state(Mbarriers).signal(party, shared, barriers, NONE, -UNIT * counts, flights=flights)

    def multicast(party: Party, masks: Array, destinations: Array, barriers: Array, *operands: Array) -> None:
        for rank in range(int(masks.max()).bit_length()):
            if (chosen := np.flatnonzero(masks >> rank & 1)).size:
                tag = rank + 1 << RANK_SHIFT
                there = [each[chosen] % (1 << RANK_SHIFT) + tag for each in (destinations, barriers)]
                reporting(load, shared, party.some(chosen), *there, *(each[chosen] for each in operands))

    if masks:
        return reporting_step(shared, multicast, masks, destinations, barriers, *readers)
    return reporting_step(shared, load, destinations, barriers, *readers)


def _pieces(party: Party, counts: Array) -> Party:
    """A party in which each thread stands once for each piece of its copy."""
    return Party(party.batch, party.ids.repeat(counts))


def _start_reading(party: Party, space: Shared, addresses: Array) -> tuple[Array, Flight]:
    start = party.batch.shared.start_load
    data, held = reporting(lambda each: start(space.access(each, addresses), UNIT), space, party)
    return data, Flight.of(held, party)


def _split_ranges(sizes: Array, *starts: Array) -> tuple[Array, list[Array]]:
    """Each thread's count of pieces, and the addresses of those pieces."""
    if (wrong := (sizes % UNIT != 0) | (sizes > _LARGEST_RANGE)).any():
        size = int(sizes[wrong.argmax()])
        kind, reason = ("misaligned", f"no multiple of {UNIT}") if size % UNIT else ("out of bounds", "too many")
        raise Fault(kind, f"a bulk copy of {size} bytes, which is {reason}", int(wrong.argmax()))
    counts = (sizes // UNIT).astype(np.int64)
    offsets = UNIT * (np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)).astype(np.uint64)
    return counts, [start.repeat(counts) + offsets for start in starts]


def _fetch_range(op: Decoder, source: str, size: str) -> tuple[_Fetch, list[Reader]]:
    space, sources = addressed(op, source) if "global" in op.words else shared_address(op, source)

    def fetch(party: Party, places: Array, sources: Array, sizes: Array) -> tuple[Array, Array, Array, list[Flight]]:
        counts, (places, sources) = _split_ranges(sizes, places, sources)
        if isinstance(space, Shared) and counts.any():
            data, flight = _start_reading(_pieces(party, counts), space, sources)
            return counts, places, data, [flight]
        pieces = _pieces(party, counts)
        return (
            counts,
            places,
            reporting(space.load, space, pieces, sources, BYTE, UNIT) if counts.any() else places,
            [],
        )

    return fetch, [sources, op.source(size, U32)]


def _store_range(op: Decoder) -> Step:
    destination, source, size = memory_operands(op, 3)
    space, destinations = addressed(op, destination)
    shared, sources = shared_address(op, source)

    def act(party: Party, sizes: Array, *starts: Array) -> None:
        if sizes.any():
            counts, (destinations, sources) = _split_ranges(sizes, *starts)
            pieces = _pieces(party, counts)
            data, flight = _start_reading(pieces, shared, sources)
            reporting(space.store, space, pieces, destinations, data)
            party.batch.state(BulkCopies).add(flight)

    return reporting_step(shared, act, op.source(size, U32), destinations, sources)


def _box_operand(op: Decoder, operand: str, rank: int) -> list[Reader]:
    """Of `[map,{x,y}]`, the map's generic address and the coordinates."""
    op.need("global")
    address, _, corner = operand[1:-1].partition(",")
    if operand[0] != "[" or not corner.startswith("{"):
        raise op.error(f"`{operand}` is not a tensor map with coordinates")
    return [op.source(address, U64), op.sources(op.elements(corner, rank), S32)]


@contextmanager
def _blaming(position: int) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise Fault(fault.kind, fault.problem, position) from None


def _boxes(party: Party, maps: Array, starts: Array, line: int) -> list[tuple[tensor_map.TensorMap, Array]]:
    """Each thread's map, and where its box's pieces lie in shared memory."""
    if (wrong := maps % MAP_ALIGNMENT != 0).any():
        problem = f"a tensor map at an address that is no multiple of {MAP_ALIGNMENT}"
        raise Fault("misaligned", problem, int(wrong.argmax()))
    halves = [Generic(line).load(party, maps + half, BYTE, MAP_ALIGNMENT) for half in (0, MAP_BYTES // 2)]
    boxes = []
    for position, (encoded, start) in enumerate(zip(np.hstack(halves), as_indices(starts).tolist(), strict=True)):
        with _blaming(position):
            decoded = tensor_map.decode(encoded.tobytes())
            boxes.append((decoded, decoded.shared_addresses(start)))
    return boxes


def _fetch_box(op: Decoder, source: str, rank: int) -> tuple[_Fetch, list[Reader]]:
    line = op.line

    def fetch(party: Party, starts: Array, maps: Array, corners: Array) -> tuple[Array, Array, Array, list[Flight]]:
        memory, contents = party.global_memory(), []
        tensors, places = zip(*_boxes(party, maps, starts, line), strict=True)
        for position, (tensor, corner) in enumerate(zip(tensors, corners.tolist(), strict=True)):
            with _blaming(position):
                contents.append(tensor.load(memory, corner).reshape(-1, UNIT))
        return np.array([*map(len, places)]), np.concatenate(places), np.concatenate(contents), []

    return fetch, _box_operand(op, source, rank)


def _store_box(op: Decoder, rank: int) -> Step:
    destination, source = memory_operands(op, 2)
    readers = _box_operand(op, destination, rank)
    shared, sources = shared_address(op, source)

    def act(party: Party, starts: Array, maps: Array, corners: Array) -> None:
        memory = party.global_memory()
        for position, (tensor, places) in enumerate(_boxes(party, maps, starts, shared.line)):
            content, flight = _start_reading(party.some(np.full(len(places), position)), shared, places)
            with _blaming(position):
                tensor.store(memory, corners[position].tolist(), content)
            party.batch.state(BulkCopies).add(flight)

    return reporting_step(shared, act, sources, *readers)
