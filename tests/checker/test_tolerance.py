"""Drop-ins that match only within some ulp."""

import re
import subprocess

import numpy as np
import pytest

from kgen.check.tolerance import ulps_apart
from kgen.validate import Job, run_job
from tests.support import ROOT, tool

SPEC = """
reference.path = "swiglu.ptx"
[kernel.swiglu]
inputs = {{ gate = "f32[n]", up = "f32[n]" }}
outputs = {{ y = "f32[n]" }}
compute = "y = {}"
[kernel.swiglu.drop_in]
entry = "swiglu"
params = ["y", "gate", "up", "n"]
{}
"""


def test_counting_ulps():
    theirs = np.float32([1, 1, 0, np.nan, np.nan, np.inf, 1, 0])
    ours = np.float32([1, 1 + 3 * 2**-23, -0.0, np.nan, 1, 3e38, np.inf, 5 * 2**-149])
    assert ulps_apart(ours, theirs, "f32", None).tolist() == [0, 3, 1, 0, np.inf, np.inf, np.inf, 5]
    assert ulps_apart(ours, theirs, "f32", np.array(2**-23)).tolist() == [0, 2, 0, 0, np.inf, np.inf, np.inf, 0]


@pytest.fixture
def verdict(spec_file, tmp_path):
    source, old = ROOT / "examples/adopt/swiglu.cu", tmp_path / "swiglu.ptx"
    subprocess.run([tool("nvcc"), "--ptx", "--use_fast_math", "-arch=sm_80", source, "-o", old], check=True)

    def of(keys, compute="gate / (1 + exp(-gate)) * up", target="sm_80"):
        (outcome,) = run_job(Job(spec_file(SPEC.format(compute, keys)), "drop-in", target, ("swiglu",), "cpu", None))
        return outcome.verdict

    return of


def test_the_suggested_ulp_is_the_least_that_passes(verdict):
    ulp = int(re.search(r"it would take `fast_math = true` and `ulp = (\d+)`", verdict("").detail)[1])
    assert verdict(f"fast_math = true\nulp = {ulp}").detail == f"within fast math's rounding and {ulp} ulp"
    assert verdict(f"fast_math = true\nulp = {ulp - 1}").detail.endswith(f"it would take `ulp = {ulp}`")
    assert verdict("ulp = 100000").status == "failed"  # A flushed denormal is further off than that.

    wrong = verdict(f"fast_math = true\nulp = {ulp}", "silu(up) * gate")
    assert wrong.status == "failed" and "it would take" not in wrong.detail
