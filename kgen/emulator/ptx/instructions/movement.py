"""Moves, loads, stores, and conversions between addresses."""

import numpy as np

from kgen.emulator.ptx.actions import Action
from kgen.emulator.ptx.datatypes import BITS, BYTES, INTEGERS, PRED, U32, U64, Type
from kgen.emulator.ptx.decoder import Decoder, instruction
from kgen.emulator.ptx.instructions.spaces import SPACES, Global, ReadOnly, Volatile, addressed, reporting
from kgen.emulator.ptx.symbols import RANK_SHIFT, WINDOW_BITS, WINDOWS
from kgen.emulator.ptx.threads import Step, Threads
from kgen.emulator.storage import Array

# Every access takes effect at once, so orderings, scopes and cache hints change nothing.
ORDERINGS = ("weak", "volatile", "mmio", "relaxed", "acquire", "release", "acq_rel", "sc")
SCOPES = ("cta", "cluster", "gpu", "sys", "gl")
_CACHE_HINTS = (
    *("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1", "L2", "L1::no_allocate"),
    *(f"L{level}::evict_{when}" for level in "12" for when in ("normal", "unchanged", "first", "last")),
    *(f"L2::{size}B" for size in (64, 128, 256)),
)
_HINTS = frozenset((*ORDERINGS, *SCOPES, *_CACHE_HINTS))
_STORABLE = f"{BYTES} {BITS} {INTEGERS} f32 f64"


def memory_operands(op: Decoder, count: int) -> tuple[str, ...]:
    """The operands, less a cache policy. Takes the hints."""
    op.ignore(_HINTS)
    return op.operands(count + bool(op.take("L2::cache_hint")))[:count]


def vector_length(op: Decoder) -> int:
    return int(op.take("v2", "v4", "v8")[1:] or 1)


@instruction("mov", f"pred {BITS} {INTEGERS} f32 f64")
def move(op: Decoder) -> Step:
    destination, source = op.operands(2)
    write, read = op.target(destination, op.type), op.source(source, op.type)
    return lambda threads: write(threads, read(threads))


@instruction("ld ldu", _STORABLE)
def load(op: Decoder) -> Step:
    path = ReadOnly if "nc" in op.words or op.mnemonic == "ldu" else Volatile if "volatile" in op.words else Global
    destination, address = memory_operands(op, 2)
    count, dtype = vector_length(op), op.type.dtype
    space, addresses = addressed(op, address)
    if type(space) is Global:
        space = path(op.line)
    op.allows_wider_registers = True
    write = op.targets(op.elements(destination, count), op.type)
    return lambda threads: write(threads, reporting(space.load, space, threads.party, addresses(threads), dtype, count))


@instruction("st", _STORABLE)
def store(op: Decoder) -> Step:
    address, source = memory_operands(op, 2)
    space, addresses = addressed(op, address)
    op.allows_wider_registers = True
    read = op.sources(op.elements(source, vector_length(op)), op.type)
    return lambda threads: reporting(space.store, space, threads.party, addresses(threads), read(threads))


@instruction("membar prefetch prefetchu pmevent")
@instruction("nanosleep", "u32")
def hint(op: Decoder) -> list[Action]:
    op.ignore({*_HINTS, "proxy", "alias", "global", "local", "param", "const", "tensormap"})
    return []


@instruction("createpolicy", "b64")
def create_policy(op: Decoder) -> Step:
    op.ignore({"fractional", *_CACHE_HINTS})
    write, policy = op.target(op.operands(1, 2)[0], U64), op.constant("0", U64)
    return lambda threads: write(threads, policy)


def _window(op: Decoder) -> int:
    """Where generic addresses see the space that the opcode names."""
    return WINDOWS.get(SPACES[op.need(*SPACES)].name, 0)


@instruction("cvta", "u64")
def convert_address(op: Decoder) -> Step:
    window = -_window(op) if op.take("to") else _window(op)
    offset = op.constant(str(window), U64)
    return op.compute(lambda a: a + offset, U64, U64) if window else move(op)


@instruction("isspacep")
def is_in_space(op: Decoder) -> Step:
    if "const" in op.words:
        raise op.unmodelled("`.const`")
    any_block = "shared::cluster" in op.words
    window = _window(op) >> WINDOW_BITS
    destination, source = op.operands(2)
    write, read = op.target(destination, PRED), op.source(source, U64)

    def step(threads: Threads) -> None:
        addresses = read(threads)
        inside = addresses >> WINDOW_BITS == window if window else addresses >> WINDOW_BITS > len(WINDOWS)
        if window == WINDOWS["shared"] >> WINDOW_BITS and not any_block:
            inside = inside & (_rank(threads, addresses) == threads["%cluster_ctarank"])
        write(threads, inside)

    return step


def _rank(threads: Threads, addresses: Array) -> Array:
    tag = addresses.astype(np.uint32) >> RANK_SHIFT
    return np.where(tag > 0, tag - 1, threads["%cluster_ctarank"])


def _cluster_address_type(op: Decoder) -> Type:
    op.take("shared::cluster")
    return op.type


@instruction("mapa", "u32 u64")
def map_address(op: Decoder) -> Step:
    type_ = _cluster_address_type(op)
    untagged = ~type_.dtype.type(0xFF << RANK_SHIFT)
    return op.compute(lambda a, rank: a & untagged | np.minimum(rank, 126) + 1 << RANK_SHIFT, type_, type_, U32)


@instruction("getctarank", "u32 u64")
def rank_of_address(op: Decoder) -> Step:
    destination, source = op.operands(2)
    write, read = op.target(destination, U32), op.source(source, _cluster_address_type(op))
    return lambda threads: write(threads, _rank(threads, read(threads)))
