"""Which variant a shape gets, and the corners of the arithmetic that only some variants have."""

import ml_dtypes
import numpy as np
import pytest

from kgen import compiler, manifest
from kgen.listing.read import parse_listing
from kgen.spec.read import read_spec
from kgen.targets import TARGETS

ROWS = 'inputs = { x = "T[rows, cols]" }\noutputs = { y = "T[rows, cols]" }\n'
CHANNELS = 'inputs = { x = "T[n, c, s]", scale = "T[c]" }\n'
KERNELS = {
    "softmax": ROWS + 'compute = "e = exp(x - max(x, cols)); y = e / sum(e, cols)"',
    "centred": ROWS + 'compute = "y = x - mean(x, cols)"',
    "column_sum": 'inputs = { x = "T[rows, cols]" }\noutputs = { y = "T[cols]" }\ncompute = "y = sum(x, rows)"',
    "channel_sum": CHANNELS + 'outputs = { y = "T[c]" }\ncompute = "y = sum(x, n, s) * scale"',
    "channel_scale": CHANNELS + 'outputs = { y = "T[n, c, s]" }\ncompute = "y = x * scale"',
    "glu": 'inputs = { x = "T[rows, 2*h]" }\noutputs = { y = "T[rows, h]" }\ncompute = "a, b = split(x); y = a * b"',
    "negative": 'inputs = { x = "T[n]" }\noutputs = { y = "T[n]" }\ncompute = "y = -x"',
    "share": 'inputs = { x = "T[m, n]", d = "T[m]" }\noutputs = { y = "T[m, n]" }\ncompute = "y = x / d"',
}
RANDOM = np.random.default_rng(0)


def text_of(name, dtype="f32"):
    return f'[kernel.k]\ntypes = {{ T = ["{dtype}"] }}\n{KERNELS[name]}'


def scheduled(spec_file, name, dtype, sizes, target="sm_90a", **addresses):
    (kernel,) = read_spec(spec_file(text_of(name, dtype))).kernels
    values = dict(zip(kernel.signature.sizes, sizes, strict=True)) | dict.fromkeys(kernel.signature.arrays, 0)
    return manifest.schedule(compiler.plan(kernel, "tuned", TARGETS[target]).manifest, values | addresses)


@pytest.mark.parametrize(
    ("name", "dtype", "sizes", "variant"),
    [
        ("softmax", "f32", (2**26, 1), "unit_x4"),
        ("softmax", "bf16", (2**20, 127), "staged"),
        ("softmax", "f32", (64, 10), "resident8_x1"),
        ("softmax", "f32", (2**19, 128), "resident2_x4"),
        ("softmax", "bf16", (2**16, 769), "ragged_resident8_x4"),
        ("softmax", "f32", (2**14, 4096), "resident4_x4"),
        ("softmax", "f32", (1334, 50257), "ragged_cluster8_x4"),
        ("softmax", "bf16", (4, 151936), "cluster4_x8"),
        ("softmax", "bf16", (441, 151936), "cluster8_x8"),
        ("softmax", "f32", (128, 2**19), "split_x4"),
        ("column_sum", "f32", (2**22, 10), "stacked_x4"),
        ("column_sum", "f32", (2**22 + 1, 10), "split_x1"),
        ("channel_sum", "bf16", (256, 2048, 49), "across_x8"),
        ("channel_sum", "bf16", (256, 769, 127), "across_x1"),
        ("channel_sum", "f32", (32, 64, 12544), "split_x4"),
        ("channel_scale", "bf16", (256, 2048, 49), "straddling_x8"),
        ("channel_scale", "bf16", (2**16, 1024, 1), "unit_x8"),
        ("glu", "bf16", (2**16, 769), "straddling_x4"),
        ("glu", "f32", (64, 1024), "plain_x1"),
        ("negative", "bf16", (2**26 + 1,), "x8"),
        # Positions in 32 bits would be wrong beyond these.
        ("glu", "bf16", (2**22, 4096), "x8"),
        ("glu", "bf16", (2**22 + 1, 4096), "plain_x1"),
        ("glu", "f32", (2**22, 769), "plain_x1"),
        ("channel_sum", "f32", (2**21, 2, 4096), "split_x4"),
        ("channel_sum", "f32", (2**21 + 1, 2, 4096), "across_x1"),
        ("channel_sum", "f32", (2, 2, 2**30 - 1), "split_x1"),
        ("channel_sum", "f32", (2, 2, 2**30 + 1), "huge_x1"),
    ],
)
def test_a_shape_gets_its_variant(spec_file, name, dtype, sizes, variant):
    schedule = scheduled(spec_file, name, dtype, sizes)
    assert [each.name for each in schedule.variants] == [variant]
    # A GPU starts blocks too slowly for them to be single warps.
    assert all(np.prod(launch.block) >= 128 for launch in schedule.launches)


