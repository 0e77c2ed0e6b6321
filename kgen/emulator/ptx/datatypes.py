"""PTX's types, as NumPy holds them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.emulator import floats
from kgen.emulator.storage import Array

UNSIGNED_OF_SIZE = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
BYTE = UNSIGNED_OF_SIZE[1]


@dataclass(frozen=True, eq=False)
class Type:
    """Values of a packed type, such as `f16x2`, have the shape (threads, lanes), low lane first."""

    name: str
    dtype: np.dtype[Any]
    lanes: int = 1

    @property
    def size(self) -> int:
        return self.dtype.itemsize * self.lanes

    @property
    def bits(self) -> int:
        return 8 * self.size

    @property
    def is_signed(self) -> bool:
        return self.dtype.kind == "i"

    @property
    def is_float(self) -> bool:
        return self.dtype.kind not in "iub"

    @property
    def raw(self) -> "Type":
        """The untyped bits."""
        return TYPES[f"b{self.bits}"]

    @property
    def doubled(self) -> "Type":
        return TYPES[f"{self.name[0]}{2 * self.bits}"]


_SCALARS: dict[str, np.dtype[Any]] = (
    {f"{kind}{8 * size}": np.dtype(f"{code}{size}") for kind, code in ("bu", "uu", "si") for size in UNSIGNED_OF_SIZE}
    | {"pred": np.dtype(bool), "f16": floats.F16, "bf16": floats.BF16}
    | {"f32": floats.F32, "tf32": floats.F32, "f64": floats.F64, "e4m3": floats.E4M3, "e5m2": floats.E5M2}
)
_PACKED = ("u16", "s16", "f16", "bf16", "f32", "e4m3", "e5m2")
TYPES = {name: Type(name, dtype) for name, dtype in _SCALARS.items()} | {
    f"{name}x2": Type(f"{name}x2", _SCALARS[name], 2) for name in _PACKED
}
PRED, U32, S32, U64, F32, F64 = (TYPES[name] for name in ("pred", "u32", "s32", "u64", "f32", "f64"))

# Sets of types, as the instruction table names them.
BITS = "b16 b32 b64"
SIGNED = "s16 s32 s64"
INTEGERS = f"u16 u32 u64 {SIGNED}"
BYTES = "b8 u8 s8"
HALVES = "f16 f16x2 bf16 bf16x2"
FLOATS = f"f32 f64 {HALVES}"


def as_bits(values: Array) -> Array:
    return values.view(UNSIGNED_OF_SIZE[values.itemsize])


def canonical_nan(values: Array) -> Array:
    """Below f64, every NaN that the hardware computes has all bits set but the sign."""
    is_nan = values != values
    if not np.count_nonzero(is_nan) or values.itemsize == 8:
        return values
    return np.where(is_nan, (1 << 8 * values.itemsize - 1) - 1, as_bits(values)).view(values.dtype)
