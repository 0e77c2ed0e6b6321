"""The instructions, by family. Importing a family enters it in `decoder.INSTRUCTIONS`."""

from kgen.emulator.ptx.instructions import (
    atomics,
    barriers,
    bitwise,
    comparison,
    control,
    conversion,
    copies,
    floating,
    integer,
    matrix,
    mbarrier,
    movement,
    overlap,
    warp,
    warpgroup,
)
from kgen.emulator.ptx.instructions.control import bytes_target
from kgen.emulator.ptx.instructions.integer import CARRY

__all__ = [
    "CARRY",
    "atomics",
    "barriers",
    "bitwise",
    "bytes_target",
    "comparison",
    "control",
    "conversion",
    "copies",
    "floating",
    "integer",
    "matrix",
    "mbarrier",
    "movement",
    "overlap",
    "warp",
    "warpgroup",
]
