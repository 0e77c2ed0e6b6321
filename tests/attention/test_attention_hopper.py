"""The sm_90a pipeline: other layouts, its accuracy, and the waits that the emulator must miss if they go."""

import numpy as np
import pytest

import kgen
from kgen import compiler
from kgen.check.attention_trials import Call
from kgen.check.verdict import Failure
from kgen.manifest import schedule
from kgen.spec.read import read_spec
from kgen.targets import TARGETS
from tests.attention.calls import MLA, SCALES, check, relative_error, scaled_problem, spec_text, spoil

NARROW = {"key_width": 192, "value_width": 128, "values": "slice"}


def stages(path):
    (kernel,) = read_spec(path).kernels
    return compiler.plan(kernel, "tuned", TARGETS["sm_90a"]).manifest


@pytest.mark.parametrize(
    ("keys", "variant"),
    [
        (NARROW, 1),
        ({"key_width": 384, "value_width": 256, "page_size": 192, "output": "f16"}, 3),
        ({"key_width": 448, "value_width": 384}, 1),
        ({"key_width": 832, "value_width": 512}, 2),
    ],
)
def test_layouts(spec_file, keys, variant):
    path = spec_file(spec_text(**NARROW | keys))
    assert stages(path).stages[-1].variants[variant].name.startswith("hopper")
    assert check(path, "sm_90a", Call((270, 0, 17), 19, parts=3, tokens=2, kv_heads=2, causal=True), variant) <= 2.0**-7


@pytest.mark.parametrize(
    "keys", [{"schedule": "weights = 'f16'"}, {"page_size": 32}, {"values": "array"}, {"key_width": 128}]
)
def test_other_attentions_keep_the_portable_template(spec_file, keys):
    assert stages(spec_file(spec_text(**NARROW | keys))).stages[-1].variants[0].name == "rows16"


@pytest.mark.parametrize(("rows", "name"), [(1, 16), (17, 32), (64, 64), (65, 128), (192, 64), (256, 128)])
def test_blocks_pair_up_unless_one_would_have_no_rows(rows, name):
    sizes = {"batch": 3, "tokens": 1, "heads": rows, "kv_heads": 1, "pages": 9, "max_pages": 3}
    assert schedule(stages(MLA), sizes).variants[-1].name == f"hopper{name}"


@pytest.mark.parametrize(("scale", "mean"), SCALES)
def test_the_error_is_under_three_percent(spec_file, scale, mean):
    """One block takes all the keys. With a mean, sums that stayed in the matrix unit would lose their low bits."""
    decode = kgen.load(spec_file(spec_text("max_splits = 1", **NARROW)), target="sm_90a").decode
    problem = scaled_problem(4096 if mean else 700, 16, scale, mean, key_width=192, value_width=128)
    out, _ = decode(problem.q, problem.k, problem.table, problem.lengths, problem.scale)
    assert relative_error(out.astype(np.float64), problem) < 0.03


@pytest.mark.parametrize(
    "line",
    [
        "mbarrier_wait(slot.filled, slot.phase)",
        "mbarrier_wait(slot.weighed, slot.phase)",
        "mbarrier_wait(slot.emptied, slot.phase - 1)",
        "mbarrier_wait(ring.slot(step).emptied, ring.slot(step).phase)",
        "wgmma_wait(products)",
        "wgmma_wait(product)",
        "wgmma_fence()",
        "fence_async_proxy()",
        "await_copies()",
        "await_cluster()",
    ],
)
def test_a_missing_wait_is_caught(spec_file, monkeypatch, line):
    spoil(monkeypatch, f"    {line}", "    pass")
    with pytest.raises(Failure):
        check(spec_file(spec_text(**NARROW)), "sm_90a", Call((640,), 65, parts=1))


def test_the_call_of_those_passes(spec_file):
    assert check(spec_file(spec_text(**NARROW)), "sm_90a", Call((640,), 65, parts=1)) <= 2.0**-7
