"""The PTX emulator's speed on one core: `python -m benchmarks.emulator`."""

import time

from kgen.emulator.device import Emulator
from tests.ptx.collective import FILL, MINE, SCATTERED, THREADS, KernelProbe, descriptor, vector

TURNS = 100
WAIT = "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"

# What is set up, what is repeated, and the multiply-adds or bytes in that for each thread.
LOOPS = {
    "fma.f32": ("", "fma.rn.f32 o0, i8, i9, i10;", 1, "multiply-adds"),
    "shfl": ("", "shfl.sync.bfly.b32 o0, o0, 4, 31, -1;", 4, "bytes"),
    "mma m16n8k16": (
        "",
        f"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {vector('o', 4)}, {vector('i', 4)}, {vector('i', 2, 4)},"
        f" {vector('i', 4, 8)};",
        64,
        "multiply-adds",
    ),
    "wgmma m64n128k16": (
        FILL + descriptor("a2"),
        f"wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {vector('o', 64)}, {vector('i', 4)},"
        f" a2, 0, 1, 1, 0; {WAIT}",
        1024,
        "multiply-adds",
    ),
    "ldmatrix.x4": (FILL + SCATTERED, f"ldmatrix.sync.aligned.m8n8.x4.shared.b16 {vector('o', 4)}, [r1];", 16, "bytes"),
    "cp.async": (MINE, "cp.async.cg.shared.global [r0], [a0], 16; cp.async.wait_all;", 16, "bytes"),
}


def seconds(setup: str, repeated: str, turns: int, blocks: int) -> float:
    body = f"{setup} mov.u32 r3, 0; again: {repeated} add.u32 r3, r3, 1; setp.lt.u32 p0, r3, {turns}; @p0 bra again;"
    probe = KernelProbe("loop", body, 1, ("f16", "f16", "f32"), blocks=blocks)
    probe.buffers()  # These are kept, and so not timed.
    start = time.process_time()
    probe.run(Emulator())
    return time.process_time() - start


def main() -> None:
    for name, (setup, repeated, work, unit) in LOOPS.items():
        for blocks in (1, 32):
            seconds(setup, repeated, 1, blocks)
            each = (seconds(setup, repeated, TURNS + 1, blocks) - seconds(setup, repeated, 1, blocks)) / TURNS
            rate = work * blocks * THREADS / each / 1e6
            print(
                f"{name:18}{blocks * THREADS:6} threads{each * 1e6:9.0f} us a turn{rate:7.0f} million {unit} a second"
            )


if __name__ == "__main__":
    main()
