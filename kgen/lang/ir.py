"""A small builder of LLVM IR text. Each line remembers the template line that made it."""

from dataclasses import dataclass, field
from itertools import count

from kgen.errors import Mistake, Place
from kgen.lang.values import Type, Value
from kgen.targets import Target

MAX_INSTRUCTIONS = 200_000


@dataclass
class Phi:
    value: Value
    incoming: list[tuple[str, Value]] = field(default_factory=list)

    def __str__(self) -> str:
        edges = ", ".join(f"[{value.name}, %{block}]" for block, value in self.incoming)
        return f"  {self.value.name} = phi {self.value.type.llvm} {edges}"


@dataclass(frozen=True)
class KernelIR:
    """One kernel and the globals that it declares, ready to join others in a module."""

    name: str
    text: str
    places: tuple[Place, ...]  # One for each line.
    ptx: int  # The oldest PTX version that has its instructions.
    threads: int  # The largest block.


class Builder:
    def __init__(self, name: str, target: Target, place: Place) -> None:
        self.name = name
        self.target = target
        self.place = place
        self.ptx = target.ptx
        self.shared_bytes = 0
        self.block: str | None = "entry"  # None after a jump, where no code can be reached.
        self._numbers = count()
        self._globals: list[tuple[str, Place]] = []
        self._stack_slots: list[tuple[str, Place]] = []
        self._body: list[tuple[str | Phi, Place]] = []

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        if len(self._body) > MAX_INSTRUCTIONS:
            raise Mistake(f"the kernel has grown past {MAX_INSTRUCTIONS:,} instructions", "unroll less")
        self._body.append((f"  {instruction}", self.place))

    def compute(self, type: Type, instruction: str) -> Value:
        value = Value(type, self.fresh("%v"))
        self.do(f"{value.name} = {instruction}")
        return value

    def call(self, type: Type, function: str, *arguments: Value) -> Value:
        """LLVM declares an intrinsic on first use, and rejects a name that is not one."""
        return self.compute(type, f"call {type.llvm} @{function}({', '.join(a.typed for a in arguments)})")

    def phi(self, type: Type) -> Phi:
        phi = Phi(Value(type, self.fresh("%v")))
        self._body.append((phi, self.place))
        return phi

    def declare(self, kind: str, definition: str, linkage: str = "internal") -> str:
        symbol = f"@{self.name}_{kind}{len(self._globals)}"
        self._globals.append((f"{symbol} = {linkage} {definition}", self.place))
        return symbol

    def stack_slot(self, definition: str) -> str:
        name = self.fresh("%v")
        self._stack_slots.append((f"  {name} = alloca {definition}", self.place))
        return name

    def mentions(self, text: str) -> bool:
        return any(isinstance(line, str) and text in line for line, _ in self._body)

    def start(self, block: str) -> None:
        self._body.append((f"{block}:", self.place))
        self.block = block

    def jump(self, block: str) -> str:
        """End the current block, and return its name."""
        return self._leave(f"br label %{block}")

    def branch(self, condition: Value, then: str, otherwise: str) -> str:
        return self._leave(f"br {condition.typed}, label %{then}, label %{otherwise}")

    def _leave(self, instruction: str) -> str:
        assert self.block is not None
        self.do(instruction)
        left, self.block = self.block, None
        return left

    def finish(self, header: str, place: Place, threads: int) -> KernelIR:
        lines = [
            *self._globals,
            (header + " {", place),
            ("entry:", place),
            *self._stack_slots,
            *self._body,
            *([("  ret void", place)] if self.block else []),
            ("}", place),
        ]
        text, places = "\n".join([str(line) for line, _ in lines]), tuple([at for _, at in lines])
        return KernelIR(self.name, text, places, self.ptx, threads)
