"""What differs from chip to chip, and the floating-point mode that a wave runs in."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.emulator.floats import E4M3, E4M3_FNUZ, E5M2, E5M2_FNUZ, F32, Rounding

Type = np.dtype[Any]


class Unmodelled(Exception):
    """The instruction asks for something that the emulator lacks. Whoever catches it adds the line."""


@dataclass(frozen=True, eq=False)
class Chip:
    name: str
    lds_bytes: int = 64 * 1024
    packed_ids: bool = True  # v0 holds all three work-item ids, ten bits each.
    fp8: tuple[Type, Type] | None = None  # What the instructions call fp8 and bf8.
    atomics_flush: bool = False  # A global f32 atomic add flushes subnormals, whatever the mode.
    matrix_flushes: bool = False  # Matrix instructions on f16 and bf16 flush subnormals, whatever the mode.
    d16_keeps_half: bool = False  # With ECC on, a 16-bit load zeroes the other half of its register.


CHIPS = {
    chip.name: chip
    for chip in (
        Chip("gfx906", packed_ids=False, d16_keeps_half=True),
        Chip("gfx938", packed_ids=False, fp8=(E4M3, E5M2)),
        Chip("gfx90a", atomics_flush=True, matrix_flushes=True),
        Chip("gfx942", fp8=(E4M3_FNUZ, E5M2_FNUZ)),
        Chip("gfx950", lds_bytes=160 * 1024, fp8=(E4M3, E5M2)),
    )
}

# The descriptor's directive for each field of the MODE register: its first bit and its default.
_MODE_FIELDS = {
    "float_round_mode_32": (0, 0),
    "float_round_mode_16_64": (2, 0),
    "float_denorm_mode_32": (4, 0),
    "float_denorm_mode_16_64": (6, 3),
    "dx10_clamp": (8, 1),
    "ieee_mode": (9, 1),
    "fp16_overflow": (23, 0),
}
MODELLED_MODE_BITS = 0x3FF | 1 << 23
_ROUNDINGS: tuple[Rounding, ...] = ("rn", "rp", "rm", "rz")


class Mode(int):
    """The MODE register."""

    @classmethod
    def described(cls, directives: Mapping[str, str]) -> "Mode":
        fields = _MODE_FIELDS.items()
        return cls(sum(int(directives.get(f".amdhsa_{name}", usual)) << bit for name, (bit, usual) in fields))

    def rounding(self, dtype: Type) -> Rounding:
        return _ROUNDINGS[self >> (0 if dtype == F32 else 2) & 3]

    def flushes_inputs(self, dtype: Type) -> bool:
        return not self >> (4 if dtype == F32 else 6) & 1

    def flushes_results(self, dtype: Type) -> bool:
        return not self >> (5 if dtype == F32 else 7) & 1

    @property
    def clamps_nan(self) -> bool:
        return bool(self >> 8 & 1)

    @property
    def ieee(self) -> bool:
        return bool(self >> 9 & 1)

    @property
    def saturates_narrow(self) -> bool:
        """An f16 or fp8 result that overflows becomes the largest finite value."""
        return bool(self >> 23 & 1)
