"""What `kgen.load` hands a GPU's driver, against what the manifest says. The driver here only takes notes."""

import ctypes
import random
import struct
from dataclasses import replace

import numpy as np
import pytest

import kgen
from kgen import compiler, manifest
from kgen.dtypes import DTYPES
from kgen.formula import period_of
from kgen.runtime.launcher import LaunchConfig, step_of
from kgen.runtime.runners import GpuRunner
from kgen.spec.read import read_spec
from kgen.targets import TARGETS
from kgen.tiling import MAP_BYTES
from tests.support import ROOT

SIZES = [0, 1, 1, 2, 3, 4, 8, 16, 16, 17, 32, 64, 70, 128, 255, 256, 1024, 4096, 4099, 16384, 65540, 1 << 20]
STREAM = 0x7000_0000_0000


class Gpu:
    """A map here is its address, and then a hash of its tiling."""

    capability = 90

    def __init__(self):
        self.entries, self.shared_limits, self.widths, self.launches = [], {}, [], []

    def function(self, ptx, entry):
        self.entries.append(entry)
        return len(self.entries)

    def allow_shared(self, function, size):
        self.shared_limits[function] = size

    def tensor_map(self, address, tiling):
        return struct.pack("Qq", address, hash(tiling)).ljust(MAP_BYTES)

    def raw(self, name):
        pointer = ctypes.c_void_p
        if name == "cuTensorMapReplaceAddress":
            return ctypes.CFUNCTYPE(ctypes.c_int, pointer, pointer)(self._move)
        types = ctypes.POINTER(LaunchConfig), pointer, pointer, pointer
        return ctypes.CFUNCTYPE(ctypes.c_int, *types)(self._launch)

    def _move(self, encoded, address):
        ctypes.c_uint64.from_address(encoded).value = address
        return 0

    def _launch(self, config, function, parameters, extra):
        config, widths = config.contents, self.widths.pop(0)
        arguments = [*map(ctypes.string_at, (ctypes.c_void_p * len(widths)).from_address(parameters), widths)]
        allowed = config.shared_bytes <= self.shared_limits.get(function, 0)
        geometry = (*config.grid, *config.block, config.shared_bytes)
        self.launches.append((self.entries[function - 1], geometry, arguments, config.stream, allowed))
        return 0

    def check(self, steps, launches, values):
        """That the steps make just these launches."""

        def packed(argument):
            if argument.tiling:
                return self.tensor_map(values[argument.value], argument.tiling)
            with np.errstate(over="ignore"):
                type = DTYPES["u64" if argument.type == "pointer" else argument.type].type
                return type(values.get(argument.value, argument.value)).tobytes()

        wanted = [
            (each.entry, (*each.grid, *each.block, each.shared_bytes), [*map(packed, each.arguments)], STREAM, True)
            for each in launches
        ]
        self.widths, self.launches = [[*map(len, arguments)] for _, _, arguments, _, _ in wanted], []
        for step in steps:
            step([*values.values()], STREAM)
        assert self.launches == wanted


@pytest.fixture(autouse=True)
def no_compiler(monkeypatch):
    monkeypatch.setattr(compiler, "compile_entries", lambda entries, target: "")


def agrees_on_random_calls(kernel, rng, calls=150):
    """Returns how many were launched."""
    signature, gpu, launched = kernel.signature, Gpu(), 0
    described = compiler.plan(kernel, "tuned", TARGETS["sm_90a"]).manifest
    runner = GpuRunner(kernel, [*signature.arrays], gpu)
    for _ in range(calls):
        sizes = {name: rng.choice(SIZES) for name in signature.sizes}
        if "bytes" in sizes:  # Packed weights, which chance would seldom fit.
            sizes["bytes"] = sizes["k"] // 4
        values = {name: (rng.randrange(1, 99) << 40) + 4 * (rng.random() < 0.1) for name in signature.arrays}
        for name, scalar in signature.scalars.items():
            values[name] = rng.choice([-1, 0, 1, 20] if scalar.dtype == "i32" else [0.1, -3.0, 1e5, 1e300])
        known = sizes | values
        try:
            manifest.check_requirements(described, known)
            schedule = manifest.schedule(described, known)
        except kgen.KgenError as error:
            with pytest.raises(kgen.ArgumentError) as refusal:
                runner.prepare([*known.values()], ())
            assert refusal.value.problem == error.problem
            continue
        if any(max(launch.grid) >> 32 for launch in schedule.launches):
            with pytest.raises(kgen.ArgumentError, match="out of range"):
                runner.prepare([*known.values()], ())
            continue
        steps, workspace = runner.prepare([*known.values()], ())
        assert workspace == [*schedule.workspace.values()]
        values |= {name: rng.randrange(1, 99) << 32 for name in schedule.workspace}
        gpu.check(steps, schedule.launches, values)
        bound = [step_of(gpu, gpu.function("", each.entry), each, [*values]) for each in schedule.launches]
        gpu.check(bound, schedule.launches, values)
        launched += bool(steps)
    return launched


@pytest.mark.parametrize("path", ["transformer", "rnn", "ternary_gemm", "mla_decode", "../examples/channel_stats"])
def test_shipped_kernels(path):
    for kernel in read_spec(ROOT / f"specs/{path}.toml").scheduled("tuned"):
        assert agrees_on_random_calls(kernel, random.Random(0)) >= 3


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64", "i32"])
def test_scalars_of_each_type(spec_file, dtype):
    text = f'[kernel.f]\ninputs = {{ a = "{dtype}" }}\noutputs = {{ y = "{dtype}[n]" }}\ncompute = "y = a"'
    assert agrees_on_random_calls(read_spec(spec_file(text)).kernels[0], random.Random(0), calls=30)


def test_tensor_maps_and_shared_memory(monkeypatch):
    (kernel,) = (each for each in read_spec(ROOT / "specs/transformer.toml").kernels if each.name == "softmax")
    described = manifest.TensorMap("f32", ["cols", "rows"], ["4 * cols"], [32, 8], swizzle=128)
    parameters = [manifest.Parameter("tensor_map", name, map=described) for name in "xy"]
    launch = manifest.Launch("copy", [*parameters, manifest.Parameter("i32", "cols")], ["rows"], ["32"], "cols")
    variant = manifest.Variant("maps", [launch], described.requires("x") + described.requires("y"))
    plan = compiler.plan(kernel, "tuned", TARGETS["sm_90a"])
    plan = replace(plan, manifest=manifest.Kernel([], [], [manifest.Stage([variant])]), entries={"copy": None})
    monkeypatch.setattr(compiler, "plan", lambda *arguments: plan)
    assert agrees_on_random_calls(kernel, random.Random(0)) > 30


@pytest.mark.parametrize(
    ("formula", "period"),
    [("x % 16 == 0", 16), ("x % 4 == 0 or x % 6 == 1", 12), ("n > 1", 1), ("x % n", 0), ("x % 16 < x", 0)],
)
def test_periods(formula, period):
    assert period_of(formula, "x") == period
