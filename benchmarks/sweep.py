"""`kgen bench` on every shipped and example streaming kernel, in f32 and bf16, at usual and awkward shapes.

Usage: python -m benchmarks.sweep FOLDER [--no-pytorch]
"""

import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.streaming import ROOT, SHIPPED, all_peers
from kgen.bench.card import open_card
from kgen.bench.cases import Case
from kgen.bench.measure import Bench
from kgen.bench.workload import bytes_of
from kgen.spec.read import read_spec

EXAMPLES = ["adam", "channel_stats", "geglu", "layer_norm", "log_softmax", "peephole_lstm"]
SPECS = [*SHIPPED, *(ROOT / f"examples/{name}.toml" for name in EXAMPLES), ROOT / "benchmarks/total.toml"]
COLUMNS = (4096, 1, 127, 128, 769, 3584, 50257, 262144)
LARGE_BYTES = 256e6
SMALL = [(1, 4096), (8, 4096), (64, 769), (512, 3584), (1, 50257), (8, 131072)]
CHANNELS = [(64, 3136), (2048, 49), (3, 50257), (769, 127), (4096, 1)]  # With their pixels.


def in_bf16(path, folder):
    copy = folder / f"{path.stem}_bf16.toml"
    copy.write_text(path.read_text().replace("f32[", "bf16["))
    return copy


def shapes(kernel):
    """Each is the sizes after the first, and then the first, or `None` for as many as make a large case."""
    match len(kernel.signature.sizes), kernel.name:
        case _, "rope":
            return [((32, 2048, 64, 8, 2048), None), ((32, 1000, 37, 8, 1000), None), ((32, 1, 64, 8, 8), 8)]
        case _, "chain_rules":
            return [((10,), None), ((127,), None), ((128,), None), ((10,), 64)]
        case _, "weight_bias_derivative":
            return [((cols, 64), None) for cols in COLUMNS] + [((cols, 64), rows) for rows, cols in SMALL]
        case 1, _:
            return [((), None), ((), 4096), ((), 50257), ((), 1 << 21)]
        case 2, _:
            return [((cols,), None) for cols in COLUMNS] + [((cols,), rows) for rows, cols in SMALL]
    return [(each, None) for each in CHANNELS] + [((64, 3136), 1), ((256, 49), 8)]


def kernel_cases(spec, kernel):
    def case(first, rest):
        return Case(spec, kernel, dict(zip(kernel.signature.sizes, (first, *rest), strict=True)))

    def large(rest):
        one, two = (moved_bytes(case(first, rest)) for first in (1, 2))
        return round(LARGE_BYTES / (two - one))

    aligned = [case(first or large(rest), rest) for rest, first in shapes(kernel)]
    return [*aligned, replace(aligned[0], unaligned=True)]


def moved_bytes(case):
    signature = case.kernel.signature
    arrays = [signature.arrays[name] for name in (*signature.inputs, *signature.outputs) if name in signature.arrays]
    return bytes_of(arrays, case.values)


def cases(folder):
    specs = [read_spec(each) for path in SPECS for each in (path, in_bf16(path, folder))]
    kernels = [(spec, kernel) for spec in specs for kernel in spec.scheduled("tuned")]
    # A spec with `types` has its own narrow kernels.
    chosen = [(spec, kernel) for spec, kernel in kernels if kernel.name == kernel.family or "_bf16" not in spec.name]
    return [case for spec, kernel in chosen for case in kernel_cases(spec, kernel)]


def main(folder, *options):
    Path(folder).mkdir(parents=True, exist_ok=True)
    peers, version = ({}, "") if "--no-pytorch" in options else all_peers()
    report = Bench(open_card("bench"), peers, version).run(cases(Path(folder)), Path(folder))
    return any(case.failure for case in report.cases)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
