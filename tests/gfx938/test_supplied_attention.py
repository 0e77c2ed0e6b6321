"""The supplied kernels, run as they are under the emulated host."""

from dataclasses import replace

import numpy as np
import pytest

from kgen.check.attention_host import schedule
from kgen.check.attention_problem import answer, make_problem
from kgen.errors import Finding
from tests.gfx938.flash_mla import FAULTS, SPLIT_LIMITS, VARIANTS, assert_rounded, attend, supplied

RAGGED = (65, 0, 1, 450, 63, 64, 0)


def test_the_scheduler_fills_parts_in_order():
    rows, splits = schedule([640, 0, 65], 4)  # 12 pages and three requests, so each part may spend 7 + 5.
    assert rows[:, :5].tolist() == [[0, 0, 0, 448, 0], [0, 448, 0, 640, 1], [1, 0, 2, 65, 0], [3, 0, 2, 65, 0]]
    assert splits.tolist() == [0, 2, 3, 4]


def test_the_answer_on_a_case_small_enough_to_see():
    problem = make_problem([2], 1, tokens=3, causal=True)
    keys = problem.k[problem.table[0, 0], :2, 0].astype(float)
    weights = 2 ** (problem.q[0, :, 0].astype(float) @ keys.T) * [[0, 0], [1, 0], [1, 1]]
    out, lse = answer(problem)
    np.testing.assert_allclose(out[0, 1:, 0], weights[1:] @ keys[:, :512] / weights[1:].sum(1)[:, None], atol=1e-7)
    np.testing.assert_allclose(lse[0, 0], [np.inf, *np.log(weights[1:].sum(1))], atol=1e-7)
    assert not out[0, 0].any()


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("variant", "groups"), [("fp8_tp1", 65), ("fp8_tp4", 19), ("fp8", 9)])
def test_ragged_and_empty_requests_on_two_kv_heads(variant, groups, causal):
    """Every problem has shuffled pages, and NaN past each request's end. `fp8_tp1` runs with nothing excused."""
    problem = make_problem(RAGGED, 2 * groups, tokens=2, kv_heads=2, causal=causal, descales=(0.7, 1.3))
    assert_rounded(attend(supplied(), variant, problem, 6, excused=FAULTS[variant]), answer(problem))


@pytest.mark.parametrize(("limit", "variant"), list(zip(SPLIT_LIMITS, [*VARIANTS, *["fp8"] * 4], strict=True)))
def test_each_combine_kernel_with_all_the_splits_it_has_room_for(limit, variant):
    problem, parts = make_problem([64 * limit - 7], 2), limit + 5
    assert schedule(problem.lengths, parts)[1][-1] == limit
    assert_rounded(attend(supplied(), variant, problem, parts, limit, FAULTS[variant]), answer(problem))


@pytest.mark.parametrize("variant", VARIANTS)
def test_fp8_weights_cost_about_two_percent_on_gaussian_data(variant):
    problem = make_problem([300], 16, data="gaussian")
    out, expected = attend(supplied(), variant, problem, 1, excused=FAULTS[variant])[0], answer(problem)[0]
    assert 0.01 < np.linalg.norm(out - expected) / np.linalg.norm(expected) < 0.03


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("variant", ["fp8_tp4", "fp8"])
def test_the_race_is_found(variant, causal):
    with pytest.raises(Finding, match=r"^race: write .* of shared memory, with no barrier between it and the read"):
        attend(supplied(), variant, make_problem([300], 16, causal=causal), 1, excused=["over-read"])


@pytest.mark.parametrize("causal", [False, True])
def test_the_over_read_is_found(causal):
    with pytest.raises(Finding, match=r"^out of bounds: read of 16 bytes at offset 10368 of `q`, which has 10368"):
        attend(supplied(), "fp8", make_problem([64], 9, tokens=2, causal=causal), 1, excused=["race"])


@pytest.mark.parametrize(("variant", "is_short"), [("fp8_tp1", True), ("fp8_tp4", False), ("fp8", True)])
def test_the_short_causal_mask_shows(variant, is_short):
    problem = make_problem([129], 1, tokens=67, causal=True)
    out, _ = attend(supplied(), variant, problem, 1, excused=FAULTS[variant])
    assert (np.abs(out - answer(problem)[0]).max() > 0.01) == is_short


@pytest.mark.parametrize("variant", VARIANTS)
def test_small_weights_are_lost(variant):
    """The last key holds half of the weight, and every value is 1."""
    problem = replace(make_problem([2048], 1), scale=float(np.log(2047)))
    problem.q[...], problem.k[...], problem.v[...] = 0, 0, 1
    problem.q[..., -1] = problem.k[problem.table[0, -1], -1, 0, -1] = 1
    np.testing.assert_allclose(answer(problem)[0], 1)
    np.testing.assert_allclose(attend(supplied(), variant, problem, 1, excused=FAULTS[variant])[0], 0.5)
