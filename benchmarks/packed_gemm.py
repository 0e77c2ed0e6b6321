"""Times the ternary GEMM beside cuBLAS and Humming, and measures its accuracy. Needs PyTorch and an NVIDIA GPU.

python -m benchmarks.packed_gemm [MxKxN]...
"""

import sys
from pathlib import Path

import torch

import kgen
from kgen.bench.pytorch import input_sets, microseconds

SPEC = Path(__file__).parent.parent / "specs/ternary_gemm.toml"
TUNED_FOR = ["1x4096x4096", "1x8192x28672", "16x4096x14336", "128x4096x14336", "2048x4096x4096"]
TUNED_FOR += ["48x3584x18944", "300x7168x2048", "1000x2560x6912"]
UNSEEN = ["3x6144x16384", "24x2048x11008", "96x13824x5120", "512x3072x8192", "1500x1536x4608"]
LAYERS = ["4096x4096", "4096x14336", "11008x4096", "5120x13824", "8192x28672", "28672x8192"]
FEW_ROWS = (1, 2, 4, 8, 9, 16)
SCALES = (0.731, 0.2437, 0.0811)


def packed_weights(k, n):
    return torch.randint(0, 256, (3, n, k // 4), dtype=torch.uint8, device="cuda")


def unpacked(w, scales):
    values = torch.tensor([0, 1, -1, 0], dtype=torch.float64, device="cuda")
    shifts = torch.arange(0, 8, 2, dtype=torch.uint8, device="cuda")
    planes = (values[(plane[..., None] >> shifts & 3).int()].flatten(1) for plane in w)
    return sum(scale.double() * plane for scale, plane in zip(scales, planes, strict=True))


def relative_error(gemm, a, w, scales):
    exact = a.double() @ unpacked(w, scales).T
    return float((gemm(a, w, scales).double() - exact).norm() / exact.norm())


def both_times(call, sets):
    """Back to back, where calls may overlap; and after a kernel of PyTorch's, less that kernel's time."""
    counter = torch.zeros(1, device="cuda")

    def after_another(*inputs):
        counter.add_(1)
        return call(*inputs)

    apart = microseconds(after_another, sets) - microseconds(counter.add_, [(1,)])
    return f"{microseconds(call, sets):.1f} ({apart:.1f})"


def time_kgen(gemm, a, n, scales):
    k = a.shape[1]
    sets = input_sets(lambda: (a.clone(), packed_weights(k, n), scales), a.nbytes + n * k * 3 // 4)
    error = relative_error(gemm, *sets[0])
    assert error < (1e-6 if a.itemsize == 4 else 2**-8), f"{(*a.shape, n)} has an error of {error}"
    return both_times(gemm, sets)


def time_cublas(a, n, scales):
    weights = unpacked(packed_weights(a.shape[1], n), scales).to(a.dtype)
    sets = input_sets(lambda: (a.clone(), weights.clone()), a.nbytes + weights.nbytes)
    return f"{microseconds(torch.nn.functional.linear, sets):.1f}"


def time_humming(a, n):
    """With int6 weights, which take as many bytes."""
    try:
        from humming.layer import HummingLayer
    except ImportError:
        return "not installed"
    k = a.shape[1]

    def make():
        layer = HummingLayer(shape_n=n, shape_k=k, weight_config={"dtype": "int6"}, torch_dtype=a.dtype).cuda()
        layer.load_from_unquantized(torch.randn(n, k, dtype=a.dtype, device="cuda"))
        layer.transform()
        return layer, a.clone()

    return both_times(lambda layer, a: layer(a), input_sets(make, a.nbytes + n * k * 3 // 4))


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_head(*names):
    print()
    print_row(*names)
    print("|---" * len(names) + "|")


def speeds(gemm, shapes, scales):
    print_head("m x k x n", "f32: kgen", "cuBLAS", "bf16: kgen", "cuBLAS", "Humming")
    for shape in shapes:
        m, k, n = map(int, shape.split("x"))
        wide = torch.randn(m, k, device="cuda")
        narrow = wide.bfloat16()
        times = [(time_kgen(gemm, a, n, scales), time_cublas(a, n, scales)) for a in (wide, narrow)]
        print_row(f"{m} x {k} x {n}", *times[0], *times[1], time_humming(narrow, n))


def few_rows(gemm, layers, scales):
    """In bf16: kgen / Humming."""
    print_head("k x n", *(f"m = {m}" for m in FEW_ROWS))
    for layer in layers:
        k, n = map(int, layer.split("x"))
        batches = [torch.randn(m, k, device="cuda").bfloat16() for m in FEW_ROWS]
        print_row(f"{k} x {n}", *(f"{time_kgen(gemm, a, n, scales)} / {time_humming(a, n)}" for a in batches))


def accuracy(gemm, scales, k=4096, n=4096):
    """Of f32, on each path that the sizes choose."""
    print_head("m", "Normal", "Positive", "1e-6 to 1e4", "NaN and infinity stay")
    w = packed_weights(k, n)
    for m in (1, 2, 8, 16, 32, 64, 128, 2048):
        a = torch.randn(m, k, device="cuda")
        mixed = a.sign() * 10 ** (torch.rand_like(a) * 10 - 6)
        errors = [f"{relative_error(gemm, each, w, scales):.1e}" for each in (a, a.abs(), mixed)]
        stay = True
        for special in ("nan", "inf", "-inf"):
            a[0, 77] = float(special)
            finite = gemm(a, w, scales).isfinite()
            stay &= bool(not finite[0].any() and finite[1:].all())
        print_row(m, *errors, "yes" if stay else "no")


if __name__ == "__main__":
    ternary_gemm, plane_scales = kgen.load(SPEC).ternary_gemm, torch.tensor(SCALES, device="cuda")
    speeds(ternary_gemm, sys.argv[1:] or TUNED_FOR + UNSEEN, plane_scales)
    if not sys.argv[1:]:
        few_rows(ternary_gemm, LAYERS, plane_scales)
        accuracy(ternary_gemm, plane_scales)
