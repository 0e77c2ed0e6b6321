"""How a `packed_gemm` kernel's weights are stored, and helpers to pack and unpack them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kgen.errors import ArgumentError

BITS = (1, 2, 4)
MAX_PLANES = 4
MAX_GROUP = 1 << 20
SCALINGS = ("plane", "row", "group")


@dataclass(frozen=True)
class Packing:
    """A spec's `packing` table. A weight is the sum over the planes of a scale times the value of a code."""

    bits: int
    values: Sequence[float]  # Of each code.
    planes: int = 1
    scales: str = "plane"  # What has a scale of its own: a plane, a row of a plane, or a group in such a row.
    group: int = 0  # Columns.

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", tuple(map(float, self.values)))
        if self.bits not in BITS:
            raise ArgumentError(f"`bits` is {self.bits}", remedy="a code has 1, 2 or 4 bits")
        if len(self.values) != 1 << self.bits:
            raise ArgumentError(
                f"`values` has {len(self.values)} numbers", remedy=f"give all {1 << self.bits} codes one"
            )
        if not all(math.isfinite(value) and abs(value) <= 2**15 for value in self.values):
            raise ArgumentError("`values` must lie within ±32768", remedy="put large factors in the scales")
        if not 1 <= self.planes <= MAX_PLANES:
            raise ArgumentError(f"`planes` is {self.planes}", remedy=f"there may be 1 to {MAX_PLANES}")
        if self.scales not in SCALINGS:
            raise ArgumentError(f"`scales` is {self.scales!r}", remedy='write "plane", "row" or "group"')
        if (self.scales == "group") != bool(self.group):
            raise ArgumentError('`group` goes with `scales = "group"`', remedy="give both, or neither")
        if not 0 <= self.group <= MAX_GROUP or self.group % self.codes_per_byte:
            remedy = f"make it a multiple of {self.codes_per_byte}, up to {MAX_GROUP}, so that it holds whole bytes"
            raise ArgumentError(f"`group` is {self.group}", remedy=remedy)

    @property
    def codes_per_byte(self) -> int:
        return 8 // self.bits

    @property
    def _shifts(self) -> NDArray[np.uint8]:
        """A byte's first code is in its lowest bits."""
        return np.arange(0, 8, self.bits, dtype=np.uint8)

    def pack(self, values: ArrayLike) -> NDArray[np.uint8]:
        """The bytes for an array [..., k] of the codes' values. Of two codes with one value, it takes the first."""
        wanted = np.atleast_1d(np.asarray(values, np.float32))
        *outer, k = wanted.shape
        if k % (multiple := self.group or self.codes_per_byte):
            raise ArgumentError(f"there are {k} columns; expected a multiple of {multiple}", remedy="pad them")
        codes = np.full(wanted.shape, 0xFF, np.uint8)
        for code, value in reversed(list(enumerate(self.values))):
            codes[wanted == np.float32(value)] = code
        if (strays := wanted[codes == 0xFF]).size:
            raise ArgumentError(f"no code has the value {strays[0]}", remedy=f"use only {sorted(set(self.values))}")
        in_bytes = codes.reshape(*outer, k // self.codes_per_byte, self.codes_per_byte) << self._shifts
        return np.asarray(np.bitwise_or.reduce(in_bytes, axis=-1))

    def unpack(self, packed: ArrayLike) -> NDArray[np.float32]:
        """The value of each code: the inverse of `pack`."""
        packed = np.atleast_1d(packed)
        if packed.dtype != np.uint8:
            raise ArgumentError(f"the packed weights have dtype {packed.dtype}; expected uint8")
        codes = (packed[..., None] >> self._shifts) & ((1 << self.bits) - 1)
        values: NDArray[np.float32] = np.array(self.values, np.float32)[codes]
        return values.reshape(*packed.shape[:-1], packed.shape[-1] * self.codes_per_byte)

    def terms(self, packed: ArrayLike, scales: ArrayLike) -> NDArray[np.float64]:
        """Each plane's share of each weight, as [planes, n, k]. With one plane, the arguments need no axis for it."""
        values: NDArray[Any] = self.unpack(packed)
        values, factors = values[None] if values.ndim == 2 else values, np.asarray(scales, np.float64)
        if values.ndim != 3 or len(values) != self.planes:
            raise ArgumentError(f"the packed weights have shape {np.shape(packed)}; expected [{self.planes}, n, bytes]")
        _, n, k = values.shape
        if k % (self.group or 1):
            raise ArgumentError(f"there are {k} columns; expected a multiple of {self.group}")
        shape = (self.planes, n, k // (self.group or 1))[: SCALINGS.index(self.scales) + 1]
        if factors.shape not in (shape, shape[self.planes == 1 :]):
            raise ArgumentError(f"the scales have shape {factors.shape}; expected {shape}")
        return np.asarray(values * factors.reshape((*shape, 1, 1)[:3]).repeat(self.group or 1, axis=2))

    def weights(self, packed: ArrayLike, scales: ArrayLike) -> NDArray[np.float64]:
        """The matrix [n, k] that a kernel multiplies by."""
        return np.asarray(self.terms(packed, scales).sum(axis=0))
