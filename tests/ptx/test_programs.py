"""The reader and the emulator on what nvcc and clang make of programs.cu."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from kgen.case import Buffer, Case, Pointer, Step
from kgen.listing.ptx import read_ptx
from tests.ptx.seeded import random_bits
from tests.support import tool

SOURCE = Path(__file__).with_name("programs.cu")
CLANG = "clang-22 -x cuda --cuda-device-only -nocudainc -nocudalib --cuda-feature=+ptx80 -S --cuda-gpu-arch="
COMPILERS = [
    "nvcc -ptx -arch=sm_75",
    "nvcc -ptx -arch=sm_90 -lineinfo",
    "nvcc -ptx -arch=sm_80 -G",
    f"{CLANG}sm_70 -O0",
    f"{CLANG}sm_80 -O1 -g",
    f"{CLANG}sm_90 -O3",
]
X = (random_bits("programs", 400) % 1000).astype(np.int32)
N = 397
THREADS = 192
FIRST = X[:THREADS]


def collatz():
    value, steps = X[:N] % 50 + 1, np.zeros(N, int)
    for _ in range(40):
        steps += value != 1
        value = np.select([value == 1, value % 2 == 0], [1, value // 2], 3 * value + 1)
    return steps


def block_sums():
    return np.bincount(np.arange(N) % THREADS // 64, X[:N] * (X[:N] % 3 != 0))


def warp_scan():
    return FIRST.reshape(-1, 32).cumsum(axis=1)[:, ::-1]


def count_odd():
    in_block, in_warp = ((FIRST & 1).reshape(-1, size).sum(axis=1).repeat(size) for size in (64, 32))
    return 100 * in_block + in_warp


def histogram():
    return [*np.bincount(FIRST % 16), FIRST.max()]


def locked_sum():
    return [FIRST[::16].sum()]


def sort_eights():
    return np.sort(X[: N // 8 * 8].reshape(-1, 8))


def calls():
    small, fibonacci = FIRST % 100, np.array([0, 1, 1, 2, 3, 5, 8, 13])
    product = np.where(FIRST & 1, small - 2, -2 * (1 + small))
    return 2 * FIRST + product + np.where(FIRST & 8, 2 * (FIRST & 7), fibonacci[FIRST & 7])


def any_space():
    sources = [FIRST + 1, -FIRST.reshape(-1, 64)[:, ::-1].ravel(), X[0], (1 + FIRST % 3) ** 2]
    return np.choose(FIRST % 4, sources) * np.array([2, 3, 5, -7, 11])[FIRST % 5]


def cases():
    x = FIRST
    return np.choose(x % 9, [x + 7, x // 7 ^ 0x55, x ^ 0x55, 0, -x >> 2, x % 11, np.int8(x), x * 999 % 65536, x])


def tangle():
    totals = [sum(each + 1 for each in range(start, 0, -3)) - start * (start & 1) for start in FIRST % 20]
    return np.array(totals)[np.arange(THREADS) ^ 1]


def wide():
    def one(x):
        value = x * 0x9E3779B97F4A7C15 % 2**64 | 1
        value = ((value << 13 | value >> 51) % 2**64 // (x + 1) + (value**2 >> 64) % 1000003) % 2**64
        return ((value ^ value >> 32) + 64 - (value | 1).bit_length()) % 2**32

    return np.array([one(x) for x in FIRST.tolist()], np.uint32).view(np.int32)


def reals():
    return np.floor(np.sqrt(np.abs(np.float64(np.float32(FIRST) / np.float32(7)) - 60)) * 1024)


def reverse_fours():
    return X[: N // 4 * 4].reshape(-1, 4)[:, ::-1]


def transpose():
    return X[:384].reshape(24, 16).T


ANSWERS = [collatz, block_sums, warp_scan, count_odd, histogram, locked_sum, sort_eights, calls]
ANSWERS += [any_space, cases, tangle, wide, reals, reverse_fours, transpose]


@pytest.fixture(scope="module", params=COMPILERS, ids=lambda command: command.replace(CLANG, "clang "))
def listing(request, tmp_path_factory):
    compiler, *options = request.param.split()
    output = tmp_path_factory.mktemp("programs") / "programs.ptx"
    subprocess.run([tool(compiler), *options, SOURCE, "-o", output], check=True)
    return read_ptx(output.read_text(), str(output))


@pytest.mark.parametrize("answer", ANSWERS)
def test_program_computes_what_numpy_does(listing, answer, device):
    grid, block = ((2, 3, 1), (8, 8, 1)) if answer is transpose else ((3, 1, 1), (64, 1, 1))
    step = Step(answer.__name__, grid, block, (Pointer("x"), Pointer("y"), np.int32(N)), shared_bytes=8)
    y = Case({"x": Buffer(X), "y": Buffer(np.zeros_like(X))}, (step,)).run(listing, device)["y"]
    expected = np.ravel(answer())
    np.testing.assert_array_equal(y, np.pad(expected, (0, len(y) - len(expected))))


def test_tidy_text_assembles_and_reads_back(listing, tmp_path):
    assert set(listing.kernels) == {answer.__name__ for answer in ANSWERS}
    assert read_ptx(listing.tidy, "tidy") == listing
    (tmp_path / "tidy.ptx").write_text(listing.tidy)
    # nvcc's own ptxas, which knows the PTX version that nvcc writes.
    subprocess.run([tool("nvcc"), "-cubin", "-arch=sm_90", "tidy.ptx"], cwd=tmp_path, check=True)
