"""Checks and times each case, and then its peers."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from kgen import compiler
from kgen.bench import probes, publish
from kgen.bench.card import Card
from kgen.bench.cases import Case, check_cases
from kgen.bench.judge import require_near, require_right
from kgen.bench.program import Program, program_of, schedule_of
from kgen.bench.report import Measurement, Report, spelled
from kgen.bench.stand import Stand
from kgen.bench.workload import Workload
from kgen.check.supplied import find_file
from kgen.check.verdict import Failure
from kgen.errors import Finding, KgenError
from kgen.listing.model import Listing
from kgen.listing.read import read_listing
from kgen.spec.model import Spec

# Checks and times itself, or raises `Failure` to say why not. It returns `None` for a kernel that it does not have.
Peer = Callable[[Workload], float | None]


def pytorch_peers() -> tuple[dict[str, Peer], str]:
    """With PyTorch's version. There are none unless it is installed and can use the GPU."""
    if not find_spec("torch"):
        return {}, ""
    import torch

    from kgen.bench import pytorch

    if not torch.cuda.is_available():
        return {}, ""
    forms = {"eager": pytorch.own_form, "torch.compile": pytorch.compiled_form}
    return {name: partial(pytorch.time_peer, form) for name, form in forms.items()}, str(torch.__version__)


def supplied_listings(specs: Sequence[Spec], folder: Path | None) -> dict[Path, Listing]:
    """By their specs' paths, those that a CUDA device can run."""
    files = {spec.path: find_file(spec, folder) for spec in specs if spec.scheduled("drop-in")}
    listings = {path: read_listing(file) for path, file in files.items() if file}
    return {path: listing for path, listing in listings.items() if listing.vendor == "nvidia"}


@dataclass
class Bench:
    card: Card
    peers: Mapping[str, Peer] = field(default_factory=dict)
    pytorch: str = ""  # Its version.
    supplied: Mapping[Path, Listing] = field(default_factory=dict)
    schedule: str = "tuned"

    def run(self, cases: Sequence[Case], folder: Path) -> Report:
        """Prints the report, and writes it to the folder."""
        check_cases(cases, self.card)
        publish.prepare(folder)
        report = Report(self.card.name, self.card.target.name, self.schedule, self.pytorch, probes.copy_rate(self.card))
        try:
            for number, case in enumerate(cases, start=1):
                workload = case.workload()
                work = workload.bytes_moved, workload.operations, self._floor(workload, report)
                measured = Measurement(case.spec.name, case.kernel.name, dict(case.sizes), *work, case.unaligned)
                try:
                    self._measure(case, workload, measured)
                except Finding as finding:  # After a fault, this process can launch nothing more.
                    raise Finding(finding.kind, f"{case}: {finding.message}") from None
                report.cases.append(measured)
                time = f"{spelled(measured.microseconds)} us" if measured.microseconds else measured.state
                print(f"[{number}/{len(cases)}] {case}: {time}", file=sys.stderr, flush=True)
        finally:
            if report.cases:  # What was measured before a fault or an interrupt still counts.
                publish.show(report)
                print("wrote", *publish.write(report, folder))
        return report

    def _floor(self, workload: Workload, report: Report) -> float:
        """A matrix unit's ceiling is measured when it is first needed."""
        rates, element = report.matrix_rates, workload.element
        if workload.operations and element not in rates and (rate := probes.matrix_rate(self.card, element)):
            rates[element] = rate
        return max(workload.bytes_moved / report.copy_rate, workload.operations / rates.get(element, math.inf))

    def _measure(self, case: Case, workload: Workload, measured: Measurement) -> None:
        is_tuned = self.schedule == "tuned"
        try:
            program = self._tuned(workload) if is_tuned else self._old_launch(workload)
        except Failure as reason:
            measured.notes.append(f"the drop-in was not run: {reason}")
            return
        measured.variants = [variant.name for variant in program.schedule.variants]
        with Stand(self.card, workload) as stand:
            try:
                stand.check(program, require_right if is_tuned else require_near)
            except Failure as failure:
                measured.failure = str(failure)
                return
            measured.microseconds = stand.time(program)
            if program.overlaps:
                measured.overlapped = stand.time(program, overlap=True)
            if case.kernel.replaces and (listing := self.supplied.get(case.spec.path)):
                _add_peer(measured, "supplied", partial(self._time_supplied, stand, listing))
        for name, peer in self.peers.items():
            _add_peer(measured, name, partial(peer, workload))

    def _tuned(self, workload: Workload) -> Program:
        return program_of(compiler.plan(workload.kernel, "tuned", self.card.target), workload.known, self.card.target)

    def _old_launch(self, workload: Workload, listing: Listing | None = None) -> Program:
        """The drop-in, or the supplied kernel in `listing`."""
        kernel, values, target = workload.kernel, workload.known, self.card.target
        if workload.old_refusal:
            raise Failure(workload.old_refusal)
        if listing and (entry := kernel.replaces[0]) not in listing.kernels:
            raise Failure(f"the listing has no entry `{entry}`")
        plan = compiler.plan(kernel, "drop-in", target)
        try:
            schedule = schedule_of(plan, values)
        except KgenError as error:
            raise Failure(error.problem) from None
        program = Program(listing.tidy, schedule) if listing else program_of(plan, values, target)
        return replace(program, adds_into=workload.adds_into)

    def _time_supplied(self, stand: Stand, listing: Listing) -> float:
        program = self._old_launch(stand.workload, listing)
        stand.check(program, require_near)
        return stand.time(program)


def _add_peer(measured: Measurement, name: str, time: Callable[[], float | None]) -> None:
    try:
        if microseconds := time():
            measured.peers[name] = microseconds
    except Failure as reason:
        measured.notes.append(f"{name} was not timed: {reason}")
