"""Holds a drop-in to the supplied kernel, and to the spec's own `compute`."""

from collections.abc import Iterator

import numpy as np

from kgen import manifest
from kgen.check import bounds
from kgen.check.answer import answer
from kgen.check.bounds import Bounded
from kgen.check.data import ORDINARY
from kgen.check.supplied import Facts, Supplied
from kgen.check.trials import Effort, Trial, Trials
from kgen.check.verdict import (
    NotRun,
    OtherInterface,
    Results,
    Verdict,
    hold_to_answer,
    require,
    run,
    same_bits,
)
from kgen.device import Device
from kgen.diff.interface import interface_changes
from kgen.dtypes import is_float
from kgen.listing.model import Listing
from kgen.spec.model import DropIn

RECORDED = Effort(trials=5, elements=400)  # The trials whose results a record holds.
FLAVOURS = ("signed", "special", "positive", "wide", "special")
# A halving tree needs a power of two, and an old one may have room for no more than 256 threads.
_TREE_BLOCKS = (32, 64, 256, 1, 128, 8, 256)
_ANY_BLOCKS = (96, 32, 256, 7, 1024, 128, 64)


def drop_in_trials(old: DropIn, described: manifest.Kernel, efforts: list[Effort]) -> Iterator[Trial]:
    trials = Trials(old.computation, described, old.entry)
    blocks = _TREE_BLOCKS if old.contract.block_per_row else _ANY_BLOCKS
    for effort in efforts:
        chosen = trials.of(described.stages[0].variants[0], effort, FLAVOURS, blocks, filled=old.adds_into)
        yield from (trial for trial in chosen if trial.case.steps)


def check_drop_in(
    old: DropIn,
    described: manifest.Kernel,
    listing: Listing,
    device: Device,
    efforts: list[Effort],
    supplied: Supplied | None,
) -> Verdict:
    facts = supplied and supplied.facts(old.entry)
    if supplied and not facts:
        raise OtherInterface(f"the supplied listing has no entry `{old.entry}`")
    if facts and (changes := interface_changes(facts.as_kernel(old.entry), listing.kernels[old.entry])):
        raise OtherInterface(f"{changes[0].what} is {changes[0].new}, where the supplied kernel has {changes[0].old}")
    count = 0
    for trial in drop_in_trials(old, described, efforts):
        results = run(trial, listing, device)
        if trial.flavour in ORDINARY:
            hold_to_answer(trial, results, _allowed(old, trial))
        if supplied and facts:
            hold_to_supplied(old, trial, results, supplied.results(trial, device), is_portable(facts, listing))
        count += 1
    if not count:
        raise NotRun("no sizes were found that its launch accepts")
    return Verdict(
        "passed", closeness(old, is_portable(facts, listing)) if facts else "matches `compute`", trials=count
    )


def is_portable(facts: Facts, listing: Listing) -> bool:
    """Whether this listing's chip can give the supplied kernel's very bits."""
    return listing.vendor == "nvidia" or not facts.approximates


def closeness(old: DropIn, portable: bool) -> str:
    if not portable:
        return "within the functions' accuracy"
    if old.adds_into:
        return "within a sum's rounding"
    return f"within {old.ulp} ulp" if old.ulp else "same bits"


def _answer(old: DropIn, trial: Trial, overridden: bool) -> dict[str, Bounded]:
    computation = old.computation if overridden else old.base
    outputs = answer(computation, trial.inputs, trial.sizes, old.functions if overridden else None)
    threads = max(1, int(np.prod([dim.size.evaluate(trial.sizes) for dim in old.contract.dims])))
    for name in old.adds_into:
        dtype, before = computation.signature.outputs[name].dtype, Bounded.exact(trial.inputs[name])
        with np.errstate(all="ignore"):
            if is_float(dtype):
                # Every term is rounded to the size of what was there, and NVIDIA's atomics flush denormals.
                terms = threads / max(before.value.size, 1)
                before = before.widened((8 + terms**0.5) * bounds.ulp(before.value, dtype) + (terms + 1) * 2.0**-126)
                outputs[name] = bounds.apply("add", [before, outputs[name]], dtype, 0.5)
            else:
                outputs[name] = Bounded.exact(before.value + outputs[name].value.astype(before.value.dtype))
    return outputs


def _allowed(old: DropIn, trial: Trial) -> dict[str, Bounded]:
    """The spec's own answer, with room for the roundings of the overrides as well."""
    own, overridden = _answer(old, trial, overridden=False), _answer(old, trial, overridden=True)
    return {name: own[name].widened(overridden[name].error) for name in own}


def hold_to_supplied(old: DropIn, trial: Trial, ours: Results, theirs: Results, portable: bool) -> None:
    arrays = old.computation.signature.arrays
    rounding = _answer(old, trial, overridden=True) if old.adds_into or not portable else {}
    for name, array in arrays.items():
        agrees = same_bits(ours[name], theirs[name])
        with np.errstate(all="ignore"):
            supplied = Bounded.exact(theirs[name])
            if name in rounding and (name in old.adds_into or not portable):
                agrees = agrees | supplied.widened(2 * rounding[name].error).admits(ours[name])
            if old.ulp and is_float(array.dtype):
                agrees = agrees | supplied.widened(old.ulp * bounds.ulp(supplied.value, array.dtype)).admits(ours[name])
        require(trial, name, agrees, ours[name], theirs[name], "the supplied kernel gives")
