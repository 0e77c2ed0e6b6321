"""A kernel's instruction mix."""

import functools
import re
from collections import Counter

from kgen.listing.model import Kernel

_STATE_SPACE = re.compile(r"\.(?:global|shared|local|const|param)\b")
_ENCODING = re.compile(r"_e(?:32|64)$")


def instruction_mix(kernel: Kernel) -> Counter[str]:
    """Counts by operation, the commonest first: "fma" and "ld.global" in PTX, "v_fma_f32" on AMD."""
    counts = Counter(_operation(instruction.opcode) for instruction in kernel.instructions)
    return Counter(dict(counts.most_common()))


@functools.cache
def _operation(opcode: str) -> str:
    space = _STATE_SPACE.search(opcode)
    return _ENCODING.sub("", opcode.partition(".")[0] or opcode) + (space[0] if space else "")
