"""Times the host's share of a call, beside Triton and PyTorch: `python -m benchmarks.calls`. Needs both, and a GPU."""

import importlib.util
import itertools
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

import torch

import kgen

ROWS, COLS = 8, 4096
CALLS, ROUNDS, COMPILATIONS = 500, 41, 7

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
    """Small kernels finish faster than they are queued, so the host never waits for the GPU."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def medians(calls, repeats, rounds):
    """The calls take turns, so that the machine's moods fall on all alike."""
    times = [[seconds(call, repeats) for call in calls.values()] for _ in range(rounds)]
    return dict(zip(calls, map(statistics.median, zip(*times, strict=True)), strict=True))


def main(folder):
    os.environ["TRITON_CACHE_DIR"] = str(folder)
    stems = (folder / f"kernel{serial}" for serial in itertools.count())
    x, weight = torch.randn(ROWS, COLS, device="cuda"), torch.randn(COLS, device="cuda")
    y, ours, theirs = torch.empty_like(x), new_kgen(next(stems)), new_triton(next(stems))

    def triton(kernel, y):
        kernel[(ROWS,)](x, weight, y, COLS, 1e-6, BLOCK=COLS)
        return y

    calls = {
        "kgen, with `out=`": lambda: ours(x, weight, 1e-6, out=y),
        "Triton, into an array": lambda: triton(theirs, y),
        "kgen, allocating": lambda: ours(x, weight, 1e-6),
        "Triton, allocating": lambda: triton(theirs, torch.empty_like(x)),
        "PyTorch's `rms_norm`, allocating": lambda: torch.nn.functional.rms_norm(x, (COLS,), weight, 1e-6),
    }
    firsts = {
        "kgen, from text to first result": lambda: new_kgen(next(stems))(x, weight, 1e-6),
        "Triton, from text to first result": lambda: triton(new_triton(next(stems)), y),
    }
    for call in (calls | firsts).values():
        y.zero_()
        torch.testing.assert_close(call(), x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight)

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n\n| Call | Time |\n|---|---|")
    for name, taken in medians(calls, CALLS, ROUNDS).items():
        print(f"| {name} | {taken * 1e6:.1f} us |")
    for name, taken in medians(firsts, 1, COMPILATIONS).items():
        print(f"| {name} | {taken * 1e3:.0f} ms |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
