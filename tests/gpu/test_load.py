"""`kgen.load` on a GPU. These tests skip where there is none."""

import threading

import numpy as np
import pytest

import kgen
from tests.support import ROOT

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
if not torch.cuda.is_available():
    pytest.skip("there is no CUDA device", allow_module_level=True)

ops = kgen.load(ROOT / "specs/transformer.toml")
rnn = kgen.load(ROOT / "specs/rnn.toml")
mlp = kgen.load(ROOT / "specs/mlp.toml")


def randn(*shape):
    return torch.randn(shape, device="cuda")


def close(found, exact, tolerance=2e-6):
    torch.testing.assert_close(found.double(), exact, rtol=tolerance, atol=tolerance, equal_nan=True)


def rms_norm(x, weight):
    x = x.double()
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * weight


def rotated(x, cos, sin, start):
    a, b = x.double().chunk(2, -1)
    c, s = (table[start : start + x.shape[2], : a.shape[-1]] for table in (cos, sin))
    return torch.cat([c * a - s * b, s * a + c * b], -1)


@pytest.mark.parametrize(
    "shape",
    [
        (0, 8),
        (8, 0),
        (5, 1),
        (70_000, 3),
        (33, 127),
        (900, 4096),
        (300, 32768),
        (40, 50257),
        (3, 262144),
        (2, 2**21 + 1),
    ],
)
@pytest.mark.parametrize("skip", [0, 1])
def test_rows_of_every_size_and_alignment(shape, skip):
    x, weight = randn(shape[0] * shape[1] + skip)[skip:].view(shape), randn(shape[1])
    close(ops.rms_norm(x, weight), rms_norm(x, weight))
    torch.testing.assert_close(ops.softmax(x).double(), x.double().softmax(-1), rtol=4e-6, atol=0)


def test_softmax_of_masked_and_huge_logits():
    x = randn(4, 1000)
    x[0, 1:] = x[1, ::2] = -torch.inf
    x[2] = x[2] * 1e7 + 1e14
    x[3] = -1e14
    close(ops.softmax(x), x.double().softmax(-1))


@pytest.mark.parametrize("shape", [(64, 8, 3136), (2, 300, 2), (4000, 5, 1), (1, 1, 2**24)])
def test_variance_far_from_zero(shape):
    x = randn(*shape) * 0.1 + 1e4
    mean, var = kgen.load(ROOT / "examples/channel_stats.toml").channel_stats(x)
    close(mean, x.double().mean((0, 2)))
    torch.testing.assert_close(var.double(), x.double().var((0, 2), correction=0), rtol=1e-4, atol=0)


