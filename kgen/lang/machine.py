"""The two ways down to the machine: LLVM's intrinsics, and inline assembly."""

import re
import string
from dataclasses import dataclass, field
from typing import Any

from kgen.errors import Mistake
from kgen.lang.builtins import builtin, count_of, name_of
from kgen.lang.convert import as_value, unify
from kgen.lang.ir import Builder
from kgen.lang.memory import element_at, load, store
from kgen.lang.values import Number, Pointer, Type, Value, describe, expect

_VENDOR_PREFIXES = {"llvm.nvvm.": "nvidia", "llvm.amdgcn.": "amd"}
_PTX_CONSTRAINTS = {
    1: "b",
    16: "h",
    32: "r",
    64: "l",
    128: "q",
}  # By bits; PTX's registers have no other type.


def _intrinsic_name(code: Builder, name: Any) -> str:
    if not name_of(name).startswith("llvm."):
        raise Mistake(f"`{name}` is not an intrinsic", "their names start with `llvm.`")
    for prefix, vendor in _VENDOR_PREFIXES.items():
        if name.startswith(prefix) and vendor != code.target.vendor:
            raise Mistake(f"{code.target.name} does not have `{name}`", "it is the other vendor's intrinsic")
    return str(name)


@builtin
def intrinsic(code: Builder, name: Any, result: Any, *arguments: Any) -> Value | None:
    """Call an LLVM intrinsic that returns the type `result`, or `None`. Its name needs no type suffix."""
    function, values = _intrinsic_name(code, name), [as_value(argument) for argument in arguments]
    if result is not None:
        return code.call(expect(result, Number | Pointer, "a type or `None`"), function, *values)
    code.do(f"call void @{function}({', '.join(value.typed for value in values)})")
    return None


@builtin
def lanewise_intrinsic(code: Builder, name: Any, first: Any, *others: Any) -> Value:
    """Call an intrinsic whose operands and result share one type, such as `llvm.sqrt`, on scalars or vectors."""
    values = unify(code, first, *others)
    return code.call(values[0].type, _intrinsic_name(code, name), *values)


@builtin
def needs_ptx(code: Builder, version: Any) -> None:
    """Declare that this code needs a PTX version, times ten. LLVM cannot tell from inline assembly."""
    code.ptx = max(code.ptx, count_of(version))


@dataclass(frozen=True)
class Operand:
    content: Any  # Types for an output; otherwise values.
    reads: bool
    writes: bool
    constraint: str | None


def _operand(content: Any, constraint: Any, *, reads: bool, writes: bool) -> Operand:
    return Operand(content, reads, writes, expect(constraint, str | None, "a constraint in quotes"))


@builtin
def out(code: Builder, type: Any, constraint: Any = None) -> Operand:
    """An output of `asm`: a type, or a tuple of types. `constraint` is LLVM's, such as "&{v[8:15]}"."""
    return _operand(type, constraint, reads=False, writes=True)


@builtin
def inout(code: Builder, value: Any, constraint: Any = None) -> Operand:
    """An operand that `asm` reads and writes. A register array changes in place; other values are returned."""
    return _operand(value, constraint, reads=True, writes=True)


@builtin
def pin(code: Builder, value: Any, constraint: Any) -> Operand:
    """An input of `asm` with its own constraint, such as "s" or "{m0}"."""
    return _operand(value, constraint, reads=True, writes=False)


