"""The longest cases. They take minutes, and run only if KGEN_LONG_TESTS names where: `emulator`, `cuda` or both."""

import os

import pytest

from kgen.check.attention_trials import Call
from kgen.validate import open_device
from tests.attention.calls import MLA, check

CALLS = {
    "exact": Call((131072, 1), 3, tokens=2, causal=True),
    "100000 in one split": Call((100_000, 100_000), 1, parts=2, data="dominant"),
    "128K in one split": Call((131072, 131072), 1, parts=2, data="dominant"),
    "128K in many splits": Call((131072, 131072), 1, parts=40, data="dominant"),
}


def needs(place):
    return pytest.mark.skipif(place not in os.environ.get("KGEN_LONG_TESTS", ""), reason="KGEN_LONG_TESTS is not set")


@needs("emulator")
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(("target", "schedule"), [("gfx942", "tuned"), ("gfx938", "drop-in")])
def test_in_the_emulator(target, schedule, name):
    variant = 0 if schedule == "tuned" else -1 if CALLS[name].causal else -2  # The tile of 16 rows.
    print(f"greatest error {check(MLA, target, CALLS[name], variant, schedule):.4f}")


@needs("cuda")
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("variant", [0, -1])
def test_on_a_gpu(variant, name):
    from kgen.runtime.driver import gpu
    from kgen.targets import newest_target

    target = newest_target(gpu(0).capability).name
    print(f"greatest error {check(MLA, target, CALLS[name], variant, device=open_device('cuda')):.4f}")
