"""`kgen.load(...).mla_decode`, in the emulator."""

from dataclasses import replace

import numpy as np
import pytest

import kgen
from kgen.check.attention_problem import Layout, answer, make_problem
from kgen.errors import ArgumentError
from tests.attention.calls import GQA, MLA, spec_text

decode = kgen.load(MLA, target="gfx942").mla_decode
PROBLEM = make_problem([300, 0, 65], 3, tokens=2, causal=True, descales=(0.5, 3.0))
ARRAYS = (PROBLEM.q, PROBLEM.k, PROBLEM.table, PROBLEM.lengths)
OPTIONS = {"scale": PROBLEM.scale, "causal": True, "descale_q": 0.5, "descale_k": 3.0}


def assert_right(results, problem):
    out, lse = answer(problem)
    np.testing.assert_allclose(results[0].astype(np.float64), out, rtol=2.0**-8, atol=1e-5)
    np.testing.assert_allclose(results[1], lse, rtol=1e-5, atol=1e-5)


def test_shapes_and_values():
    out, lse = results = decode(*ARRAYS, **OPTIONS)
    assert (out.shape, out.dtype.name, lse.shape, lse.dtype.name) == ((3, 2, 3, 512), "bfloat16", (3, 3, 2), "float32")
    assert not out[1].any() and (lse[1] == np.inf).all()
    assert_right(results, PROBLEM)


def test_defaults():
    problem = make_problem([70], 2, tokens=2, data="gaussian")
    _, lse = decode(problem.q, problem.k, problem.table, problem.lengths, scale=None, descale_q=None, plan=None)
    np.testing.assert_allclose(lse, answer(problem)[1], rtol=1e-5)


def test_descales_may_be_arrays():
    descales = np.float32([0.5]), np.array(3, np.float32)
    assert_right(decode(*ARRAYS, PROBLEM.scale, True, descales[0], descale_k=descales[1]), PROBLEM)


@pytest.mark.parametrize("planned", [[300, 0, 65], [0, 0, 0], [1, 5000, 2**31 - 1], [-5, 700, 64]])
def test_any_plan_for_the_batch_gives_the_right_answer(planned):
    assert_right(decode(*ARRAYS, **OPTIONS, plan=decode.plan(np.int32(planned))), PROBLEM)


def test_a_plan_and_results_can_be_rewritten_in_place():
    plan, results = decode.plan(np.int32([0, 0, 0])), [np.zeros_like(each) for each in decode(*ARRAYS)]
    assert decode.plan(PROBLEM.lengths, out=plan) is plan
    np.testing.assert_array_equal(plan, decode.plan(PROBLEM.lengths))
    decode(*ARRAYS, **OPTIONS, plan=plan, out=results)
    assert_right(results, PROBLEM)


def test_lengths_are_clamped_to_the_block_table():
    problem = make_problem([128, 0], 1)
    assert_right(decode(problem.q, problem.k, problem.table, np.int32([10**6, -3]), problem.scale), problem)


@pytest.mark.parametrize(("batch", "tokens", "heads"), [(0, 1, 16), (2, 0, 16), (2, 1, 0)])
def test_nothing_to_do(batch, tokens, heads):
    q = np.zeros((batch, tokens, heads, 576), PROBLEM.q.dtype)
    out, lse = decode(q, PROBLEM.k, PROBLEM.table[:batch], PROBLEM.lengths[:batch])
    assert (out.shape, lse.shape) == ((batch, tokens, heads, 512), (batch, heads, tokens))


@pytest.mark.parametrize(("data", "scale"), [("exact", -np.log(2)), ("gaussian", 0.0), ("gaussian", 1e20)])
def test_any_scale(data, scale):
    problem = replace(make_problem([300, 65], 3, data=data), scale=scale)
    assert_right(decode(problem.q, problem.k, problem.table, problem.lengths, scale), problem)


