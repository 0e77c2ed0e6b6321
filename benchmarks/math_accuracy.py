"""The worst error of each f32 function on a GPU, in ulp, over every one of the 2**32 arguments. Needs PyTorch.

Usage: python -m benchmarks.math_accuracy
"""

import math
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

import kgen

CHUNK = 2**27
IN_PYTORCH = ("sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf", "sigmoid")
EXACT: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    **{name: getattr(torch, name) for name in IN_PYTORCH},
    "silu": lambda x: x * torch.sigmoid(x),
    "gelu": lambda x: x / 2 * torch.erfc(-x / math.sqrt(2)),
    "gelu_tanh": lambda x: x * torch.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
}


def ulps(found: torch.Tensor, exact: torch.Tensor) -> torch.Tensor:
    spacing = torch.exp2(torch.frexp(exact.abs().clamp(2.0**-126, 2.0**127)).exponent.double() - 24)
    error = (found.double() - exact).abs() / spacing
    same = (found == exact.float()) & found.isinf() | found.isnan() & exact.isnan()
    return torch.where(same, 0, error.nan_to_num(math.inf))


def main() -> None:
    table = 'inputs = { x = "f32[n]" }\noutputs = { y = "f32[n]" }'
    with tempfile.TemporaryDirectory() as folder:
        spec = Path(folder, "functions.toml")
        spec.write_text("".join(f'[kernel.{name}]\n{table}\ncompute = "y = {name}(x)"\n' for name in EXACT))
        operations = kgen.load(spec)
    for name, exact in EXACT.items():
        worst = (0.0, 0.0)
        for first in range(-(2**31), 2**31, CHUNK):
            x = torch.arange(first, first + CHUNK, device="cuda").int().view(torch.float32)
            error, index = ulps(getattr(operations, name)(x), exact(x.double())).max(0)
            worst = max(worst, (error.item(), x[index].item()))
        print(f"{name}: {worst[0]:.2f} ulp, at {worst[1]:.9g}", flush=True)


if __name__ == "__main__":
    main()
