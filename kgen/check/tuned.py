"""Holds every variant of a tuned kernel to the float64 answer."""

from collections.abc import Iterator

from kgen import manifest
from kgen.check.answer import answer
from kgen.check.data import FLAVOURS
from kgen.check.trials import Effort, Trial, Trials
from kgen.check.verdict import NotRun, Verdict, hold_to_answer, run
from kgen.device import Device
from kgen.listing.model import Listing
from kgen.spec.model import Kernel


def tuned_trials(kernel: Kernel, described: manifest.Kernel, effort: Effort) -> Iterator[list[Trial]]:
    """The trials of each variant in turn."""
    trials = Trials(kernel.computation, described, kernel.name)
    for stage in described.stages:
        for variant in stage.variants:
            chosen = list(trials.of(variant, effort, FLAVOURS))
            if not chosen:
                raise NotRun(f"no sizes were found that the variant {variant.name} accepts")
            yield chosen


def check_tuned(
    kernel: Kernel, described: manifest.Kernel, listing: Listing, device: Device, effort: Effort
) -> Verdict:
    variants = count = 0
    for trials in tuned_trials(kernel, described, effort):
        meaningful = 0
        for trial in trials:
            expected = answer(kernel.computation, trial.inputs, trial.sizes)
            meaningful += hold_to_answer(trial, run(trial, listing, device), expected)
        if not meaningful:
            raise NotRun(f"no input that was tried gives {trials[0].variant.name} a finite answer to check")
        variants, count = variants + 1, count + len(trials)
    return Verdict("passed", f"{variants} variant{'s' * (variants > 1)}", trials=count)
