"""Whole kernels, as clang compiles them for each chip and optimisation level."""

import numpy as np
import pytest

from kgen.emulator.device import Emulator
from tests.amdgpu.harness import BUILDS, HERE, assert_same, compiled, run
from tests.amdgpu.test_expressions import operands

SOURCE = (HERE / "programs.hip").read_text()
GEOMETRY = """
#define XYZ(f) {__builtin_amdgcn_##f##_x(), __builtin_amdgcn_##f##_y(), __builtin_amdgcn_##f##_z()}
kernel void geometry(global uint *out) {
  constant ushort *packet = __builtin_amdgcn_dispatch_ptr();
  uint id[] = XYZ(workitem_id), group[] = XYZ(workgroup_id), extent[] = XYZ(grid_size);
  uint size[] = {__builtin_amdgcn_workgroup_size_x(), __builtin_amdgcn_workgroup_size_y(), packet[4]};
  uint at = 0;
  for (int axis = 2; axis >= 0; axis--) at = at * extent[axis] + group[axis] * size[axis] + id[axis];
  out[at] = at + ((constant uint *)__builtin_amdgcn_implicitarg_ptr())[1];
}
"""
DIVISION = """
#include "prelude.h"
KERNEL f32_quotients(const f32 *a, const f32 *b, f32 *c) { c[INDEX] = a[INDEX] / b[INDEX]; }
KERNEL f64_quotients(const f64 *a, const f64 *b, f64 *c) { c[INDEX] = a[INDEX] / b[INDEX]; }
KERNEL f32_products(const f32 *a, const f32 *b, f32 *c) { c[INDEX] = a[INDEX] * b[INDEX]; }
"""


@pytest.fixture(scope="module", params=[*BUILDS, "gfx942 -O2 -g -mllvm -amdgpu-kernarg-preload-count=8"])
def listing(request):
    return compiled(SOURCE, request.param)


@pytest.fixture
def random():
    return np.random.default_rng(2)


def test_reduction_by_dpp_and_lds(listing, random):
    x, sums = random.integers(-50, 50, (70, 333)).astype(np.float16), np.zeros(70, np.float32)
    run(listing, "row_sums", x, sums, np.uint64(333), grid=70, block=256)
    assert_same(sums, x.sum(axis=1, dtype=np.float64))


def test_permutes_and_ballots(listing, random):
    x = random.integers(-99, 99, (6, 64), np.int32)
    scan, largest, odd = np.zeros_like(x), np.zeros_like(x), np.zeros(x.shape, np.uint64)
    run(listing, "wave_scans", x, scan, largest, odd, grid=3, block=128)
    assert_same(scan, x.cumsum(axis=1))
    assert_same(largest, x.max(axis=1, keepdims=True))
    assert_same(odd, np.packbits(x & 1, axis=1, bitorder="little").view(np.uint64))


def test_tiled_product(listing, random):
    a, b = random.integers(-9, 9, (2, 21, 21)).astype(np.float64)
    c = np.zeros_like(a)
    run(listing, "multiply", a, b, c, np.int32(21), grid=(2, 2), block=(16, 16))
    assert_same(c, a @ b)


def test_dynamic_shared_memory(listing):
    x = np.arange(2 * 400, dtype=np.uint32).reshape(2, 400)
    expected = x[:, ::-1].copy()
    run(listing, "reverse", x, grid=2, block=100, shared=1600)
    assert_same(x, expected)


