"""Loads, stores, and the arrays that a kernel declares."""

from dataclasses import replace
from typing import Any

from kgen.errors import Mistake
from kgen.lang.builtins import builtin, count_of, name_of, one_of, type_of
from kgen.lang.convert import as_value, constant, convert, unify
from kgen.lang.ir import Builder
from kgen.lang.operators import offset
from kgen.lang.values import ADDRESS_SPACES, Number, Pointer, Value, expect, is_literal

WIDEST_ACCESS = 16
MAX_STATIC_SHARED_BYTES = {"nvidia": 48 * 1024, "amd": 64 * 1024}
_STACK_SPACE = {"nvidia": 0, "amd": 5}


def element_at(code: Builder, array: Value, index: Any) -> Value:
    length = array.pointer.length
    if length is not None and isinstance(index, int) and not 0 <= index < length:
        raise Mistake(f"index {index} is outside an array of {length}")
    return offset(code, array, index)


def _alignment(type: Number) -> int:
    return min(type.size & -type.size, WIDEST_ACCESS)


@builtin
def load(code: Builder, address: Any, width: Any = 1) -> Value:
    """`width` neighbouring elements in one access. The address must be aligned to their size, up to 16 bytes."""
    pointer = as_value(address)
    element = pointer.pointer.element
    type = element.times(element.width * count_of(width))
    return code.compute(type, f"load {type.llvm}, {pointer.typed}, align {_alignment(type)}")


@builtin
def store(code: Builder, address: Any, value: Any) -> None:
    """Write a scalar or a vector in one access, aligned as for `load`. `p[i] = value` does the same."""
    pointer = as_value(address)
    element = pointer.pointer.element
    if pointer.pointer.read_only:
        raise Mistake(f"cannot write through {pointer.type}", "declare it `Ptr[...]`")
    stored = constant(value, element) if is_literal(value) else as_value(value)
    if stored.number.name != element.name:
        raise Mistake(f"cannot store {stored.type} through {pointer.type}", f"convert it: `{element.name}(...)`")
    code.do(f"store {stored.typed}, {pointer.typed}, align {_alignment(stored.number)}")


@builtin
def shared(code: Builder, type: Any, length: Any, align: Any = WIDEST_ACCESS) -> Value:
    """A new array in the block's shared memory. Each call that is inlined or unrolled makes its own."""
    element, space = type_of(type), ADDRESS_SPACES["shared"]
    code.shared_bytes += element.size * count_of(length)
    if code.shared_bytes > (limit := MAX_STATIC_SHARED_BYTES[code.target.vendor]):
        raise Mistake(f"{code.shared_bytes:,} bytes of shared arrays exceed {code.target.name}'s {limit:,}")
    definition = f"addrspace({space}) global [{length} x {element.llvm}] poison, align {count_of(align)}"
    return Value(Pointer(element, space, length=length), code.declare("shared", definition))


@builtin
def dynamic_shared(code: Builder, type: Any, align: Any = WIDEST_ACCESS) -> Value:
    """The start of the shared memory that the launch asks for. Every call gives the same address."""
    space = ADDRESS_SPACES["shared"]
    definition = f"addrspace({space}) global [0 x i8], align {count_of(align)}"
    return Value(Pointer(type_of(type), space), code.declare("dynamic", definition, linkage="external"))


@builtin
def registers(code: Builder, type: Any, length: Any) -> Value:
    """A new array of the thread's own. It stays in registers if every index is known at compile time."""
    element, space = type_of(type), _STACK_SPACE[code.target.vendor]
    slot = code.stack_slot(f"[{count_of(length)} x {element.llvm}], align {WIDEST_ACCESS}, addrspace({space})")
    return Value(Pointer(element, space, length=length), slot)


@builtin
def table(code: Builder, type: Any, values: Any) -> Value:
    """A read-only array of the given literals, for indexing at run time."""
    element, space = type_of(type), ADDRESS_SPACES["constant"]
    literals = [expect(value, int | float, "a literal") for value in expect(values, tuple, "a tuple")]
    content = ", ".join(constant(literal, element).typed for literal in literals)
    definition = f"addrspace({space}) constant [{len(literals)} x {element.llvm}] [{content}]"
    return Value(Pointer(element, space, read_only=True, length=len(literals)), code.declare("table", definition))


@builtin
def view(code: Builder, address: Any, type: Any) -> Value:
    """The same address as a pointer to another type."""
    pointer = as_value(address)
    return Value(replace(pointer.pointer, element=type_of(type), length=None), pointer.name)


@builtin
def pointer_(code: Builder, address: Any, type: Any) -> Value:
    """The pointer, of a type such as `Ptr[f32]`, that a u64 holds."""
    made = expect(type, Pointer, "a type such as `Ptr[f32]`")
    return code.compute(made, f"inttoptr {as_value(address).typed} to {made.llvm}")


@builtin
def atomic(code: Builder, operation: Any, address: Any, value: Any, scope: Any) -> Value:
    """LLVM's relaxed `atomicrmw`, such as "add" or "fadd", in one of its scopes. Returns the old value."""
    pointer = as_value(address)
    operand, _ = unify(code, value, convert(code, 0, pointer.pointer.element))
    access = f'{name_of(operation)} {pointer.typed}, {operand.typed} syncscope("{name_of(scope)}")'
    return code.compute(operand.type, f"atomicrmw {access} monotonic")


@builtin
def fence(code: Builder, order: Any, scope: Any) -> None:
    """LLVM's `fence`: "acquire", "release", "acq_rel" or "seq_cst", in one of its scopes."""
    ordering = one_of(order, ("acquire", "release", "acq_rel", "seq_cst"))
    code.do(f'fence syncscope("{name_of(scope)}") {ordering}')
