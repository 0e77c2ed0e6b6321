"""Compiles specs and has the checker judge the assembly, kernel by kernel and target by target."""

import gc
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kgen import compiler
from kgen.build import Unit, units_of
from kgen.check import supplied as references
from kgen.check.checker import Scope, check_drop_in, check_tuned, checker_of
from kgen.check.supplied import Record, Recorded, Supplied, SuppliedFile
from kgen.check.verdict import Failure, Verdict, judged
from kgen.devices import open_device
from kgen.emulator.device import Emulator
from kgen.errors import KgenError, Place, suggest
from kgen.jsontext import json_text
from kgen.listing.demangle import spellings
from kgen.listing.read import parse_listing, read_listing
from kgen.parallel import in_processes
from kgen.patterns import check_patterns, is_chosen
from kgen.spec.model import Kernel, Spec
from kgen.spec.read import read_spec
from kgen.targets import TARGETS, Target, newest_target


@dataclass(frozen=True)
class Job:
    """One listing to compile and check. It is small, so that it can go to another process."""

    spec: Path
    schedule: str
    target: str
    kernels: tuple[str, ...]
    device: Scope
    references: Path | None


@dataclass(frozen=True)
class Outcome:
    job: Job
    kernel: str
    verdict: Verdict
    entry: str = ""  # Of a drop-in.
    instructions: tuple[int | None, int | None] = (None, None)  # Of a drop-in: the supplied kernel's, and ours.
    assembly: str = ""  # Kept where a case failed, so that it can be replayed.


def chosen_kernels(specs: Sequence[Spec], patterns: Sequence[str]) -> list[Spec]:
    """The specs, with only the kernels that a pattern names."""

    def names(kernel: Kernel) -> set[str]:
        return {kernel.name, kernel.family, *(name for entry in kernel.replaces for name in spellings(entry))}

    kernels = [kernel for spec in specs for kernel in spec.kernels]
    check_patterns(patterns, {name for kernel in kernels for name in names(kernel)}, {k.name for k in kernels})
    return [replace(spec, kernels=tuple(k for k in spec.kernels if is_chosen(names(k), patterns))) for spec in specs]


def plan_jobs(specs: Sequence[Spec], targets: Sequence[Target], device: Scope, folder: Path | None) -> list[Job]:
    return [_job(unit, device, folder) for unit in units_of(specs, targets)]


def quick_job(spec: Spec, supplied: Supplied, device: Scope, folder: Path | None) -> Job:
    """The drop-ins, on the supplied file's own target."""
    return _job(Unit(spec, "drop-in", _own_target(spec, supplied)), device, folder)


def _own_target(spec: Spec, supplied: Supplied) -> Target:
    if supplied.target not in TARGETS:
        raise KgenError(f"kgen does not compile for its reference's target, {supplied.target}", Place(str(spec.path)))
    return TARGETS[supplied.target]


def _job(unit: Unit, device: Scope, folder: Path | None) -> Job:
    names = tuple(kernel.name for kernel in unit.spec.scheduled(unit.schedule, unit.target))
    return Job(unit.spec.path, unit.schedule, unit.target.name, names, device, folder)


def runnable_on_gpu(specs: Sequence[Spec], targets: Sequence[Target]) -> tuple[list[Spec], list[str]]:
    """The specs with the targets that this GPU runs, or else with its own; and the targets left out."""
    from kgen.runtime.driver import gpu

    capability = gpu(0).capability
    for target in targets:
        if not target.runs_on(capability):
            remedy = "leave out `--device cuda`, to run it in the emulator"
            raise KgenError(
                f"this GPU, of compute capability {capability / 10}, cannot run {target.name}", remedy=remedy
            )
    left_out = {target.name: None for spec in specs for target in spec.targets if not target.runs_on(capability)}
    narrowed = [
        replace(
            spec,
            targets=tuple(t for t in spec.targets if t.runs_on(capability)) or (newest_target(capability),),
        )
        for spec in specs
    ]
    return narrowed, [] if targets else list(left_out)


def run_jobs(jobs: Sequence[Job]) -> Iterator[list[Outcome]]:
    """Each job's outcomes, as it ends."""
    if len(jobs) == 1:
        yield run_job(jobs[0])
        return
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Each core has a job, and waiting threads would spin on it.
    longest_first = sorted(jobs, key=lambda job: job.schedule != "tuned")
    # After a fault on a GPU, a process can launch nothing more.
    for _, outcomes in in_processes(run_job, longest_first, reuse=all(job.device == "cpu" for job in jobs)):
        yield outcomes


def run_job(job: Job) -> list[Outcome]:
    gc.set_threshold(200_000)  # Decoded kernels are millions of closures, which the collector would keep visiting.
    spec, target = read_spec(job.spec), TARGETS[job.target]
    spec = replace(spec, kernels=tuple(kernel for kernel in spec.kernels if kernel.name in job.kernels))
    compiled = compiler.compile_spec(spec, job.schedule, target)
    listing = parse_listing(compiled.assembly, f"{spec.name}/{job.schedule}/{target.name}{target.suffix}")
    device = open_device(job.device)
    supplied = references.open_supplied(spec, job.references) if job.schedule == "drop-in" else None
    outcomes = []
    for kernel in spec.kernels:
        checker = checker_of(kernel, compiled.manifest.kernels[kernel.name])
        if job.schedule == "tuned":
            outcomes.append(
                Outcome(job, kernel.name, judged(partial(check_tuned, checker, listing, device, job.device)))
            )
            continue
        for entry in kernel.replaces:
            verdict = judged(partial(check_drop_in, checker, entry, listing, device, job.device, supplied))
            if spec.reference and not supplied and verdict.status == "passed":
                verdict = Verdict("not run", "neither the supplied file nor its record is at hand; pass `--references`")
            facts = supplied.facts(entry) if supplied else None
            counts = (facts.instructions if facts else None, len(listing.kernels[entry].instructions))
            outcomes.append(Outcome(job, kernel.name, verdict, entry, counts))
    return [replace(outcome, assembly=compiled.assembly) if outcome.verdict.case else outcome for outcome in outcomes]


def write_record(spec: Spec, folder: Path | None) -> Path:
    """Run the supplied kernels in the emulator, and keep their results beside the spec."""
    assert spec.reference and spec.reference.sha256
    file = references.find_file(spec, folder)
    if file is None:
        raise KgenError("a record is made from the supplied file", Place(str(spec.path)), "pass `--references DIR`")
    supplied, kernels = SuppliedFile(read_listing(file)), {}
    for kernel in spec.scheduled("drop-in"):
        checker = checker_of(kernel, compiler.plan(kernel, "drop-in", _own_target(spec, supplied)).manifest)
        for entry in kernel.replaces:
            at = kernel.at / "drop_in"
            if (facts := supplied.facts(entry)) is None:
                raise (at / "entry").error(f"{file} has no entry `{entry}`", suggest(entry, supplied.listing.kernels))
            kernels[entry] = Recorded(facts, {})
            for trial in (each for each in checker.drop_in_trials(entry, "record") if each.compared):
                try:
                    results = supplied.results(entry, trial, Emulator())
                except Failure as failure:
                    raise at.error(str(failure), "check `params` and `launch`") from None
                kernels[entry].results[references.digest(trial.case)] = references.changed_buffers(trial.case, results)
    record = Record(references.RECORD_FORMAT, spec.reference.sha256.lower(), supplied.target, kernels)
    path = references.record_path(spec)
    path.write_text(json_text(record), newline="\n")
    return path
