"""Runs one entry of two listings as a spec says to launch it, for `kgen diff --spec`."""

import re
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from kgen import manifest
from kgen.casefile import save_case
from kgen.check.checker import Checker, checker_of, is_portable
from kgen.check.supplied import SuppliedFile
from kgen.check.tolerance import try_each
from kgen.check.trials import Trial
from kgen.check.verdict import Failure, Results, require, run, same_bits
from kgen.diff.report import Outcome
from kgen.emulator.device import Emulator
from kgen.errors import KgenError
from kgen.listing.demangle import short_name
from kgen.listing.model import Listing
from kgen.spec.model import Kernel, Spec
from kgen.targets import TARGETS, Target


@dataclass
class SameResults:
    spec: Spec
    describe: Callable[[Kernel, str, Target], manifest.Kernel]  # The manifest's entry for a schedule and target.
    folder: Path  # For inputs on which the sides differ.

    def __call__(self, entry: str, a: Listing, b: Listing) -> Outcome | None:
        if b.target not in TARGETS:
            return Outcome("not run", f"kgen does not know the target {b.target}")
        for kernel in self.spec.kernels:
            schedule = "drop-in" if entry in kernel.replaces else "tuned"
            if schedule == "drop-in" or entry.startswith(f"{kernel.name}__"):
                checker = checker_of(kernel, self.describe(kernel, schedule, TARGETS[b.target]))
                return (
                    self._drop_in(checker, entry, a, b) if schedule == "drop-in" else self._tuned(checker, entry, a, b)
                )
        return Outcome("not run", f"{self.spec.path} does not say how to launch it")

    def _drop_in(self, checker: Checker, entry: str, a: Listing, b: Listing) -> Outcome:
        old = SuppliedFile(a)
        facts = old.facts(entry)
        assert facts
        portable = is_portable(facts, b)

        def compare(trial: Trial, new: Results) -> None:
            checker.compare_drop_in(trial, new, old.results(entry, trial, Emulator()), portable)

        return self._run(entry, (each for each in checker.drop_in_trials(entry, "record") if each.compared), b, compare)

    def _tuned(self, checker: Checker, entry: str, a: Listing, b: Listing) -> Outcome:
        def compare(trial: Trial, new: Results) -> None:
            for name, old in run(trial, a, Emulator()).items():
                if not name.startswith("_"):  # A workspace is nobody's result.
                    require(trial, name, same_bits(new[name], old), new[name], old, "the first listing gives")

        trials = (trial for _, trials in checker.tuned_trials("cpu") for trial in trials)
        return self._run(entry, (t for t in trials if any(step.entry == entry for step in t.case.steps)), b, compare)

    def _run(
        self, entry: str, trials: Iterable[Trial], new: Listing, compare: Callable[[Trial, Results], None]
    ) -> Outcome:
        try:
            count = try_each(trials, lambda trial: compare(trial, run(trial, new, Emulator())))
        except Failure as failure:
            assert failure.verdict.case
            path = self.folder / self.spec.name / _file_name(entry) / "case.toml"
            path.parent.mkdir(parents=True, exist_ok=True)
            save_case(failure.verdict.case, path)
            return Outcome("differs", failure.verdict.detail, path)
        except KgenError as error:
            return Outcome("not run", error.problem)
        return Outcome("same") if count else Outcome("not run", f"{self.spec.path} does not launch it")


def _file_name(entry: str) -> str:
    """Short, safe, and different for each entry."""
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', short_name(entry))[:60]}-{zlib.crc32(entry.encode()):08x}"
