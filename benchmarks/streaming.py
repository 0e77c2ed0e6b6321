"""Times the streaming kernels beside torch.compile and the supplied kernels, in one run.

Usage: python -m benchmarks.streaming REFERENCES [tuned] [drop-in]
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import kgen
from benchmarks.timing import input_sets, microseconds
from kgen import compiler, manifest
from kgen.check.supplied import find_file
from kgen.listing.read import read_listing
from kgen.runtime.driver import gpu
from kgen.runtime.runners import GpuRunner
from kgen.spec.model import Kernel, Spec
from kgen.spec.read import read_spec
from kgen.targets import TARGETS

ROOT = Path(__file__).parent.parent
SLOW_MICROSECONDS = 2000

Sizes = dict[str, int]


def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * weight


def rope(q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, start: int) -> Any:
    """Into new arrays, which moves the same bytes and is torch.compile's faster form."""
    seq, half = q.shape[2], q.shape[3] // 2
    c, s = cos[start : start + seq, :half], sin[start : start + seq, :half]
    return [torch.cat([c * a - s * b, s * a + c * b], -1) for a, b in (q.chunk(2, -1), k.chunk(2, -1))]


def lstm_gates(gates: torch.Tensor, c_prev: torch.Tensor) -> Any:
    i, f, g, o = gates.chunk(4, -1)
    c = i.sigmoid() * g.tanh() + f.sigmoid() * c_prev
    return o.sigmoid() * c.tanh(), c


PEERS: dict[str, Callable[..., Any]] = {
    "rms_norm": rms_norm,
    "softmax": lambda x: x.softmax(-1),
    "silu_mul": lambda gate, up: torch.nn.functional.silu(gate) * up,
    "rope": rope,
    "lstm_gates": lstm_gates,
    "batchnorm_stats": lambda x: (x.sum((0, 2)), (x * x).sum((0, 2))),
    "bias_derivative": lambda x: x.mean(0),
}
ROPE = {"batch": 4, "heads": 32, "kv_heads": 32, "seq": 2048, "half": 64, "positions": 2048}
TUNED_CASES: list[tuple[str, str, Sizes]] = [
    *(
        ("transformer", name, {"rows": rows, "cols": cols})
        for name in ("rms_norm", "softmax")
        for rows, cols in ((16384, 4096), (262144, 128), (512, 131072), (8, 4096))
    ),
    ("transformer", "silu_mul", {"n": 2**26}),
    ("transformer", "rope", ROPE),
    ("rnn", "lstm_gates", {"batch": 8192, "hidden": 2048}),
    ("rnn", "lstm_gates", {"batch": 64, "hidden": 1024}),
    ("rnn", "batchnorm_stats", {"n": 64, "c": 256, "s": 3136}),
    ("rnn", "batchnorm_stats", {"n": 32, "c": 64, "s": 12544}),
    ("mlp", "bias_derivative", {"batch": 65536, "width": 1024}),
]
# A drop-in takes from each of these the sizes that it has.
LARGE = ROPE | {"rows": 16384, "cols": 4096, "hidden": 2048, "previous": 65536, "width": 1024, "count": 2**26}
SMALL = {"batch": 8, "heads": 8, "seq": 4, "half": 64, "positions": 64, "rows": 8, "cols": 4096, "hidden": 1024}
SMALL |= {"previous": 64, "width": 256, "count": 2**14, "n": 2**14, "classes": 10}
OWN_SIZES: dict[tuple[str, str], tuple[Sizes, Sizes]] = {
    ("transformer", "*"): ({"n": 2**26}, {}),
    ("rnn", "*"): ({"batch": 8192, "n": 64, "c": 256, "s": 3136}, {"n": 8, "c": 16, "s": 64}),
    ("rnn", "batchnorm_stats"): ({"n": 4}, {}),
    ("mlp", "*"): ({"batch": 65536, "classes": 32, "n": 2**14}, {}),
    ("mlp", "bias_derivative"): ({"batch": 4096, "width": 16384}, {}),
    ("mlp", "weight_bias_derivative"): ({"batch": 1024}, {}),
}


def make_arrays(kernel: Kernel, sizes: Sizes, names: list[str]) -> list[Any]:
    """Random arrays, and plausible scalars."""
    arrays, scalars = kernel.signature.arrays, kernel.signature.scalars

    def value(name: str) -> Any:
        if name in scalars:
            return {"start": 0, "batch": 1}.get(name, 1e-6)
        array = torch.randn([dim.size.evaluate(sizes) for dim in arrays[name].shape], device="cuda")
        # A rotation keeps its values in range however often it runs in place, and a variance is positive.
        return array.sign() * 0.5**0.5 if name in ("cos", "sin") else array.abs() if name == "var" else array

    return [value(name) for name in names]


