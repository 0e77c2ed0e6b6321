"""What a tensor map tells the copy engine of sm_90: how a tensor lies in memory, and the box that one copy moves."""

from dataclasses import dataclass

from kgen.dtypes import DTYPES, size_of
from kgen.errors import KgenError

OLDEST_CAPABILITY = 90
MAP_BYTES, MAP_ALIGNMENT = 128, 64
MAX_RANK, MAX_BOX = 5, 256
MAX_STRIDE = 1 << 40
UNIT = 16  # The tensor's address, its strides and the box's rows are multiples of this many bytes.
# Each in the order of the driver's enumeration.
SWIZZLES = (0, 32, 64, 128)
PROMOTIONS = (0, 64, 128, 256)
_DRIVER_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}  # The unsigned ones, by size: a copy moves bits.


@dataclass(frozen=True)
class Tiling:
    """Dimensions come innermost first. One that the driver would refuse cannot be made."""

    element: str
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # In bytes, for each dimension but the first.
    box: tuple[int, ...]
    swizzle: int = 0
    promotion: int = 0  # Bytes that L2 fetches at a time.

    def __post_init__(self) -> None:
        check_box(self.element, self.box, self.swizzle, self.promotion)
        if not len(self.sizes) == len(self.box) == len(self.strides) + 1:
            raise KgenError("a tensor map needs a size for each side of its box, and a stride for all but the first")
        if not all(0 < size <= 1 << 32 for size in self.sizes):
            raise KgenError(f"a tensor map cannot have the sizes {list(self.sizes)}", remedy="use 1 to 2**32")
        if not all(0 <= stride < MAX_STRIDE and stride % UNIT == 0 for stride in self.strides):
            remedy = f"use multiples of {UNIT} bytes, below 2**40"
            raise KgenError(f"a tensor map cannot have the strides {list(self.strides)}", remedy=remedy)

    @property
    def itemsize(self) -> int:
        return size_of(self.element)


def check_box(element: str, box: tuple[int, ...], swizzle: int, promotion: int) -> None:
    """The rules that hold whatever the tensor's sizes."""
    if element not in DTYPES:
        raise KgenError(f"a tensor map cannot have elements of type {element!r}", remedy=f"use {', '.join(DTYPES)}")
    if not 0 < len(box) <= MAX_RANK or not all(0 < side <= MAX_BOX for side in box):
        raise KgenError(f"a box cannot be {list(box)}", remedy=f"use 1 to {MAX_RANK} sides, of 1 to {MAX_BOX}")
    for name, value, choices in (("swizzle", swizzle, SWIZZLES), ("promotion", promotion, PROMOTIONS)):
        if value not in choices:
            raise KgenError(f"a tensor map's {name} cannot be {value}", remedy=f"use one of {list(choices)}")
    row = box[0] * size_of(element)
    if row % UNIT or swizzle not in (0, row):
        remedy = f"make them the swizzle's {swizzle}" if swizzle else f"make them a multiple of {UNIT}"
        raise KgenError(f"this box cannot have rows of {row} bytes", remedy=remedy)


def driver_codes(element: str, swizzle: int, promotion: int) -> tuple[int, int, int]:
    """As `cuTensorMapEncodeTiled` takes them."""
    return _DRIVER_TYPES[size_of(element)], SWIZZLES.index(swizzle), PROMOTIONS.index(promotion)
