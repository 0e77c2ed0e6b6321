"""Checks a kernel of the kinds `elementwise`, `reduction` and `gates`."""

from collections.abc import Iterator, Mapping

import numpy as np

from kgen import manifest
from kgen.check import bounds
from kgen.check.answer import answer
from kgen.check.bounds import Bounded
from kgen.check.checker import Scope
from kgen.check.data import FLAVOURS, ORDINARY
from kgen.check.trials import Effort, Trial, Trials
from kgen.check.verdict import Results, hold_to_answer, require, same_bits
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
        rounding = self._answer(trial, overridden=True) if old.adds_into or not portable else {}
        for name, array in old.computation.signature.arrays.items():
            agrees = same_bits(ours[name], theirs[name])
            with np.errstate(all="ignore"):
                supplied = Bounded.exact(theirs[name])
                if name in rounding and (name in old.adds_into or not portable):
                    agrees = agrees | supplied.widened(2 * rounding[name].error).admits(ours[name])
                if old.ulp and is_float(array.dtype):
                    slack = old.ulp * bounds.ulp(supplied.value, array.dtype)
                    agrees = agrees | supplied.widened(slack).admits(ours[name])
            require(trial, name, agrees, ours[name], theirs[name], "the supplied kernel gives")

    def closeness(self, portable: bool) -> str:
        if not portable:
            return "within the functions' accuracy"
        if self._old.adds_into:
            return "within a sum's rounding"
        return f"within {self._old.ulp} ulp" if self._old.ulp else "same bits"

    def _answer(self, trial: Trial, overridden: bool) -> dict[str, Bounded]:
        old = self._old
        computation = old.computation if overridden else old.base
        outputs = answer(
            computation, trial.inputs, trial.sizes, old.functions if overridden else None, serial=overridden
        )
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
