"""Checks a kernel of the kind `attention`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from string import ascii_lowercase
from typing import Any

import numpy as np

from kgen import manifest
from kgen.case import Argument, Buffer, Case, Pointer, Struct, TensorMap
from kgen.check import attention_trials as calls
from kgen.check.attention_host import host_arrays, host_outputs
from kgen.check.attention_problem import Array, Problem
from kgen.check.attention_trials import Call
from kgen.check.bounds import Bounded, ulp
from kgen.check.checker import Scope
from kgen.check.data import Dice, poison
from kgen.check.trials import Trial
from kgen.check.verdict import Failure, Results, hold_to_answer, require
from kgen.host import make_case
from kgen.spec.attention import AttentionKernel
from kgen.spec.attention_drop_in import Main

FAR_BYTES = 5 << 30
SAME_WITHIN = 2e-6  # Or one ulp of the output.
MAX_ERROR_RATIO = 1.05


@dataclass(frozen=True, kw_only=True)
class AttentionTrial(Trial):
    answer: Mapping[str, Bounded]
    unmerged: Problem | None = None  # Where a main kernel runs alone, and leaves splits to be merged.

    def outputs(self, results: Results) -> Results:
        if self.unmerged is None:
            return results
        return {**results, **dict(zip(("out", "lse"), host_outputs(self.unmerged, merged(results)), strict=True))}


class Checker:
    def __init__(self, kernel: AttentionKernel, described: manifest.Kernel) -> None:
        self._kernel, self._attention, self._described = kernel, kernel.attention, described

    def tuned_trials(self, scope: Scope) -> Iterator[tuple[str, list[Trial]]]:
        for variant in self._described.stages[-1].variants:
            rows = int(variant.name.partition("_")[0].lstrip(ascii_lowercase))
            yield variant.name, [self.tuned_trial(variant, call) for call in calls.tuned_calls(rows, scope == "cuda")]

    def judge_tuned(self, trial: Trial, results: Results) -> bool:
        assert isinstance(trial, AttentionTrial)
        return hold_to_answer(trial, trial.outputs(results), trial.answer)

    def drop_in_trials(self, entry: str, scope: Scope) -> Iterator[Trial]:
        old = self._kernel.drop_in
        assert old
        stages = self._described.stages
        variant = next(each for stage in stages for each in stage.variants if each.launches[0].entry == entry)
        if entry in old.combines:
            yield from self._combine_trials(variant, old.combines[entry], scope)
        for main in old.mains.values():
            if entry in (main.entry, main.causal_entry):
                yield from self._main_trials(variant, main, entry == main.causal_entry, scope)

    def judge_drop_in(self, trial: Trial, results: Results) -> None:
        self.judge_tuned(trial, results)

    def compare_drop_in(self, trial: Trial, ours: Results, theirs: Results, portable: bool) -> None:
        assert isinstance(trial, AttentionTrial)
        ours, theirs = trial.outputs(ours), trial.outputs(theirs)
        allowed = {"lse": calls.logarithm(theirs["lse"].astype(np.float64))}
        if trial.flavour == "gaussian":
            our_error, their_error = (
                np.linalg.norm(each["out"].astype(np.float64) - trial.answer["out"].value) for each in (ours, theirs)
            )
            if not our_error <= MAX_ERROR_RATIO * their_error:
                raise Failure(f"its error is {our_error / their_error:.3f} times the supplied kernel's", trial)
        else:
            supplied = theirs["out"].astype(np.float64)
            allowed["out"] = Bounded(supplied, np.maximum(ulp(supplied, self._attention.output), SAME_WITHIN))
        with np.errstate(invalid="ignore"):
            for name, bound in allowed.items():
                require(trial, name, bound.admits(ours[name]), ours[name], theirs[name], "the supplied kernel gives")

    def closeness(self, portable: bool) -> str:
        return "within 1 ulp on exact data"

    def tuned_trial(self, variant: manifest.Variant, call: Call) -> Trial:
        problem, signature = call.problem(self._attention), self._kernel.signature
        sizes = call.sizes | {"pages": len(problem.k), "max_pages": problem.table.shape[1]}
        arrays = {"q": problem.q, **dict(zip(self._attention.caches, (problem.k, problem.v), strict=False))}
        arrays |= {"block_table": problem.table, "lengths": problem.lengths}
        for name, array in signature.outputs.items():
            arrays[name] = poison([dim.size.evaluate(sizes) for dim in array.shape], array.dtype)
        scalars = {"scale": problem.scale, "descale_q": problem.descale_q}
        scalars |= dict.fromkeys(("descale_k", "descale_v"), problem.descale_k)
        launches = manifest.schedule(self._described, sizes | ({"_parts": call.parts} if call.parts else {}), variant)
        case = make_case(launches, {name: Buffer(array) for name, array in arrays.items()}, scalars)
        return self._trial(variant, call, problem, case)

    def _main_trials(self, variant: manifest.Variant, main: Main, causal: bool, scope: Scope) -> Iterator[Trial]:
        compared = [
            Call((70, 200), 2, parts=2, tokens=2, causal=causal),
            Call((400,), 8, parts=1, tokens=2, causal=causal, data="gaussian"),
        ]
        if scope != "record":
            compared += [
                Call(calls.RAGGED, main.rows // 2, parts=4, tokens=4, kv_heads=2, causal=causal),
                Call((500, 40), main.rows // 2, parts=3, tokens=2, causal=causal, data="gaussian"),
            ]
        # The hard calls are those that the supplied kernels' other faults spoil.
        for call in (*compared, *calls.hard_calls(main.rows, causal)):
            yield replace(self.main_trial(variant, call), compared=call in compared, excused=("race",) * main.races)

    def main_trial(self, variant: manifest.Variant, call: Call) -> AttentionTrial:
        problem = call.problem(self._attention)
        arrays = host_arrays(problem, call.parts or 1)
        arrays |= {name: arrays[name][: arrays["splits"][-1]] for name in ("partial_out", "partial_lse")}
        scalars = {"scale": problem.scale, "scale_log2": problem.scale * math.log2(math.e)}
        case = self._alone(variant, arrays, {"groups": call.groups, "causal": call.causal}, scalars)
        return replace(self._trial(variant, call, problem, case), unmerged=problem)

    def _combine_trials(self, variant: manifest.Variant, room: int, scope: Scope) -> Iterator[Trial]:
        """The last has more splits than the kernel has room for."""
        shapes = [((room, 1), 2, 1), ((2, 1, room - 1, 5), 3, 2), ((2 * room + 3,), 2, 1)]
        for counts, rows, kv_heads in shapes if scope != "record" else shapes[::2]:
            arrays = host_arrays(Call((0,) * len(counts), rows, kv_heads=kv_heads).problem(self._attention), 1)
            dice, shape = Dice(f"combine {counts}"), (sum(counts), *arrays["partial_out"].shape[1:])
            empty = dice.uniform(math.prod(shape[:-1])).reshape(shape[:-1]) < 0.2
            empty[: counts[0], 0, 0] = True
            arrays["splits"] = np.cumsum([0, *counts], dtype=np.int32)
            arrays["partial_lse"] = np.where(empty, -np.inf, dice.array(shape[:-1], "f32", "signed") + 100)
            arrays["partial_out"] = np.where(empty[..., None], 0, dice.array(shape, "f32", "signed"))
            case = self._alone(variant, arrays, {"groups": 1, "causal": 0}, {"scale": 1, "scale_log2": 1})
            exact, magnitude = merged(arrays), merged(arrays | {"partial_out": np.abs(arrays["partial_out"])})
            out = calls.rounded(exact["out"], np.abs(magnitude["out"]), self._attention.output)
            sizes = {"splits": max(counts), "rows": rows, "kv_heads": kv_heads}
            answer = {"out": out, "lse": calls.logarithm(exact["lse"])}
            yield AttentionTrial(variant, sizes, arrays, "signed", case, max(counts) <= room, answer=answer)

    def _alone(
        self, variant: manifest.Variant, arrays: Mapping[str, Array], values: dict[str, int], scalars: Mapping[str, Any]
    ) -> Case:
        """One drop-in's launch, and not the other stage's."""
        sizes = dict(zip(("batch", "rows", "kv_heads"), arrays["q"].shape, strict=False))
        sizes |= {"max_pages": arrays["block_table"].shape[1], "parts": len(arrays["schedule"])}
        launches = manifest.schedule(manifest.Kernel([], [], [manifest.Stage([variant])]), sizes | values, variant)
        return make_case(launches, {name: Buffer(array) for name, array in arrays.items()}, scalars)

    def _trial(self, variant: manifest.Variant, call: Call, problem: Problem, case: Case) -> AttentionTrial:
        if call.far:
            case = _far_into(case, tuple(self._attention.caches))
        read = {name: case.buffers[name].array for name in self._kernel.signature.inputs if name in case.buffers}
        answer = calls.expected(call, problem, self._attention, cuts_sums=variant.name.startswith("hopper"))
        return AttentionTrial(variant, call.sizes, read, call.data, case, answer=answer)


def merged(arrays: Results) -> dict[str, Array]:
    """The old host's `out` and `lse` in float64, with the partial results of each split request combined."""
    out, lse = arrays["out"].astype(np.float64), arrays["lse"].astype(np.float64)
    for request, (first, end) in enumerate(zip(arrays["splits"], arrays["splits"][1:], strict=False)):
        if end - first > 1:
            logs = arrays["partial_lse"][first:end].astype(np.float64)
            total = np.logaddexp.reduce(logs)
            lse[request] = np.where(total == -np.inf, np.inf, total)
            weights = np.exp(logs - lse[request])[..., None]
            out[request] = (weights * arrays["partial_out"][first:end]).sum(0).swapaxes(0, 1)
    return {"out": out, "lse": lse}


def _far_into(case: Case, caches: tuple[str, ...]) -> Case:
    """As if each cache had gigabytes of other pages before its own, which need no memory."""
    page_bytes = {name: case.buffers[name].array[0].nbytes for name in caches}
    pages = FAR_BYTES // min(page_bytes.values())

    def moved(argument: Any) -> Argument:
        if isinstance(argument, Struct):
            fields: dict[int, Any] = {offset: moved(field) for offset, field in argument.fields.items()}
            return replace(argument, fields=fields)
        if isinstance(argument, TensorMap):
            start, tiling = moved(argument.start), argument.tiling
            assert isinstance(start, Pointer)
            outermost = tiling.sizes[-1] - start.offset // tiling.strides[-1]
            return TensorMap(start, replace(tiling, sizes=(*tiling.sizes[:-1], outermost)))
        is_cache = isinstance(argument, Pointer) and argument.buffer in caches
        return Pointer(argument.buffer, -pages * page_bytes[argument.buffer]) if is_cache else argument

    steps = tuple(replace(step, arguments=tuple(map(moved, step.arguments))) for step in case.steps)
    return Case({**case.buffers, "block_table": Buffer(case.buffers["block_table"].array + pages)}, steps)
