"""Finds the fastest way to run one case, among those that are right."""

import statistics
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, takewhile

from msgspec import structs

from kgen import compiler
from kgen.bench.card import Card
from kgen.bench.cases import Case
from kgen.bench.judge import require_right
from kgen.bench.program import Program, program_of
from kgen.bench.report import spelled
from kgen.bench.stand import Stand
from kgen.check.checker import check_tuned, checker_of
from kgen.check.verdict import Failure
from kgen.early_start import overlapping_entries, with_overlaps
from kgen.errors import Finding, KgenError
from kgen.listing.read import parse_listing
from kgen.plan.tuned import plan_with, usable
from kgen.spec.tuning import Winner
from kgen.tune.candidates import Candidate, blank_winner, candidates, compiled

LEAST_GAIN = 0.02  # Less than this comes and goes with where the arrays lie.
ROUNDS = 5
FINALISTS = 3
_BATCH = 8
_GLANCE_MS = 4
_ROUND_MS = 8


@dataclass
class Outcome:
    default: float  # Microseconds.
    winner: Winner | None = None
    tried: int = 0
    is_complete: bool = False  # Whether every candidate had its turn.
    rejected: list[str] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        yield self.winner.measured if self.winner else f"the default stays, at {spelled(self.default)} us"
        yield from self.rejected
        if self.winner:
            yield f"the winner is {described(self.winner)}"
        more = "" if self.is_complete else "; more `--seconds` would try more"
        yield f"tried {self.tried} candidate{'s' * (self.tried != 1)}{more}"


def described(winner: Winner) -> str:
    return ", ".join([winner.variant, *(f"{key} {value}" for key, value in winner.schedule.items())])


def search(card: Card, case: Case, is_late: Callable[[], bool]) -> Outcome:
    """Raises `Failure` if the default itself is wrong."""
    kernel, target = case.kernel, card.target
    plan, purpose = plan_with(kernel, {}, target), blank_winner(case, target).purpose
    default = program_of(plan, case.values, target)
    earlier = [winner for winner in kernel.tuning if winner.purpose == purpose and usable(winner, kernel)][:1]
    with Stand(card, case.workload()) as stand:
        stand.check(default, require_right)
        outcome = Outcome(stand.time(default))
        listed = candidates(case, plan, target, earlier)
        # An earlier winner is tried however late it is, so that a short run cannot lose it.
        holders = list(compiled(case, list(islice(listed, len(earlier))), target))
        others = list(takewhile(lambda _: not is_late(), listed))
        listed_all = not is_late()
        glances, timed_all = _survey(card, stand, compiled(case, others, target), len(others), is_late)
        outcome.tried, outcome.is_complete = len(holders) + len(glances), listed_all and timed_all

        champion = default
        for candidate, program in holders:  # It has proved itself before, so being ahead is enough.
            new, old = map(statistics.median, _turns(stand, program, default))
            if new < old and _crown(card, stand, candidate, program, default, outcome):
                champion = program
        chances = FINALISTS
        for _, candidate, program in sorted(glances, key=lambda glance: glance[0]):
            if _beats(stand, program, champion):
                if not _crown(card, stand, candidate, program, default, outcome):
                    continue  # One that is wrong uses up no chance.
                champion = program
            if not (chances := chances - 1):
                break
    return outcome


def _survey(
    card: Card, stand: Stand, ready: Iterator[tuple[Candidate, Program]], count: int, is_late: Callable[[], bool]
) -> tuple[list[tuple[float, Candidate, Program]], bool]:
    """A rough time for each of `count` programs, and whether the time sufficed for all."""
    glances = []
    while batch := list(islice(ready, _BATCH)):
        card.load([(program.assembly, program.schedule.launches[0].entry) for _, program in batch])
        for candidate, program in batch:
            with suppress(KgenError):  # The driver refused it, as for want of registers or shared memory.
                glances.append((_glance(stand, candidate, program), candidate, program))
        if (count := count - len(batch)) and is_late():
            return glances, False
    return glances, True


def _glance(stand: Stand, candidate: Candidate, program: Program) -> float:
    try:
        return stand.time(program, budget_ms=_GLANCE_MS)
    except Finding as finding:  # After a fault, this process can launch nothing more.
        raise Finding(finding.kind, f"while trying {described(candidate.winner)}, {finding.message}") from None


def _crown(
    card: Card, stand: Stand, candidate: Candidate, program: Program, default: Program, outcome: Outcome
) -> bool:
    """Make it the outcome's winner, if it is right."""
    try:
        _validate(card, stand, candidate, program)
    except Failure as failure:
        outcome.rejected.append(f"{described(candidate.winner)} was faster, but FAILED: {failure}")
        return False
    new, old = (spelled(statistics.median(times)) for times in _turns(stand, program, default))
    outcome.winner = structs.replace(candidate.winner, measured=f"{new} us, from {old}, on {card.name}")
    return True


def _turns(stand: Stand, one: Program, other: Program, overlap: bool = False) -> tuple[list[float], list[float]]:
    """Each one's times. They take turns, so that a drifting clock favours neither."""
    times = [stand.time(each, overlap, _ROUND_MS) for _ in range(ROUNDS) for each in (one, other)]
    return times[::2], times[1::2]


def _beats(stand: Stand, challenger: Program, champion: Program) -> bool:
    new, old = _turns(stand, challenger, champion)
    if max(new) >= min(old) or statistics.median(new) > (1 - LEAST_GAIN) * statistics.median(old):
        return False
    if not (challenger.overlaps or champion.overlaps):
        return True
    new, old = _turns(stand, challenger, champion, overlap=True)
    return statistics.median(new) <= (1 + LEAST_GAIN) * statistics.median(old)


def _validate(card: Card, stand: Stand, candidate: Candidate, program: Program) -> None:
    """At the case's sizes, and then as `kgen validate` would. Each stage keeps its last variant, which fits all."""
    stand.check(program, require_right)
    stages, launched = [], []
    for stage, used in zip(candidate.plan.manifest.stages, program.schedule.variants, strict=True):
        stages.append(structs.replace(stage, variants=[used] * (used is not stage.variants[-1]) + stage.variants[-1:]))
        launched += [launch.entry for variant in stages[-1].variants for launch in variant.launches]
    entries = [candidate.plan.entries[name] for name in dict.fromkeys(launched)]
    assembly = compiler.compile_entries(entries, card.target)
    cut_down = with_overlaps(structs.replace(candidate.plan.manifest, stages=stages), overlapping_entries(assembly))
    check_tuned(checker_of(stand.workload.kernel, cut_down), parse_listing(assembly, "candidate"), card.device, "cpu")
