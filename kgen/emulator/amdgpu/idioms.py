"""Sound code that LLVM writes, which the sanitizers would otherwise take for faults."""

import re
from collections.abc import Sequence
from itertools import pairwise

from kgen.listing.model import Instruction

_SIGNS_OF_NARROW_DATA = {1: re.compile(r"byte|BYTE|[uibpf]8|v_perm_"), 2: re.compile(r"short|WORD_|[uibf]16")}
_WHOLE_READS = {"ds_read_b32", "ds_read_b64", "flat_load_dword", "flat_load_dwordx2"}


def least_alignment(instructions: Sequence[Instruction]) -> int:
    """The size of the narrowest element that the code works on, up to a word.

    LLVM merges neighbouring narrow elements into one unaligned access, and the hardware allows that.
    """
    words = " ".join({word for each in instructions for word in (each.opcode, *each.modifiers)})
    return next((size for size, sign in _SIGNS_OF_NARROW_DATA.items() if sign.search(words)), 4)


def atomic_reads(instructions: Sequence[Instruction]) -> frozenset[int]:
    """The lines of reads that start a compare-and-swap loop. They look plain, but belong to the atomic."""
    accesses = [each for each in instructions if each.opcode.startswith(("ds_", "flat_"))]
    return frozenset(
        read.line
        for read, following in pairwise(accesses)
        if read.opcode in _WHOLE_READS and "_cmps" in following.opcode
    )
