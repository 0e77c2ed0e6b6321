"""What a host program must know to launch a kernel: its name, and where each argument goes."""

from itertools import zip_longest

from kgen.diff.facts import Change
from kgen.listing.model import Kernel, Parameter

# Compilers spell one parameter in many ways. Untyped bits (`.b32`) and AMD's `by_value` are not here,
# because they agree with anything of their size. PTX has no type for pointers: they are `.u64` or `.b64`.
_MEANINGS = {
    **{f"{sign}{bits}": "integer" for sign in "us" for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("f16", "f32", "f64"), "float"),
    "global_buffer": "integer",
    "dynamic_shared_pointer": "shared memory",
}


def interface_changes(a: Kernel, b: Kernel) -> list[Change]:
    """Empty if a program that launches `a` can pass the same bytes to `b`. Parameters' names do not count."""
    found = [] if a.name == b.name else [Change("entry", a.name, b.name)]
    for position, (old, new) in enumerate(zip_longest(a.parameters, b.parameters), 1):
        if not (old and new and _agree(old, new)):
            found.append(Change(f"parameter {position}", _describe(old), _describe(new)))
    return found


def _agree(a: Parameter, b: Parameter) -> bool:
    if (a.size, a.offset) != (b.size, b.offset) or {a.type, b.type} == {"by_value", "global_buffer"}:
        return False
    return len({_MEANINGS[each.type] for each in (a, b) if each.type in _MEANINGS}) < 2


def _describe(parameter: Parameter | None) -> str | None:
    return f"{parameter.type} ({parameter.size} bytes at {parameter.offset})" if parameter else None
