"""What `kgen validate` prints and saves."""

import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from kgen.casefile import save_case
from kgen.check.supplied import Supplied, SuppliedFile, record_path
from kgen.listing.demangle import brief_name
from kgen.spec.model import Spec
from kgen.targets import TARGETS
from kgen.terminal import notes_of
from kgen.validate import Job, Outcome

_STYLES = {"passed": "green", "failed": "bold red", "not run": "yellow"}


def notes(specs: Sequence[Spec], supplied: Mapping[Path, Supplied | None]) -> Iterator[str]:
    for spec in specs:
        source = supplied.get(spec.path)
        if isinstance(source, SuppliedFile):
            yield from notes_of(source.listing)
        elif source:
            yield f"no folder of supplied files was named, so their record {record_path(spec)} is used"
        for kernel in spec.kernels:
            for fault in kernel.faults:
                yield f"{spec.name}.{kernel.name}: the old kernel has a known fault: {fault}"


def with_progress(finishing: Iterator[list[Outcome]], jobs: Sequence[Job]) -> list[Outcome]:
    outcomes = []
    print(f"checking {len(jobs)} listing{'s' * (len(jobs) != 1)}", file=sys.stderr, flush=True)
    for number, finished in enumerate(finishing, start=1):
        job = finished[0].job
        print(f"[{number}/{len(jobs)}] {job.spec.stem} {job.schedule} {job.target}", file=sys.stderr, flush=True)
        outcomes += finished
    return sorted(outcomes, key=lambda outcome: jobs.index(outcome.job))


def show(outcomes: Sequence[Outcome], specs: Sequence[Spec], folder: Path, quick: bool) -> None:
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
    for table in [_supplied_table(outcomes)] if quick else [_table(outcomes, spec) for spec in specs]:
        if table.row_count:
            console.print(table, "")
    for number, outcome in enumerate(outcomes):
        if outcome.verdict.status != "passed":
            job = outcome.job
            print(f"{outcome.verdict.status}: {job.spec.stem}.{outcome.kernel}, {job.schedule}, {job.target}")
            print(f"  {outcome.verdict.detail}")
            if outcome.verdict.case:
                print(f"  replay it with: {_save(outcome, number, folder)}")

    if not quick:
        passed = [outcome for outcome in outcomes if outcome.verdict.status == "passed"]
        print(f"{len(passed)} of {len(outcomes)} checks passed, in {sum(o.verdict.trials for o in passed)} trials")
    replacing = {spec.path for spec in specs if spec.reference}
    regenerated: dict[tuple[Path, str], bool] = {}
    for outcome in outcomes:
        if outcome.job.schedule == "drop-in" and outcome.job.spec in replacing:
            key = (outcome.job.spec, outcome.entry)
            regenerated[key] = regenerated.get(key, True) and outcome.verdict.status == "passed"
    if regenerated:
        print(f"{sum(regenerated.values())} of {len(regenerated)} supplied kernels regenerated")


def _cell(outcome: Outcome) -> Text:
    status = outcome.verdict.status
    return Text(f"ok: {outcome.verdict.detail}" if status == "passed" else status.upper(), _STYLES[status])


def _table(outcomes: Sequence[Outcome], spec: Spec) -> Table:
    own = [outcome for outcome in outcomes if outcome.job.spec == spec.path]
    targets = list(dict.fromkeys(outcome.job.target for outcome in own))
    table = Table(spec.name, "schedule", *targets, box=None)
    for kernel in spec.kernels:
        for entry in ("", *kernel.replaces):
            if cells := {o.job.target: _cell(o) for o in own if (o.kernel, o.entry) == (kernel.name, entry)}:
                name = brief_name(entry) if entry and len(kernel.replaces) > 1 else kernel.name
                table.add_row(name, "drop-in" if entry else "tuned", *(cells.get(target, "-") for target in targets))
    return table


def _supplied_table(outcomes: Sequence[Outcome]) -> Table:
    table = Table("supplied kernel", "target", "interface", "results", box=None)
    table.add_column("instructions: theirs", justify="right")
    table.add_column("ours", justify="right")
    for outcome in outcomes:
        same = Text("same", _STYLES["passed"]) if outcome.verdict.same_interface else Text("DIFFERS", _STYLES["failed"])
        counts = ("-" if count is None else str(count) for count in outcome.instructions)
        name = brief_name(outcome.entry)
        table.add_row(name, outcome.job.target, same, _cell(outcome), *counts)
    return table


def _save(outcome: Outcome, number: int, folder: Path) -> str:
    """Keep the listing and the case, and return the command that runs them."""
    job = outcome.job
    assert outcome.verdict.case
    own = folder / job.spec.stem / job.schedule / job.target / f"{outcome.kernel}-{number}"
    own.mkdir(parents=True, exist_ok=True)
    listing, case = own / f"listing{TARGETS[job.target].suffix}", own / "case.toml"
    listing.write_text(outcome.assembly)
    save_case(outcome.verdict.case, case)
    command = ["kgen", "run", listing, "--case", case, "--device", job.device, "-o", own / "results"]
    return shlex.join(map(str, command))
