"""Checks a kernel of the kinds `elementwise`, `reduction` and `gates`."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from kgen import manifest
from kgen.check import bounds
from kgen.check.answer import answer
from kgen.check.bounds import Bounded
from kgen.check.checker import Scope
from kgen.check.data import FLAVOURS, ORDINARY
from kgen.check.tolerance import NearMiss, ulps_apart, worth_allowing
from kgen.check.trials import Effort, Trial, Trials
from kgen.check.verdict import Failure, Results, hold_to_answer, require
from kgen.dtypes import is_float
from kgen.shapes import volume
from kgen.spec.compute import Computation
from kgen.spec.drop_in import DropIn
from kgen.spec.graph import walk
from kgen.spec.streaming import StreamingKernel

EFFORTS = {
    "record": Effort(5, elements=400),
    "cpu": Effort(5, elements=26_000, edges=10, longest=300_008),
    "cuda": Effort(15, elements=700_000, edges=30, longest=1_200_008),
}
_LONGEST_WALK = 260  # An emulator takes as long over one thread's loop as over a whole launch's.
_DROP_IN_FLAVOURS = ("signed", "special", "positive", "wide", "special")
# A halving tree needs a power of two, and an old one may have room for no more than 256 threads.
_TREE_BLOCKS = (32, 64, 256, 1, 128, 8, 256)
_ANY_BLOCKS = (96, 32, 256, 7, 1024, 128, 64)


class Checker:
    def __init__(self, kernel: StreamingKernel, described: manifest.Kernel) -> None:
        self._kernel, self._described = kernel, described

    def _trials(self, computation: Computation) -> Trials:
        loops = [node.dims for node in walk(store.value for store in computation.stores)]
        return Trials(computation.signature, self._described, self._kernel.name, loops)

    def tuned_trials(self, scope: Scope) -> Iterator[tuple[str, list[Trial]]]:
        trials = self._trials(self._kernel.computation)
        for stage in self._described.stages:
            for variant in stage.variants:
                yield variant.name, list(trials.of(variant, EFFORTS[scope], FLAVOURS))

    def judge_tuned(self, trial: Trial, results: Results) -> bool:
        return hold_to_answer(trial, results, answer(self._kernel.computation, trial.inputs, trial.sizes))

    @property
    def _old(self) -> DropIn:
        assert self._kernel.drop_in
        return self._kernel.drop_in

    def drop_in_trials(self, entry: str, scope: Scope) -> Iterator[Trial]:
        old = self._old
        trials, (variant,) = self._trials(old.computation), self._described.stages[0].variants
        blocks = _TREE_BLOCKS if old.contract.block_per_row else _ANY_BLOCKS
        nodes = walk(store.value for store in old.computation.stores)
        walked = {volume(dim for dim in node.dims if dim not in old.contract.dims) for node in nodes}
        longest = _LONGEST_WALK * (8 if old.contract.block_per_row else 1)

        def quick(sizes: Mapping[str, int]) -> bool:
            return all(length.evaluate(sizes) <= longest for length in walked)

        for each in dict.fromkeys(("record", scope)):
            limit = {} if each == "cuda" else {"quick": quick}
            chosen = trials.of(variant, EFFORTS[each], _DROP_IN_FLAVOURS, blocks, old.adds_into, **limit)
            yield from (trial for trial in chosen if trial.case.steps)

    def judge_drop_in(self, trial: Trial, results: Results) -> None:
        """To the spec's own answer, with room for the roundings of the overrides as well."""
        if trial.flavour in ORDINARY:
            own, overridden = self._answer(trial, overridden=False), self._answer(trial, overridden=True)
            hold_to_answer(trial, results, {name: own[name].widened(overridden[name].error) for name in own})

    def compare_drop_in(self, trial: Trial, ours: Results, theirs: Results, portable: bool) -> None:
        old = self._old
        arrays = old.computation.signature.arrays

        def apart(fast_math: bool) -> dict[str, bounds.Values]:
            allowed = self._allowances(trial, portable, fast_math)
            return {
                name: ulps_apart(ours[name], theirs[name], arrays[name].dtype, allowed.get(name)) for name in arrays
            }

        def needed(ulps: Mapping[str, bounds.Values]) -> float:
            return max(worth_allowing(ulps[name], arrays[name].dtype) for name in arrays)

        ulps = apart(old.fast_math)
        try:
            for name in arrays:
                require(trial, name, ulps[name] <= old.ulp, ours[name], theirs[name], "the supplied kernel gives")
        except Failure as failure:
            as_it_stands, with_fast_math = needed(ulps), needed(apart(fast_math=True))
            if with_fast_math == math.inf:
                raise
            raise NearMiss(failure, as_it_stands, max(with_fast_math, old.ulp)) from None

    def _allowances(self, trial: Trial, portable: bool, fast_math: bool) -> dict[str, bounds.Values]:
        """For the outputs that the two kernels may round differently, how far apart that can put them."""
        old = self._old
        names = old.computation.signature.outputs if fast_math or not portable else old.adds_into
        rounding = self._answer(trial, overridden=True, fast_math=fast_math) if names else {}
        with np.errstate(over="ignore"):
            return {name: 2 * rounding[name].error for name in names}

    def closeness(self, portable: bool) -> str:
        old = self._old
        if old.fast_math:
            rounding = "fast math's rounding"
        elif not portable:
            rounding = "the functions' accuracy"
        else:
            rounding = "a sum's rounding" if old.adds_into else ""
        allowed = " and ".join(filter(None, [rounding, f"{old.ulp} ulp" if old.ulp else ""]))
        return f"within {allowed}" if allowed else "same bits"

    def _answer(self, trial: Trial, overridden: bool, fast_math: bool = False) -> dict[str, Bounded]:
        old = self._old
        computation, variants = (old.computation, old.functions) if overridden else (old.base, None)
        outputs = answer(computation, trial.inputs, trial.sizes, variants, serial=overridden, fast_math=fast_math)
        for name in old.adds_into:
            threads = volume(old.contract.dims).evaluate(trial.sizes)
            outputs[name] = _added(
                trial.inputs[name], outputs[name], computation.signature.outputs[name].dtype, threads
            )
        return outputs


def _added(before: bounds.Values, total: Bounded, dtype: str, threads: int) -> Bounded:
    with np.errstate(all="ignore"):
        if not is_float(dtype):
            return Bounded.exact(before + total.value.astype(before.dtype))
        # Every term is rounded to the size of what was there, and NVIDIA's atomics flush denormals.
        terms, start = threads / max(before.size, 1), Bounded.exact(before)
        slack = terms * bounds.ulp(start.value, dtype) + (terms + 1) * 2.0**-126
        return bounds.apply("add", [start.widened(slack), total], dtype, 0.5)
