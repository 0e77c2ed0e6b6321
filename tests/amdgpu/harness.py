"""Compile or assemble a small kernel, and run it in the emulator on NumPy arrays."""

import subprocess
from functools import cache
from pathlib import Path

import numpy as np

from kgen.device import Launch
from kgen.emulator.device import Emulator
from kgen.listing.amdgpu import read_amdgpu
from tests.support import tool

HERE = Path(__file__).parent
BUILDS = ["gfx906 -O2", "gfx90a -O0", "gfx90a -O3", "gfx942 -O0", "gfx942 -O3", "gfx950 -O1", "gfx950 -O3"]


@cache
def clang(source, build, language="hip"):
    """`build` is a chip and then clang's flags."""
    chip, *flags = build.split()
    if language == "hip":
        flags += ["--cuda-device-only", "-nogpuinc", f"--offload-arch={chip}", "-ffp-contract=off"]
    else:
        flags += ["-cl-std=CL2.0", "-target", "amdgcn-amd-amdhsa", f"-mcpu={chip}"]
    command = [tool("clang-22"), "-x", language, *flags, "-nogpulib", f"-I{HERE}", "-w", "-S", "-o-", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@cache
def compiled(source, build, language="hip"):
    return read_amdgpu(clang(source, build, language), "test.s")


def assembly(body, chip="gfx942", shared=0, **descriptor):
    """A kernel `k` with `body` from line 1 on. s[0:1] points to its one argument, and s2 is the block."""
    settings = {
        "group_segment_fixed_size": shared,
        "user_sgpr_kernarg_segment_ptr": 1,
        "float_denorm_mode_32": 3,
        "next_free_vgpr": 72,
        "next_free_sgpr": 64,
        **({} if chip == "gfx906" else {"accum_offset": 64}),
        **descriptor,
    }
    directives = "\n".join(f".amdhsa_{name} {value}" for name, value in settings.items())
    return f"""k: {body.strip()}
s_endpgm
.amdgcn_target "amdgcn-amd-amdhsa--{chip}"
.amdhsa_kernel k
{directives}
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.kernels:
  - .symbol: k.kd
    .args:
      - {{ .offset: 0, .size: 8, .value_kind: global_buffer }}
.end_amdgpu_metadata
"""


def assembled(body, *arguments, **descriptor):
    return read_amdgpu(assembly(body, *arguments, **descriptor), "test.s")


def run(listing, entry, *arguments, grid=1, block=64, shared=0, skew=0, device=None):
    """Arrays become buffers, and get their final content back. NumPy scalars are passed by value."""
    device = device or Emulator()
    addresses = {
        index: device.upload(f"arg{index}", array.reshape(-1).view(np.uint8), skew)
        for index, array in enumerate(arguments)
        if isinstance(array, np.ndarray)
    }
    values = [np.uint64(addresses[at]) if at in addresses else each for at, each in enumerate(arguments)]
    extents = [(*np.atleast_1d(extent).tolist(), 1, 1)[:3] for extent in (grid, block)]
    device.launch(listing, Launch(entry, *extents, shared, tuple(value.tobytes() for value in values)))
    for index, address in addresses.items():
        arguments[index].reshape(-1).view(np.uint8)[:] = device.download(address)


def assert_same(actual, expected, what=""):
    """Equal values with equal signs. Any NaN matches any other."""
    expected = np.broadcast_to(np.asarray(expected).astype(actual.dtype), actual.shape)
    unsigned = f"u{actual.itemsize}"
    wrong = (actual.view(unsigned) != expected.view(unsigned)) & ((actual == actual) | (expected == expected))
    first = tuple(np.argwhere(wrong)[0]) if wrong.any() else None
    assert not wrong.any(), f"{what}: {wrong.sum()} wrong; {actual[first]!r} != {expected[first]!r} at {first}"
