"""Operands that a linker would fill in, and the addresses of what they name.

Every instruction counts as 8 bytes. That is the true size of those that hold a relocation, and no program
can tell the size of the others.
"""

import re
from collections.abc import Callable, Mapping

from kgen.emulator.amdgpu.chips import Unmodelled
from kgen.emulator.memory import GlobalMemory
from kgen.listing.amdgpu_data import LinkedVariable
from kgen.listing.amdgpu_expression import SYMBOL, evaluate
from kgen.listing.model import Listing, Variable

CODE = 1 << 41
INSTRUCTION_BYTES = 8

_RELOCATION = re.compile(rf"({SYMBOL})@(rel32|gotpcrel32|abs32)@(lo|hi)([-+]\d+)?")
_TABLE_ENTRY = "@got"


def is_symbolic(operand: str) -> bool:
    return "@" in operand or ".L" in operand


def symbolic_value(operand: str, address: int, address_of: Callable[[str], int]) -> int:
    """The value of an operand of the instruction at `address`."""
    if not (relocation := _RELOCATION.fullmatch(operand)):
        return _evaluate(operand, address_of)
    name, kind, half, addend = relocation.groups()
    value = address_of(name + _TABLE_ENTRY if kind == "gotpcrel32" else name) + int(addend or 0)
    if kind != "abs32":
        value -= address + 4  # The literal follows the instruction's first word.
    return value >> 32 if half == "hi" else value


def _evaluate(expression: str, address_of: Callable[[str], int]) -> int:
    try:
        return evaluate(expression, address_of)
    except ValueError:
        raise Unmodelled(f"the expression `{expression}`") from None


class Symbols:
    def __init__(self, listing: Listing, labels: Mapping[str, int], memory: GlobalMemory) -> None:
        self._variables = {each.name: each for each in listing.variables if each.space != "shared"}
        self._labels = labels
        self._memory = memory
        self._linking: set[str] = set()

    def address_of(self, name: str) -> int:
        if name in self._labels:
            return CODE + INSTRUCTION_BYTES * self._labels[name]
        if name.endswith(_TABLE_ENTRY):
            content = self.address_of(name.removesuffix(_TABLE_ENTRY)).to_bytes(8, "little")
            return self._memory.variable(Variable(name, "const", 8, 8, content))
        if name not in self._variables:
            raise Unmodelled(f"the external symbol `{name}`")
        variable = self._variables[name]
        return self._memory.variable(self._linked(variable) if isinstance(variable, LinkedVariable) else variable)

    def _linked(self, variable: LinkedVariable) -> Variable:
        if variable.name in self._linking:
            raise Unmodelled(f"the variable `{variable.name}`, which holds its own address,")
        self._linking.add(variable.name)
        content = bytearray(variable.content)
        for offset, expression in variable.pointers:
            content[offset : offset + 8] = (_evaluate(expression, self.address_of) % 2**64).to_bytes(8, "little")
        self._linking.remove(variable.name)
        return Variable(variable.name, variable.space, variable.size, variable.align, bytes(content))
