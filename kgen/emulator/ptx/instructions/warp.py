"""Instructions that the threads of a warp execute together."""

from collections.abc import Callable, Sequence

import numpy as np

from kgen.emulator.ptx.actions import Action, Meeting
from kgen.emulator.ptx.batch import WARP, Party
from kgen.emulator.ptx.datatypes import PRED, U32, Type
from kgen.emulator.ptx.decoder import Decoder, instruction
from kgen.emulator.ptx.instructions.bitwise import LOGIC
from kgen.emulator.ptx.threads import Threads
from kgen.emulator.storage import POISON, Array

# From a party, the mask of members (each thread's, or one for all), and the other operands, to the results.
Exchange = Callable[..., Sequence[Array]]

_LANES = np.arange(WARP)
_ALL_LANES = 0xFFFFFFFF
_REDUCTIONS: dict[str, np.ufunc] = {**LOGIC, "add": np.add, "min": np.minimum, "max": np.maximum}


def members_are_here(party: Party, members: Array) -> Array:
    if party.is_whole_warps:
        return np.ones(1, bool)
    missing = party.batch.survivors.lanes_by_warp & ~party.lanes_by_warp
    return np.asarray(missing[party.warps] & members == 0)


def exchange(op: Decoder, act: Exchange, results: Sequence[Type], sources: Sequence[Type]) -> Action:
    """With `.sync` the last operand names the members to wait for. Without it, they are whoever is here."""
    waits = bool(op.take("sync"))
    operands = list(op.operands(bool(results) + len(sources) + waits))
    destinations = [*operands.pop(0).split("|", len(results) - 1), "_"] if results else []
    writers = list(map(op.target, destinations, results))
    readers = list(map(op.source, operands, sources))
    line = op.line

    def among_members(party: Party, members: Array, *values: Array) -> Sequence[Array]:
        if len(members) == 1 and members[0] == _ALL_LANES and party.is_whole_warps:
            return act(party, members.astype(np.int64), *values)
        if not (is_member := members & party.lane_bits).all():
            problem = "this thread is not in its own member mask"
            raise party.batch.finding("barrier", problem, line, party.ids[is_member.argmin()])
        return act(party, members & party.lanes_by_warp[party.warps], *values)

    def at_once(threads: Threads) -> None:
        party = threads.party
        outputs = act(party, party.lanes_by_warp[party.warps], *[read(threads) for read in readers])
        for write, values in zip(writers, outputs, strict=True):
            write(threads, values)

    if not waits:
        return at_once
    return Meeting(
        kind=op.statement.opcode,
        inputs=[op.source(operands[-1], U32), *readers],
        ready=lambda party, members, *_: members_are_here(party, members),
        act=among_members,
        outputs=writers,
        awaited="all living threads in its member mask",
    )


def _by_lane(party: Party, values: Array) -> Array:
    """A row for each warp of the batch."""
    table = np.zeros((len(party.lanes_by_warp), WARP), values.dtype)
    table[party.warps, party.lanes] = values
    return table


def _as_flags(masks: Array) -> Array:
    return np.asarray(masks[:, None] >> _LANES & 1, bool)


@instruction("shfl", "b32")
def shuffle(op: Decoder) -> Action:
    mode = op.need("up", "down", "bfly", "idx")
    undefined = np.full(4, POISON, np.uint8).view(np.uint32)

    def act(party: Party, members: Array, a: Array, b: Array, c: Array) -> Sequence[Array]:
        all_alike = len(members) == len(b) == len(c) == 1 and party.is_whole_warps
        lanes, b, c = _LANES if all_alike else party.lanes, (b & 31).astype(np.int64), c.astype(np.int64)
        segment = c >> 8 & 31
        bound = lanes & segment | c & 31 & ~segment
        match mode:
            case "up":
                source = lanes - b
            case "down":
                source = lanes + b
            case "bfly":
                source = lanes ^ b
            case _:
                source = lanes & segment | b & ~segment
        in_range = source >= bound if mode == "up" else source <= bound
        source = np.where(in_range, source, lanes)
        if all_alike:
            by_warp = party.spread(a).reshape(-1, WARP)
            return by_warp.take(source, axis=1).ravel(), np.tile(in_range, len(by_warp))
        return np.where(members >> source & 1, _by_lane(party, a)[party.warps, source], undefined), in_range

    return exchange(op, act, [U32, PRED], [U32] * 3)


_VOTES: dict[str, Callable[[Array, Array], Array]] = {
    "ballot": lambda ayes, members: ayes.astype(np.uint32),
    "any": lambda ayes, members: ayes != 0,
    "all": lambda ayes, members: ayes == members,
    "uni": lambda ayes, members: (ayes == 0) | (ayes == members),
}


@instruction("vote", "pred b32")
def vote(op: Decoder) -> Action:
    outcome = _VOTES[op.need("any", "all", "uni") if op.type is PRED else op.need("ballot")]

    def act(party: Party, members: Array, a: Array) -> Sequence[Array]:
        return [outcome(party.ballot(party.lane_bits * a)[party.warps] & members, members)]

    return exchange(op, act, [op.type], [PRED])


@instruction("activemask", "b32")
def active_mask(op: Decoder) -> Action:
    return exchange(op, lambda party, members: [members.astype(np.uint32)], [U32], [])


@instruction("match", "b32 b64")
def match(op: Decoder) -> Action:
    needs_all = op.need("any", "all") == "all"

    def act(party: Party, members: Array, a: Array) -> Sequence[Array]:
        equal = (_by_lane(party, a)[party.warps] == a[:, None]) @ (1 << _LANES) & members
        unanimous = equal == members
        return (equal * unanimous if needs_all else equal).astype(np.uint32), unanimous

    return exchange(op, act, [U32, PRED], [op.type])


@instruction("redux", "u32 s32 b32")
def reduce(op: Decoder) -> Action:
    combine = _REDUCTIONS[op.need(*_REDUCTIONS)]

    def act(party: Party, members: Array, a: Array) -> Sequence[Array]:
        # A thread's own value is a neutral stand-in for absent lanes, except where repeats count.
        neutral = np.zeros_like(a) if combine in (np.add, np.bitwise_xor) else a
        values = np.where(_as_flags(members), _by_lane(party, a)[party.warps], neutral[:, None])
        return [combine.reduce(values, axis=1, dtype=a.dtype)]

    return exchange(op, act, [op.type], [op.type])


@instruction("elect")
def elect(op: Decoder) -> Action:
    def act(party: Party, members: Array) -> Sequence[Array]:
        leader = np.bitwise_count((members & -members) - 1).astype(np.uint32)
        return leader, leader == party.lanes

    return exchange(op, act, [U32, PRED], [])
