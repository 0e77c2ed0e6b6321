"""The state spaces behind one interface, and the addresses that instructions name in them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kgen.emulator.faults import Fault
from kgen.emulator.ptx.batch import Party
from kgen.emulator.ptx.datatypes import U64, as_bits
from kgen.emulator.ptx.decoder import Decoder
from kgen.emulator.ptx.instructions.cluster import Visits
from kgen.emulator.ptx.symbols import RANK_SHIFT, WINDOW_BITS, WINDOWS
from kgen.emulator.ptx.threads import Reader, Step, Threads
from kgen.emulator.shared import Access
from kgen.emulator.storage import Array, Indices, Update, as_indices, check_access, gather


@dataclass(frozen=True)
class Space:
    """As one instruction uses it. Values have the shape (threads, count), or (threads,) for an atomic."""

    line: int
    align: int | None = None
    name: ClassVar[str]

    def load(self, party: Party, addresses: Array, dtype: np.dtype[Any], count: int) -> Array:
        raise NotImplementedError

    def store(self, party: Party, addresses: Array, values: Array) -> None:
        raise Fault("out of bounds", f"write to {self.name} memory, which is read-only", 0)

    def atomic(self, party: Party, addresses: Array, update: Callable[[str], Update], *operands: Array) -> Array:
        """`update` gives the operation for a space's name, since spaces differ in flushing to zero."""
        raise Fault("out of bounds", f"atomic on {self.name} memory, which has none", 0)


class Global(Space):
    name = "global"

    def load(self, party: Party, addresses: Array, dtype: np.dtype[Any], count: int) -> Array:
        return party.global_memory().load(addresses, dtype, count)

    def store(self, party: Party, addresses: Array, values: Array) -> None:
        party.global_memory().store(party.spread(addresses), party.spread(values))

    def atomic(self, party: Party, addresses: Array, update: Callable[[str], Update], *operands: Array) -> Array:
        return party.global_memory().atomic(party.spread(addresses), update(self.name), *operands)


class Constant(Global):
    """No kernel writes it, so none needs to wait for it."""

    def load(self, party: Party, addresses: Array, dtype: np.dtype[Any], count: int) -> Array:
        return party.batch.memory.load(addresses, dtype, count)


class Volatile(Global):
    """Global memory through `ld.volatile`, which need not wait for launches that leave its buffer alone."""

    def load(self, party: Party, addresses: Array, dtype: np.dtype[Any], count: int) -> Array:
        batch = party.batch
        if (
            batch.has_early_threads
            and (racing := batch.early[party.ids] & batch.memory.may_be_changing(addresses)).any()
        ):
            problem = "volatile load before `griddepcontrol.wait`, from a buffer that an earlier launch may be writing"
            raise Fault("wait", problem, int(racing.argmax()))
        return batch.memory.load(addresses, dtype, count)


class ReadOnly(Global):
    """Global memory through `ld.global.nc`."""

    def load(self, party: Party, addresses: Array, dtype: np.dtype[Any], count: int) -> Array:
        if party.batch.launch.overlaps:
            problem = "read-only load in a launch that overlaps: ptxas may move it above `griddepcontrol.wait`"
            raise Fault("wait", problem, 0)
        return super().load(party, addresses, dtype, count)


class Parameters(Space):
    name = "param"

    def load(self, party: Party, addresses: Array, dtype: np.dtype[Any], count: int) -> Array:
        content, offsets = party.batch.parameters, _offsets(addresses)
        check_access("read", "the parameters", content.size, offsets, dtype.itemsize * count, self.align)
        return gather(content, offsets, dtype, count)


class Local(Space):
    name = "local"

    def load(self, party: Party, addresses: Array, dtype: np.dtype[Any], count: int) -> Array:
        return party.batch.local.load(party.ids, _offsets(addresses), dtype, count, align=self.align)

    def store(self, party: Party, addresses: Array, values: Array) -> None:
        party.batch.local.store(party.ids, _offsets(addresses), party.spread(values), align=self.align)


@dataclass(frozen=True)
class Shared(Space):
    name = "shared"
    notes_visits: bool = True

    def load(self, party: Party, addresses: Array, dtype: np.dtype[Any], count: int) -> Array:
        return party.batch.shared.load(self.access(party, addresses), dtype, count)

    def store(self, party: Party, addresses: Array, values: Array) -> None:
        addresses, values = party.spread(addresses), party.spread(values)
        if (kept := _without_repeats(party, addresses, values)) is None:
            party.batch.shared.store(self.access(party, addresses), values)
        else:
            few = party.some(kept)
            reporting(self.store, self, few, addresses[kept], values[kept])

    def atomic(self, party: Party, addresses: Array, update: Callable[[str], Update], *operands: Array) -> Array:
        return party.batch.shared.atomic(self.access(party, addresses), update(self.name), *operands)

    def access(self, party: Party, addresses: Array) -> Access:
        offsets, owners = party.spread(_offsets(addresses)), None
        if offsets.max() >> RANK_SHIFT > 0:
            owners = owners_of(party, offsets)
            offsets = np.where(offsets < 0, offsets, offsets & (1 << RANK_SHIFT) - 1)
            if self.notes_visits:
                visits = party.batch.state(Visits)
                visits.note(visits.of(party, owners, self.line))
        return Access(party.blocks, party.threads, offsets, self.line, self.align, owners)


