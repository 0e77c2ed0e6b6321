"""Times the host's share of a call: `python -m benchmarks.calls`. Needs a GPU, PyTorch, Triton and CuPy."""

import importlib.util
import itertools
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

import cupy
import torch

import kgen
from kgen.runtime.call import MAX_LAYOUTS

ROWS, COLS = 8, 4096
CALLS, ROUNDS, COMPILATIONS = 200, 21, 7
ROOT = Path(__file__).parent.parent

# `{salt}` makes each new kernel differ from any that a cache has seen.
SPEC = """
[kernel.rms_norm]
inputs = {{ x = "f32[rows, cols]", weight = "f32[cols]", eps = "f32" }}
outputs = {{ y = "f32[rows, cols]" }}
compute = "y = x * rsqrt(mean(x * x, cols) + eps + {salt}) * weight"
"""
TRITON = """
import triton
import triton.language as tl

@triton.jit
def rms_norm(x, weight, y, cols, eps, BLOCK: tl.constexpr):
    start, col = tl.program_id(0) * cols, tl.arange(0, BLOCK)
    row = tl.load(x + start + col, col < cols, 0.0)
    scale = tl.rsqrt(tl.sum(row * row) / cols + eps + {salt})
    tl.store(y + start + col, row * scale * tl.load(weight + col, col < cols), col < cols)
"""


def new_kgen(stem):
    path = stem.with_suffix(".toml")
    path.write_text(SPEC.format(salt=random.random() * 1e-9))
    return kgen.load(path).rms_norm


def new_triton(stem):
    path = stem.with_suffix(".py")
    path.write_text(TRITON.format(salt=random.random() * 1e-9))
    source = importlib.util.spec_from_file_location(stem.name, path)
    module = importlib.util.module_from_spec(source)
    source.loader.exec_module(module)
    return module.rms_norm


def seconds(call, repeats):
    """Few enough launches to fit the driver's queue, so that the host never waits for the GPU."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def medians(calls, repeats, rounds):
    """The calls take turns, so that the machine's moods fall on all alike."""
    times = [[seconds(call, repeats) for call in calls.values()] for _ in range(rounds)]
    return dict(zip(calls, map(statistics.median, zip(*times, strict=True)), strict=True))


def randn(*shape):
    return torch.randn(shape, device="cuda")


def triton(kernel, x, weight, y):
    rows, cols = x.shape
    kernel[(rows,)](x, weight, y, cols, 1e-6, BLOCK=cols)
    return y


def norms(ours, theirs):
    x, weight, y = randn(ROWS, COLS), randn(COLS), randn(ROWS, COLS)
    strided = randn(ROWS, 2 * COLS)[:, :COLS]
    cupy_x, cupy_weight, cupy_y = map(cupy.asarray, (x, weight, y))
    tall, short_weight = randn(2, MAX_LAYOUTS + CALLS, 128), randn(128)
    views = [tuple(tall[:, :rows]) for rows in range(1, tall.shape[1])]

    def varying(call, count):
        pairs = itertools.cycle(views[:count])
        return lambda: call(*next(pairs))

    def ours_into(x, y):
        return ours(x, short_weight, 1e-6, out=y)

    return {
        "kgen, with `out=`": lambda: ours(x, weight, 1e-6, out=y),
        "Triton, into an array": lambda: theirs[(ROWS,)](x, weight, y, COLS, 1e-6, BLOCK=COLS),
        "kgen, allocating": lambda: ours(x, weight, 1e-6),
        "Triton, allocating": lambda: theirs[(ROWS,)](x, weight, torch.empty_like(x), COLS, 1e-6, BLOCK=COLS),
        "PyTorch's `rms_norm`, allocating": lambda: torch.nn.functional.rms_norm(x, (COLS,), weight, 1e-6),
        "kgen, 64 shapes in turn": varying(ours_into, 64),
        "kgen, a new shape every time": varying(ours_into, len(views)),
        "Triton, a new shape every time": varying(lambda x, y: triton(theirs, x, short_weight, y), len(views)),
        "kgen, CuPy with `out=`": lambda: ours(cupy_x, cupy_weight, 1e-6, out=cupy_y),
        "kgen, CuPy, allocating": lambda: ours(cupy_x, cupy_weight, 1e-6),
        "kgen, a strided input": lambda: ours(strided, weight, 1e-6),
        "PyTorch's `rms_norm`, a strided input": lambda: torch.nn.functional.rms_norm(strided, (COLS,), weight, 1e-6),
    }


def other_kernels():
    rope = kgen.load(ROOT / "specs/transformer.toml").rope
    q, k, table, starts = randn(1, 32, 1, 128), randn(1, 8, 1, 128), randn(8192, 128), itertools.cycle(range(8192))
    fused_q, fused_k, _ = (part.transpose(1, 2) for part in randn(1, 4, 48, 128).split([32, 8, 8], 2))
    stats, images = kgen.load(ROOT / "examples/channel_stats.toml").channel_stats, randn(4, 2, 100_000)
    gemm, scales = kgen.load(ROOT / "specs/ternary_gemm.toml").ternary_gemm, randn(3)
    planes = torch.randint(256, (3, 1024, 256), dtype=torch.uint8, device="cuda")
    one_row, many_rows = randn(1, 1024).bfloat16(), randn(256, 1024).bfloat16()
    decode = kgen.load(ROOT / "specs/mla_decode.toml").mla_decode
    query, cache = (randn(*shape, 576).to(torch.float8_e4m3fn) for shape in [(4, 1, 16), (64, 64, 1)])
    pages, lengths = torch.arange(64).int().view(4, 16).cuda(), torch.full((4,), 1000).int().cuda()
    plan = decode.plan(lengths)
    return {
        "`rope`, at a new position every time": lambda: rope(q, k, table, table, next(starts)),
        "`rope`, on two strided slices of one array": lambda: rope(fused_q, fused_k, table, table, 0),
        "`channel_stats`: two launches, two results and a workspace": lambda: stats(images),
        "`ternary_gemm`, one row": lambda: gemm(one_row, planes, scales),
        "`ternary_gemm`, 256 rows": lambda: gemm(many_rows, planes, scales),
        "`mla_decode`": lambda: decode(query, cache, pages, lengths),
        "`mla_decode`, with `plan=`": lambda: decode(query, cache, pages, lengths, plan=plan),
    }


def prepare(folder):
    """The calls to time, and those that compile a new kernel. They have been checked and warmed up."""
    os.environ["TRITON_CACHE_DIR"] = os.environ["KGEN_CACHE"] = str(folder)
    stems = (folder / f"kernel{serial}" for serial in itertools.count())
    x, weight = randn(ROWS, COLS), randn(COLS)
    firsts = {
        "kgen, from text to first result": lambda: new_kgen(next(stems))(x, weight, 1e-6).cpu(),
        "Triton, from text to first result": lambda: triton(new_triton(next(stems)), x, weight, x.clone()).cpu(),
    }
    for first in firsts.values():
        torch.testing.assert_close(first(), (x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight).cpu())
    calls = norms(new_kgen(next(stems)), new_triton(next(stems))) | other_kernels()
    medians(calls, repeats=2, rounds=1)
    return calls, firsts


def report(calls, firsts):
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n\n| Call | Time |\n|---|---|")
    for name, taken in medians(calls, CALLS, ROUNDS).items():
        print(f"| {name} | {taken * 1e6:.1f} us |", flush=True)
    for name, taken in medians(firsts, 1, COMPILATIONS).items():
        print(f"| {name} | {taken * 1e3:.0f} ms |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        report(*prepare(Path(scratch)))
