"""Checks a kernel of the kind `packed_gemm`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kgen import manifest
from kgen.case import Buffer
from kgen.check.answer import answer
from kgen.check.bounds import Bounded, Values
from kgen.check.checker import Scope
from kgen.check.data import Dice, poison
from kgen.check.trials import Trial
from kgen.check.verdict import Results, hold_to_answer, require, same_bits
from kgen.dtypes import DTYPES, float_info, is_float
from kgen.host import make_case
from kgen.spec.packed_gemm import PRODUCT, GemmKernel

_ROUNDING = 2.0**-24
_SPLIT_FLOOR = 2.0**-38  # What two f16 may lose, as a share of the largest number that is scaled with them.


class Shape(NamedTuple):
    """k is rounded up to what the packing and the variant accept."""

    m: int
    k: int
    n: int
    flavour: str


_RECORDED = (Shape(3, 36, 37, "signed"), Shape(4, 12, 9, "special"), Shape(2, 260, 5, "wide"), Shape(1, 0, 3, "signed"))
# Between them: ragged tiles, several blocks each way, a part of a chunk, and a k that blocks share.
_EMULATED = (Shape(19, 1100, 21, "wide"), Shape(5, 68, 131, "special"), Shape(1, 260, 17, "signed"))
_ON_A_GPU = (
    Shape(1, 1, 1, "signed"),
    Shape(2, 0, 3, "signed"),
    Shape(0, 64, 3, "signed"),
    Shape(2, 1024, 2200, "wide"),
    Shape(16, 14400, 60, "positive"),
    Shape(9, 20000, 20, "signed"),
    Shape(8, 64, 36001, "special"),
    Shape(40, 128, 18000, "signed"),
    Shape(33, 4096, 140, "offset"),
    Shape(600, 704, 1000, "wide"),
    Shape(257, 700, 260, "special"),
)
_SHAPES = {"record": _RECORDED, "cpu": _EMULATED, "cuda": _EMULATED + _ON_A_GPU}
_OLD_BLOCKS = (32, 7, 256, 96, 1024)


class Checker:
    def __init__(self, kernel: GemmKernel, described: manifest.Kernel) -> None:
        self._kernel, self._described = kernel, described
        self._variants = described.stages[0].variants

    def tuned_trials(self, scope: Scope) -> Iterator[tuple[str, list[Trial]]]:
        for variant in self._variants:
            yield variant.name, [trial for shape in _SHAPES[scope] if (trial := self.trial(variant, shape))]

    def judge_tuned(self, trial: Trial, results: Results) -> bool:
        return self._judge(trial, results, in_order=False)

    def drop_in_trials(self, entry: str, scope: Scope) -> Iterator[Trial]:
        for number, shape in enumerate(dict.fromkeys(_RECORDED + _SHAPES[scope])):
            trial = self.trial(self._variants[0], shape, _OLD_BLOCKS[number % len(_OLD_BLOCKS)])
            if trial and trial.case.steps:
                yield trial

    def judge_drop_in(self, trial: Trial, results: Results) -> None:
        self._judge(trial, results, in_order=True)

    def compare_drop_in(self, trial: Trial, ours: Results, theirs: Results, portable: bool) -> None:
        if not portable:
            self.judge_drop_in(trial, theirs)
            return
        for name in self._kernel.signature.arrays:
            agrees = same_bits(ours[name], theirs[name])
            require(trial, name, agrees, ours[name], theirs[name], "the supplied kernel gives")

    def closeness(self, portable: bool) -> str:
        return "same bits" if portable else "within the functions' accuracy"

    def trial(self, variant: manifest.Variant, shape: Shape, threads: int | None = None) -> Trial | None:
        """`None` if the variant takes no such sizes."""
        signature, operands = self._kernel.signature, self._kernel.operands
        values = self._fit(variant, shape)
        if values is None:
            return None
        values |= {"_threads": threads} if threads else {}
        dice = Dice(f"{self._kernel.name} {tuple(shape)}")
        inputs: dict[str, Any] = {}
        for name, scalar in signature.scalars.items():
            inputs[name] = DTYPES[scalar.dtype].type(values.get(name, float(dice.uniform(1)[0]) + 0.25))
        buffers = {}
        for name, array in signature.arrays.items():
            extents = [dim.size.evaluate(values) for dim in array.shape]
            if array == operands.weights:
                inputs[name] = (dice.uniform(int(np.prod(extents))) * 256).astype(np.uint8).reshape(extents)
            elif name in signature.inputs:
                inputs[name] = dice.array(
                    extents, array.dtype, shape.flavour if array == operands.activations else "signed"
                )
            buffers[name] = Buffer(inputs[name] if name in inputs else poison(extents, array.dtype), skew=values[name])
        case = make_case(manifest.schedule(self._described, values, insist=variant), buffers, inputs)
        sizes = {name: values[name] for name in (*signature.sizes, "_threads") if name in values}
        return Trial(variant, sizes, inputs, shape.flavour, case)

    def _fit(self, variant: manifest.Variant, shape: Shape) -> dict[str, int] | None:
        """The least k from the shape's on, and the least alignment, that the variant accepts."""
        signature, operands, packing = self._kernel.signature, self._kernel.operands, self._kernel.packing
        unit = packing.group or packing.codes_per_byte
        tests = [requirement.test for requirement in self._described.requires] + variant.requires
        first = -(-shape.k // unit)
        for k in range(first * unit, (first + 64) * unit, unit):
            values = {operands.m.name: shape.m, operands.k.name: k, operands.n.name: shape.n}
            values[operands.weights.shape[-1].name] = k // packing.codes_per_byte
            values |= {operands.scales.shape[-1].name: k // unit} if packing.group else {}
            values |= {name: 0 for name, scalar in signature.scalars.items() if not is_float(scalar.dtype)}
            values |= dict.fromkeys(signature.arrays, 0)
            if manifest.holds(tests, manifest.define(variant, values)):
                for name, array in signature.arrays.items():
                    skewed = values | {name: array.itemsize * (shape.n % 2)}
                    values = skewed if manifest.holds(tests, manifest.define(variant, skewed)) else values
                return values
        return None

    def _judge(self, trial: Trial, results: Results, in_order: bool) -> bool:
        with np.errstate(all="ignore"):
            a, packed, scales = (trial.inputs[array.name] for array in self._kernel.operands.arrays)
            exact = product(self._kernel, a, packed, scales, in_order)
            # An infinity that is cut into parts, or meets a plane's zero, becomes NaN. It never becomes finite.
            spoiled = Bounded(np.where(np.isfinite(exact.value), exact.value, np.nan), exact.error)
            expected, otherwise = (
                answer(self._kernel.epilogue, {**trial.inputs, PRODUCT: each}, trial.sizes) for each in (exact, spoiled)
            )
            for name, other in otherwise.items():
                fits, usual = other.admits(results[name]), expected[name]
                expected[name] = Bounded(
                    np.where(fits, other.value, usual.value), np.where(fits, other.error, usual.error)
                )
        return hold_to_answer(trial, results, expected)


def product(kernel: GemmKernel, given: Any, packed: Any, scales: Any, in_order: bool = False) -> Bounded:
    """In float64, with the error that `docs/packed-gemm.md` allows."""
    operands, packing = kernel.operands, kernel.packing
    a, terms = given.astype(np.float64), packing.terms(packed, scales)
    weights, reach = terms.sum(axis=0), np.abs(terms).sum(axis=0)
    finite = np.where(np.isfinite(a), a, 0)
    value = finite @ weights.T
    for row in np.flatnonzero((a != finite).any(axis=1)):  # A BLAS need not keep to IEEE's rules for these.
        value[row] = (a[row] * weights).sum(axis=1)

    k, magnitude = a.shape[1], np.abs(finite) @ reach.T
    if in_order:
        error = (8 + k**0.5) * _ROUNDING * magnitude
    else:
        # Roundings of either sign add up as the terms do: in quadrature, but for what a plane's terms share.
        spread = np.sqrt(finite**2 @ reach.T**2) * max(1, k / 4096) ** 0.5
        error = _ROUNDING * (48 * spread + 16 * sum(np.abs(finite @ plane.T) for plane in terms))
        error += _SPLIT_FLOOR * np.outer(_largest(finite), reach.sum(axis=1))
        error += _SPLIT_FLOOR * np.outer(np.abs(finite).sum(axis=1), _largest(reach))
        if operands.activations.dtype != "f32":  # Each weight may be rounded once.
            error += float(float_info(operands.activations.dtype).eps) / 2 * magnitude
    error += 2.0**-126 * (reach.sum(axis=1) + k)  # Matrix units may flush denormals.
    # Unscaled sums come first, and may overflow where the product would not.
    gain = 4 * max(1, *map(abs, packing.values)) * max(1, reach.max(initial=0))
    may_overflow = np.abs(finite).sum(axis=1, keepdims=True) * gain > float(float_info("f32").max)
    return Bounded(value, np.where(np.isfinite(value), np.where(may_overflow, np.inf, error), 0))


def _largest(rows: Values) -> Values:
    return np.asarray(np.abs(rows).max(axis=1, initial=0))
