"""Starts a kernel on a GPU. Whatever does not change from call to call is done ahead, once."""

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kgen import manifest
from kgen.device import Launch
from kgen.dtypes import DTYPES
from kgen.errors import ArgumentError
from kgen.tiling import MAP_BYTES, Tiling

if TYPE_CHECKING:
    from kgen.runtime.driver import Gpu

Step = Callable[[Sequence[Any], int], None]  # Takes the addresses and scalars that launches name, and a stream.

_SLOT_BYTES = 8
_FORMATS = {"pointer": "Q", "i64": "q", "u64": "Q", "i32": "i4x", "u32": "I4x"}
_FORMATS |= {"f64": "d", "f32": "f4x", "f16": "e6x", "bf16": "2s6x"}
_UNUSED = "f64"  # A slot of this type takes any number.


class _Attribute(ctypes.Structure):
    _fields_ = (("id", ctypes.c_uint64), ("value", ctypes.c_int * 16))


_OVERLAP = _Attribute(6, (1,))  # CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION


class LaunchConfig(ctypes.Structure):
    """The driver's `CUlaunchConfig`."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )

    @classmethod
    def of(cls, launch: Launch) -> "LaunchConfig":
        return cls(launch.grid, launch.block, launch.shared_bytes, None, ctypes.addressof(_OVERLAP), launch.overlaps)


class Launcher:
    """The driver takes a pointer to each parameter, so they may lie in the order that is quickest to write.

    One buffer has a call's values, in the order of `names`. Another has what its sizes decide, and then the config.
    """

    def __init__(self, gpu: "Gpu", function: Any, launch: manifest.Launch, names: Sequence[str]) -> None:
        self._gpu, self._function, self._entry = gpu, function, launch.entry
        self._shared_bytes = 0
        plain = [each for each in launch.parameters if not each.map]
        named = {each.value: each.type for each in plain}
        computed = [each.type for each in plain if each.value not in names]
        types = [named.get(name, _UNUSED) for name in names]
        values = ctypes.create_string_buffer(_SLOT_BYTES * len(names))
        numbers = ctypes.create_string_buffer(_SLOT_BYTES * len(computed) + ctypes.sizeof(LaunchConfig))
        config = LaunchConfig.from_buffer(numbers, _SLOT_BYTES * len(computed))
        config.attributes, config.attribute_count = ctypes.addressof(_OVERLAP), launch.overlaps

        self._maps: list[_Map] = []
        pointers, next_number = [], ctypes.addressof(numbers)
        for parameter in launch.parameters:
            if parameter.map:
                self._maps.append(_Map(gpu, parameter.map, names.index(parameter.value)))
                pointers.append(ctypes.addressof(self._maps[-1].encoded))
            elif parameter.value in names:
                pointers.append(ctypes.addressof(values) + _SLOT_BYTES * names.index(parameter.value))
            else:
                pointers.append(next_number)
                next_number += _SLOT_BYTES

        self._pack_numbers = struct.Struct(_format(computed) + "7I").pack
        pack_values = partial(struct.Struct(_format(types)).pack_into, values, 0)
        handle, parameters = ctypes.c_void_p.from_param(int(function)), (ctypes.c_void_p * len(pointers))(*pointers)
        start = partial(gpu.raw("cuLaunchKernelEx"), ctypes.byref(config), handle, ctypes.byref(parameters), None)
        lock = threading.Lock()  # The driver reads the buffers while other threads run.

        def step(packed: bytes, maps: list[Callable[[Sequence[Any]], None]], given: Sequence[Any], stream: int) -> None:
            with lock:
                try:
                    pack_values(*given)
                except (struct.error, OverflowError):  # `struct` has no bf16, and will not round to infinity.
                    pack_values(*map(_rounded, types, given))
                numbers.raw = packed
                config.stream = stream
                for fill in maps:
                    fill(given)
                if start():
                    gpu.retry(start, f"launching {launch.entry}")

        self._step = step

    def bind(self, numbers: Sequence[Any]) -> Step:
        """`numbers` are the values of `formulas_of` the launch."""
        geometry, computed, *dimensions = numbers
        try:
            packed = self._pack_numbers(*computed, *geometry)
        except struct.error:
            raise ArgumentError(f"at these sizes, a number in the launch of {self._entry} is out of range") from None
        if geometry[-1] > self._shared_bytes:
            self._gpu.allow_shared(self._function, geometry[-1])
            self._shared_bytes = geometry[-1]
        maps = [each.filler(*sides) for each, sides in zip(self._maps, dimensions, strict=True)] if dimensions else []
        return partial(self._step, packed, maps)


class _Map:
    """A tensor map is encoded once for each shape. A call only puts its address in."""

    def __init__(self, gpu: "Gpu", described: manifest.TensorMap, place: int) -> None:
        room, address = ctypes.create_string_buffer(2 * MAP_BYTES), ctypes.c_void_p()
        self.encoded = encoded = (ctypes.c_char * MAP_BYTES).from_buffer(room, -ctypes.addressof(room) % MAP_BYTES)
        move = partial(gpu.raw("cuTensorMapReplaceAddress"), ctypes.byref(encoded), address)

        def fill(blank: bytes, given: Sequence[Any]) -> None:
            encoded.raw, address.value = blank, given[place]
            if move():
                gpu.retry(move, "moving a tensor map")

        @lru_cache(maxsize=256)
        def filler(sizes: tuple[int, ...], strides: tuple[int, ...]) -> Callable[[Sequence[Any]], None]:
            box = tuple(described.box)
            tiling = Tiling(described.element, sizes, strides, box, described.swizzle, described.promotion)
            return partial(fill, gpu.tensor_map(manifest.WORKSPACE_ALIGNMENT, tiling))

        self.filler = filler


def step_of(gpu: "Gpu", function: Any, launch: manifest.BoundLaunch, names: Sequence[str]) -> Step:
    """For a launch whose formulas have been worked out already."""

    def unbound(argument: manifest.BoundParameter) -> manifest.Parameter:
        if not (tiling := argument.tiling):
            return manifest.Parameter(argument.type, str(argument.value))
        described = manifest.TensorMap(tiling.element, [], [], [*tiling.box], tiling.swizzle, tiling.promotion)
        return manifest.Parameter(argument.type, str(argument.value), map=described)

    described = manifest.Launch(launch.entry, [*map(unbound, launch.arguments)], [], [], overlaps=launch.overlaps)
    computed = [each.value for each in launch.arguments if each.value not in names]
    dimensions = [(each.tiling.sizes, each.tiling.strides) for each in launch.arguments if each.tiling]
    geometry = (*launch.grid, *launch.block, launch.shared_bytes)
    return Launcher(gpu, function, described, names).bind([geometry, computed, *dimensions])


def _format(types: Sequence[str]) -> str:
    return "=" + "".join(_FORMATS[type] for type in types)


def _rounded(type: str, value: Any) -> Any:
    if type not in ("f16", "bf16", "f32"):
        return value
    with np.errstate(over="ignore"):
        rounded = DTYPES[type].type(value)
    return rounded.tobytes() if type == "bf16" else float(rounded)
