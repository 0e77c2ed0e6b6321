"""Builds specs into a folder."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kgen import output
from kgen.compiler import compile_spec
from kgen.errors import KgenError, Place
from kgen.jsontext import json_text
from kgen.kinds import SCHEDULES
from kgen.parallel import in_processes
from kgen.ship import binary
from kgen.ship.header import header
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


@dataclass(frozen=True)
class Extras:
    """What to make of each listing, besides its manifest."""

    header: bool = False
    binary: bool = False

    def need_assembler(self, target: Target) -> bool:
        """CUDA's driver loads PTX, but HIP loads only machine code, so that is what an AMD header embeds."""
        return self.binary or (self.header and target.vendor == "amd" and binary.has_assembler(target))


_NO_EXTRAS = Extras()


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
    specs: Sequence[Spec], targets: Sequence[Target], folder: Path, extras: Extras = _NO_EXTRAS
) -> tuple[list[Path], list[output.Change]]:
    """Every file that the specs make, and how the folder differs from that. Nothing is written."""
    units = units_of(specs, targets)
    for target in filter(extras.need_assembler, dict.fromkeys(unit.target for unit in units)):
        binary.commands(target)  # A missing tool is reported before the slow work.
    if sum(len(unit.spec.kernels) for unit in units) < _WORTH_PROCESSES or len(units) == 1:
        built = [_files(unit, extras) for unit in units]
    else:
        jobs = [(unit.spec.path, unit.schedule, unit.target, extras) for unit in units]
        finished = dict(in_processes(_files_of_job, jobs))
        built = [finished[job] for job in jobs]
    wanted = {folder / path: content for files in built for path, content in files.items()}
    replaced = [
        (folder / spec.name / schedule / target.name).with_suffix(suffix)
        for spec in specs
        for schedule in SCHEDULES
        for target in targets or TARGETS.values()
        for suffix in (target.suffix, ".json", ".h", binary.suffix(target))
    ]
    return list(wanted), output.changes(wanted, replaced)


def _files(unit: Unit, extras: Extras) -> dict[Path, str | bytes]:
    gc.set_threshold(200_000)  # Or the collector goes over a long spec's kernels again and again.
    target, compiled = unit.target, compile_spec(unit.spec, unit.schedule, unit.target)
    files: dict[str, str | bytes] = {target.suffix: compiled.assembly, ".json": json_text(compiled.manifest)}
    code = None
    if extras.need_assembler(target):
        code = binary.assemble(compiled.assembly, target, Place(str(unit.spec.path)))
        if extras.binary:
            files[binary.suffix(target)] = code
    if extras.header:
        files[".h"] = header(compiled.manifest, compiled.assembly.encode() if target.vendor == "nvidia" else code)
    return {Path(unit.spec.name, unit.schedule, target.name + suffix): content for suffix, content in files.items()}


def _files_of_job(job: tuple[Path, str, Target, Extras]) -> dict[Path, str | bytes]:
    """A spec's graph is interned, so another process reads the spec for itself."""
    path, schedule, target, extras = job
    return _files(Unit(read_spec(path), schedule, target), extras)