def _without_repeats(party: Party, addresses: Array, values: Array) -> Array | None:
    """Which lanes to keep, if some of a warp store one value to one place. That is one store, and no race."""
    places = party.warps << 32 | addresses.astype(np.uint32)
    if (places[1:] > places[:-1]).all():
        return None
    _, first, inverse = np.unique(places, return_index=True, return_inverse=True)
    kept: Array = (as_bits(values) != as_bits(values)[first[inverse]]).any(axis=1)
    kept[first] = True
    return None if kept.all() else kept


def owners_of(party: Party, addresses: Indices) -> Indices:
    """The block whose shared memory each address is in."""
    size = party.batch.cluster_size
    ranks = (addresses >> RANK_SHIFT) - 1
    if ranks.max() >= size:
        problem = f"shared address {addresses.max():#x}, which is in no block of a cluster of {size}"
        raise Fault("out of bounds", problem, int(ranks.argmax()))
    return np.where(ranks < 0, party.blocks, party.blocks // size * size + ranks)


class Generic(Space):
    name = "generic"

    def load(self, party: Party, addresses: Array, dtype: np.dtype[Any], count: int) -> Array:
        values = np.empty((len(party.ids), count), dtype)
        for space, part, chosen in self.parts(party, addresses):
            values[chosen] = reporting(space.load, space, part, party.spread(addresses)[chosen], dtype, count)
        return values

    def store(self, party: Party, addresses: Array, values: Array) -> None:
        for space, part, chosen in self.parts(party, addresses):
            reporting(space.store, space, part, party.spread(addresses)[chosen], party.spread(values)[chosen])

    def atomic(self, party: Party, addresses: Array, update: Callable[[str], Update], *operands: Array) -> Array:
        found = np.empty_like(operands[0])
        for space, part, chosen in self.parts(party, addresses):
            theirs = [values[chosen] for values in operands]
            found[chosen] = reporting(space.atomic, space, part, party.spread(addresses)[chosen], update, *theirs)
        return found

    def parts(self, party: Party, addresses: Array) -> Iterator[tuple[Space, Party, slice | Array]]:
        windows = np.minimum(addresses >> WINDOW_BITS, len(WINDOWS) + 1)
        lowest, highest = int(windows.min()), int(windows.max())
        for window in range(lowest, highest + 1):
            space = _BY_WINDOW.get(window, Global)(self.line)
            if lowest == highest:
                yield space, party, slice(None)
            elif (chosen := windows == window).any():
                yield space, party.some(chosen), chosen


SPACES: dict[str, type[Space]] = {
    "global": Global,
    "const": Constant,
    "local": Local,
    "param": Parameters,
    "param::entry": Parameters,
    "param::func": Local,
    "shared": Shared,
    "shared::cta": Shared,
    "shared::cluster": Shared,
}
_BY_WINDOW = {start >> WINDOW_BITS: SPACES[name] for name, start in WINDOWS.items()}


def _offsets(addresses: Array) -> Indices:
    """These spaces have 32-bit addresses, whatever register holds them."""
    return as_indices(addresses.astype(np.int32))


def reporting(access: Callable[..., Any], space: Space, party: Party, *arguments: Any) -> Any:
    """Make an access, and turn its fault into a finding."""
    try:
        return access(party, *arguments)
    except Fault as fault:
        raise party.batch.finding(fault.kind, fault.problem, space.line, party.ids[fault.index]) from None


def reporting_step(space: Space, act: Callable[..., None], *readers: Reader) -> Step:
    """`act` gets the party, and each operand with a value for each thread."""

    def step(threads: Threads) -> None:
        reporting(act, space, threads.party, *(threads.party.spread(read(threads)) for read in readers))

    return step


def shared_address(op: Decoder, operand: str, default: type[Space] = Generic) -> tuple[Shared, Reader]:
    """For an operand that must be in shared memory, and whose visits to other blocks an mbarrier answers for."""
    space, addresses = addressed(op, operand, default)
    if not isinstance(space, Shared | Generic):
        raise op.error(f"`{operand}` must be in shared memory")
    line = op.line

    def from_generic(threads: Threads) -> Array:
        generic = addresses(threads)
        if (elsewhere := generic >> WINDOW_BITS != WINDOWS["shared"] >> WINDOW_BITS).any():
            problem = f"the address {generic[elsewhere.argmax()]:#x} is not in shared memory"
            raise threads.batch.finding("out of bounds", problem, line, threads.party.ids[elsewhere.argmax()])
        return generic

    return Shared(line, notes_visits=False), addresses if isinstance(space, Shared) else from_generic


def addressed(op: Decoder, operand: str, default: type[Space] = Generic) -> tuple[Space, Reader]:
    """The space that an opcode names, and a reader for the addresses of `[base+offset]` in it."""
    if operand[0] != "[":
        raise op.error(f"`{operand}` is not an address")
    name, offset = op.name_and_offset(operand[1:-1])
    space = SPACES.get(op.take(*SPACES), default)
    symbol = None if name in op.scope.registers else op.scope.names.get(name)
    if symbol and space in (Generic, Parameters):
        space = SPACES.get(symbol.space, Global)
    elif space is Parameters and op.scope.function is not op.scope.symbols.kernel:
        space = Local
    held = op.scope.registers.get(name, U64)
    base = op.source(name, held.raw if held.size == 4 else U64)

    def displaced(threads: Threads) -> Array:
        return np.asarray(base(threads) + offset)

    return space(op.line), displaced if offset[0] else base
