"""The ways to run a case: each variant that can, under each combination of the kernel's choices."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from msgspec import structs

from kgen import compiler
from kgen.bench.cases import Case
from kgen.bench.program import Program, program_of, schedule_of
from kgen.bench.workload import Sizes
from kgen.errors import KgenError
from kgen.parallel import in_processes
from kgen.plan.model import Plan
from kgen.plan.tuned import choices_of, plan_with, put_first, variant_names
from kgen.spec.model import Kernel, Spec
from kgen.spec.read import read_spec
from kgen.spec.tuning import Winner, definition_of
from kgen.targets import Target

MAX_SCHEDULES = 256
_WORTH_PROCESSES = 4  # Candidates. For fewer, starting processes takes longer than it saves.


@dataclass(frozen=True)
class Candidate:
    winner: Winner  # What would be saved.
    plan: Plan  # What would be built with that winner alone.


def blank_winner(case: Case, target: Target) -> Winner:
    """What all the case's candidates have in common."""
    kernel, values = case.kernel, case.values
    # How many pages an attention's cache has is no matter of speed.
    names = [name for name in kernel.signature.sizes if (kernel.kind, name) != ("attention", "pages")]
    sizes = {name: values[name] for name in names}
    return Winner(kernel=kernel.name, target=target.name, sizes=sizes, variant="", definition=definition_of(kernel))


def candidates(case: Case, default: Plan, target: Target, first: Sequence[Winner] = ()) -> Iterator[Candidate]:
    """Those with the fewest changes come next after `first`. None launches just what the default or another does."""
    blank, values = blank_winner(case, target), case.values
    seen = [_essence(default, values)]
    wanted = [(winner.schedule, [winner.variant]) for winner in first]
    for schedule, only in [*wanted, *((schedule, None) for schedule in _schedules(case.kernel, target))]:
        try:
            source = plan_with(case.kernel, schedule, target)
        except KgenError:
            continue
        for name in only or variant_names(source):
            winner = structs.replace(blank, variant=name, schedule=schedule)
            plan = put_first(default, source, [winner])
            if (essence := _essence(plan, values)) not in seen:
                seen.append(essence)
                yield Candidate(winner, plan)


def _schedules(kernel: Kernel, target: Target) -> Iterator[dict[str, int]]:
    choices = choices_of(kernel, target)
    every = (
        dict(zip(keys, values, strict=True))
        for count in range(len(choices) + 1)
        for keys in itertools.combinations(choices, count)
        for values in itertools.product(*(choices[key] for key in keys))
    )
    return itertools.islice(every, MAX_SCHEDULES)


def _essence(plan: Plan, values: Sizes) -> list[object]:
    """What a call launches, without the entries' names."""
    launches = schedule_of(plan, values).launches
    return [(replace(plan.entries[each.entry], name=""), replace(each, entry="")) for each in launches]


def compiled(case: Case, wanted: Sequence[Candidate], target: Target) -> Iterator[tuple[Candidate, Program]]:
    """Each as it is ready, but for those that the compiler refuses."""
    jobs = [(case.spec.path, each.winner, case.values, target) for each in wanted]
    by_job = dict(zip(map(id, jobs), wanted, strict=True))
    here = ((job, _compile(job, case.spec)) for job in jobs)
    for job, assembly in in_processes(_compile, jobs) if len(jobs) >= _WORTH_PROCESSES else here:
        if assembly:
            yield by_job[id(job)], Program(assembly, schedule_of(by_job[id(job)].plan, case.values))


def _compile(job: tuple[Path, Winner, Sizes, Target], spec: Spec | None = None) -> str | None:
    """A spec's graph is interned, so another process reads the spec for itself."""
    path, winner, values, target = job
    kernel = next(each for each in (spec or _read_once(path)).kernels if each.name == winner.kernel)
    try:
        return program_of(compiler.plan(replace(kernel, tuning=(winner,)), "tuned", target), values, target).assembly
    except KgenError:
        return None


_read_once = cache(read_spec)
