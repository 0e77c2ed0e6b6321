"""Where a kernel's variables and functions are, and the windows through which generic addresses see them."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from kgen.emulator.memory import GlobalMemory
from kgen.errors import KgenError, Place
from kgen.listing.model import Kernel, Listing, Variable, align_up
from kgen.listing.ptx import PtxKernel, variables_used
from kgen.listing.ptx_declarations import PtxVariable, lay_out

# Global and constant memory are seen at their own addresses, which are all above these windows.
WINDOW_BITS = 40
WINDOWS = {"shared": 1 << WINDOW_BITS, "local": 2 << WINDOW_BITS, "param": 3 << WINDOW_BITS}
# A `shared::cluster` address has its block's rank plus one from this bit up, or zero for the thread's own.
RANK_SHIFT = 24

FRAME_ALIGNMENT = 256
_FIRST_FUNCTION = 0x1000
_ASYNCHRONOUS = ("mbarrier", "wgmma", "cp.async.bulk")


class Symbol(NamedTuple):
    space: str  # "shared", "param", "local" (from the frame's start), "function" or "global".
    offset: int
    size: int
    variable: Variable | None = None  # For "global", whose address is known only at the launch.


class Symbols:
    """The names that one kernel and its callees can use, other than registers."""

    def __init__(self, listing: Listing, kernel: Kernel) -> None:
        self.listing = listing
        self.kernel = kernel
        module = {variable.name: variable for variable in listing.variables}
        used = variables_used(kernel, listing.functions, module)
        shared = {key: variable for key, variable in used.items() if variable.space == "shared"}
        static = {key: variable for key, variable in shared.items() if variable.size}
        offsets, end = lay_out(static.values())
        dynamic_align = max((variable.align for variable in shared.values() if not variable.size), default=1)
        self.shared_bytes = align_up(end, dynamic_align)
        self._shared = {key: Symbol("shared", self.shared_bytes, 0) for key in shared} | {
            key: Symbol("shared", offset, variable.size)
            for (key, variable), offset in zip(static.items(), offsets, strict=True)
        }
        self.function_at = dict(enumerate(listing.functions, _FIRST_FUNCTION))
        self._module = (
            {name: Symbol("function", address, 0) for address, name in self.function_at.items()}
            | _in_global_memory(listing.variables)
            | self._shared_of("")
        )

    @cached_property
    def has_asynchronous_units(self) -> bool:
        functions = (self.kernel, *self.listing.functions.values())
        return any(each.opcode.startswith(_ASYNCHRONOUS) for one in functions for each in one.instructions)

    def seen_by(self, function: PtxKernel) -> tuple[dict[str, Symbol], int]:
        """Its names, and the size of its frame. The parameters of calls live in frames."""
        formal = [each for each in (*function.parameters, *function.results) if each.name not in function.registers]
        names = self._module | self._shared_of(function.name) | _in_global_memory(function.variables)
        in_frame = [variable for variable in function.variables if variable.space in ("local", "param")]
        if function is self.kernel:
            names |= {each.name: Symbol("param", each.offset, each.size) for each in formal}
        else:
            in_frame += [Variable(each.name, "param", each.size, 16) for each in formal]
        offsets, frame_bytes = lay_out(in_frame)
        for variable, offset in zip(in_frame, offsets, strict=True):
            names[variable.name] = Symbol("local", offset, variable.size)
        return names, frame_bytes

    def address(self, symbol: Symbol, memory: GlobalMemory, within: tuple[Variable, ...] = ()) -> int:
        """A symbol's address in its own space. `within` are the variables whose initial values led here."""
        variable = symbol.variable
        if not isinstance(variable, PtxVariable):
            return symbol.offset
        content = bytearray(variable.content)
        for offset, size, name, addend, _, first_byte in variable.references:
            if name not in self._module or variable in within:
                problem = f"the emulator does not model the address of `{name}` in `{variable.name}`"
                raise KgenError(problem, Place(self.listing.source), "run this kernel with `--device cuda`")
            address = self.address(self._module[name], memory, (*within, variable)) + addend
            content[offset : offset + size] = address.to_bytes(16, "little")[first_byte : first_byte + size]
        return memory.variable(replace(variable, content=bytes(content)))

    def _shared_of(self, owner: str) -> dict[str, Symbol]:
        return {name: symbol for (of, name), symbol in self._shared.items() if of == owner}


def _in_global_memory(variables: tuple[Variable, ...]) -> dict[str, Symbol]:
    return {
        variable.name: Symbol("global", 0, variable.size, variable)
        for variable in variables
        if variable.space in ("global", "const")
    }
