"""What the attention tests share."""

from dataclasses import replace

import numpy as np

from kgen import compiler
from kgen.check.attention import Checker
from kgen.check.attention_problem import Layout, answer, make_problem
from kgen.check.verdict import run
from kgen.emulator.device import Emulator
from kgen.listing.read import parse_listing
from kgen.spec.read import read_spec
from kgen.targets import TARGETS
from tests.support import ROOT

MLA = ROOT / "specs/mla_decode.toml"
GQA = ROOT / "examples/gqa_decode.toml"
# What the scores are multiplied by, from nearly flat weights to one key's; and the mean of the values.
SCALES = [(0.01, 0), (0.1, 0), (1, 0), (2, 0), (5, 0), (30, 0), (-1, 0), (0.007, 1), (1, 1), (1, 4)]


def spec_text(schedule="", **keys):
    lines = [f"{key} = {value!r}" for key, value in ({"element": "e4m3", "key_width": 128} | keys).items()]
    return "\n".join(["[kernel.decode]", "kind = 'attention'", *lines, "[kernel.decode.schedule]", schedule])


def scaled_problem(length, heads, scale, mean, **layout):
    problem = make_problem([length], heads, data="gaussian", layout=Layout(**layout))
    problem.v[...] = problem.v.astype(np.float32) + mean
    return replace(problem, scale=problem.scale * scale)


def relative_error(out, problem):
    wanted, _ = answer(problem)
    return np.linalg.norm(out - wanted) / np.linalg.norm(wanted)


def spoil(monkeypatch, right, wrong):
    """Change the source of every kernel that is compiled from now on."""

    def spoiled(entry, target, render=compiler.render):
        source = render(entry, target)
        return replace(source, text=source.text.replace(right, wrong))

    monkeypatch.setattr(compiler, "render", spoiled)


def check(path, target, call, variant=-1, schedule="tuned", device=None):
    """Compile only what one call launches, and hold it to the answer. Returns its greatest error."""
    (kernel,) = read_spec(path).kernels
    plan = compiler.plan(kernel, schedule, TARGETS[target])
    checker, stages = Checker(kernel, plan.manifest), plan.manifest.stages
    if schedule == "tuned":
        trial = checker.tuned_trial(stages[-1].variants[variant], call)
    else:
        trial = checker.main_trial(stages[0].variants[variant], call)
    entries = [plan.entries[step.entry] for step in trial.case.steps]
    listing = parse_listing(compiler.compile_entries(entries, TARGETS[target]), target)
    results = run(trial, listing, device or Emulator(step_limit=1 << 40))
    checker.judge_tuned(trial, results)
    return np.abs(trial.outputs(results)["out"].astype(np.float64) - trial.answer["out"].value).max(initial=0)