@builtin
def asm(code: Builder, text: Any, /, pure: Any = False, **operands: Any) -> Any:
    """Inline assembly, with `$name` for each operand and `$uid` to make labels unique. Returns its outputs.

    A tuple or a register array stands for its registers, with commas between; an integer or a string is
    written as it is. Unless `pure`, it stays in order with memory accesses and other assembly.
    """
    instructions = re.split(r"[;\n]", expect(text, str, "assembly in quotes"))
    call = _AsmCall(code, writes_early=sum(bool(line.strip()) for line in instructions) > 1)
    spelling = {"uid": "${:uid}"}
    given = {name: _as_operand(operand) for name, operand in operands.items()}
    # LLVM numbers all outputs before all inputs.
    for name, operand in sorted(given.items(), key=lambda item: not item[1].writes):
        spelling[name] = call.add(operand)
    try:
        body = string.Template(text).substitute(spelling)
    except (KeyError, ValueError) as error:
        raise Mistake(f"the assembly has a `$` that names no operand: {error}") from error

    results = iter(call.emit(body, pure=bool(pure)))
    returned: list[Any] = []
    for operand in given.values():
        if not operand.writes:
            continue
        if _is_register_array(operand.content):
            for index in range(operand.content.type.length):
                store(code, element_at(code, operand.content, index), next(results))
        elif isinstance(operand.content, tuple):
            returned.append(tuple(next(results) for _ in operand.content))
        else:
            returned.append(next(results))
    return returned[0] if len(returned) == 1 else tuple(returned)


def _as_operand(operand: Any) -> Operand:
    return operand if isinstance(operand, Operand) else Operand(operand, True, False, None)


def _is_register_array(value: Any) -> bool:
    return isinstance(value, Value) and isinstance(value.type, Pointer) and value.type.is_register_array


@dataclass
class _AsmCall:
    code: Builder
    writes_early: bool  # An output may be written before the last input is read, so they may share no register.
    outputs: list[tuple[str, Type]] = field(default_factory=list)
    inputs: list[tuple[str, Value]] = field(default_factory=list)
    tied: list[tuple[str, Value]] = field(default_factory=list)

    def add(self, operand: Operand) -> str:
        """Take on an operand, and return how the text refers to it."""
        content = operand.content
        if isinstance(content, int | str) and not operand.writes and operand.constraint is None:
            return str(content).replace("$", "$$")
        if _is_register_array(content):
            content = tuple(load(self.code, element_at(self.code, content, i)) for i in range(content.type.length))
        members = content if isinstance(content, tuple) else (content,)
        return ", ".join(f"${self._add_register(operand, member)}" for member in members)

    def _add_register(self, operand: Operand, member: Any) -> int:
        number = len(self.outputs) + len(self.inputs)
        type = as_value(member).type if operand.reads else expect(member, Number | Pointer, "a type")
        constraint = operand.constraint or self._constraint(type)
        if not operand.writes:
            self.inputs.append((constraint, as_value(member)))
            return number
        self.outputs.append((f"={'&' * (self.writes_early and '&' not in constraint)}{constraint}", type))
        if operand.reads:
            self.tied.append((str(number), as_value(member)))
        return number

    def _constraint(self, type: Type) -> str:
        if self.code.target.vendor == "amd":
            return "v"
        bits = 64 if isinstance(type, Pointer) else type.bits * type.width
        if bits not in _PTX_CONSTRAINTS or (isinstance(type, Number) and type.width > 1 and bits != 32):
            raise Mistake(f"no PTX register holds {describe(type)}", "pass its lanes as a tuple")
        return _PTX_CONSTRAINTS[bits]

    def emit(self, body: str, pure: bool) -> list[Value]:
        arguments = [*self.inputs, *self.tied]
        constraints = [constraint for constraint, _ in (*self.outputs, *arguments)] + ([] if pure else ["~{memory}"])
        types = [type.llvm for _, type in self.outputs]
        result = "void" if not types else types[0] if len(types) == 1 else f"{{{', '.join(types)}}}"
        call = (
            f"call {result} asm {'' if pure else 'sideeffect '}{_quote(body)}, {_quote(','.join(constraints))}"
            f"({', '.join(value.typed for _, value in arguments)}) "
            f"nounwind {'willreturn memory(none)' if pure else 'convergent'}"
        )
        if len(types) == 1:
            return [self.code.compute(self.outputs[0][1], call)]
        together = self.code.fresh("%v")
        self.code.do(f"{together} = {call}" if types else call)
        return [
            self.code.compute(type, f"extractvalue {result} {together}, {index}")
            for index, (_, type) in enumerate(self.outputs)
        ]


def _quote(text: str) -> str:
    plain = range(ord(" "), ord("~") + 1)
    return '"' + "".join(chr(b) if b in plain and b not in b'"\\' else f"\\{b:02X}" for b in text.encode()) + '"'
