"""A kernel and the functions that it calls, decoded into basic blocks of closures."""

import re
from dataclasses import dataclass
from functools import lru_cache

from kgen.emulator.amdgpu import (
    access,
    atomics,
    control,
    conversions,
    crosslane,
    division,
    gfx938,
    idioms,
    integer,
    matrix,
    packed,
    scalar,
)
from kgen.emulator.amdgpu.chips import CHIPS, Chip, Mode, Unmodelled
from kgen.emulator.amdgpu.decoder import Decoder, Registers
from kgen.emulator.amdgpu.forms import decode_operation
from kgen.emulator.amdgpu.symbols import CODE, INSTRUCTION_BYTES, is_symbolic
from kgen.emulator.amdgpu.table import DECODERS, OPERATIONS
from kgen.emulator.amdgpu.waves import SCALARS, VGPRS, Step, Waves, register_name
from kgen.errors import KgenError, Place, suggest
from kgen.listing.amdgpu_data import LinkedVariable
from kgen.listing.amdgpu_expression import SYMBOL
from kgen.listing.model import Instruction, Kernel, Label, Listing, align_up

# Importing these fills the table.
INSTRUCTION_SETS = (access, atomics, control, conversions, crosslane, division, gfx938, integer, matrix, packed, scalar)

_FORM = re.compile(r"(.+?)(?:_(e32|e64|sdwa|dpp))?")
_ENDS_BLOCK = {*control.JUMPS, "s_barrier", "s_setreg_b32", "s_setreg_imm32_b32"}
_PAST_THE_END = "(end of function)"


@dataclass(frozen=True, slots=True)
class Block:
    steps: tuple[tuple[int, int, Step], ...]  # Each with its line, and the registers that must be ready.
    jump: control.Jump
    barrier: bool  # It ends with one.


