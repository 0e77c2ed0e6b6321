"""How closely gfx938's own instructions follow and precede those that they share a register with, along every path.

A distance counts the wait states between two instructions: one for each instruction, and n + 1 for `s_nop n`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from kgen.listing.model import Instruction, Label

REACH = 8  # Instructions that are this far apart are taken not to matter to each other.

# The first pattern that fits an opcode gives its kind.
_KINDS = {
    "mmac": r"v_mmac_",
    "tile load": r"matrix_load_",
    "tile read": r"ds_read_(?:matrix_|m\d+x)",
    "narrowing": r"v_cvt_pk_(?:fp8|bf16)_f32",
    "transcendental": r"v_(?:exp|log|rcp|rsq|sqrt|sin|cos)_",
    "VALU": r"v_",
    "memory": r"ds_|global_|flat_|scratch_|buffer_|s_load_",
    "SALU": r"",
}
_VENDOR_KINDS = ("mmac", "tile load", "tile read", "narrowing")
_WRITES_NOTHING = re.compile(r"\w*_(?:store|write(?!lane))|s_(?:cmp|bitcmp|c?branch|setpc|setreg)|matrix_load")
_WRITES_TWO = re.compile(r"v_(?:\w+_co_u32|mad_[iu]64|div_scale|swap)")
_READS_RESULT = re.compile(r"v_(?:f?mac|dot\dc|writelane|swap)|s_(?:addk|mulk|bitset|cmov)|\w*_(?:d16|dpp|sdwa)")
_WRITES_EXEC = re.compile(r"v_cmpx|s_\w+_saveexec")
_REGISTER = re.compile(r"\b([vs])(?:(\d+)|\[([\d:]+)\])|\b(vcc|exec|m0)")
_ENDS_PATH = ("s_branch", "s_endpgm", "s_setpc_b64")


class Hazard(NamedTuple):
    first: str  # A kind of instruction.
    relation: str  # "read after write", "write after read" or "write after write".
    second: str
    file: str  # Of the register that they share: "v", "s", "exec" or "m0".

    def __str__(self) -> str:
        later, earlier = self.relation.split(" after ")
        return f"{self.second} {later} of {self.file} after {self.first} {earlier}"


class Dependence(NamedTuple):
    hazard: Hazard
    distance: int
    first: Instruction


class _Effects(NamedTuple):
    kind: str
    reads: frozenset[tuple[str, int]]
    writes: frozenset[tuple[str, int]]


def _registers(operands: Sequence[str]) -> frozenset[tuple[str, int]]:
    found: list[tuple[str, int]] = []
    for file, single, several, named in _REGISTER.findall(" ".join(operands)):
        if named:
            found.append(("s", -1) if named == "vcc" else (named, 0))
            continue
        numbers = [int(number) for number in (single or several).split(":")]
        found += [(file, n) for n in (range(numbers[0], numbers[1] + 1) if len(numbers) == 2 else numbers)]
    return frozenset(found)


@lru_cache(maxsize=1 << 14)
def _effects(instruction: Instruction) -> _Effects:
    opcode, operands = instruction.opcode, instruction.operands
    kind = next(kind for kind, pattern in _KINDS.items() if re.match(pattern, opcode))
    into_lds = opcode.startswith("buffer_") and "lds" in instruction.modifiers
    results = 0 if into_lds or _WRITES_NOTHING.match(opcode) else 2 if _WRITES_TWO.match(opcode) else 1
    read = [*operands[0 if _READS_RESULT.match(opcode) else results :]]
    read += ["m0"] * into_lds + ["exec"] * (not opcode.startswith("s_"))
    written = [*operands[:results], *["exec"] * bool(_WRITES_EXEC.match(opcode))]
    return _Effects(kind, _registers(read), _registers(written))


def _hazard(first: str, relation: str, second: str, file: str) -> Hazard | None:
    """Between two of gfx906's instructions, LLVM sees to all but one: the vendor also pads before a transcendental."""
    if first in _VENDOR_KINDS or second in _VENDOR_KINDS:
        first, second = ("VALU" if kind == "transcendental" else kind for kind in (first, second))
        return Hazard(first, relation, second, file)
    if (relation, second, file) == ("read after write", "transcendental", "v"):
        return Hazard("VALU", relation, second, file)
    return None


def _wait_states(instruction: Instruction) -> int:
    return int(instruction.operands[0], 0) + 1 if instruction.opcode == "s_nop" else 1


class Flow:
    """A kernel's instructions, with those that may run just before each."""

    def __init__(self, body: Sequence[Instruction | Label]) -> None:
        self.instructions: list[Instruction] = []
        places = {}
        for statement in body:
            if isinstance(statement, Label):
                places[statement.name] = len(self.instructions)
            else:
                self.instructions.append(statement)
        self.padding = [0] * len(self.instructions)  # Wait states that a caller means to put before each.
        self._before: defaultdict[int, list[int]] = defaultdict(list)
        for at, instruction in enumerate(self.instructions):
            if instruction.opcode.startswith(("s_branch", "s_cbranch")):
                self._before[places[instruction.operands[-1]]].append(at)
            if instruction.opcode not in _ENDS_PATH:
                self._before[at + 1].append(at)

    def dependences(self, at: int) -> Iterator[Dependence]:
        """What instruction `at` depends on, within `REACH`. A register that is written hides all before."""
        second = _effects(self.instructions[at])
        paths = [(at, self.padding[at], second.reads, second.writes)]
        while paths:
            place, distance, reads, writes = paths.pop()
            for earlier in self._before[place] if distance < REACH else ():
                instruction = self.instructions[earlier]
                first = _effects(instruction)
                shared = {"write after read": first.reads & writes}
                if first.kind not in ("memory", "tile read"):  # It is `s_waitcnt` that covers what they write.
                    shared |= {"read after write": first.writes & reads, "write after write": first.writes & writes}
                for relation, registers in shared.items():
                    for file in {file for file, _ in registers}:
                        if hazard := _hazard(first.kind, relation, second.kind, file):
                            yield Dependence(hazard, distance, instruction)
                further = distance + _wait_states(instruction) + self.padding[earlier]
                paths.append((earlier, further, reads - first.writes, writes - first.writes))
