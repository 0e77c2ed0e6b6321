"""Waits, the MODE register, and the instructions that end a basic block."""

import re
from collections.abc import Callable, Mapping

import numpy as np

from kgen.emulator.amdgpu.chips import MODELLED_MODE_BITS, Mode, Unmodelled
from kgen.emulator.amdgpu.counters import Counter
from kgen.emulator.amdgpu.decoder import Decoder, integer
from kgen.emulator.amdgpu.spaces import PRIVATE_APERTURE, SHARED_APERTURE
from kgen.emulator.amdgpu.symbols import CODE, INSTRUCTION_BYTES
from kgen.emulator.amdgpu.table import decodes
from kgen.emulator.amdgpu.waves import Step, Waves
from kgen.emulator.storage import Array

# Gives the number of the next instruction: one for all the waves, or one for each.
Jump = Callable[[Waves], int | Array]
END = -1

# The register that each conditional branch tests, and whether it is taken when that is zero.
_CONDITIONS = {
    "s_cbranch_scc0": ("scc", "u32", True),
    "s_cbranch_scc1": ("scc", "u32", False),
    "s_cbranch_vccz": ("vcc", "u64", True),
    "s_cbranch_vccnz": ("vcc", "u64", False),
    "s_cbranch_execz": ("exec", "u64", True),
    "s_cbranch_execnz": ("exec", "u64", False),
}
JUMPS = {*_CONDITIONS, "s_branch", "s_setpc_b64", "s_swappc_b64", "s_endpgm"}
_HARDWARE_REGISTER = re.compile(r"hwreg\((\w+)(?:,(\w+),(\w+))?\)")


@decodes("s_nop s_sleep s_setprio s_set_gpr_idx_off s_barrier v_nop s_icache_inv s_dcache_inv s_dcache_inv_vol")
def _nothing(decoder: Decoder) -> Step:
    """Timing and caches are not modelled, and the scheduler sees to barriers."""
    decoder.operands(0, 1)
    return lambda waves: None


@decodes("s_waitcnt")
def _wait(decoder: Decoder) -> Step:
    limits: dict[Counter, int] = {}
    if operands := decoder.operands(0, 1):
        code = integer(operands[0])
        limits = {"vmcnt": code & 15 | (code >> 14 & 3) << 4, "lgkmcnt": code >> 8 & 15}
    decoder.setting("expcnt")  # Nothing that a compute kernel does is counted by it.
    counter: Counter
    for counter in ("vmcnt", "lgkmcnt"):
        if text := decoder.setting(counter):
            limits[counter] = integer(text)

    def step(waves: Waves) -> None:
        for counter, left in limits.items():
            waves.wait(counter, left)

    return step


@decodes("s_trap")
def _trap(decoder: Decoder) -> Step:
    [code] = decoder.operands(1)

    def step(waves: Waves) -> None:
        raise waves.fault("trap", f"the kernel stopped itself with `s_trap {code}`")

    return step


def _hardware_field(text: str, *known: str) -> tuple[str, int, int]:
    """The register's name, and the first bit and the mask of the field."""
    if not (match := _HARDWARE_REGISTER.fullmatch(text)) or match[1] not in known:
        raise Unmodelled(f"the register `{text}`")
    first, width = integer(match[2] or "0") % 32, min(integer(match[3] or "32"), 32)
    return match[1], first, (1 << width) - 1 << first


@decodes("s_getreg_b32")
def _get_register(decoder: Decoder) -> Step:
    destination, field = decoder.operands(2)
    name, first, mask = _hardware_field(field, "HW_REG_MODE", "HW_REG_SH_MEM_BASES")
    whole = decoder.mode if name == "HW_REG_MODE" else SHARED_APERTURE >> 32 | PRIVATE_APERTURE >> 48
    value, write = np.array((whole & mask) >> first), decoder.destination(destination, "u32", vector=False)
    return lambda waves: write(waves, value)


@decodes("s_setreg_b32 s_setreg_imm32_b32")
def _set_mode(decoder: Decoder) -> Step:
    """This ends its block, so that what follows is decoded for the new mode."""
    field, source = decoder.operands(2)
    _, first, mask = _hardware_field(field, "HW_REG_MODE")
    read = decoder.source(source, "u32", vector=False)

    def step(waves: Waves) -> None:
        values = {value << first & mask for value in read(waves).ravel().tolist()}
        if len(values) > 1 or max(values) & ~MODELLED_MODE_BITS:
            raise Unmodelled("a mode that differs between waves, or that enables exceptions or debugging,")
        waves.mode = Mode(waves.mode & ~mask | values.pop())

    return step


@decodes("s_getpc_b64")
def _get_pc(decoder: Decoder) -> Step:
    return _save_next_address(decoder, decoder.operands(1)[0])


def _save_next_address(decoder: Decoder, destination: str) -> Step:
    write = decoder.destination(destination, "u64", vector=False)
    address = np.array(decoder.address + INSTRUCTION_BYTES)
    return lambda waves: write(waves, address)


def decode_jump(decoder: Decoder, labels: Mapping[str, int], following: int) -> Jump:
    if decoder.opcode == "s_endpgm":
        decoder.operands(0, 1)
        return lambda waves: END
    if decoder.opcode in ("s_setpc_b64", "s_swappc_b64"):
        return _indirect_jump(decoder, frozenset(labels.values()))
    target = labels[decoder.operands(1)[0]]
    if decoder.opcode == "s_branch":
        return lambda waves: target
    register, kind, on_zero = _CONDITIONS[decoder.opcode]
    read = decoder.source(register, kind)
    if_zero, otherwise = (target, following) if on_zero else (following, target)

    def branch(waves: Waves) -> int | Array:
        tested = read(waves)[:, 0]
        if (count := np.count_nonzero(tested)) in (0, len(tested)):
            return otherwise if count else if_zero
        return np.where(tested, otherwise, if_zero)

    return branch


def _indirect_jump(decoder: Decoder, entries: frozenset[int]) -> Jump:
    *link, source = decoder.operands(2 if decoder.opcode == "s_swappc_b64" else 1)
    read = decoder.source(source, "u64", vector=False)
    saves = [_save_next_address(decoder, text) for text in link]

    def jump(waves: Waves) -> int | Array:
        addresses = read(waves)[:, 0].astype(np.int64)
        for address in set(addresses.tolist()):
            if (address - CODE) / INSTRUCTION_BYTES not in entries:
                problem = f"a jump to {address % 2**64:#x}, which is no function, label or place of return"
                raise waves.fault("out of bounds", problem)
        for save in saves:
            save(waves)
        return (addresses - CODE) // INSTRUCTION_BYTES

    return jump
