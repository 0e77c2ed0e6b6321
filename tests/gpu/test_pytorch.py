"""Kernels under `torch.compile` and autograd. These tests skip without PyTorch, and emulate where there is no GPU."""

import copy
import subprocess
import sys

import pytest

import kgen
from tests.support import ROOT

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="there is no CUDA device")


def load(path):
    return kgen.load(ROOT / path, target="sm_90a")


ops = load("specs/transformer.toml")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def randn(*shape):
    return torch.randn(shape, device=DEVICE)


def same(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


def agrees(function, compiled, *arguments):
    """In its results, and in what it does to its arguments."""
    copies = copy.deepcopy(arguments)
    same((compiled(*arguments), arguments), (function(*copies), copies))


def block(x, weight):
    normed = ops.rms_norm(x + 1, weight, eps=1e-5)
    return ops.silu_mul(normed, ops.softmax(x)) * 2


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_one_graph_serves_every_shape(backend):
    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend=backend)
    agrees(block, compiled, randn(2, 3, 8), randn(8))
    with torch.compiler.set_stance("fail_on_recompile"):
        agrees(block, compiled, randn(5, 7, 33), randn(33))


def test_in_place_on_slices_with_an_integer_that_changes():
    def rotate(fused, table, start):
        q, k, v = (part.transpose(1, 2) for part in (fused[:, :, :4], fused[:, :, 4:6], fused[:, :, 6:]))
        before = q * 2
        ops.rope(q, k, table, table, start)
        return before, q + 1, k + v

    compiled = torch.compile(rotate, fullgraph=True)
    for start in range(5):
        with torch.compiler.set_stance("fail_on_recompile" if start > 2 else "default"):
            agrees(rotate, compiled, randn(2, 5, 8, 16), randn(12, 16), start)
    with pytest.raises(kgen.ArgumentError, match="reaches outside `cos`"):
        compiled(randn(2, 5, 8, 16), randn(12, 16), 8)


def test_out_and_a_float_that_changes():
    def norm(x, weight, y, eps):
        ops.rms_norm(x, weight, eps, out=y)
        ops.silu(x, out=x)
        return ops.softmax(y, out=torch.empty_like(y))

    compiled = torch.compile(norm, fullgraph=True)
    for eps in (0.5, 2.0, 3.0):
        agrees(norm, compiled, randn(4, 8), randn(8), randn(4, 8), eps)


def test_a_size_by_name(spec_file):
    text = '[kernel.f]\ninputs = { out = "f32[m]" }\noutputs = { y = "f32[n, m]" }\ncompute = "y = out * index(n)"'
    kernel = load(spec_file(text)).f
    compiled = torch.compile(lambda x: kernel(x, n=x.shape[0] + 1), fullgraph=True, dynamic=True)
    for x in randn(3), randn(5):
        same(compiled(x), x * torch.arange(len(x) + 1, device=DEVICE)[:, None])


@needs_gpu
def test_cuda_graphs_with_a_workspace():
    stats = load("examples/channel_stats.toml").channel_stats

    def function(x, weight):
        return stats(block(x, weight))

    compiled = torch.compile(function, fullgraph=True, mode="reduce-overhead")
    counters = torch._dynamo.utils.counters["inductor"]
    skips = counters["cudagraph_skips"]
    for _ in range(4):
        agrees(function, compiled, randn(4, 2, 100_000), randn(100_000))
    assert counters["cudagraph_skips"] == skips


def test_packed_gemm_with_a_batch():
    gemm = load("specs/ternary_gemm.toml").ternary_gemm
    a, scales = randn(2, 3, 64), randn(3)
    w = torch.randint(256, (3, 8, 16), dtype=torch.uint8, device=DEVICE)
    compiled = torch.compile(lambda a: gemm(a, w, scales), fullgraph=True, dynamic=True)
    same(compiled(a), gemm(a.view(6, 64), w, scales).view(2, 3, 8))


