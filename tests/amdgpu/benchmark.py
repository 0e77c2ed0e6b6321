"""Processor time of the AMDGPU reader and emulator: `python -m tests.amdgpu.benchmark`."""

import time

import numpy as np

from kgen.emulator.amdgpu import decoded
from kgen.listing.amdgpu import read_amdgpu
from tests.amdgpu.harness import HERE, clang, compiled, run
from tests.amdgpu.test_expressions import TYPES, expressions, operands, source_for


def report(what, work, repeats=5):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    print(f"{what:<64}{1000 * min(times):8.1f} ms")


def reading():
    text = clang(source_for("i64"), "gfx942 -O0")
    report(f"read {len(text) // 1000} KB", lambda: read_amdgpu(text, ""))


def elementwise(name):
    listing = compiled(source_for(name), "gfx942 -O3")
    label = f"{len(listing.kernels['lanes'].instructions)} instructions on {name}"
    report(f"decode {label}", lambda: decoded(listing, "lanes"), repeats=1)
    for count in (100, 1000, 100_000):
        values, out = operands(TYPES[name], count), np.zeros((len(expressions(name)), count), TYPES[name])
        arguments, grid = (values, out, np.uint64(count)), -(-count // 256)
        report(
            f"run {label}, {count} threads",
            lambda a=arguments, g=grid: run(listing, "lanes", *a, grid=g, block=256),
        )


def reduction(rows, columns):
    listing = compiled((HERE / "programs.hip").read_text(), "gfx942 -O3")
    arguments = np.ones((rows, columns), np.float16), np.zeros(rows, np.float32), np.uint64(columns)
    report(f"sum {rows} rows of {columns}", lambda: run(listing, "row_sums", *arguments, grid=rows, block=256))


if __name__ == "__main__":
    reading()
    elementwise("f32")
    elementwise("i64")
    reduction(1, 100)
    reduction(7, 1000)
    reduction(256, 4096)
