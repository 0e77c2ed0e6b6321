"""Builds specs into a folder."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from kgen import output
from kgen.compiler import compile_spec
from kgen.errors import KgenError, Place
from kgen.jsontext import json_text
from kgen.kinds import SCHEDULES
from kgen.spec.model import Spec
from kgen.targets import TARGETS, Target

MAX_THREADS = 4  # LLVM runs in processes of its own. More threads than this only wait for Python.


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
    wanted: dict[Path, str] = {}
    pool = ThreadPoolExecutor(min(MAX_THREADS, (os.cpu_count() or 1) + 1))
    try:
        results = pool.map(lambda unit: compile_spec(unit.spec, unit.schedule, unit.target), units)
        for unit, compiled in zip(units, results, strict=True):
            stem = folder / unit.spec.name / unit.schedule / unit.target.name
            wanted[stem.with_suffix(unit.target.suffix)] = compiled.assembly
            wanted[stem.with_suffix(".json")] = json_text(compiled.manifest)
    finally:
        pool.shutdown(cancel_futures=True)
    replaced = [
        (folder / spec.name / schedule / target.name).with_suffix(suffix)
        for spec in specs
        for schedule in SCHEDULES
        for target in targets or TARGETS.values()
        for suffix in (target.suffix, ".json")
    ]
    return list(wanted), output.changes(wanted, replaced)