class Program:
    """Raises `KgenError` if the kernel, or a function that it names, has anything that is not modelled."""

    def __init__(self, listing: Listing, entry: str) -> None:
        if listing.target not in CHIPS:
            problem = f"kgen has no model of {listing.target}"
            raise KgenError(problem, Place(listing.source), suggest(listing.target, CHIPS))
        self.listing = listing
        self.kernel = kernel = listing.kernels[entry]
        self.chip = CHIPS[listing.target]
        self.mode = Mode.described(kernel.directives)
        self.instructions: list[Instruction] = []
        self.labels: dict[str, int] = {}
        for function in _reachable(listing, kernel):
            self._append(function)
        self._starts = {*self.labels.values()}
        self._starts |= {at + 1 for at, each in enumerate(self.instructions) if each.opcode in _ENDS_BLOCK}
        self._blocks: dict[tuple[int, int], Block] = {}
        self._named = 0  # A bit for each register that any instruction names.
        self._allocated = self._allocated_registers()
        for start in sorted(self._starts):  # What is not modelled is refused before anything runs.
            self.block(start, self.mode)

        opcodes = {each.opcode for each in self.instructions}
        self.has_barriers = "s_barrier" in opcodes
        self.vector_registers = max(self._named.bit_length() - SCALARS, 3)
        if "s_set_gpr_idx_on" in opcodes:
            self.vector_registers = max(self.vector_registers, VGPRS)
        self.alignment = idioms.least_alignment(self.instructions)
        self.atomic_reads = idioms.atomic_reads(self.instructions)
        # Older compilers put a trap where firmware that preloads arguments never starts.
        preloads = int(kernel.directives.get(".amdhsa_user_sgpr_kernarg_preload_length", 0))
        self.entry = int(preloads > 0 and self.instructions[0].opcode == "s_trap")

    def _append(self, function: Kernel) -> None:
        self.labels[function.name] = len(self.instructions)
        for statement in function.body:
            if isinstance(statement, Label):
                self.labels[statement.name] = len(self.instructions)
                continue
            self.instructions.append(statement)
            if statement.opcode == "s_swappc_b64":
                self.labels[f"(return to {len(self.instructions)})"] = len(self.instructions)
        last = function.body[-1].line if function.body else function.line
        self.instructions.append(Instruction(_PAST_THE_END, (), last))

    def _allocated_registers(self) -> int:
        """The hardware rounds the descriptor's count up. AGPRs start at `accum_offset`."""
        directives = self.kernel.directives
        granule = 8 if ".amdhsa_accum_offset" in directives else 4
        total = align_up(max(int(directives.get(".amdhsa_next_free_vgpr", VGPRS)), 1), granule)
        agprs = total - int(directives.get(".amdhsa_accum_offset", total))
        return (
            Registers(0, SCALARS + min(total, VGPRS)).bits | Registers(SCALARS + VGPRS, min(max(agprs, 0), VGPRS)).bits
        )

    def block(self, start: int, mode: Mode) -> Block:
        if (start, mode) not in self._blocks:
            self._blocks[start, mode] = self._decode_block(start, mode)
        return self._blocks[start, mode]

    def _decode_block(self, start: int, mode: Mode) -> Block:
        steps: list[tuple[int, int, Step]] = []
        indexing = ""
        for at in range(start, len(self.instructions)):
            instruction = self.instructions[at]
            opcode, address = instruction.opcode, CODE + INSTRUCTION_BYTES * at
            if opcode == _PAST_THE_END:
                steps.append((instruction.line, 0, _run_off))
                break
            try:
                if opcode in control.JUMPS:
                    decoder = Decoder(instruction, self.chip, mode, address)
                    jump = control.decode_jump(decoder, self.labels, at + 1)
                    decoder.finish()
                    steps.append((instruction.line, decoder.used, lambda waves: None))
                    return Block(tuple(steps), jump, False)
                placed = opcode == "s_getpc_b64" or any(map(is_symbolic, instruction.operands))
                step, used, filled = _decode(instruction, self.chip, mode, address * placed, indexing)
            except Unmodelled as what:
                raise self.refusal(instruction.line, str(what), instruction) from None
            self._name_registers(used | filled, instruction)
            steps.append((instruction.line, used, step))
            if opcode.startswith("s_set_gpr_idx_o"):
                indexing = "".join(instruction.operands[1:])
            if at + 1 in self._starts:
                break
        if indexing:
            raise self.refusal(instruction.line, "register indexing that outlasts its basic block", instruction)
        following = start + len(steps)
        return Block(tuple(steps), lambda waves: following, opcode == "s_barrier")

    def _name_registers(self, registers: int, instruction: Instruction) -> None:
        self._named |= registers
        if beyond := registers & ~self._allocated:
            problem = f"{register_name(beyond.bit_length() - 1)} is beyond the registers of `{self.kernel.name}`"
            place = Place(self.listing.source, instruction.line, str(instruction))
            raise KgenError(problem, place, "raise `.amdhsa_next_free_vgpr`")

    def refusal(self, line: int, what: str, instruction: Instruction | None = None) -> KgenError:
        instruction = instruction or next(each for each in self.instructions if each.line == line)
        subject = f"{what} in `{instruction.opcode}`" if what else f"`{instruction.opcode}`"
        place = Place(self.listing.source, line, str(instruction))
        return KgenError(f"{subject} is not modelled", place, "docs/emulator-amdgpu.md lists what is")


def _run_off(waves: Waves) -> None:
    raise waves.fault("out of bounds", "execution runs past the function's last instruction")


@lru_cache(maxsize=1 << 16)
def _decode(instruction: Instruction, chip: Chip, mode: Mode, address: int, indexing: str) -> tuple[Step, int, int]:
    """Kernels repeat each other's instructions, so steps know nothing of their kernel or their line."""
    decoder = Decoder(instruction, chip, mode, address)
    name, form = _FORM.fullmatch(instruction.opcode).groups("")  # type: ignore[union-attr]
    if indexing and name.startswith("v_"):
        step = crosslane.indexed_move(decoder, indexing)
    elif name in DECODERS and form in ("", "e32", "e64"):
        step = DECODERS[name](decoder)
    elif name in OPERATIONS:
        step = decode_operation(decoder, OPERATIONS[name], form)
    else:
        raise Unmodelled
    decoder.finish()
    return step, decoder.used, decoder.filled


def _reachable(listing: Listing, kernel: Kernel) -> list[Kernel]:
    """The kernel, and each function that it names, directly or through other functions and data."""
    pointers = {each.name: each.pointers for each in listing.variables if isinstance(each, LinkedVariable)}
    names = [kernel.name]
    for name in names:
        function = kernel if name == kernel.name else listing.functions.get(name)
        mentions = [text for _, text in pointers.get(name, ())]
        if function:
            mentions += [text for each in function.instructions for text in each.operands if "@" in text]
        for text in mentions:
            if (symbol := re.match(SYMBOL, text)) and symbol[0] not in names:
                names.append(symbol[0])
    return [kernel, *(listing.functions[name] for name in names if name in listing.functions)]