def test_attention_with_a_shared_plan():
    decode = load("specs/mla_decode.toml").mla_decode
    q, cache = (randn(*shape, 576).to(torch.float8_e4m3fn) for shape in [(2, 1, 16), (4, 64, 1)])
    table, lengths = (torch.tensor(each, dtype=torch.int32, device=DEVICE) for each in ([[2, 0], [1, 3]], [70, 9]))

    def attend(q, descale):
        return decode(q, cache, table, lengths, causal=True, descale_k=descale, plan=decode.plan(lengths))

    descale = torch.tensor(0.5, device=DEVICE)
    same(torch.compile(attend, fullgraph=True, dynamic=True)(q, descale), attend(q, descale))


class Norm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.kernel = torch.nn.Parameter(randn(8)), ops.rms_norm

    def forward(self, x):
        return self.kernel(x, self.weight)


def test_a_model_can_be_copied_and_exported():
    model, x = Norm().requires_grad_(False), randn(4, 8)
    same(torch.export.export(copy.deepcopy(model), (randn(4, 8),)).module()(x), model(x))


@pytest.mark.parametrize("fullgraph", [None, False, True])
def test_gradients_are_never_cut_off_in_silence(fullgraph):
    model, x = Norm(), randn(4, 8)
    function = model if fullgraph is None else torch.compile(model, fullgraph=fullgraph)
    for mode in torch.inference_mode, torch.no_grad:
        with mode():
            same(function(x), ops.rms_norm(x, model.weight))
    with pytest.raises((kgen.ArgumentError, RuntimeError), match="`weight` needs a gradient"):
        function(x)


def test_a_detached_call_in_a_graph_that_trains():
    x, weight = randn(4, 8).requires_grad_(), randn(8).requires_grad_()
    torch.compile(lambda: (x * ops.rms_norm(x.detach(), weight.detach())).sum(), fullgraph=True)().backward()
    same(x.grad, ops.rms_norm(x.detach(), weight.detach()))


def test_forward_mode_gradients_are_refused():
    x = ops.silu(ops.silu(ops.silu(randn(8))))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(kgen.ArgumentError, match="`x` has a forward-mode"):
        ops.silu(torch.autograd.forward_ad.make_dual(x, x))


def test_autograd_notices_that_a_saved_tensor_was_overwritten():
    for x in randn(8), randn(8), randn(8), randn(16)[::2]:
        loss = (randn(8).requires_grad_() * x).sum()
        ops.silu(randn(8), out=x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize("view", [torch.t, torch._neg_view, lambda x: x[:4], lambda x: x.view(2, 4, 8)])
def test_a_call_is_not_mistaken_for_the_one_before(view):
    x = randn(8, 8)
    for _ in range(3):
        ops.softmax(x)
    torch.testing.assert_close(ops.softmax(view(x)), view(x).softmax(-1))


def test_only_the_first_call_of_a_form_is_checked_in_full(monkeypatch):
    silu_mul, x = load("specs/transformer.toml").silu_mul, randn(8)
    silu_mul(x, x.clone())
    monkeypatch.setattr(silu_mul, "_check_and_run", None)
    for gate, up in 2 * [(x, x), (x, x), (x[1:], x[:-1]), (x[::2], x[:4])]:
        torch.testing.assert_close(silu_mul(gate, up), torch.nn.functional.silu(gate) * up)


def test_a_tracer_sees_a_call_like_the_one_before():
    from torch.fx.experimental.proxy_tensor import make_fx

    x, other = ops.silu(ops.silu(ops.silu(randn(8)))), randn(8)
    same(make_fx(lambda x: ops.silu(x))(x)(other), ops.silu(other))
    with pytest.raises(kgen.ArgumentError, match="would leave the kernel out"):
        torch.jit.trace(lambda x: ops.silu(x), x)


@pytest.mark.parametrize(
    ("change", "message"), [(lambda x: x.to("meta"), "is on the device meta"), (lambda x: x.to_sparse(), "not a dense")]
)
def test_tensors_without_plain_data(change, message):
    ops.silu(randn(8))
    with pytest.raises(kgen.ArgumentError, match=message):
        ops.silu(change(randn(8)))


@pytest.mark.parametrize(("script", "needs", "checks"), [("llama.py", "transformers", 2), ("cells.py", "torch", 4)])
def test_examples(script, needs, checks):
    pytest.importorskip(needs)
    command = [sys.executable, ROOT / "examples/pytorch" / script]
    assert subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.count("agree") == checks
