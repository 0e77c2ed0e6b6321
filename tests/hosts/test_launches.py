"""A header's functions launch what the manifest says, and nothing when they refuse a call."""

import ctypes
import itertools
import random

import numpy as np
import pytest

from kgen import compiler, manifest
from kgen.dtypes import DTYPES
from kgen.errors import KgenError
from kgen.formula import evaluate
from kgen.manifest import Argument, Kernel, Launch, Manifest, Parameter, Requirement, Stage, Variant
from kgen.ship.formulas import translate
from kgen.ship.header import header
from kgen.spec.read import read_spec
from kgen.targets import TARGETS
from tests.hosts.harness import STRICT, WORKSPACE, Host, arguments_of, expected, includes, run, sizes_of
from tests.support import ROOT

SMALL = [0, 1, 1, 2, 2, 3, 4, 8, 16]
LARGER = [17, 32, 48, 64, 70, 80, 100, 128, 140, 255, 256, 512, 1024, 2048, 4096, 4099, 16384, 65540, 1 << 20]


def host_of(kernels, folder, target="sm_90a"):
    described = Manifest("kgen", manifest.FORMAT, "spec.toml", "tuned", target, kernels)
    (folder / "spec.h").write_text(header(described, b"code"))
    return Host(described, folder / "spec.h")


