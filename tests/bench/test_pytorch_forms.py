"""The peers compute what the spec does. PyTorch on the CPU is enough for that."""

import pytest

from kgen.bench.cases import Case, cases_of
from kgen.bench.torch_source import torch_source
from kgen.bench.workload import kind_of
from kgen.check.verdict import Failure
from kgen.spec.operations import FUNCTIONS
from kgen.spec.read import read_spec, read_specs
from tests.support import ROOT

FOLDERS = [ROOT / "specs", ROOT / "examples", ROOT / "tests/compiler/specs"]
SIZES = {"k": 256, "width": 256, "length": 70, "tokens": 2, "heads": 4, "kv_heads": 2, "causal": 1}


@pytest.fixture
def pytorch():
    pytest.importorskip("torch")
    from kgen.bench import pytorch

    return pytorch


def test_the_source_is_what_a_user_would_write():
    (case, _) = cases_of([read_spec(ROOT / "specs/transformer.toml")], ["rows=2,cols=8"])
    workload = case.workload()
    source = torch_source(case.kernel.computation, workload.values, workload.inputs)
    assert "v1 = v0 * v0\n    v2 = v1.mean([1], keepdim=True)" in source
    assert "v4 = torch.rsqrt(v3)" in source


def test_every_shipped_kernel(pytorch, monkeypatch):
    monkeypatch.setattr("kgen.bench.streaming.SWEEP", [(4000, 12)])
    monkeypatch.setattr("kgen.bench.data.PERIOD", 1009)
    for spec in read_specs(FOLDERS):
        for kernel in spec.scheduled("tuned"):
            (sizes, *_) = kind_of(kernel).default_sizes(kernel)
            if kernel.kind in ("packed_gemm", "attention"):
                sizes = {name: SIZES.get(name, 3) for name in (*sizes, "tokens", "causal")}
            workload = Case(spec, kernel, sizes).workload()
            pytorch.check_peer(workload, *pytorch.own_form(workload, "cpu"))


CALLS = [
    f"{name}({', '.join(operands[: operation.arity])})"
    for name, operation in FUNCTIONS.items()
    for operands in (["x", "x * x", "x + 1"], ["2", "x", "0.5"])
]
OTHERS = ["x // 0.3 + x % 0.7 - -2 ** x", "x[size(n) - 1 - n] * index(n)", "f32(~i32(x * 9) >> 1 << 2 ^ 5)", "sqrt(n)"]


@pytest.mark.parametrize("expression", CALLS + OTHERS)
def test_every_operation(pytorch, spec_file, expression):
    text = f'[kernel.k]\ninputs = {{ x = "f32[n]" }}\noutputs = {{ y = "f32[n]" }}\ncompute = "y = {expression}"'
    (case,) = cases_of([read_spec(spec_file(text))], ["n=50"])
    workload = case.workload()
    function, arguments = pytorch.own_form(workload, "cpu")
    pytorch.check_peer(workload, function, arguments)
    with pytest.raises(Failure, match="`y` is off"):
        pytorch.check_peer(workload, lambda x: [1.01 * function(x)[0]], arguments)
