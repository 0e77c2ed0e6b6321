"""The vendors' assemblers accept what kgen writes, and no kernel spills."""

import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from kgen.compiler import compile_spec
from kgen.listing.read import parse_listing
from kgen.spec.read import read_spec
from kgen.targets import TARGETS
from tests.support import ROOT, tool

# No public assembler knows gfx938. Its own tests assemble all that can be.
PUBLIC = [name for name in TARGETS if name != "gfx938"]
COMMITTED = sorted(path for path in ROOT.glob("out/*/*/*") if path.suffix != ".json" and path.stem in PUBLIC)
EXAMPLES = [(path, target.name) for path in sorted(ROOT.glob("examples/*.toml")) for target in read_spec(path).targets]
# Between them: both team layouts, clusters, every element type, atomics, and most of the math library.
SAMPLE = {
    "specs/transformer.toml": ["softmax"],
    "specs/rnn.toml": ["batchnorm_stats", "lstm_gates_backward"],
    "tests/compiler/specs/reductions.toml": ["column_moments"],
    "tests/compiler/specs/elementwise.toml": ["transpose", "interleaved", "integers", "floats", "gated"],
}


def assemble(text, target, folder):
    source = Path(folder, f"listing{TARGETS[target].suffix}")
    source.write_text(text)
    if TARGETS[target].vendor == "nvidia":
        command = [tool("ptxas"), "--warn-on-spills", f"--gpu-name={target}"]
    else:
        command = [tool("llvm-mc-22"), "-triple=amdgcn-amd-amdhsa", f"-mcpu={target}", "-filetype=obj"]
        for kernel in parse_listing(text, source.name).kernels.values():
            assert (kernel.resources.spills, kernel.resources.scratch_bytes) == (0, 0), kernel.name
    result = subprocess.run([*command, source, "-o", folder / "object"], capture_output=True, text=True)
    assert result.returncode == 0 and not re.search("spill|C75", result.stderr), result.stderr


def test_the_build_is_committed():
    assert {path.parts[-3] for path in COMMITTED} == {path.stem for path in ROOT.glob("specs/*.toml")}


@pytest.mark.parametrize("path", COMMITTED, ids=lambda path: "/".join(path.parts[-3:]))
def test_committed_listing(path, tmp_path):
    assemble(path.read_text(), path.stem, tmp_path)


@pytest.mark.parametrize(
    ("path", "target"), [pair for pair in EXAMPLES if pair[1] in PUBLIC], ids=lambda x: Path(x).stem
)
def test_example(path, target, tmp_path):
    assemble(compile_spec(read_spec(path), "tuned", TARGETS[target]).assembly, target, tmp_path)


@pytest.mark.parametrize("target", PUBLIC)
def test_every_target(target, tmp_path):
    specs = [read_spec(ROOT / path) for path in SAMPLE]
    kernels = [k for spec, names in zip(specs, SAMPLE.values(), strict=True) for k in spec.kernels if k.name in names]
    for schedule in ("tuned", "drop-in"):
        compiled = compile_spec(replace(specs[0], kernels=tuple(kernels)), schedule, TARGETS[target])
        assemble(compiled.assembly, target, tmp_path)


@pytest.mark.parametrize("spec", ["transformer", "rnn", "mlp"])
@pytest.mark.parametrize(
    ("target", "wide"), [("sm_90a", r"^(ld|st)\.global.*\.(v4\.b32|v2\.b64)"), ("gfx942", "^global_.*dwordx4")]
)
def test_vector_variants_use_128_bit_accesses(spec, target, wide):
    listing = parse_listing((ROOT / f"out/{spec}/tuned/{target}{TARGETS[target].suffix}").read_text(), spec)
    vectors = [kernel for name, kernel in listing.kernels.items() if name.endswith("x4")]
    assert vectors
    for kernel in vectors:
        assert any(re.search(wide, instruction.opcode) for instruction in kernel.instructions), kernel.name