def random_call(kernel, rng):
    values = {name: rng.choice(rng.choice([SMALL, LARGER])) for name in sizes_of(kernel)}
    if "bytes" in values:  # Packed weights, which chance would seldom fit.
        values["bytes"] = -(-values["k"] // 4)
    for index, each in enumerate(arguments_of(kernel), start=1):
        if each.shape is not None:
            values[each.name] = (index << 52) + DTYPES[each.type].itemsize * (rng.random() < 0.1)
        else:
            values[each.name] = (
                rng.choice([-1, 0, 0, 1, 20, 70]) if each.type == "i32" else rng.randrange(-999, 999) / 64
            )
    return values


def fits_a_gpu(launch, target):
    if TARGETS[target].vendor == "amd":
        return all(blocks * threads < 1 << 32 for blocks, threads in zip(launch.grid, launch.block, strict=True))
    return launch.grid[0] < 1 << 31 and max(launch.grid[1:]) < 1 << 16


@pytest.mark.parametrize(
    ("path", "schedule", "target"),
    [
        ("specs/transformer.toml", "tuned", "sm_90a"),
        ("specs/rnn.toml", "tuned", "gfx942"),
        ("specs/rnn.toml", "drop-in", "sm_80"),
        ("specs/mlp.toml", "drop-in", "gfx942"),
        ("specs/ternary_gemm.toml", "tuned", "sm_90a"),
        ("specs/ternary_gemm.toml", "drop-in", "gfx942"),
        ("specs/mla_decode.toml", "tuned", "sm_90a"),
        ("specs/mla_decode.toml", "drop-in", "gfx938"),
        ("tests/compiler/specs/reductions.toml", "tuned", "sm_80"),
        ("examples/transpose.toml", "tuned", "gfx942"),
    ],
)
def test_launches_are_the_manifest_s(path, schedule, target, tmp_path):
    scheduled = read_spec(ROOT / path).scheduled(schedule, TARGETS[target])
    kernels = {kernel.name: compiler.plan(kernel, schedule, TARGETS[target]).manifest for kernel in scheduled}
    host, rng, chosen = host_of(kernels, tmp_path, target), random.Random(0), set()
    variants = [variant for kernel in kernels.values() for stage in kernel.stages for variant in stage.variants]
    for (name, kernel), _ in itertools.product(kernels.items(), range(max(150, 1500 // len(kernels)))):
        values = random_call(kernel, rng)
        shapes = [[evaluate(extent, values) for extent in each.shape or ()] for each in arguments_of(kernel)]
        if max(np.prod(np.maximum(shape, 1.0)) for shape in shapes) > 1 << 34:
            continue
        message, launches = host.run(name, values)
        try:
            manifest.check_requirements(kernel, values)
            planned = manifest.schedule(kernel, values)
            size, wanted = expected(planned, values)
        except (KgenError, OverflowError):
            assert message and not launches, (name, values)
            continue
        if all(fits_a_gpu(launch, target) for launch in planned.launches):
            assert (message, launches, host.workspace(name, values)) == (None, wanted, (None, size)), (name, values)
            chosen |= set(map(id, planned.variants))
        else:
            assert "larger than the GPU allows" in message and not launches
    assert len(chosen) >= 0.8 * len(variants)


def kernel_of(inputs, *parameters, grid="1", **fields):
    launch = Launch("entry", list(parameters), [grid], ["1"])
    return Kernel(inputs, [], [Stage([Variant("only", [launch])])], **fields)


def test_formulas_mean_what_they_do_in_python(tmp_path):
    formulas = [
        "a // b",
        "a % b",
        "cdiv(a, b)",
        "pow2(a)",
        "-a * b - (a - b)",
        "a * a * a",
        "min(a, b, 2) + max(a, b, -2)",
    ]
    formulas += ["a or b", "a and b", "a and b or 7", "0 or a or b", "-3 < a <= b != 5", "(a < b) + (a == b or a > 2)"]
    formulas += ["a // b if b else True", "b and a % b", "b == 0 or a // b", "a + 9223372036854775800"]
    inputs = [Argument("a", "i32"), Argument("b", "i32")]
    host = host_of({f"k{i}": kernel_of(inputs, Parameter("i64", text)) for i, text in enumerate(formulas)}, tmp_path)
    numbers = [*range(-7, 9), -(1 << 31), (1 << 31) - 1]
    for (index, formula), a, b in itertools.product(enumerate(formulas), numbers, numbers):
        message, launches = host.run(f"k{index}", {"a": a, "b": b})
        try:
            wanted = np.int64(evaluate(formula, {"a": a, "b": b})).tobytes()
        except (KgenError, ZeroDivisionError, OverflowError):
            assert message and not launches, (formula, a, b)
        else:
            assert [launch[-1] for launch in launches] == [wanted], (formula, a, b)


@pytest.mark.parametrize("formula", ["(" * 60 + "a" + " or a)" * 60, "a" + " + a" * 600, str(1 << 63)], ids=len)
def test_a_formula_that_c_cannot_hold_is_refused(formula):
    with pytest.raises(KgenError, match=r"too complex|does not fit"):
        translate(formula, {"a": "a"})


@pytest.mark.parametrize("type", ["f16", "bf16"])
def test_narrow_scalars_round_to_nearest_even(type, tmp_path):
    host = host_of({"k": kernel_of([Argument("s", type)], Parameter(type, "s"))}, tmp_path)
    # Each sign and exponent, with fractions that are ties, and next to ties, at many positions.
    fractions = [
        0,
        0x7FFFFF,
        0x7FF000,
        0x7FEFFF,
        0x8000,
        0x18000,
        0x8001,
        0x1000,
        0x3000,
        0x1001,
        0x400000,
        0x200000,
        1,
    ]
    numbers = np.array([top << 23 | fraction for top in range(512) for fraction in fractions], np.uint32).view("f4")
    found = b"".join(host.run("k", {"s": number})[1][0][-1] for number in numbers.tolist())
    with np.errstate(all="ignore"):
        found, wanted = np.frombuffer(found, DTYPES[type]), numbers.astype(DTYPES[type])
        assert np.isnan(found[np.isnan(numbers)]).all()
    assert found[~np.isnan(numbers)].tobytes() == wanted[~np.isnan(numbers)].tobytes()


MESSAGE = 'say "no" \\ ??/\n*/ #error \u00e9%s'
GOOD = {"x": 4096, "y": 8192, "n": 100}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    def stage(grid, **fields):
        return Stage([Variant(MESSAGE, [Launch("entry", [Parameter("pointer", "y")], [grid], ["1"])], **fields)])

    stages = [stage("1", workspace={"_part": "n"}), stage("1 if n != 9 else 2147483648", requires=["n != 8"])]
    arrays = [Argument("x", "f32", ["n - 1"])], [Argument("y", "f32", ["n"])]
    return host_of({"k": Kernel(*arrays, stages, [Requirement("n != 7", MESSAGE)])}, tmp_path_factory.mktemp("host"))


@pytest.mark.parametrize(
    ("changed", "workspace", "message"),
    [
        ({"n": -1}, {}, "`n` is negative"),
        ({"n": 0}, {}, "`n - 1` is negative"),
        ({"n": 7}, {}, MESSAGE),
        ({"n": 8}, {}, "no variant can run these sizes: n != 8 is required"),
        ({"n": 9}, {}, "larger than the GPU allows"),
        ({"n": (1 << 63) - 1}, {}, "too large"),
        ({"x": 0}, {}, "`x` is null"),
        ({"y": 8194}, {}, "`y` is null, or not aligned"),
        ({"x": 8192 + 396}, {}, "`y` is written, but overlaps"),
        ({"x": 8192 - 392}, {}, "`y` is written, but overlaps"),
        ({"x": WORKSPACE + 252}, {}, "the workspace overlaps"),
        ({}, {"size": 255}, "the workspace is too small"),
        ({}, {"workspace": 0}, "the workspace is null"),
        ({}, {"workspace": WORKSPACE + 128}, "not aligned to 256"),
    ],
)
def test_a_refused_call_launches_nothing(host, changed, workspace, message):
    found, launches = host.run("k", GOOD | changed, **workspace)
    assert message in found and not launches


@pytest.mark.parametrize("changed", [{}, {"x": 8192 + 400}, {"x": 8192 - 396}, {"x": 0, "n": 1}])
def test_arrays_may_touch_and_an_empty_one_may_be_null(host, changed):
    message, launches = host.run("k", GOOD | changed, size=256)
    assert (message, len(launches)) == (None, 2)


def test_a_repeat_skips_only_the_stage_that_prepares(tmp_path):
    def stage(entry, **fields):
        launch = Launch(entry, [Parameter("pointer", "_plan"), Parameter("pointer", f"_{entry}")], ["1"], ["1"])
        return Stage([Variant("only", [launch], workspace={f"_{entry}": "8"})], **fields)

    host = host_of({"k": Kernel([], [], [stage("a", prepares=True), stage("b")], workspace={"_plan": "8"})}, tmp_path)
    _, launches = host.run("k", {})
    assert [launch[0] for launch in launches] == ["a", "b"]
    assert host.run("k", {}, verb="repeat") == (None, launches[1:])


def test_a_driver_s_error_ends_the_call(host):
    host.variable("calls_until_failure").value = 1
    assert host.run("k", GOOD) == ("MOCK_FAILURE", [])


@pytest.mark.parametrize(("failing", "message"), [(0, None), (1, "MOCK_FAILURE"), (2, "MOCK_FAILURE")])
def test_no_module_is_left_loaded(host, failing, message):
    module = ctypes.c_void_p(1)
    host.variable("calls_until_failure").value = failing
    assert (host.call("load", ctypes.byref(module)), bool(module)) == (message, not message)
    host.call("unload", module)
    assert host.variable("modules").value == 1


def test_a_struct_and_a_kernel_without_launches_compile_strictly(tmp_path):
    struct = Parameter("struct", "16", {8: Parameter("u32", "a")})
    kernels = {"k": kernel_of([Argument("a", "i32")], Parameter("i32", "a"), struct), "idle": Kernel([], [], [])}
    host = host_of(kernels, tmp_path)
    assert host.run("k", {"a": 5})[1][0][-1] == np.array([5, 0, 5], "i8").tobytes()
    assert host.run("k", {"a": -5}) == ("these sizes are too large", [])
    (tmp_path / "main.c").write_text('#include "spec.h"\n')
    run("gcc", "-std=c99", *STRICT, *includes("sm_90a"), "-fsyntax-only", tmp_path / "main.c")