def bytes_moved(kernel: Kernel, sizes: Sizes) -> int:
    signature = kernel.signature
    arrays = [array for name, array in signature.inputs.items() if name not in signature.scalars]
    return sum(
        array.itemsize * torch.Size(dim.size.evaluate(sizes) for dim in array.shape).numel()
        for array in (*arrays, *signature.outputs.values())
    )


def time_entry(spec: Spec, kernel: Kernel, sizes: Sizes, ptx: str) -> float:
    """A supplied kernel or its drop-in, launched as the manifest says."""
    names = list(kernel.signature.inputs | kernel.signature.outputs)
    (launch,) = manifest.schedule(compiler.plan(kernel, "drop-in", spec.targets[0]).manifest, sizes).launches
    launcher = GpuRunner(0).launcher(gpu(0).function(ptx, launch.entry), launch, names)

    def call(*values: Any) -> None:
        addresses = [value.data_ptr() if torch.is_tensor(value) else value for value in values]
        launcher(addresses, torch.cuda.current_stream().cuda_stream)

    sets = input_sets(partial(make_arrays, kernel, sizes, names), bytes_moved(kernel, sizes))
    first = microseconds(call, sets[:1], calls=1, budget_ms=0)
    return first if first > SLOW_MICROSECONDS else microseconds(call, sets)


def copy_rate() -> float:
    """Bytes a microsecond, of the better of PyTorch's and torch.compile's kernels for `x + 1`."""
    sets = [[torch.randn(2**26, device="cuda")]]
    add_one = lambda x: x + 1  # noqa: E731
    return 2 * 4 * 2**26 / min(microseconds(call, sets) for call in (add_one, torch.compile(add_one)))


def tuned(specs: dict[str, Spec], supplied: dict[str, str]) -> None:
    rate = copy_rate()
    print(f"Copy rate: {rate / 1000:,.0f} GB/s\n")
    print("| Kernel | Sizes | kgen | torch.compile | Supplied | Share of copy rate |\n|---|---|---|---|---|---|")
    for spec_name, name, sizes in TUNED_CASES:
        spec = specs[spec_name]
        kernel = next(kernel for kernel in spec.kernels if kernel.name == name)
        moved = bytes_moved(kernel, sizes)
        sets = input_sets(partial(make_arrays, kernel, sizes, list(kernel.signature.inputs)), moved)
        ours = getattr(kgen.load(spec.path), name)
        torch.compiler.reset()
        peer = torch.compile(PEERS[name], dynamic=False)
        expected = peer(*sets[0])
        torch.testing.assert_close(ours(*sets[0]), expected, rtol=1e-3, atol=1e-2)
        times = microseconds(ours, sets), microseconds(peer, sets), time_entry(spec, kernel, sizes, supplied[spec_name])
        shape = " x ".join(map(str, sizes.values()))
        share = f"{moved / times[0] / rate:.0%}" if moved > 1e8 else ""
        print(f"| {name} | {shape} | {' | '.join(f'{time:,.1f}' for time in times)} | {share} |", flush=True)


def drop_ins(specs: dict[str, Spec], supplied: dict[str, str]) -> None:
    print("| Kernel | Large: supplied | Drop-in | Ratio | Small: supplied | Drop-in | Ratio |\n" + "|---" * 7 + "|")
    for spec_name, spec in specs.items():
        ours = compiler.compile_spec(spec, "drop-in", TARGETS[spec.targets[0].name]).assembly
        for kernel in spec.kernels:
            cells = []
            for index, sizes in enumerate((LARGE, SMALL)):
                for key in ((spec_name, "*"), (spec_name, kernel.name)):
                    sizes = sizes | OWN_SIZES.get(key, ({}, {}))[index]
                sizes["kv_heads"] = sizes["heads"]
                old, new = (time_entry(spec, kernel, sizes, ptx) for ptx in (supplied[spec_name], ours))
                cells += [f"{old:,.2f}", f"{new:,.2f}", f"{new / old:.2f}"]
            print(f"| {spec_name}.{kernel.name} | {' | '.join(cells)} |", flush=True)


def main(references: str, *parts: str) -> None:
    specs = {name: read_spec(ROOT / "specs" / f"{name}.toml") for name in ("transformer", "rnn", "mlp")}
    supplied = {name: read_listing(str(find_file(spec, Path(references)))).tidy for name, spec in specs.items()}
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    for part in parts or ("tuned", "drop-in"):
        {"tuned": tuned, "drop-in": drop_ins}[part](specs, supplied)


if __name__ == "__main__":
    main(*sys.argv[1:])
