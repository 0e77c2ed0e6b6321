"""Times the ternary GEMM beside cuBLAS and Humming, and measures its accuracy. Needs PyTorch and an NVIDIA GPU.

python -m benchmarks.packed_gemm [MxKxN]...
"""

import sys
from pathlib import Path

import torch

import kgen
from benchmarks.timing import input_sets, microseconds

SPEC = Path(__file__).parent.parent / "specs/ternary_gemm.toml"
TUNED_FOR = ["1x4096x4096", "1x8192x28672", "16x4096x14336", "128x4096x14336", "2048x4096x4096"]
OTHERS = ["4x5120x13824", "8x11008x4096", "48x3584x18944", "300x7168x2048", "1000x2560x6912"]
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


def time_kgen(gemm, a, n, scales):
    k = a.shape[1]
    sets = input_sets(lambda: (a.clone(), packed_weights(k, n), scales), a.nbytes + n * k * 3 // 4)
    return microseconds(gemm, sets), relative_error(gemm, *sets[0])


def time_cublas(a, n, scales):
    weights = unpacked(packed_weights(a.shape[1], n), scales).to(a.dtype)
    sets = input_sets(lambda: (a.clone(), weights.clone()), a.nbytes + weights.nbytes)
    return microseconds(torch.nn.functional.linear, sets)


def time_humming(a, n):
    """With int6 weights, which take as many bytes. NaN if Humming is not installed."""
    try:
        from humming.layer import HummingLayer
    except ImportError:
        return float("nan")
    k = a.shape[1]

    def make():
        layer = HummingLayer(shape_n=n, shape_k=k, weight_config={"dtype": "int6"}, torch_dtype=a.dtype).cuda()
        layer.load_from_unquantized(torch.randn(n, k, dtype=a.dtype, device="cuda"))
        layer.transform()
        return layer, a.clone()

    return microseconds(lambda layer, a: layer(a), input_sets(make, a.nbytes + n * k * 3 // 4))


def speeds(gemm, shapes, scales):
    print("| m x k x n | f32: kgen | cuBLAS | error | bf16: kgen | cuBLAS | Humming | error |\n" + "|---" * 8 + "|")
    for shape in shapes:
        m, k, n = map(int, shape.split("x"))
        wide = torch.randn(m, k, device="cuda")
        cells = [f"{m} x {k} x {n}"]
        for a in (wide, wide.bfloat16()):
            time, error = time_kgen(gemm, a, n, scales)
            peers = [time_cublas(a, n, scales)] + ([] if a is wide else [time_humming(a, n)])
            cells += [*(f"{each:.1f}" for each in (time, *peers)), f"{error:.1e}"]
        print(f"| {' | '.join(cells)} |", flush=True)


def accuracy(gemm, scales, k=4096, n=4096):
    """Of f32, on each path that the sizes choose."""
    print("\n| m | Normal | Positive | 1e-6 to 1e4 | NaN and infinity stay |\n" + "|---" * 5 + "|")
    w = packed_weights(k, n)
    for m in (1, 8, 16, 128, 2048):
        a = torch.randn(m, k, device="cuda")
        mixed = a.sign() * 10 ** (torch.rand_like(a) * 10 - 6)
        errors = [f"{relative_error(gemm, each, w, scales):.1e}" for each in (a, a.abs(), mixed)]
        stay = True
        for special in ("nan", "inf", "-inf"):
            a[0, 77] = float(special)
            finite = gemm(a, w, scales).isfinite()
            stay &= bool(not finite[0].any() and finite[1:].all())
        print(f"| {m} | {' | '.join(errors)} | {'yes' if stay else 'no'} |", flush=True)


if __name__ == "__main__":
    ternary_gemm, plane_scales = kgen.load(SPEC).ternary_gemm, torch.tensor(SCALES, device="cuda")
    speeds(ternary_gemm, sys.argv[1:] or TUNED_FOR + OTHERS, plane_scales)
    accuracy(ternary_gemm, plane_scales)
