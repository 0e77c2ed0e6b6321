"""The faults that can be planted in one instruction, of PTX or of AMDGPU assembly."""

import re
from dataclasses import replace

_NUMBER = re.compile(r"-?(?:0x[0-9a-fA-F]+|\d+)")
_OFFSET = re.compile(r"(\[.*\+|offset[01]?:)(-?\d+)(\]?)")
_COMPARISON = re.compile(r"(setp\.|[sv]_cmp[kx]?_)([a-z]+)([._].*)")
_HAS_NO_VALUE = re.compile(r"s_(nop|waitcnt|sleep|setprio)")
_ZEROS = {"0f00000000": "0f3F800000", "0d0000000000000000": "0d3FF0000000000000"}
_TOP_OF_FRACTION = {32: 1 << 22, 64: 1 << 51}

_BOUNDARIES = {"lt": "le", "le": "lt", "gt": "ge", "ge": "gt"}
_OPPOSITES = {"lt": "ge", "le": "gt", "eq": "ne", "o": "u", "num": "nan", "nlt": "nge", "nle": "ngt", "ltu": "geu"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()} | {"lg": "eq", "neq": "eq", "neu": "equ"}


def _other_number(text, opcode):
    """An integer is one more. A float has the top bit of its fraction flipped, so 1 becomes 1.5; zero becomes 1."""
    if text in _ZEROS:
        return _ZEROS[text]
    if text == "0" and re.match(r"v_(mov_b32|cndmask|.*_f\d\d)", opcode):
        return "1.0"
    if text[:2] in ("0f", "0d"):
        return f"{text[:2]}{int(text[2:], 16) ^ _TOP_OF_FRACTION[4 * len(text[2:])]:0{len(text[2:])}X}"
    if re.fullmatch(r"-?\d+\.\d+", text):  # AMD has only a few such literals, and 0.5 to 4 are the powers of two.
        return str(float(text) / 2 if abs(float(text)) == 4 else float(text) * 2)
    if not _NUMBER.fullmatch(text):
        return None
    value = int(text, 0)
    if _is_float_bits(value, opcode):
        return hex(value % 2**32 ^ _TOP_OF_FRACTION[32])
    return hex(value + 1) if text.startswith("0x") else str(value + 1)


def _is_float_bits(value, opcode):
    """Compilers move a float's bits as an integer. No integer in these kernels is so far from zero."""
    return bool(re.search(r"[._][bf]32", opcode)) and 2**23 <= value % 2**32 <= 2**32 - 2**23


def constant(instruction):
    """An address's offset moves by 16 bytes, so that it stays aligned."""
    if _HAS_NO_VALUE.match(instruction.opcode):
        return
    for field in ("operands", "modifiers"):
        words = getattr(instruction, field)
        for index, word in enumerate(words):
            if offset := _OFFSET.fullmatch(word):
                other = f"{offset[1]}{int(offset[2]) + 16}{offset[3]}"
            else:
                other = _other_number(word, instruction.opcode)
            if other:
                yield replace(instruction, **{field: (*words[:index], other, *words[index + 1 :])})


def comparison(instruction):
    """It is reversed; and, between integers, `<` and `<=` are confused."""
    if not (match := _COMPARISON.fullmatch(instruction.opcode)):
        return
    head, test, tail = match.groups()
    is_integer = not re.search(r"[._]b?f\d", tail)
    for other in filter(None, [_OPPOSITES.get(test), is_integer and _BOUNDARIES.get(test)]):
        if other == "ne" and head != "setp." and (head[0] == "s" or not is_integer):
            other = "lg"
        yield replace(instruction, opcode=head + other + tail)


def barrier(instruction):
    if instruction.opcode.startswith(("bar.", "barrier.")):
        yield replace(instruction, opcode="nanosleep.u32", operands=("0",))
    elif instruction.opcode == "s_barrier":
        yield replace(instruction, opcode="s_nop", operands=("0",))


def wait(instruction):
    if instruction.opcode.startswith(("mbarrier.try_wait", "mbarrier.test_wait")):
        yield replace(instruction, opcode="mov.pred", operands=(instruction.operands[0], "1"))
    elif re.match(r"(cp\.async|wgmma).*\.wait_", instruction.opcode):
        yield replace(instruction, opcode="nanosleep.u32", operands=("0",))
    elif instruction.opcode == "s_waitcnt":
        yield replace(instruction, opcode="s_nop", operands=("0",), modifiers=())


FAULTS = {fault.__name__: fault for fault in (constant, comparison, barrier, wait)}


def trap(instruction, vendor):
    """To learn whether an instruction is ever reached."""
    if vendor == "nvidia":
        return replace(instruction, opcode="trap", operands=())
    return replace(instruction, opcode="s_trap", operands=("2",), modifiers=())