def test_divergent_loops(listing):
    def count(x):
        return 0 if x == 1 else 1 + count(3 * x + 1 if x % 2 else x // 2)

    start, steps = np.arange(200, dtype=np.uint32) // 10 + 1, np.zeros(200, np.uint32)
    run(listing, "collatz", start, steps, grid=2, block=100)
    assert steps.tolist() == list(map(count, start.tolist()))


def test_atomics(listing, random):
    x = random.integers(0, 256, 256, np.uint8)
    histogram, tickets, wide = np.zeros(65, np.uint32), np.zeros(256, np.uint32), np.zeros(1, np.uint64)
    extremes, singles, doubles = np.zeros(3, np.int32), np.zeros(65, np.float32), np.zeros(2)
    run(listing, "atomics", x, histogram, extremes, singles, doubles, wide, tickets, grid=2, block=128)
    x = x.astype(np.int64)
    assert histogram.tolist() == [*np.bincount(x // 4, minlength=64), 256 % 100]
    assert extremes.tolist() == [x.min() - 100, x.max() - 100, np.bitwise_xor.reduce(x)]
    assert singles.tolist() == [x.sum(), *x.reshape(4, 64).max(axis=0)]
    assert doubles.tolist() == [x[x % 2 == 0].sum(), x[x % 2 == 1].sum()]
    assert wide[0] == x.sum() << 30
    assert sorted(tickets) == sorted(np.arange(256) % 100)


def test_a_spinning_block_lets_others_run():
    flag = np.zeros(3, np.uint32)
    run(compiled(SOURCE, "gfx942 -O3"), "handshake", flag, np.uint32(2), grid=3)
    assert flag.tolist() == [1, 42, 42]


def test_recursion_function_pointers_and_constant_data(listing, random):
    x, y = random.integers(0, 9, 70, np.int32), np.zeros(70, np.int32)
    run(listing, "calls", x, y, block=70)
    tables = [[0, 1, 1, 2, 3, 5, 8, 13, 21], [2, 3, 5, 7, -11] * 2, b'a;"b\n#//\xff']
    assert y.tolist() == [tables[index % 3][n] for index, n in enumerate(x)]


def test_a_variable_lasts_between_launches(listing):
    device, y = Emulator(), np.zeros(1, np.int32)
    for expected in (5, 6):
        run(listing, "count_launches", y, block=1, device=device)
        assert y[0] == expected


def test_flat_pointers(listing):
    x, y, thread = np.zeros(128, np.int32), np.zeros(128, np.int32), np.arange(128)
    run(listing, "generic", x, y, block=128)
    assert_same(x, thread * (thread % 3 == 2))
    assert_same(y, 3000 + thread * (thread % 3 != 2))


def test_scratch_arrays(listing, random):
    x = random.integers(-999, 999, (130, 7), np.int16)
    expected = np.sort(x)
    run(listing, "sort_privately", x, np.int32(7), grid=2, block=65)
    assert_same(x, expected)


def test_registers_indexed_at_run_time(listing, random):
    x, y = random.integers(0, 999, (70, 32), np.int32), np.zeros(70, np.int32)
    run(listing, "index_registers", x, y, np.int32(19), np.int32(5), block=70)
    x[:, 5] = -1
    assert_same(y, x[:, 19] + x[np.arange(70), np.arange(70) % 32] + x[0, 19])


def test_spills(listing):
    x = np.arange(60 * 64, dtype=np.int32).reshape(60, 64)
    expected = x[::-1].copy()
    run(listing, "spill", x)
    assert_same(x, expected)


def test_a_struct_by_value(listing):
    layout = np.dtype([("small", "u1"), ("wide", "f8"), ("list", "i2", 6)], align=True)
    y = np.zeros(12)
    run(listing, "by_value", np.uint8(200), np.array((7, 0.5, range(-3, 3)), layout)[()], y, block=12)
    assert_same(y, 207.5 + np.arange(12) % 6 - 3)


def test_buffer_ranges_mask_without_a_finding(listing):
    x, y = np.arange(1, 102, dtype=np.float32), np.full(130, -1, np.float32)
    run(listing, "masked_copy", x, y, np.int32(101), np.int32(127))
    assert y.tolist() == [*range(1, 102), *[0] * 26, -1, -1, -1]


def test_merged_narrow_loads_are_not_misaligned(listing):
    x, y = np.arange(65, dtype=np.float16), np.zeros(64, np.float16)
    run(listing, "neighbours", x, y)
    assert_same(y, x[1:] + x[:-1])


@pytest.mark.parametrize("build", BUILDS)
def test_three_dimensions_in_opencl(build):
    out = np.zeros(2 * 3 * 4 * 5 * 6 * 3, np.uint32)
    run(compiled(GEOMETRY, build, "cl"), "geometry", out, grid=(2, 3, 4), block=(5, 6, 3))
    assert_same(out, np.arange(out.size) + 3)


@pytest.mark.parametrize(("name", "count"), [("f32", 1 << 18), ("f64", 1 << 12)])
def test_division_is_correctly_rounded_over_the_whole_range(name, count):
    a, b, c = operands(np.dtype(f"float{name[1:]}"), count)
    with np.errstate(all="ignore"):
        a[::5] = b[::5] * np.finfo(a.dtype).smallest_normal * np.random.default_rng(3).random(len(a[::5]), a.dtype)
        # Newton's method is at its worst on denominators just under a power of two.
        a[1:256], b[1:256] = 2.0 ** np.arange(-127, 128), 1 - np.finfo(a.dtype).epsneg * (np.arange(255) % 9)
        expected = a / b
    run(compiled(DIVISION, "gfx942 -O3"), f"{name}_quotients", a, b, c, grid=count // 256, block=256)
    assert_same(c, expected)


@pytest.mark.parametrize(("entry", "operation"), [("f32_products", np.multiply), ("f32_quotients", np.divide)])
def test_flushing_subnormals(entry, operation):
    def flushed(x):
        return np.where(np.abs(x) < 2.0**-126, np.copysign(np.float32(0), x), x)

    a, b, c = operands(np.dtype(np.float32), 4096)
    with np.errstate(all="ignore"):
        expected = flushed(operation(flushed(a), flushed(b)))
    run(compiled(DIVISION, "gfx90a -O3 -fgpu-flush-denormals-to-zero"), entry, a, b, c, grid=16, block=256)
    assert_same(c, expected)
