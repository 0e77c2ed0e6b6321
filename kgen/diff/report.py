"""The result of a comparison, which every format shows."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kgen.diff.align import Row
from kgen.diff.facts import Change
from kgen.diff.levels import FailOn, Verdict
from kgen.listing.model import Listing


@dataclass(frozen=True)
class Outcome:
    """What running a kernel on both sides showed."""

    status: Literal["same", "differs", "not run"]
    detail: str = ""  # How they differ, or why they were not run.
    case: Path | None = None  # A saved input on which they differ.

    def __str__(self) -> str:
        words = {"same": "same results", "differs": "results differ", "not run": "not run"}[self.status]
        return words + (self.detail and f": {self.detail}") + (f" (input: {self.case})" if self.case else "")


# Runs the named entry of both listings. None means that it knows nothing of this kernel.
RunBoth = Callable[[str, Listing, Listing], Outcome | None]


@dataclass(frozen=True)
class KernelDiff:
    name: str
    verdict: Verdict
    instructions: tuple[int | None, int | None]
    interface: Sequence[Change] = ()
    resources: Sequence[Change] = ()
    directives: Sequence[Change] = ()
    mix: Sequence[Change] = ()
    hunks: Sequence[list[Row]] = ()
    outcome: Outcome | None = None

    @property
    def same_interface(self) -> bool:
        return self.verdict < Verdict.INTERFACE

    @property
    def changes(self) -> list[Change]:
        return [*self.interface, *self.resources, *self.directives]

    @property
    def same_results(self) -> bool:
        """Shown by running both sides, or else by their being the same code."""
        return self.outcome.status == "same" if self.outcome else self.verdict <= Verdict.RENAMED


@dataclass(frozen=True)
class Origin:
    """What two manifests say of how their listings were made."""

    llvm: tuple[str | None, str | None]
    same_input: bool  # LLVM was given the same code, for the same launches.

    @property
    def other_llvm(self) -> bool:
        return None not in self.llvm and self.llvm[0] != self.llvm[1]


@dataclass(frozen=True)
class FileDiff:
    old: str | None  # Each side's name, where it exists.
    new: str | None
    verdict: Verdict  # The highest of its kernels', and of what stands outside them.
    kernels: Sequence[KernelDiff] = ()
    changes: Sequence[Change] = ()  # A manifest's fields.
    hunks: Sequence[list[Row]] = ()  # Functions and variables that no kernel uses.
    notes: Sequence[str] = ()  # What the readers set aside or reinterpreted.
    origin: Origin | None = None  # Of a manifest that is on both sides.

    @property
    def title(self) -> str:
        return " -> ".join(dict.fromkeys(name for name in (self.old, self.new) if name))


@dataclass(frozen=True)
class Report:
    files: Sequence[FileDiff]
    fail_on: FailOn = "code"

    @property
    def kernels(self) -> list[KernelDiff]:
        return [kernel for file in self.files for kernel in file.kernels]

    @property
    def verdict(self) -> Verdict:
        return max((file.verdict for file in self.files), default=Verdict.IDENTICAL)

    @property
    def leads_with_results(self) -> bool:
        return self.fail_on == "results"

    @property
    def failed(self) -> bool:
        if self.fail_on == "never":
            return False
        if self.fail_on == "results":
            same = all(kernel.same_interface and kernel.same_results for kernel in self.kernels)
            return not same or self.verdict >= Verdict.INTERFACE
        differs = any(kernel.outcome and kernel.outcome.status == "differs" for kernel in self.kernels)
        return differs or self.verdict >= Verdict[self.fail_on.upper()]

    @property
    def cause(self) -> str | None:
        """The part that another version of LLVM played, if any."""
        upgraded = [file for file in self.files if file.origin and file.origin.other_llvm]
        if not upgraded:
            return None
        versions = ", ".join(sorted({"from {} to {}".format(*file.origin.llvm) for file in upgraded if file.origin}))
        explained = {_stem(file) for file in upgraded if file.origin and file.origin.same_input}
        if all(_stem(file) in explained for file in self.files if file.verdict > Verdict.IDENTICAL):
            return f"only the LLVM version changed, {versions}: it was given the same code"
        return f"the LLVM version changed, {versions}, but that may not be all"

    @property
    def summary(self) -> str:
        kernels = self.kernels
        total = f"{len(kernels)} kernel{'s' * (len(kernels) != 1)}"
        if self.leads_with_results:
            same = sum(kernel.same_interface and kernel.same_results for kernel in kernels)
            return f"{same} of {total} with the same interface and results"
        verdicts = Counter(kernel.verdict for kernel in kernels)
        parts = [f"{verdicts[verdict]} {verdict}" for verdict in sorted(verdicts, reverse=True)]
        if differing := sum(bool(kernel.outcome and kernel.outcome.status == "differs") for kernel in kernels):
            parts.append(f"{differing} with different results")
        beyond_kernels = Counter(
            file.verdict
            for file in self.files
            if file.verdict > max((kernel.verdict for kernel in file.kernels), default=Verdict.IDENTICAL)
        )
        for verdict, count in sorted(beyond_kernels.items(), reverse=True):
            parts.append(f"{count} file{'s' * (count != 1)} {verdict} outside kernels")
        return f"{total}: {', '.join(parts)}" if parts else total


def _stem(file: FileDiff) -> Path:
    """What a listing and its manifest share."""
    return Path(file.new or file.old or "").with_suffix("")
