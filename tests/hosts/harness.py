"""Compiles a header with the mock driver, and calls its functions."""

import ctypes
import itertools
import subprocess
import sysconfig
from pathlib import Path

import numpy as np

from kgen.dtypes import DTYPES
from kgen.formula import names_in
from kgen.manifest import WORKSPACE_ALIGNMENT
from kgen.ship.header import prefix
from kgen.targets import TARGETS
from tests.support import missing, tool

MOCK = Path(__file__).with_name("mock_driver.c")
STRICT = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-pedantic", "-Werror"]
STREAM, WORKSPACE = 0x57EA0, 1 << 60
_SCALARS = {"i32": ctypes.c_int32, "f64": ctypes.c_double} | dict.fromkeys(("f32", "f16", "bf16"), ctypes.c_float)
_ON_LAUNCH = ctypes.CFUNCTYPE(
    None, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint), ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t
)


def cuda_home():
    homes = (Path(sysconfig.get_path("purelib"), "nvidia/cuda_runtime"), Path("/usr/local/cuda"))
    return next((home for home in homes if (home / "include/cuda.h").exists()), None) or missing("there is no cuda.h")


def includes(target):
    if TARGETS[target].vendor == "nvidia":
        return ["-isystem", cuda_home() / "include"]
    return [] if Path("/usr/include/hip").exists() else missing("libamdhip64-dev is not installed")


def run(program, *arguments, **options):
    result = subprocess.run([tool(program), *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr


def shared_library(path, target, *sources):
    platform = ["-D__HIP_PLATFORM_AMD__"] * (TARGETS[target].vendor == "amd")
    # Undefined behaviour stops the test, and a real driver that is loaded does not take the mock's place.
    flags = ["-fsanitize=signed-integer-overflow,shift", "-fsanitize-undefined-trap-on-error", "-Wl,-Bsymbolic"]
    flags += ["-shared", "-fPIC", "-DKGEN_API=", *platform, *includes(target)]
    run("gcc", *flags, "-x", "c", MOCK, *sources, "-o", path)
    return path


def sizes_of(kernel):
    extents = [extent for each in kernel.inputs + kernel.outputs for extent in each.shape or ()]
    return list(dict.fromkeys(name for extent in extents for name in names_in(extent)))


def arguments_of(kernel):
    return list({each.name: each for each in kernel.inputs + kernel.outputs}.values())


class Host:
    def __init__(self, manifest, header):
        self.manifest, self.launches = manifest, []
        variants = [each for kernel in manifest.kernels.values() for stage in kernel.stages for each in stage.variants]
        self._sizes = {each.entry: [*map(size_of, each.parameters)] for one in variants for each in one.launches}
        self.library = ctypes.CDLL(shared_library(header.with_suffix(".so"), manifest.target, header))
        self._on_launch = _ON_LAUNCH(self._record)
        self.variable("on_launch", ctypes.c_void_p).value = ctypes.cast(self._on_launch, ctypes.c_void_p).value
        self.module = ctypes.c_void_p()
        assert self.call("load", ctypes.byref(self.module)) is None

    def variable(self, name, type=ctypes.c_int):
        return type.in_dll(self.library, f"mock_{name}")

    def call(self, name, *arguments):
        function = self.library[f"{prefix(self.manifest)}_{name}"]
        function.restype = None if name == "unload" else ctypes.c_char_p
        return (message := function(*arguments)) and message.decode()

    def workspace(self, name, values):
        size = ctypes.c_size_t(1)
        return self.call(f"workspace_{name}", *self._arguments(name, values), ctypes.byref(size)), size.value

    def run(self, name, values, workspace=WORKSPACE, size=1 << 59, verb="run"):
        """The message, and what was launched."""
        self.launches = []
        arguments = (*self._arguments(name, values), ctypes.c_void_p(workspace), ctypes.c_size_t(size))
        return self.call(f"{verb}_{name}", self.module, ctypes.c_void_p(STREAM), *arguments), self.launches

    def _arguments(self, name, values):
        kernel = self.manifest.kernels[name]
        types = {a.name: _SCALARS[a.type] if a.shape is None else ctypes.c_void_p for a in arguments_of(kernel)}
        types |= dict.fromkeys(sizes_of(kernel), ctypes.c_int64)
        return [type(values[name]) for name, type in types.items()]

    def _record(self, entry, geometry, stream, parameters, size):
        if TARGETS[self.manifest.target].vendor == "nvidia":  # It is given a pointer to each.
            pointers = ctypes.cast(parameters, ctypes.POINTER(ctypes.c_void_p))
            block = packed(ctypes.string_at(pointers[i], each) for i, each in enumerate(self._sizes[entry.decode()]))
        else:
            block = ctypes.string_at(parameters, size)
        self.launches.append((entry.decode(), tuple(geometry[:8]), stream, block))


def size_of(parameter):
    if parameter.type in DTYPES:
        return DTYPES[parameter.type].itemsize
    return {"pointer": 8, "tensor_map": 128}.get(parameter.type) or int(parameter.value)


def packed(parts):
    block = b""
    for part in parts:
        block += bytes(-len(block) % min(len(part), 8)) + part
    return block


def mock_map(address, tiling):
    type = {1: 0, 2: 1, 4: 2, 8: 4}[tiling.itemsize]
    codes = type | (tiling.swizzle // 32).bit_length() << 8 | (tiling.promotion // 64).bit_length() << 16
    others = itertools.chain(*zip(tiling.sizes[1:], tiling.strides, tiling.box[1:], strict=True))
    return np.array([address, codes, tiling.sizes[0], tiling.box[0], *others], np.uint64).tobytes().ljust(128, b"\0")


def expected(schedule, values):
    """The workspace's size and the launches, as `Host` reports them."""
    sizes = [size + -size % WORKSPACE_ALIGNMENT for size in schedule.workspace.values()]
    values = values | dict(zip(schedule.workspace, itertools.accumulate(sizes, initial=WORKSPACE), strict=False))

    def encoded(parameter):
        if parameter.tiling:
            return mock_map(values[parameter.value], parameter.tiling)
        if parameter.type != "struct":
            dtype = np.dtype(np.uint64) if parameter.type == "pointer" else DTYPES[parameter.type]
            return dtype.type(values.get(parameter.value, parameter.value)).tobytes()
        block = bytearray(parameter.value)
        for offset, field in parameter.fields.items():
            block[offset : offset + len(encoded(field))] = encoded(field)
        return bytes(block)

    return sum(sizes), [
        (
            each.entry,
            (*each.grid, *each.block, each.shared_bytes, each.overlaps),
            STREAM,
            packed(map(encoded, each.arguments)),
        )
        for each in schedule.launches
    ]