def test_more_than_two_billion_elements_and_rows():
    count = 2**31 + 4100
    x = randn(count)
    ends = [slice(0, 1000), slice(2**31 - 500, 2**31 + 500), slice(count - 1000, count)]
    for found, exact in [
        (ops.silu(x), lambda part: torch.nn.functional.silu(part.double())),
        (ops.rms_norm(x.view(-1, 1), x[:1]).view(-1), lambda part: rms_norm(part[:, None], x[:1]).view(-1)),
    ]:
        for end in ends:
            close(found[end], exact(x[end]))
    rows = x[: count // 4096 * 4096].view(-1, 4096)
    close(ops.softmax(rows)[-3:], rows[-3:].double().softmax(-1))
    close(mlp.bias_derivative(rows), rows.mean(0, dtype=torch.float64))
    _, squares = rnn.batchnorm_stats(x.view(1, 1, -1))
    close(squares[0], sum(part.double().square().sum() for part in x.split(2**28)))


def test_sums_have_the_same_bits_on_every_run():
    x = randn(32, 64, 12544)
    first = rnn.batchnorm_stats(x)
    assert all(torch.equal(a, b) for _ in range(10) for a, b in zip(first, rnn.batchnorm_stats(x), strict=True))


def test_rope_updates_strided_slices_of_one_projection():
    fused = randn(2, 5, 8 + 2 + 2, 64)
    before, (cos, sin) = fused.clone(), randn(2, 16, 64)
    q, k, v = (part.transpose(1, 2) for part in fused.split([8, 2, 2], 2))
    q0, k0, v0 = (part.transpose(1, 2) for part in before.split([8, 2, 2], 2))
    assert ops.rope(q, k, cos, sin, 11)[0] is q
    close(q, rotated(q0, cos, sin, 11))
    close(k, rotated(k0, cos, sin, 11))
    assert torch.equal(v, v0)
    with pytest.raises(kgen.ArgumentError, match="reaches outside `cos`"):
        ops.rope(q, k, cos, sin, 12)


def test_runs_on_the_current_stream():
    x, stream = torch.zeros(1000, device="cuda"), torch.cuda.Stream()
    for _ in range(3):
        ops.silu(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        y = ops.silu(x.add_(1))
    stream.synchronize()
    close(y, torch.nn.functional.silu(x.double()))


def test_a_first_call_with_a_workspace_can_be_captured():
    x, graph = randn(4, 2, 100_000), torch.cuda.CUDAGraph()
    fresh = kgen.load(ROOT / "examples/channel_stats.toml")
    with torch.cuda.graph(graph):
        mean, _ = fresh.channel_stats(x[:, :, 1:])
    x.normal_(5)
    graph.replay()
    close(mean, x[:, :, 1:].double().mean((0, 2)))


def test_threads_with_no_context_of_their_own():
    inputs, results = [randn(64, 256) for _ in range(8)], {}
    outputs = [torch.empty_like(x) for x in inputs]

    def work(index):
        for _ in range(100):
            results[index] = ops.softmax(inputs[index], out=outputs[index])

    threads = [threading.Thread(target=work, args=(index,)) for index in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for index, x in enumerate(inputs):
        close(results[index], x.double().softmax(-1))


def test_a_thread_in_another_context():
    from kgen.runtime.driver import call, cuda

    x, y = randn(2, 64, 256)
    ops.softmax(y.clone(), out=y)
    other = call(cuda.cuCtxCreate, None, 0, 0)
    try:
        ops.softmax(x, out=y)
        assert call(cuda.cuCtxGetCurrent) == other
    finally:
        call(cuda.cuCtxDestroy, other)
    close(y, x.double().softmax(-1))


@pytest.mark.skipif(torch.cuda.get_device_capability() < (9, 0), reason="this GPU has no tensor maps")
def test_tensor_maps_follow_their_arrays():
    double = kgen.load(ROOT / "tests/hosts/boxes/double.toml").double
    for shape in (1001, 444), (7, 64), (1001, 444):
        chain = [randn(*shape)]
        for _ in range(4):
            chain.append(double(chain[-1]))
        assert all(torch.equal(y, chain[0] * 2**count) for count, y in enumerate(chain))


def test_shapes_that_change_on_every_call():
    x, weight = randn(300, 256), randn(256)
    for rows, cols in 2 * [(rows, cols) for rows in (1, 2, 77, 300) for cols in (4, 128, 256)]:
        part = x.view(-1)[: rows * cols].view(rows, cols)
        found = ops.rms_norm(part, weight[:cols])
        assert found.is_contiguous()
        close(found, rms_norm(part, weight[:cols]))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_types(dtype):
    x = randn(7, 64).to(dtype)
    value, gate = x.double().chunk(2, -1)
    exact = (value * torch.nn.functional.gelu(gate)).to(dtype)
    torch.testing.assert_close(kgen.load(ROOT / "examples/geglu.toml").geglu(x), exact)


def test_cupy_on_a_stream_and_in_a_graph():
    cupy = pytest.importorskip("cupy")
    x = cupy.asarray(np.random.default_rng(0).standard_normal((100_000, 8), np.float32))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        np.testing.assert_allclose(mlp.bias_derivative(x[:, ::2]).get(), x.get()[:, ::2].mean(0, np.float64), atol=1e-6)
        assert ops.softmax(x.reshape(10, -1, 8)).shape == (10, 10_000, 8)
        stream.begin_capture()
        means = mlp.bias_derivative(x[:, ::2])
        graph = stream.end_capture()
        bystanders = [cupy.ones(size, np.float32) for size in (400_000, 1000, 100) for _ in range(4)]
        x += 1
        graph.launch(stream)
        np.testing.assert_allclose(means.get(), x.get()[:, ::2].mean(0, np.float64), atol=1e-6)
        assert all(bool((bystander == 1).all()) for bystander in bystanders)


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (lambda: randn(8).half(), r"`weight` has dtype torch.float16; expected f32"),
        (lambda: randn(8).cpu(), r"`weight` is on the device cpu; expected a CUDA device"),
        (lambda: randn(9), r"`weight` has shape \(9,\); expected f32\[cols\], with cols = 8 from `x`"),
        (lambda: np.ones(8, np.float32), r"`weight` is a numpy.ndarray; expected a PyTorch array"),
        (lambda: randn(8).requires_grad_(), r"`weight` needs a gradient"),
    ],
)
def test_wrong_arguments(weight, message):
    for _ in range(3):
        ops.rms_norm(randn(4, 8), randn(8))
    with pytest.raises(kgen.ArgumentError, match=message):
        ops.rms_norm(randn(4, 8), weight())
