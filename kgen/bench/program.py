"""What one call launches, with the assembly of just those entries."""

from collections.abc import Collection
from dataclasses import dataclass

from kgen import compiler, manifest
from kgen.bench.workload import Sizes
from kgen.early_start import overlapping_entries
from kgen.plan.model import Plan
from kgen.targets import Target


@dataclass(frozen=True)
class Program:
    assembly: str
    schedule: manifest.Schedule
    adds_into: Collection[str] = ()  # Outputs that must start as zeros.

    @property
    def overlaps(self) -> bool:
        """Whether it may start before the call ahead of it has ended."""
        return any(launch.entry in overlapping_entries(self.assembly) for launch in self.schedule.launches[:1])


def schedule_of(plan: Plan, values: Sizes) -> manifest.Schedule:
    """An array is aligned unless `values` has its address."""
    arrays = [each.name for each in plan.manifest.inputs + plan.manifest.outputs if each.shape is not None]
    known = {**dict.fromkeys(arrays, 0), **values}
    manifest.check_requirements(plan.manifest, known)
    return manifest.schedule(plan.manifest, known)


def program_of(plan: Plan, values: Sizes, target: Target) -> Program:
    schedule = schedule_of(plan, values)
    entries = dict.fromkeys(launch.entry for launch in schedule.launches)
    return Program(compiler.compile_entries([plan.entries[entry] for entry in entries], target), schedule)
