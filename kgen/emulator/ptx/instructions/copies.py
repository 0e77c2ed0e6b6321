"""Asynchronous copies: `cp.async` and `st.async` of a few bytes for each thread, and the groups of all copies."""

import numpy as np

from kgen.emulator.faults import Fault
from kgen.emulator.ptx.actions import Action
from kgen.emulator.ptx.batch import Party
from kgen.emulator.ptx.datatypes import BYTE, PRED, U32
from kgen.emulator.ptx.decoder import Decoder, instruction
from kgen.emulator.ptx.flights import Flight, Groups
from kgen.emulator.ptx.instructions.bulk import BulkCopies, bulk_copy
from kgen.emulator.ptx.instructions.mbarrier import NONE, Mbarriers
from kgen.emulator.ptx.instructions.movement import ORDERINGS, SCOPES, memory_operands, vector_length
from kgen.emulator.ptx.instructions.spaces import Generic, Shared, addressed, reporting_step, shared_address
from kgen.emulator.ptx.threads import Reader, Step, Threads
from kgen.emulator.storage import Array


class _Copies(Groups):
    pass


@instruction("cp.async", "none b64")
def copy(op: Decoder) -> Action | list[Action]:
    if op.take("mbarrier"):
        return _arrive_when_copied(op)
    groups = BulkCopies if op.take("bulk") else _Copies
    if verb := op.take("commit_group", "wait_group", "wait_all"):
        return _group_actions(op, verb, groups)
    return _small_copy(op) if groups is _Copies else bulk_copy(op)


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
        memory, data = party.global_memory(), np.zeros((len(sizes), width), BYTE)
        for count in np.unique(sizes[sizes > 0]).tolist():
            chosen = np.flatnonzero(sizes == count)
            try:
                data[chosen, :count] = memory.load(sources[chosen], BYTE, count, align=width)
            except Fault as fault:
                raise Fault(fault.kind, fault.problem, int(chosen[fault.index])) from None
        held = party.batch.shared.start_store(shared.access(party, destinations), data)
        party.batch.state(_Copies).add(Flight.of(held, party))

    return reporting_step(shared, act, destinations, sources, _source_size(op, size[0] if size else width_text, width))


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
        party.batch.state(Mbarriers).signal(party, space, addresses, arrivals, NONE, flights=flights)

    return reporting_step(space, act, addresses)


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
        party.batch.state(Mbarriers).signal(party, shared, barriers, NONE, arrived, flights=[flight])

    return reporting_step(shared, act, destinations, op.sources(op.elements(source, count), op.type), barriers)


@instruction("fence")
def fence(op: Decoder) -> list[Action]:
    """Every access takes effect at once, so only a proxy fence changes anything."""
    op.ignore({*ORDERINGS, *SCOPES, "mbarrier_init", "alias", "shared::cta", "shared::cluster"})
    if not op.take("proxy") or not op.take("async") or op.take("global") or not op.scope.symbols.has_asynchronous_units:
        return []
    return [lambda threads: threads.batch.shared.order.fence(threads.party.distinct_warps)]
