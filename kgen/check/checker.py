"""What each kind's checker provides, and the checks that are the same for all kinds."""

from collections.abc import Iterator
from typing import Literal, Protocol

from kgen import manifest
from kgen.check.distances import too_close
from kgen.check.supplied import Facts, Supplied, SuppliedFile, SuppliedRecord
from kgen.check.tolerance import try_each
from kgen.check.trials import Trial
from kgen.check.verdict import Failure, NotRun, OtherInterface, Results, Verdict, run
from kgen.device import Device
from kgen.diff.interface import interface_changes
from kgen.kinds import module_of
from kgen.listing.model import Listing
from kgen.spec.model import Kernel

# How much to try: the few small trials that a record holds, what an emulator has time for, or what a GPU has.
Scope = Literal["record", "cpu", "cuda"]


class Checker(Protocol):
    """Its judgements raise `Failure`."""

    def tuned_trials(self, scope: Scope) -> Iterator[tuple[str, list[Trial]]]:
        """Each variant's name, with its trials."""

    def judge_tuned(self, trial: Trial, results: Results) -> bool:
        """Hold results to the float64 answer. Returns whether that answer had any finite value to hold them to."""

    def drop_in_trials(self, entry: str, scope: Scope) -> Iterator[Trial]:
        """Each launches `entry`. Every scope includes those of the record."""

    def judge_drop_in(self, trial: Trial, results: Results) -> None:
        """Hold results to the float64 answer."""

    def compare_drop_in(self, trial: Trial, ours: Results, theirs: Results, portable: bool) -> None:
        """Hold results to the supplied kernel's. `portable` says whether this chip can give its very bits."""

    def closeness(self, portable: bool) -> str:
        """What `compare_drop_in` has shown, in a few words."""


def checker_of(kernel: Kernel, described: manifest.Kernel) -> Checker:
    checker: Checker = module_of(kernel.kind, "check").Checker(kernel, described)
    return checker


def check_tuned(checker: Checker, listing: Listing, device: Device, scope: Scope) -> Verdict:
    variants = count = 0
    for name, trials in checker.tuned_trials(scope):
        if not trials:
            raise NotRun(f"no sizes were found that the variant {name} accepts")
        meaningful = [checker.judge_tuned(trial, run(trial, listing, device)) for trial in trials]
        if not any(meaningful):
            raise NotRun(f"no input that was tried gives the variant {name} a finite answer to check")
        variants, count = variants + 1, count + len(trials)
    return Verdict("passed", f"{variants} variant{'s' * (variants > 1)}", trials=count)


def check_drop_in(
    checker: Checker, entry: str, listing: Listing, device: Device, scope: Scope, supplied: Supplied | None
) -> Verdict:
    facts = supplied.facts(entry) if supplied else None
    if supplied and not facts:
        raise OtherInterface(f"the supplied listing has no entry `{entry}`")
    if facts and (changes := interface_changes(facts.as_kernel(entry), listing.kernels[entry])):
        raise OtherInterface(f"{changes[0].what} is {changes[0].new}, where the supplied kernel has {changes[0].old}")
    if isinstance(supplied, SuppliedFile) and supplied.target == listing.target == "gfx938":
        for problem in too_close(listing.kernels[entry], supplied.distances):
            raise Failure(problem)
    portable = bool(facts and is_portable(facts, listing))

    def check(trial: Trial) -> None:
        results = run(trial, listing, device)
        checker.judge_drop_in(trial, results)
        if supplied and trial.compared:
            checker.compare_drop_in(trial, results, supplied.results(entry, trial, device), portable)

    count = try_each(checker.drop_in_trials(entry, "record" if isinstance(supplied, SuppliedRecord) else scope), check)
    if not count:
        raise NotRun("no sizes were found that its launch accepts")
    return Verdict("passed", checker.closeness(portable) if supplied else "matches the answer", trials=count)


def is_portable(facts: Facts, listing: Listing) -> bool:
    return facts.approximates_on in (None, listing.vendor)
