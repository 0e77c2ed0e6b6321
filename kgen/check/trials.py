"""Chooses which of the drawn sizes a variant is tried on, and makes the data.

Users keep records of a supplied kernel's results on a drop-in's smallest trials, so those must stay the same.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kgen import manifest
from kgen.case import Buffer, Case
from kgen.check.data import Dice, poison
from kgen.check.draws import Space, draws_in, slim_draws_in
from kgen.dtypes import DTYPES
from kgen.formula import evaluate
from kgen.host import make_case
from kgen.shapes import Dim
from kgen.spec.signature import Signature

_FEW_THREADS = 8192


@dataclass(frozen=True)
class Effort:
    trials: int  # For each variant.
    elements: int  # The most in any array or loop.
    edges: int = 0  # More trials for each variant, small ones, that end in different tiles and blocks.
    longest: int = 0  # The length of one more trial for each variant that splits its work into parts.


@dataclass(frozen=True)
class Trial:
    variant: manifest.Variant
    sizes: Mapping[str, int]
    inputs: Mapping[str, Any]
    flavour: str
    case: Case
    compared: bool = True  # With the supplied kernel. Not where that has a known fault, or would swell its record.
    excused: tuple[str, ...] = ()  # Kinds of finding that the supplied kernel is known to give.

    def __str__(self) -> str:
        sizes = ", ".join(f"{name.lstrip('_')} {size}" for name, size in self.sizes.items())
        return f"{self.variant.name}, on {self.flavour} values{sizes and ' with '}{sizes}"


class Trials:
    def __init__(
        self, signature: Signature, kernel: manifest.Kernel, seed: str, loops: Iterable[tuple[Dim, ...]] = ()
    ) -> None:
        """`loops` has the dimensions of values that may be larger than any array."""
        self._signature, self._kernel, self._seed = signature, kernel, seed
        self._space = Space.of(signature, kernel, loops)

    def of(
        self,
        variant: manifest.Variant,
        effort: Effort,
        flavours: Sequence[str],
        blocks: Sequence[int] = (),
        filled: Sequence[str] = (),
        quick: Callable[[Mapping[str, int]], bool] = lambda _: True,
    ) -> Iterator[Trial]:
        """For a drop-in: `blocks` has block sizes to go through, `filled` outputs start with values, and `quick`
        tells the sizes at which no thread has long to run.
        """
        draws = draws_in(self._space, self._seed, effort.elements)
        chosen = self._varied(variant, effort, list(filter(quick, draws)) or draws)
        chosen += self._edges(variant, effort, quick) + self._longest(variant, effort)
        for number, values in enumerate(chosen):
            dice = Dice(f"{self._seed} {variant.name} {number}")
            flavour = flavours[number % len(flavours)]
            if blocks and "_threads" in variant.define:
                values = values | {"_threads": blocks[number % len(blocks)]}
            yield self._trial(variant, values, dice, flavour, filled)

    def _edges(
        self, variant: manifest.Variant, effort: Effort, quick: Callable[[Mapping[str, int]], bool]
    ) -> list[dict[str, int]]:
        """Each unrolled tile has its own bounds check, which is tested only by a size that ends in that tile."""
        traits = []
        draws = slim_draws_in(self._space, self._seed) if effort.edges else []
        for values, known in _accepted(variant, filter(quick, draws)):
            if _threads(variant, known) <= _FEW_THREADS // 2:
                lengths = {name: values[name] for name in self._signature.sizes} | {"all": self._space.largest(values)}
                ends = {
                    (f"{name} in {tile}s", size // tile % 8) for name, size in lengths.items() for tile in (32, 256)
                }
                traits.append((values, ends | {(name, known[name].bit_length()) for name in variant.define}))
        return _most_different(traits, effort.edges)

    def _longest(self, variant: manifest.Variant, effort: Effort) -> list[dict[str, int]]:
        """Only a very long row has so many parts that more than one warp combines them."""
        if not (variant.workspace and effort.longest):
            return []
        names, dice = self._signature.sizes, Dice(self._seed)
        lines = (self._space.aligned(dict.fromkeys(names, 1) | {name: effort.longest}, dice) for name in names)
        allowed = [values for values in lines if self._space.allows(values, effort.longest)]
        frugal = [pair for pair in _accepted(variant, allowed) if _threads(variant, pair[1]) < effort.longest // 2]
        frugal.sort(key=lambda pair: sum(evaluate(size, pair[1]) for size in variant.workspace.values()))
        return [values for values, _ in frugal[-1:]]

    def _varied(self, variant: manifest.Variant, effort: Effort, draws: list[dict[str, int]]) -> list[dict[str, int]]:
        """Of the draws that the variant accepts, those that between them launch it in the most different ways."""
        accepted = _accepted(variant, draws)
        # A variant that is meant for long rows would spend a whole block on each of many short ones.
        frugal = [pair for pair in accepted if _threads(variant, pair[1]) <= max(effort.elements // 2, _FEW_THREADS)]
        traits = [(values, self._traits(variant, known)) for values, known in frugal or accepted]
        # The first is the largest: it gets ordinary values, and reaches the most code.
        return _most_different(traits, effort.trials, self._space.largest)

    def _traits(self, variant: manifest.Variant, known: Mapping[str, int]) -> set[tuple[str, int]]:
        signature = self._signature
        traits = {(name, min(known[name], 2)) for name in signature.sizes}
        traits |= {(f"{name} is odd", known[name] % 2) for name in signature.sizes}
        traits |= {(f"{name} is long", known[name] > 300) for name in signature.sizes}
        traits |= {(name, known[name].bit_length() // 2) for name in variant.define}
        return traits | {("skewed", any(known[name] for name in signature.arrays))}

    def _trial(
        self,
        variant: manifest.Variant,
        values: dict[str, int],
        dice: Dice,
        flavour: str,
        filled: Sequence[str],
    ) -> Trial:
        signature = self._signature
        inputs: dict[str, Any] = {}
        for name, scalar in signature.scalars.items():
            fraction = float(dice.uniform(1)[0]) * 0.875 + 0.0625
            usual = fraction if scalar.default is None else dice.choice((scalar.default, fraction))
            inputs[name] = DTYPES[scalar.dtype].type(values.get(name, usual))
        buffers = {}
        for name, array in signature.arrays.items():
            shape = [dim.size.evaluate(values) for dim in array.shape]
            if name in signature.inputs or name in filled:
                inputs[name] = dice.array(shape, array.dtype, flavour)
            buffers[name] = Buffer(inputs[name] if name in inputs else poison(shape, array.dtype), skew=values[name])
        case = make_case(manifest.schedule(self._kernel, values, insist=variant), buffers, inputs)
        sizes = {name: values[name] for name in (*signature.sizes, "_threads") if name in values}
        return Trial(variant, sizes, inputs, flavour, case)


def _accepted(
    variant: manifest.Variant, draws: Iterable[dict[str, int]]
) -> list[tuple[dict[str, int], dict[str, int]]]:
    """Each draw that the variant can run, and beside it all that the variant defines."""
    defined = [(values, manifest.define(variant, values)) for values in draws]
    return [(values, known) for values, known in defined if manifest.holds(variant.requires, known)]


def _most_different(
    traits: list[tuple[dict[str, int], set[tuple[str, int]]]],
    count: int,
    first_by: Callable[[dict[str, int]], int] = len,
) -> list[dict[str, int]]:
    chosen: list[dict[str, int]] = []
    seen: set[tuple[str, int]] = set()
    while traits and len(chosen) < count:
        best = max(traits, key=lambda pair: len(pair[1] - seen) if chosen else first_by(pair[0]))
        traits.remove(best)
        chosen.append(best[0])
        seen |= best[1]
    return chosen


def _threads(variant: manifest.Variant, known: Mapping[str, int]) -> int:
    return max(math.prod(evaluate(size, known) for size in each.grid + each.block) for each in variant.launches)