def test_an_unaligned_view_still_gets_vectors(spec_file):
    assert scheduled(spec_file, "softmax", "bf16", (2**14, 4096), x=2).variants[0].name == "ragged_resident8_x4"
    assert scheduled(spec_file, "channel_scale", "bf16", (256, 64, 3136), x=2).variants[0].name == "skewed_x4"


@pytest.mark.parametrize("target", ["sm_80", "gfx942"])
def test_a_long_softmax_is_read_twice_and_keeps_its_limits(spec_file, load, target):
    x = (RANDOM.standard_normal((6, 33000)) * 3).astype(np.float32)
    x[0, :20000] = x[1] = -np.inf
    x[2, 30000], x[3, 17] = np.inf, np.nan
    x[4] = np.linspace(-200, 60, 33000)
    x[5] = np.finfo(np.float32).min
    assert len(scheduled(spec_file, "softmax", "f32", x.shape, target).launches) == 3
    with np.errstate(all="ignore"):
        e = np.exp((x - x.max(1, keepdims=True)).astype(np.float64))
        wanted = e / e.sum(1, keepdims=True)
    np.testing.assert_allclose(load(text_of("softmax"), target).k(x), wanted, rtol=2e-6, atol=1e-44)


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"])
def test_a_shared_divisor_rounds_correctly(spec_file, load, target):
    divisors = RANDOM.integers(2**22, 2**23, 2048) * 2 + 1
    divisors[0] = 2**24 - 1
    # With these, a quotient is as near to a tie as any can be: one on each side.
    hard = [[(pow(int(d), -1, 2**25) * side % 2**25 * d - side) >> 25 for side in (1, -1)] for d in divisors]
    x = np.tile(np.float32(hard), 80)
    x[:, 8:24] = RANDOM.integers(0, 2**32, (2048, 16), np.uint32).view(np.float32)
    x[:, 24:36] = [0, -0.0, 1, -1, 1e-45, 1, 1, 1e-30, 3e38, 1, 1, -np.inf]
    d = np.ldexp(divisors, RANDOM.integers(-70, 25, 2048)).astype(np.float32)
    d[1:4] = [-3, 0, np.inf]
    assert scheduled(spec_file, "share", "f32", x.shape, target).variants[0].name == "x4"
    with np.errstate(all="ignore"):
        wanted = x / d[:, None]
    found = load(text_of("share"), target).k(x, d)
    is_number = ~np.isnan(wanted)
    np.testing.assert_array_equal(found.view(np.uint32)[is_number], wanted.view(np.uint32)[is_number])
    assert np.isnan(found[~is_number]).all()


@pytest.mark.parametrize("cols", [3, 49, 769])
def test_the_mean_of_equal_values_is_that_value(load, cols):
    x = np.repeat(RANDOM.standard_normal((200, 1)).astype(ml_dtypes.bfloat16), cols, 1)
    assert not load(text_of("centred", "bf16")).k(x).astype(np.float32).any()


def built(spec_file, name, dtype, target):
    return compiler.compile_spec(read_spec(spec_file(text_of(name, dtype))), "tuned", TARGETS[target])


@pytest.mark.parametrize(("target", "overlaps"), [("sm_89", False), ("sm_90", True)])
def test_every_launch_starts_early_where_it_can(spec_file, target, overlaps):
    (kernel,) = built(spec_file, "centred", "f32", target).manifest.kernels.values()
    assert {launch.overlaps for variant in kernel.stages[0].variants for launch in variant.launches} == {overlaps}


@pytest.mark.parametrize(("dtype", "width"), [("f32", 4), ("bf16", 8)])
@pytest.mark.parametrize("name", ["softmax", "channel_sum", "channel_scale"])
def test_amd_gets_128_bit_accesses_and_no_spills(spec_file, name, dtype, width):
    kernels = parse_listing(built(spec_file, name, dtype, "gfx942").assembly, name).kernels
    assert not any(kernel.resources.spills or kernel.resources.scratch_bytes for kernel in kernels.values())
    vectors = [kernel for entry, kernel in kernels.items() if entry.endswith((f"_x{width}", "staged"))]
    assert len(vectors) >= 3
    for kernel in vectors:
        opcodes = {instruction.opcode for instruction in kernel.instructions}
        assert "global_load_dwordx4" in opcodes, kernel.name
        assert "global_store_dwordx4" in opcodes or name == "channel_sum" or "part" in kernel.name, kernel.name
