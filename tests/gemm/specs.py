"""Specs and inputs for any packing."""

import numpy as np

from kgen.packing import Packing

TERNARY = Packing(2, [0, 1, -1, 0], planes=3)


def write_spec(folder, packing, dtype="f32", inputs="", compute="", output=None):
    scales = {"plane": "", "row": ", n", "group": ", n, groups"}[packing.scales]
    path = folder / "gemm.toml"
    path.write_text(f"""
[kernel.gemm]
kind = "packed_gemm"
inputs = {{ a = "{dtype}[m, k]", w = "u8[{packing.planes}, n, bytes]", s = "f32[{packing.planes}{scales}]"{inputs} }}
outputs = {{ c = "{output or dtype}[m, n]" }}
compute = "{compute}"

[kernel.gemm.packing]
bits = {packing.bits}
values = {list(packing.values)}
planes = {packing.planes}
scales = "{packing.scales}"
group = {packing.group}
""")
    return path


def aligned(array):
    """A copy at an address that the fastest paths accept."""
    room = np.empty(array.nbytes + 16, np.uint8)
    copy = room[-room.ctypes.data % 16 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def operands(packing, m, k, n, dtype=np.float32):
    random = np.random.default_rng(m + k + n)
    w = random.integers(0, 256, (packing.planes, n, k // packing.codes_per_byte), np.uint8)
    shape = {"plane": (), "row": (n,), "group": (n, k // (packing.group or 1))}[packing.scales]
    scales = random.uniform(0.1, 1, (packing.planes, *shape)).astype(np.float32)
    return aligned(random.standard_normal((m, k)).astype(dtype)), aligned(w), scales


def relative_error(found, exact):
    return np.linalg.norm(found.astype(np.float64) - exact) / np.linalg.norm(exact)
