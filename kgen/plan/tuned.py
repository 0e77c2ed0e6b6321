"""Plans with the winners of `kgen tune`. Each becomes a variant that comes first, and prefers its own sizes alone."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from msgspec import structs

from kgen.errors import KgenError, suggest
from kgen.kinds import module_of
from kgen.plan.model import Plan
from kgen.spec.model import Kernel, Spec
from kgen.spec.own_template import plain_vendor
from kgen.spec.tuning import Winner, read_winners, table_of, tuning_path
from kgen.targets import Target, find_target


def choices_of(kernel: Kernel, target: Target) -> Mapping[str, Sequence[int]]:
    """The values that are worth trying, for each key that the spec's own `schedule` table leaves open."""
    if own := getattr(kernel, "template", None):
        # Plain assembly is a whole listing, with no room for a second entry.
        return {} if plain_vendor(own.file_for(target)) else dict(own.table.choices)
    planner = module_of(kernel.kind, "plan")
    declared = planner.choices(kernel, target) if hasattr(planner, "choices") else {}
    return {key: values for key, values in declared.items() if key not in table_of(kernel).get("schedule", {})}


def plan_with(kernel: Kernel, schedule: Mapping[str, int], target: Target) -> Plan:
    """With some of its choices made, which its entries' names then spell."""
    changes: dict[str, Any] = {}
    if schedule:
        changes["name"] = "__".join([kernel.name, *(f"{key}{value}" for key, value in sorted(schedule.items()))])
        if own := getattr(kernel, "template", None):
            table = structs.replace(own.table, constants={**own.table.constants, **schedule})
            changes["template"] = replace(own, table=table)
        else:
            changes["schedule"] = structs.replace(vars(kernel)["schedule"], **schedule)
    planned: Plan = module_of(kernel.kind, "plan").plan(replace(kernel, **changes), "tuned", target)
    entries = {name: replace(entry, folders=kernel.templates) for name, entry in planned.entries.items()}
    return replace(planned, entries=entries)


def variant_names(plan: Plan) -> list[str]:
    return list(dict.fromkeys(variant.name for stage in plan.manifest.stages for variant in stage.variants))


def with_winners(default: Plan, kernel: Kernel, target: Target) -> Plan:
    """Winners that do not fit are left out, and `unused_winners` says why."""
    alike: dict[object, list[Winner]] = {}
    for winner in kernel.tuning:
        if winner.target == target.name and set(winner.sizes) <= set(kernel.signature.sizes):
            alike.setdefault((winner.variant, *sorted(winner.schedule.items())), []).append(winner)
    for number, winners in reversed(list(enumerate(alike.values(), start=1))):
        with suppress(KgenError):
            default = put_first(default, _plan_of(winners[0], kernel, target), winners, number)
    return default


def put_first(plan: Plan, source: Plan, winners: Sequence[Winner], number: int = 1) -> Plan:
    """With the winners' one variant, taken from `source`, at the head of each stage that has it."""
    stages, entries = [], dict(plan.entries)
    for stage, other in zip(plan.manifest.stages, source.manifest.stages, strict=True):
        taken = [
            structs.replace(variant, name=f"{variant.name}_tuned{number}", prefers=_tests(winners))
            for variant in other.variants
            if variant.name == winners[0].variant
        ]
        stages.append(structs.replace(stage, variants=taken + stage.variants))
        entries |= {launch.entry: source.entries[launch.entry] for variant in taken for launch in variant.launches}
    return replace(plan, manifest=structs.replace(plan.manifest, stages=stages), entries=entries)


def _tests(winners: Sequence[Winner]) -> list[str]:
    each = [" and ".join(f"{name} == {size}" for name, size in sorted(one.sizes.items())) for one in winners]
    return [" or ".join(each)] if all(each) else []


def _plan_of(winner: Winner, kernel: Kernel, target: Target) -> Plan:
    choices = choices_of(kernel, target)
    for key, value in winner.schedule.items():
        if key not in choices:
            raise KgenError(f"the kernel has no choice `{key}`", remedy=suggest(key, choices))
        if value not in choices[key]:
            raise KgenError(f"`{key}` cannot be {value}", remedy=f"choose from {', '.join(map(str, choices[key]))}")
    planned = plan_with(kernel, winner.schedule, target)
    if winner.variant not in (names := variant_names(planned)):
        raise KgenError(f"the kernel has no variant `{winner.variant}`", remedy=suggest(winner.variant, names))
    return planned


def unused_winners(spec: Spec) -> Iterator[str]:
    """A note on each winner in the spec's file that no plan has."""
    kernels = {kernel.name: kernel for kernel in spec.scheduled("tuned")}
    for winner in read_winners(spec.path):
        try:
            _check(winner, kernels)
        except KgenError as error:
            sizes = ",".join(f"{name}={size}" for name, size in winner.sizes.items())
            what = f"the winner for {winner.kernel}{sizes and ' at '}{sizes} is not used"
            yield f"{tuning_path(spec.path)}: {what}: {error.problem}; {error.remedy or 'delete it'}"


def _check(winner: Winner, kernels: Mapping[str, Kernel]) -> None:
    if (kernel := kernels.get(winner.kernel)) is None:
        raise KgenError("the spec has no such kernel")
    if winner not in kernel.tuning:
        raise KgenError("the kernel has changed since", remedy="run `kgen tune` again, or delete it")
    for name in winner.sizes:
        if name not in kernel.signature.sizes:
            raise KgenError(f"the kernel has no size `{name}`", remedy=suggest(name, kernel.signature.sizes))
    _plan_of(winner, kernel, find_target(winner.target))


def usable(winner: Winner, kernel: Kernel) -> bool:
    try:
        _check(winner, {kernel.name: kernel})
    except KgenError:
        return False
    return True
