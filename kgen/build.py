"""Builds specs into a folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kgen import output
from kgen.compiler import compile_spec
from kgen.errors import KgenError, Place
from kgen.jsontext import json_text
from kgen.kinds import SCHEDULES
from kgen.parallel import in_processes
from kgen.spec.model import Spec
from kgen.spec.read import read_spec
from kgen.targets import TARGETS, Target

_WORTH_PROCESSES = 6  # Kernels to compile. For fewer, starting processes takes longer than it saves.


@dataclass(frozen=True)
class Unit:
    """What becomes one listing."""

    spec: Spec
    schedule: str
    target: Target


def units_of(specs: Sequence[Spec], targets: Sequence[Target]) -> list[Unit]:
    """`targets`, if there are any, replace each spec's own."""
    for spec in specs:
        if not (targets or spec.targets):
            remedy = 'start it with `targets = ["sm_90a", "gfx942"]`, or pass `--target`'
            raise KgenError("this spec names no target", Place(str(spec.path), 1), remedy)
    return [
        Unit(spec, schedule, target)
        for spec in specs
        for schedule in SCHEDULES
        for target in dict.fromkeys(targets or spec.targets)
        if spec.scheduled(schedule, target)
    ]


def plan_changes(
    specs: Sequence[Spec], targets: Sequence[Target], folder: Path
) -> tuple[list[Path], list[output.Change]]:
    """Every file that the specs make, and how the folder differs from that. Nothing is written."""
    units = units_of(specs, targets)
    if sum(len(unit.spec.kernels) for unit in units) < _WORTH_PROCESSES or len(units) == 1:
        built = [_files(unit) for unit in units]
    else:
        jobs = [(unit.spec.path, unit.schedule, unit.target) for unit in units]
        finished = dict(in_processes(_files_of_job, jobs))
        built = [finished[job] for job in jobs]
    wanted = {folder / path: text for files in built for path, text in files.items()}
    replaced = [
        (folder / spec.name / schedule / target.name).with_suffix(suffix)
        for spec in specs
        for schedule in SCHEDULES
        for target in targets or TARGETS.values()
        for suffix in (target.suffix, ".json")
    ]
    return list(wanted), output.changes(wanted, replaced)


def _files(unit: Unit) -> dict[Path, str]:
    compiled = compile_spec(unit.spec, unit.schedule, unit.target)
    stem = Path(unit.spec.name, unit.schedule, unit.target.name)
    return {
        stem.with_suffix(unit.target.suffix): compiled.assembly,
        stem.with_suffix(".json"): json_text(compiled.manifest),
    }


def _files_of_job(job: tuple[Path, str, Target]) -> dict[Path, str]:
    """A spec's graph is interned, so another process reads the spec for itself."""
    path, schedule, target = job
    return _files(Unit(read_spec(path), schedule, target))