@pytest.mark.parametrize("target", ["sm_80", "sm_89", "gfx942", "gfx950", "gfx938"])
def test_every_finite_byte_has_its_ocp_value(load, target):
    codes = np.where(np.arange(256) % 128 == 127, 0x80, np.arange(256)).astype(np.uint8).view(PROBLEM.q.dtype)
    cache, q = np.tile(codes, (1, 16, 1, 1)), np.diag(codes)[None, None]
    small = load(spec_text(key_width=256, values="slice", page_size=16, schedule="rows = [16]"), target).decode
    out, lse = small(q, cache, np.int32([[0]]), np.int32([1]), scale=1.0)
    np.testing.assert_array_equal(out[0, 0].astype(np.float64), np.tile(codes.astype(np.float64), (256, 1)))
    np.testing.assert_allclose(lse.ravel(), codes.astype(np.float64) ** 2, rtol=1e-6)


@pytest.mark.parametrize("target", ["sm_80", "sm_89", "gfx942", "gfx950"])
def test_every_byte_keeps_its_value_and_a_nan_spreads(load, target):
    """Each request has one key, which is then its output: four of finite bytes, and two with a NaN."""
    every = np.arange(256, dtype=np.uint8).reshape(4, 64)
    keys = np.concatenate([np.where(every % 128 == 127, 0, every), every[1::2]]).view(PROBLEM.q.dtype)
    cache, q = np.broadcast_to(keys[:, None, None], (6, 64, 1, 64)), np.zeros((6, 1, 1, 64), keys.dtype)
    pages, lengths = np.arange(6, dtype=np.int32)[:, None], np.ones(6, np.int32)
    out, _ = load(spec_text(key_width=64, values="slice"), target).decode(q, cache, pages, lengths)
    np.testing.assert_array_equal(out[:4, 0, 0].astype(np.float64), keys[:4].astype(np.float64))
    assert np.isnan(out[4:].astype(np.float64)).all()


def test_grouped_queries():
    layout = Layout("bf16", 128, 128, own_values=True, page_size=16)
    problem = make_problem([40, 170], 8, tokens=2, kv_heads=2, causal=True, layout=layout)
    gqa = kgen.load(GQA, target="sm_90a").gqa_decode
    assert_right(gqa(problem.q, problem.k, problem.v, problem.table, problem.lengths, problem.scale), problem)


def test_separate_values_have_their_own_descale(load):
    problem = make_problem([70], 2, descales=(0.5, 3.0), layout=Layout("e4m3", 128, 128, own_values=True))
    arrays = (problem.q, problem.k, problem.v, problem.table, problem.lengths)
    out, lse = load(spec_text()).decode(*arrays, problem.scale, descale_q=0.5, descale_k=3.0, descale_v=6.0)
    assert_right((out / 2, lse), problem)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": PROBLEM.q.astype(np.float16)}, "`q` has dtype float16; expected e4m3"),
        ({"q": PROBLEM.q[..., :512]}, "`q` has shape"),
        ({"kv_cache": PROBLEM.k.repeat(2, 2)}, "the same number of query heads"),
        ({"kv_cache": PROBLEM.k[:, :, :0]}, "from 1 to 1,024 KV heads"),
        ({"lengths": PROBLEM.lengths.astype(np.int64)}, "`lengths` has dtype int64"),
        ({"plan": np.zeros(3, np.int32)}, "`plan` has shape"),
        ({"descale_k": np.ones(2, np.float32)}, "`descale_k` has shape"),
        ({"descale_k": "one"}, "expected a number"),
        ({"q": np.zeros(PROBLEM.q.size + 1, PROBLEM.q.dtype)[1:].reshape(PROBLEM.q.shape)}, "multiple of 16 bytes"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(ArgumentError, match=message):
        decode(**dict(zip(("q", "kv_cache", "block_table", "lengths"), ARRAYS, strict=True)) | changes)
