"""Plants faults in generated listings, and has them judged as `kgen validate` judges."""

import random
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from kgen import compiler
from kgen.check.checker import check_drop_in, check_tuned, checker_of
from kgen.check.supplied import open_supplied
from kgen.check.verdict import judged
from kgen.emulator.device import Emulator
from kgen.listing.model import Instruction
from kgen.listing.read import parse_listing
from kgen.spec.read import read_spec
from kgen.targets import TARGETS
from tests.mutation.faults import FAULTS
from tests.support import ROOT

SPECS = ("transformer", "rnn", "mlp")
SCHEDULES = ("tuned", "drop-in")
TARGET_NAMES = ("sm_90a", "gfx942")


@cache
def spec_named(name):
    return read_spec(ROOT / "specs" / f"{name}.toml")


@cache
def supplied_for(name, references):
    return open_supplied(spec_named(name), references)


class Subject:
    """One kernel of a spec, compiled on one schedule for one target."""

    def __init__(self, spec, kernel, schedule, target, references):
        self.name = f"{spec}/{schedule}/{target}"
        self.kernel, self.schedule, self.target = kernel, schedule, TARGETS[target]
        self.spec = replace(spec_named(spec), kernels=(kernel,))
        self.supplied = supplied_for(spec, references) if schedule == "drop-in" else None

    @cached_property
    def compiled(self):
        return compiler.compile_spec(self.spec, self.schedule, self.target)

    @cached_property
    def listing(self):
        return parse_listing(self.compiled.assembly, self.name)

    @cached_property
    def checker(self):
        checker = checker_of(self.kernel, self.compiled.manifest.kernels[self.kernel.name])
        for method in ("tuned_trials", "drop_in_trials"):  # They are seeded, so once is enough.
            setattr(checker, method, cache(partial(lambda make, *keys: list(make(*keys)), getattr(checker, method))))
        return checker

    def trials(self, entry, scope):
        if self.schedule == "drop-in":
            return self.checker.drop_in_trials(entry, scope)
        return [trial for _, trials in _Narrowed(self.checker, entry).tuned_trials(scope) for trial in trials]

    def verdict(self, listing, entry, scope="cpu"):
        device = Emulator()
        if self.schedule == "drop-in":
            return judged(partial(check_drop_in, self.checker, entry, listing, device, scope, self.supplied))
        return judged(partial(check_tuned, _Narrowed(self.checker, entry), listing, device, scope))

    def mutants(self, fault):
        return [
            Mutant(self, entry, index, fault, changed)
            for entry, kernel in self.listing.kernels.items()
            for index, statement in enumerate(kernel.body)
            if isinstance(statement, Instruction)
            for changed in FAULTS[fault](statement)
        ]


class _Narrowed:
    """Leaves out the variants that never launch an entry, since a fault in it cannot fail them."""

    def __init__(self, checker, entry):
        self.checker, self.entry, self.judge_tuned = checker, entry, checker.judge_tuned

    def tuned_trials(self, scope):
        for name, trials in self.checker.tuned_trials(scope):
            if any(step.entry == self.entry for trial in trials for step in trial.case.steps):
                yield name, trials


@dataclass(frozen=True)
class Mutant:
    subject: Subject
    entry: str
    index: int  # In the entry's body.
    fault: str
    changed: Instruction

    @property
    def kernel(self):
        return self.subject.listing.kernels[self.entry]

    @property
    def original(self):
        return self.kernel.body[self.index]

    @property
    def listing(self):
        body = (*self.kernel.body[: self.index], self.changed, *self.kernel.body[self.index + 1 :])
        kernels = {**self.subject.listing.kernels, self.entry: replace(self.kernel, body=body)}
        return replace(self.subject.listing, kernels=kernels)

    def is_caught(self, scope="cpu"):
        return self.subject.verdict(self.listing, self.entry, scope).status != "passed"

    def __str__(self):
        return f"{self.subject.name} {self.entry} line {self.original.line}: `{self.original}` -> `{self.changed}`"


def subjects(references):
    return [
        Subject(spec, kernel, schedule, target, references)
        for spec in SPECS
        for schedule in SCHEDULES
        for target in TARGET_NAMES
        for kernel in spec_named(spec).scheduled(schedule, TARGETS[target])
    ]


def sample(subject, each, seed):
    """Up to `each` mutants of every kind of fault. None is left out, however harmless it looks."""
    for entry in subject.listing.kernels:
        verdict = subject.verdict(subject.listing, entry)
        assert verdict.status == "passed", f"{subject.name} {entry} fails with no fault planted: {verdict.detail}"
    for fault in FAULTS:
        mutants = subject.mutants(fault)
        yield from random.Random(f"{seed} {subject.name} {subject.kernel.name}").sample(
            mutants, min(each, len(mutants))
        )
