"""Instructions that move values between lanes, or between registers chosen at run time."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from kgen.emulator.amdgpu.chips import Unmodelled
from kgen.emulator.amdgpu.counters import Request
from kgen.emulator.amdgpu.decoder import BITS, Decoder, Registers, integer, vector_writer
from kgen.emulator.amdgpu.dpp import quad_permutation
from kgen.emulator.amdgpu.lanes import LANE, WAVE
from kgen.emulator.amdgpu.table import decodes, define
from kgen.emulator.amdgpu.waves import FLAT_SCRATCH, M0, SCALARS, UNWRITTEN, Reader, Step, Waves
from kgen.emulator.storage import Array

_SWIZZLE = re.compile(r"swizzle\((\w+),(.*)\)")


def _from_lanes(values: Array, lanes: Array) -> Array:
    if values.shape[1] == 1:
        return values
    return np.asarray(values[np.arange(len(values))[:, None], lanes % WAVE])


def _swap_rows(width: int, a: Array, b: Array, active: Array) -> tuple[Array, Array]:
    """The odd rows of `a` trade places with the even rows of `b`. An inactive lane gives nothing usable."""
    odd, partners = LANE & width != 0, LANE[0] ^ width
    traded = np.where(active, np.where(odd, a, b), UNWRITTEN)[:, partners]
    return np.where(odd, traded, a), np.where(odd, b, traded)


define("v_readlane_b32", "u32 = u32 u32", _from_lanes)
define("v_readfirstlane_b32", "u32 = u32 active", lambda a, active: _from_lanes(a, active.argmax(1)[:, None]))
for _width in (16, 32):
    define(f"v_permlane{_width}_swap_b32", "u32 u32 = u32@0 u32@1 active", partial(_swap_rows, _width))


@decodes("v_writelane_b32")
def _write_lane(decoder: Decoder) -> Step:
    """Whether or not that lane is active."""
    destination, *sources = decoder.operands(3)
    row = decoder.registers(destination, 1, vector=True).rows.start
    value, lane = (decoder.source(text, "u32", vector=False) for text in sources)
    return lambda waves: np.copyto(waves.v[row], value(waves), where=lane(waves) % WAVE == LANE)


def _through_crossbar(decoder: Decoder, destination: str, source: str, move: Callable[[Waves, Array], Array]) -> Step:
    """These use the LDS hardware, and so its counter, but none of its memory."""
    registers = decoder.registers(destination, 1, vector=True, loaded=True)
    read, write = decoder.source(source, "u32", vector=True), vector_writer(registers, BITS[4])

    def step(waves: Waves) -> None:
        write(waves, move(waves, read(waves)))
        waves.issue(("lgkmcnt",), Request(waves.line, registers.bits))

    return step


def _pull(origins: Reader, waves: Waves, values: Array) -> Array:
    return _from_lanes(values if waves.all_enabled else values * waves.enabled, origins(waves))


def _push(targets: Reader, waves: Waves, values: Array) -> Array:
    result = np.zeros_like(values)
    result[waves.enabled.nonzero()[0], targets(waves)[waves.enabled] % WAVE] = values[waves.enabled]
    return result


@decodes("ds_bpermute_b32 ds_permute_b32")
def _permute(decoder: Decoder) -> Step:
    destination, address, source = decoder.operands(3)
    read, offset = decoder.source(address, "u32", vector=True), decoder.number("offset") % 2**16
    move = partial(_pull if "bpermute" in decoder.opcode else _push, lambda waves: read(waves) + offset >> 2)
    return _through_crossbar(decoder, destination, source, move)


def _swizzled_lanes(pattern: str) -> Array:
    """Every pattern but the one for quads works within 32 lanes: (lane & keep | set) ^ flip."""
    lane = np.arange(WAVE)
    named = _SWIZZLE.fullmatch(pattern)
    match (named[1], *named[2].split(",")) if named else integer(pattern):
        case int(code) if code < 0x8000:
            return (lane & (code & 31 | 32) | code >> 5 & 31) ^ code >> 10
        case int(code) if code < 0xC000:
            return quad_permutation([code >> at for at in (0, 2, 4, 6)])
        case ("QUAD_PERM", *choices) if len(choices) == 4:
            return quad_permutation([integer(choice) for choice in choices])
        case ("SWAP", size):
            return lane ^ integer(size)
        case ("REVERSE", size):
            return lane ^ integer(size) - 1
        case ("BROADCAST", size, chosen):
            return lane & -integer(size) | integer(chosen)
        case ("BITMASK_PERM", mask) if re.fullmatch(r'"[01pi]{5}"', mask):
            keep, force, flip = (
                int("".join("01"[letter in letters] for letter in mask[1:-1]), 2) for letters in ("pi", "1", "i")
            )
            return (lane & (keep | 32) | force) ^ flip
    raise Unmodelled(f"the modifier `offset:{pattern}`")


@decodes("ds_swizzle_b32")
def _swizzle(decoder: Decoder) -> Step:
    destination, source = decoder.operands(2)
    origins = _swizzled_lanes(decoder.setting("offset", "0"))[None]
    return _through_crossbar(decoder, destination, source, partial(_pull, lambda waves: origins))


def _indexed(waves: Waves, registers: Registers) -> tuple[Array, Array]:
    """Each wave, and its register M0 places on. Compilers let an unused index run out of range."""
    first, limit = (registers.first - SCALARS, len(waves.v)) if registers.is_vector else (registers.first, FLAT_SCRATCH)
    offsets = waves.s[M0, :, 0] & 0xFF if registers.is_vector else waves.s[M0, :, 0]
    numbers = first + offsets.astype(np.int64)
    within = numbers + registers.count <= limit
    return within.nonzero()[0], numbers[within]


@decodes("s_set_gpr_idx_on")
def _start_indexing(decoder: Decoder) -> Step:
    """The moves up to `s_set_gpr_idx_off` are decoded by `indexed_move`."""
    read = decoder.source(decoder.operands(2)[0], "u32", vector=False)
    write = decoder.destination("m0", "u32", vector=False)
    return lambda waves: write(waves, waves.s[M0] & 0xFFFFFF00 | read(waves) & 0xFF)


def indexed_move(decoder: Decoder, indexing: str) -> Step:
    if decoder.opcode not in ("v_mov_b32", "v_mov_b32_e32") or indexing not in (
        "gpr_idx(SRC0)",
        "gpr_idx(DST)",
    ):
        raise Unmodelled(f"indexing by `{indexing}`")
    destination, source = decoder.operands(2)
    target = decoder.registers(destination, 1, vector=True)
    read = decoder.source(source, "u32")

    def scatter(waves: Waves) -> None:
        which, rows = _indexed(waves, target)
        values = np.broadcast_to(read(waves), waves.enabled.shape)[which]
        waves.v[rows, which] = np.where(waves.enabled[which], values, waves.v[rows, which])

    if indexing == "gpr_idx(DST)":
        return scatter
    origin, write = decoder.registers(source, 1, vector=True), vector_writer(target, BITS[4])

    def gather(waves: Waves) -> None:
        which, rows = _indexed(waves, origin)
        values = np.full_like(waves.v[0], UNWRITTEN)
        values[which] = waves.v[rows, which]
        write(waves, values)

    return gather


@decodes("s_movrels_b32 s_movrels_b64 s_movreld_b32 s_movreld_b64")
def _relative_move(decoder: Decoder) -> Step:
    destination, source = decoder.operands(2)
    count = int(decoder.opcode[-2:]) // 32
    target = decoder.registers(destination, count, vector=False)
    read, words = decoder.source(source, f"u{32 * count}", vector=False), np.arange(count)

    def scatter(waves: Waves) -> None:
        which, numbers = _indexed(waves, target)
        values = np.broadcast_to(read(waves), (len(waves.ids), 1))[which]
        waves.scalars[which[:, None], numbers[:, None] + words] = values.view(np.uint32)

    if "movreld" in decoder.opcode:
        return scatter
    origin = decoder.registers(source, count, vector=False)

    def gather(waves: Waves) -> None:
        which, numbers = _indexed(waves, origin)
        waves.scalars[which[:, None], target.first + words] = waves.scalars[which[:, None], numbers[:, None] + words]

    return gather
