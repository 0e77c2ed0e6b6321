"""`mla_decode` on PyTorch's tensors. These tests skip where there is no GPU."""

from dataclasses import replace

import numpy as np
import pytest

import kgen
from kgen.check.attention_problem import answer, make_problem
from tests.attention.calls import MLA, SCALES, relative_error, scaled_problem

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
if not torch.cuda.is_available():
    pytest.skip("there is no CUDA device", allow_module_level=True)

decode = kgen.load(MLA).mla_decode


def on_gpu(problem):
    q, cache = (
        torch.from_numpy(each.view(np.uint8)).cuda().view(torch.float8_e4m3fn) for each in (problem.q, problem.k)
    )
    return q, cache, torch.from_numpy(problem.table).cuda(), torch.from_numpy(problem.lengths).cuda()


def assert_right(results, problem):
    for found, wanted, tolerance in zip(results, answer(problem), (2.0**-8, 1e-5), strict=True):
        np.testing.assert_allclose(found.double().cpu().numpy(), wanted, rtol=tolerance, atol=1e-5)


@pytest.mark.parametrize("heads", [3, 16, 64])
def test_ragged_requests_with_descales_on_the_device(heads):
    problem = make_problem([0, 1, 63, 64, 65, 700], heads, tokens=2, causal=True, descales=(0.5, 3.0))
    descale_q, descale_k = torch.tensor([0.5], device="cuda"), torch.tensor(3.0, device="cuda")
    assert_right(decode(*on_gpu(problem), problem.scale, True, descale_q, descale_k), problem)


@pytest.mark.parametrize("plan_is", ["implicit", "captured", "stale"])
def test_a_captured_graph_follows_the_lengths(plan_is):
    problem = make_problem([2000, 2000, 2000], 16)
    *arrays, lengths = on_gpu(problem)
    stale = decode.plan(lengths)

    def two_layers():
        plan = decode.plan(lengths) if plan_is == "captured" else stale if plan_is == "stale" else None
        return [decode(*arrays, lengths, problem.scale, plan=plan) for _ in range(2)]

    two_layers()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        layers = two_layers()
    for now in ([2000, 2000, 2000], [0, 1, 1999], [65, 0, 0], [0, 0, 0], [1300, 64, 700]):
        lengths.copy_(torch.tensor(now))
        graph.replay()
        for results in layers:
            assert_right(results, replace(problem, lengths=np.int32(now)))


@pytest.mark.parametrize(("scale", "mean"), SCALES)
@pytest.mark.parametrize(("length", "splits"), [(1000, 132), (4096, 1)])
def test_the_error_is_under_three_percent(spec_file, length, splits, scale, mean):
    one = kgen.load(spec_file(MLA.read_text() + f"[kernel.mla_decode.schedule]\nmax_splits = {splits}")).mla_decode
    problem = scaled_problem(length, 65, scale, mean)
    assert relative_error(one(*on_gpu(problem), problem.scale)[0].double().cpu().numpy(), problem) < 0.03


def test_a_cache_over_4_gib():
    problem, before = make_problem([300, 65], 9), 120_000
    q, pages, table, lengths = on_gpu(problem)
    cache = torch.full((before + len(pages), *pages.shape[1:]), 0xFF, dtype=torch.uint8, device="cuda")
    cache[before:] = pages.view(torch.uint8)
    assert cache[:before].numel() > 4 << 30
    assert_right(decode(q, cache.view(pages.dtype), table + before, lengths, problem.scale), problem)
