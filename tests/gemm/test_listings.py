"""The generated assembly: what the checker says of it, and what the assemblers say."""

import re
import subprocess
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from kgen import compiler, manifest, validate
from kgen.case import Buffer
from kgen.check.checker import checker_of
from kgen.check.packed_gemm import Shape
from kgen.check.verdict import Failure
from kgen.emulator.device import Emulator
from kgen.host import make_case
from kgen.listing.read import parse_listing, read_listing
from kgen.packing import Packing
from kgen.spec.read import read_spec
from kgen.targets import TARGETS
from tests.gemm.specs import TERNARY, operands, relative_error, write_spec
from tests.support import ROOT, kgen, references, tool

SHIPPED = ROOT / "specs/ternary_gemm.toml"
UNEVEN = [-1, -0.7, -0.53, -0.39, -0.28, -0.18, -0.09, 0, 0.08, 0.16, 0.25, 0.34, 0.44, 0.56, 0.72, 1]


@pytest.mark.parametrize(
    ("packing", "dtype", "target"),
    [
        (Packing(1, [1, -1], planes=2, scales="row"), "f32", "sm_80"),
        (Packing(1, [0, 3], planes=4), "f16", "sm_90a"),
        (Packing(2, [0, 1, -2, -1], scales="group", group=64), "f32", "sm_90a"),
        (Packing(2, [-1, 0, 1, 1], planes=3), "bf16", "sm_90a"),
        (Packing(4, UNEVEN, scales="row"), "bf16", "gfx950"),
        (Packing(4, UNEVEN, planes=2, scales="group", group=6), "f32", "sm_52"),
        (Packing(4, range(16), scales="group", group=32), "f16", "gfx90a"),
    ],
)
def test_other_packings_validate(tmp_path, packing, dtype, target):
    job = validate.Job(write_spec(tmp_path, packing, dtype), "tuned", target, ("gemm",), "cpu", None)
    (outcome,) = validate.run_job(job)
    assert outcome.verdict.status == "passed", outcome.verdict.detail


@pytest.mark.parametrize(
    ("name", "m", "n", "geometry"),
    [
        ("combined_16", 13, 420, {"_tiles": 14}),
        ("large_batch_64", 70, 200, {"_teams": 3, "_share": 5}),
        ("large_batch_256", 9, 68, {"_share": 9}),
    ],
)
def test_blocks_with_as_much_work_as_large_sizes_give_them(name, m, n, geometry):
    plan = compiler.plan(read_spec(SHIPPED).kernels[1], "tuned", TARGETS["sm_90a"])
    (variant,) = [each for each in plan.manifest.stages[0].variants if each.name == name]
    a, w, scales = operands(TERNARY, m, 1088, n, np.float16)
    arrays = {"a": a, "w": w, "scales": scales, "c": np.full((m, n), np.nan, np.float16)}
    values = {"m": m, "k": 1088, "n": n} | dict.fromkeys(arrays, 0) | geometry
    launches = manifest.schedule(plan.manifest, values, insist=variant)
    (entry,) = [plan.entries[launch.entry] for launch in launches.launches]
    listing = parse_listing(compiler.compile_entries([entry], TARGETS["sm_90a"]), name)
    c = make_case(launches, {name: Buffer(array) for name, array in arrays.items()}, {}).run(listing, Emulator())["c"]
    assert relative_error(c, a.astype(np.float64) @ TERNARY.weights(w, scales).T) < 2**-11


def test_the_record_vouches_for_the_drop_in():
    result = kgen("validate", SHIPPED, "--quick", KGEN_REFERENCES="")
    assert result.returncode == 0 and "same bits" in result.stdout, result.stdout + result.stderr


def test_the_drop_in_drops_the_columns_that_the_supplied_kernel_drops():
    supplied = read_listing(next(references().glob("002_*")))
    compiled = compiler.compile_spec(read_spec(SHIPPED), "drop-in", TARGETS["sm_89"])
    a, w, scales = operands(TERNARY, 3, 23, 5)
    arrays = {"a": a, "w": w, "scales": scales, "c": np.zeros((3, 5), np.float32)}
    launches = manifest.schedule(compiled.manifest.kernels["ternary_gemm_f32"], {"m": 3, "k": 23, "n": 5})
    case = make_case(launches, {name: Buffer(array) for name, array in arrays.items()}, {})
    ours, theirs = (case.run(each, Emulator())["c"] for each in (parse_listing(compiled.assembly, "ours"), supplied))
    assert ours.any() and ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda a: (a.view(np.uint32) & 0xFFFFFF00).view(np.float32),  # Two bf16 parts, where three are needed.
        lambda a: a * (np.arange(a.shape[1]) > 0),
        np.nan_to_num,
    ],
)
def test_the_checker_notices_spoiled_activations(spoil):
    kernel = read_spec(SHIPPED).kernels[0]
    described = compiler.plan(kernel, "tuned", TARGETS["sm_89"]).manifest
    checker = checker_of(kernel, described)
    trial = checker.trial(described.stages[0].variants[0], Shape(19, 1024, 21, "signed"))
    a, weights = trial.inputs["a"].copy(), TERNARY.weights(trial.inputs["w"], trial.inputs["scales"])
    a[3, 5] = np.nan
    trial = replace(trial, inputs={**trial.inputs, "a": a})
    assert checker.judge_tuned(trial, {"c": (a @ weights.T).astype(np.float32)})
    with pytest.raises(Failure):
        checker.judge_tuned(trial, {"c": (spoil(a) @ weights.T).astype(np.float32)})


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"])
def test_nothing_spills(tmp_path, target):
    spec = read_spec(SHIPPED)
    assembly = compiler.compile_spec(replace(spec, kernels=spec.kernels[::2]), "tuned", TARGETS[target]).assembly
    if target == "gfx942":
        assert set(re.findall(r"\.(?:private_segment_fixed_size|vgpr_spill_count): +(\d+)", assembly)) == {"0"}
        return
    (tmp_path / "gemm.ptx").write_text(assembly)
    command = [tool("ptxas"), "-v", "-arch", target, "gemm.ptx"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"} and "C75" not in log


def test_every_packing_has_launches_that_fit(tmp_path):
    scalings = [("plane", 0), ("row", 0), ("group", 128), ("group", 1024)]
    for bits, planes, (scales, group), dtype in product((1, 2, 4), (1, 3, 4), scalings, ("f32", "f16")):
        packing = Packing(bits, [0, 1, -1, 0] if bits == 2 else range(2**bits), planes, scales, group)
        (kernel,) = read_spec(write_spec(tmp_path, packing, dtype)).kernels
        for target, shared_bytes in (("sm_89", 99 << 10), ("sm_90a", 227 << 10), ("gfx942", 64 << 10)):
            described = compiler.plan(kernel, "tuned", TARGETS[target]).manifest
            for m, n in product((1, 8, 16, 32, 100, 1000), (5000, 20000)):
                launches = manifest.schedule(described, {"m": m, "k": 1 << 15, "n": n, "a": 0, "w": 0, "c": 0}).launches
                assert launches and max(launch.shared_bytes for launch in launches) <= shared_bytes
