"""Draws values for a manifest's formulas: sizes, i32 inputs, and each array's distance from alignment.

Every variant and target of a kernel chooses from the same draws, so they are made once.
"""

from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from kgen import manifest
from kgen.check.data import Dice
from kgen.dtypes import is_float
from kgen.errors import KgenError
from kgen.formula import evaluate
from kgen.shapes import Dim, volume
from kgen.spec.signature import Signature

_SMALL = (1, 1, 2, 3, 4, 5, 7, 8, 8, 16, 24, 33)
_LONG = (
    1, 3, 12, 31, 32, 40, 64, 100, 127, 128, 136, 200, 257, 520, 769, 1000, 1024, 1544, 2051, 3584, 4096, 4099,
    6152, 8192, 9001, 12296, 16384, 20001, 24584, 32768, 33001, 50257, 65544, 131072, 200003, 262144, 300008,
)  # fmt: skip
_INTEGERS = (0, 1, 2, 3, 4, 7, 8, 37)
_DRAWS = 400
_SLIM = (1, 2, 3, 4, 4, 8)
_SLIM_DRAWS = 300
_SLIM_ELEMENTS = 12_000
_MOST_ELEMENTS = 1 << 24


@dataclass(frozen=True)
class Space:
    """The values that a kernel can be called with."""

    sizes: tuple[str, ...]
    integers: tuple[str, ...]
    itemsizes: tuple[tuple[str, int], ...]  # Of each array.
    volumes: frozenset[str]  # Formulas for the elements in each array and loop.
    requires: tuple[str, ...]

    @staticmethod
    def of(signature: Signature, kernel: manifest.Kernel, loops: Iterable[tuple[Dim, ...]]) -> "Space":
        spans = {*loops, *(array.shape for array in signature.arrays.values())}
        extents = sorted({f"{dim.size} >= 0" for span in spans for dim in span})
        return Space(
            signature.sizes,
            tuple(name for name, scalar in signature.scalars.items() if not is_float(scalar.dtype)),
            tuple((name, array.itemsize) for name, array in signature.arrays.items()),
            frozenset(str(volume(span)) for span in spans),
            (*extents, *(requirement.test for requirement in kernel.requires)),
        )

    def largest(self, values: Mapping[str, int]) -> int:
        return max((evaluate(each, values) for each in self.volumes), default=1)

    def allows(self, values: Mapping[str, int], elements: int) -> bool:
        return self.largest(values) <= elements and all(evaluate(test, values) for test in self.requires)

    def aligned(self, sizes: dict[str, int], dice: Dice) -> dict[str, int]:
        integers = {name: dice.choice(_INTEGERS) for name in self.integers}
        return sizes | integers | {name: 0 for name, _ in self.itemsizes}


@lru_cache(maxsize=64)
def draws_in(space: Space, seed: str, elements: int) -> list[dict[str, int]]:
    dice = Dice(seed)
    # Literal sizes may leave no choice but to be large.
    least = space.largest(dict.fromkeys(space.sizes, 1))
    budget = max(elements, 16 * least if least <= elements else least)
    if least > _MOST_ELEMENTS:
        raise KgenError(
            f"its sizes are fixed at {least:,} elements, and validation takes at most {_MOST_ELEMENTS:,}",
            remedy="give the large dimensions names",
        )
    draws = []
    for _ in range(_DRAWS):
        values = {name: dice.choice(_SMALL) for name in space.sizes}
        for name in [dice.choice(space.sizes) for _ in range(dice.choice((1, 1, 2))) if values]:
            fitting = _fitting(space, values, name, budget)
            values[name] = dice.choice(fitting[-dice.choice((4, len(_LONG))) :] or [1])
        if values and dice.choice(range(20)) == 0:
            values[dice.choice(space.sizes)] = 0
        values |= {name: dice.choice(_INTEGERS) for name in space.integers}
        skewed = dice.choice((False, False, True))
        values |= {name: itemsize * dice.choice((0, 1)) * skewed for name, itemsize in space.itemsizes}
        if space.allows(values, budget):
            draws.append(values)
    return draws


def _fitting(space: Space, values: dict[str, int], name: str, elements: int) -> Sequence[int]:
    return _LONG[: bisect(_LONG, elements, key=lambda size: space.largest(values | {name: size}))]


@lru_cache(maxsize=64)
def slim_draws_in(space: Space, seed: str) -> list[dict[str, int]]:
    """One size is anything up to a few thousand, or two are up to a few hundred; the others are next to nothing."""
    names, dice = space.sizes, Dice(f"{seed} slim")
    draws = []
    for _ in range(_SLIM_DRAWS if names else 0):
        sizes = {name: dice.choice(_SLIM) for name in names}
        for bits in dice.choice(((12,), (7, 9))):
            power, step = 2 << dice.choice(range(bits)), dice.choice((1, 8))
            sizes[dice.choice(names)] = -(-dice.choice(range(power // 2, power + 1)) // step) * step
        draws.append(space.aligned(sizes, dice))
    return [values for values in draws if space.allows(values, _SLIM_ELEMENTS)]
