"""The figures of `docs/performance.md`: `kgen bench` at its sizes, with two more peers. Needs PyTorch.

Usage: python -m benchmarks.streaming REFERENCES FOLDER [tuned | drop-in]
"""

import math
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from torch.nn import functional

from kgen.bench.card import open_card
from kgen.bench.cases import cases_of
from kgen.bench.measure import Bench, pytorch_peers, supplied_listings
from kgen.bench.pytorch import tensors_of, time_peer
from kgen.spec.read import read_specs
from kgen.validate import chosen_kernels

ROOT = Path(__file__).parent.parent
SHIPPED = [ROOT / f"specs/{name}.toml" for name in ("transformer", "rnn", "mlp")]
OTHERS = [ROOT / "examples/layer_norm.toml", ROOT / "benchmarks/streaming.toml", ROOT / "benchmarks/total.toml"]

ROPE = "batch=4,heads=32,kv_heads=32,seq=2048,half=64,positions=2048"
ROWS = [f"rows={rows},cols={cols}" for rows, cols in ((16384, 4096), (262144, 128), (512, 131072), (1334, 50257))]
TUNED = {
    "rms_norm": [*ROWS, "rows=8,cols=4096"],
    "softmax": [*ROWS, "rows=8,cols=4096", "rows=4,cols=131072"],
    "layer_norm": [ROWS[0], *ROWS[2:]],
    "*_bf16": ["tokens=16384,width=4096", "tokens=65536,width=769"],
    "silu_mul": ["n=67108864"],
    "rope": [ROPE],
    "lstm_gates": ["batch=8192,hidden=2048", "batch=64,hidden=1024"],
    "batchnorm_stats": ["n=64,c=256,s=3136", "n=32,c=64,s=12544", "n=256,c=2048,s=49"],
    "bias_derivative": ["batch=65536,width=1024"],
    "total": ["elements=33554432"],
}
DROP_IN = [
    *(ROWS[0], "n=67108864", ROPE, "batch=8192,hidden=2048", "n=16,c=256,s=3136", "batch=65536,classes=32"),
    *("batch=65536,width=1024", "previous=65536,width=1024,batch=1024", "count=67108864"),
]

# Where PyTorch has one call for a whole kernel, which is faster than its `compute` a step at a time.
BUILT_IN = {
    "rms_norm": lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-6),
    "softmax": lambda x: x.softmax(-1),
    "layer_norm": lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias, 1e-5),
}


def liger_kernels():
    from liger_kernel.ops import layer_norm, rms_norm, softmax, swiglu

    return {
        "rms_norm": lambda x, weight: rms_norm.LigerRMSNormFunction.apply(x, weight, 1e-6),
        "softmax": softmax.LigerSoftmaxFunction.apply,
        "layer_norm": lambda x, weight, bias: layer_norm.LigerLayerNormFunction.apply(x, weight, bias, 1e-5),
        "silu_mul": lambda gate, up: swiglu.LigerSiLUMulFunction.apply(
            *(x.view(-1, math.gcd(len(x), 8192)) for x in (gate, up))
        ),
    }


def time_library(functions, workload):
    if function := functions.get(workload.kernel.name.removesuffix("_bf16")):
        return time_peer(lambda _: (lambda *arrays: [function(*arrays)], [*tensors_of(workload).values()]), workload)
    return None


def cases(schedule):
    if schedule == "drop-in":
        return cases_of(read_specs(SHIPPED), DROP_IN, schedule)
    specs = read_specs(SHIPPED + OTHERS)
    return [case for name, sizes in TUNED.items() for case in cases_of(chosen_kernels(specs, [name]), sizes)]


def all_peers():
    peers, version = pytorch_peers()
    peers["PyTorch's own"] = partial(time_library, BUILT_IN)
    if find_spec("liger_kernel"):
        peers["Liger"] = partial(time_library, liger_kernels())
    return peers, version


def main(references, folder, schedule="tuned"):
    peers, version = all_peers() if schedule == "tuned" else ({}, "")
    supplied = supplied_listings(read_specs(SHIPPED), Path(references))
    report = Bench(open_card("bench"), peers, version, supplied, schedule).run(cases(schedule), Path(folder))
    return any(case.failure for case in report.cases)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
