"""A seeded launch of each kernel in the supplied PTX listings."""

import re

import numpy as np

from kgen.case import Buffer, Case, Pointer, Step
from kgen.listing.ptx import read_ptx
from tests.ptx.seeded import digest, uniform

ROOM = 8192  # Elements in every buffer, which is enough for all of these launches.

# Grid, block and the scalar arguments, by the start of the unmangled name. Pointers come first.
LAUNCHES = {
    "rms_norm_kernel": (5, 128, 333, 1e-5, 5),
    "softmax_kernel": (5, 64, 333, 5),
    "rope_kernel": (8, 128, 2, 3, 5, 64, 7),
    "silu_kernel": (8, 128, 1001),
    "fused_silu_mul_kernel": (8, 128, 1001),
    "lstm_gates_f32": (11, 96, 143, 1001),
    "gru_gates_f32": (11, 96, 143, 1001),
    "lstm_gates_backward": (11, 96, 143, 1001),
    "gru_gates_backward": (11, 96, 143, 1001),
    "batchnorm_stats": (8, 128, 7, 11, 13),
    "batchnorm_norm": (8, 128, 1e-5, 11, 13, 1001),
    "adaptive_gemm": ((2, 3), 32, 3, 102, 50),
    "Softmax": (2, 32, 50, 10),
    "BiasActivation": (9, 100),
    "dJdaChainRules": (9, 20),
    "dJdzDerivative": (9, 100),
    "DivideBatchSize": (9, 100, 7),
    "BiasDerivative": (2, 64, 100, 9),
    "WeightBiasDerivative": (9, 100, 7),
    "UpdateWeights": (8, 128, 0.37, 1001),
    "UpdateBias": (8, 128, 0.37, 1001),
    "UpdateGradientDevice": (1, 32, 0.37),
}
# With these in place of the approximations, the rest of a kernel can be held to the GPU's bits too.
EXACT_STAND_INS = {"ex2": "abs", "rcp": "rcp.rn", "rsqrt": "sqrt.rn"}


def listings(folder):
    """The PTX listings among the supplied files."""
    texts = {path.name: path.read_text(encoding="utf-8-sig") for path in sorted(folder.iterdir())}
    return [read_ptx(text, name) for name, text in texts.items() if ".address_size" in text]


def case_for(kernel):
    name = re.sub(r"^_Z\d+", "", kernel.name)
    grid, block, *scalars = next(launch for start, launch in LAUNCHES.items() if name.startswith(start))
    buffers = {}
    for index in range(len(kernel.parameters) - len(scalars)):
        values = uniform(f"{name} {index}", ROOM, -2, 2)
        if name.startswith("batchnorm"):  # A variance is positive, and eighths add up exactly in any order.
            values = np.abs(values) if "norm_norm" in name else np.rint(8 * values) / 8
        buffers[f"buffer {index}"] = Buffer(values)
    typed = [np.float32(scalar) if isinstance(scalar, float) else np.int32(scalar) for scalar in scalars]
    x, y = grid if isinstance(grid, tuple) else (grid, 1)
    return Case(buffers, (Step(kernel.name, (x, y, 1), (block, 1, 1), (*map(Pointer, buffers), *typed)),))


def digests(folder, device):
    """Of each kernel's buffers. Only kernels that approximate are changed by the stand-ins."""
    found = {}
    for supplied in listings(folder):
        exact = re.sub(r"(\w+)\.approx", lambda match: EXACT_STAND_INS[match[1]], supplied.tidy)
        listing = read_ptx(exact, supplied.source)
        for name, kernel in listing.kernels.items():
            buffers = case_for(kernel).run(listing, device)
            key = name if kernel == supplied.kernels[name] else f"{name} with exact stand-ins"
            found[key] = digest(*(array.data for array in buffers.values()))
    return found
