"""The supplied gfx938 listing, and how its host program chooses among the kernels."""

import re
from functools import cache

import numpy as np

from kgen.check.attention_host import Entries, host_case, host_outputs
from kgen.emulator.amdgpu.device import AmdEmulator
from kgen.listing.read import read_listing
from tests.support import references

# Rows in a tile, threads, and bytes of dynamic LDS.
VARIANTS = {"fp8_tp1": (64, 512, 65536), "fp8_tp4": (32, 256, 65536), "fp8": (16, 256, 32768)}
SPLIT_LIMITS = (32, 64, 72, 96, 128, 144, 160)
FAULTS = {"fp8_tp1": (), "fp8_tp4": ("race",), "fp8": ("race", "over-read")}


@cache
def supplied():
    [path] = (path for path in references().iterdir() if b"gfx938" in path.read_bytes())
    return read_listing(path)


def entries(listing, variant, causal, limit=32):
    [main] = (name for name in listing.kernels if re.search(f"kernel_{variant}I.*ELb{causal:d}E", name))
    [combine] = (name for name in listing.kernels if re.search(f"combine.*Li512ELi{limit}E", name))
    return Entries(main, *VARIANTS[variant], combine)


def attend(listing, variant, problem, parts, limit=32, excused=()):
    """The output and the log-sum-exp, in float64."""
    case = host_case(problem, parts, entries(listing, variant, problem.causal, limit))
    return [each.astype(np.float64) for each in host_outputs(problem, case.run(listing, AmdEmulator(excused)))]


def assert_rounded(actual, expected):
    """The answer rounded to bf16, but for a little noise from f32."""
    half_ulp = np.ldexp(1.0, np.frexp(expected[0])[1] - 9) * (expected[0] != 0)
    assert (np.abs(actual[0] - expected[0]) <= half_ulp + 1e-6).all()
    np.testing.assert_allclose(actual[1], expected[1], rtol=1e-6, atol=1e-6)
