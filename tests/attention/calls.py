"""What the attention tests share."""

import numpy as np

from kgen import compiler
from kgen.check.attention import Checker
from kgen.check.verdict import run
from kgen.emulator.device import Emulator
from kgen.listing.read import parse_listing
from kgen.spec.read import read_spec
from kgen.targets import TARGETS
from tests.support import ROOT

MLA = ROOT / "specs/mla_decode.toml"
GQA = ROOT / "examples/gqa_decode.toml"


def spec_text(schedule="", **keys):
    lines = [f"{key} = {value!r}" for key, value in ({"element": "e4m3", "key_width": 128} | keys).items()]
    return "\n".join(["[kernel.decode]", "kind = 'attention'", *lines, "[kernel.decode.schedule]", schedule])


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
