"""Starts a kernel on a GPU. Whatever does not change from call to call is done ahead, once."""

import ctypes
import itertools
import operator
import struct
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
    """One launch of a manifest, for calls that pass the values of `names`."""

    def __init__(self, gpu: "Gpu", function: Any, launch: manifest.Launch, names: Sequence[str]) -> None:
        self._gpu, self._function, self._entry = gpu, function, launch.entry
        self._shared_bytes = 0
        named = {each.value: each.type for each in launch.parameters if not each.map}
        self._types = [named.get(name, _UNUSED) for name in names]
        computed = [each.type for each in launch.parameters if each.value not in names]
        self._pack_numbers = struct.Struct(_format(computed) + "7I").pack
        self._encoders = [lru_cache(256)(partial(_encoded, gpu, each.map)) for each in launch.parameters if each.map]
        # The driver reads the buffers while other threads run, so each call takes a set for itself.
        self._idle: list[_Buffers] = []
        self._new_buffers = partial(_Buffers, gpu, function, launch, names, self._types)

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
        maps, idle = [*map(operator.call, self._encoders, dimensions)], self._idle

        def step(values: Sequence[Any], stream: int) -> None:
            try:
                buffers = idle.pop()
            except IndexError:
                buffers = self._new_buffers()
            pack, start = buffers.pack, buffers.start
            try:
                pack(*values)
            except (struct.error, OverflowError):  # `struct` has no bf16, and will not round to infinity.
                pack(*map(_rounded, self._types, values))
            buffers.numbers.raw = packed
            buffers.config.stream = stream
            if maps:
                buffers.fill_maps(maps, values)
            if start():
                self._gpu.retry(start, f"launching {self._entry}")
            idle.append(buffers)

        return step


class _Buffers:
    """The driver takes a pointer to each parameter, so they may lie in the order that is quickest to write.

    One buffer has a call's values. Another has the numbers that its sizes decide, which run on into the config.
    """

    def __init__(self, gpu: "Gpu", function: Any, launch: manifest.Launch, names: Sequence[str], types: list[str]):
        self._gpu = gpu
        computed_bytes = _SLOT_BYTES * sum(each.value not in names for each in launch.parameters)
        values = ctypes.create_string_buffer(_SLOT_BYTES * len(names))
        self.pack = partial(struct.Struct(_format(types)).pack_into, values, 0)
        self.numbers = ctypes.create_string_buffer(computed_bytes + ctypes.sizeof(LaunchConfig))
        self.config = LaunchConfig.from_buffer(self.numbers, computed_bytes)
        self.config.attributes, self.config.attribute_count = ctypes.addressof(_OVERLAP), launch.overlaps
        self._maps: list[tuple[Any, int, ctypes.c_void_p, Callable[[], int]]] = []

        pointers, number_slots = [], itertools.count(ctypes.addressof(self.numbers), _SLOT_BYTES)
        for parameter in launch.parameters:
            if parameter.map:
                pointers.append(self._add_map(names.index(parameter.value)))
            elif parameter.value in names:
                pointers.append(ctypes.addressof(values) + _SLOT_BYTES * names.index(parameter.value))
            else:
                pointers.append(next(number_slots))
        handle, parameters = ctypes.c_void_p.from_param(int(function)), (ctypes.c_void_p * len(pointers))(*pointers)
        arguments = ctypes.byref(self.config), handle, ctypes.byref(parameters), None
        self.start = partial(gpu.raw("cuLaunchKernelEx"), *arguments)

    def _add_map(self, place: int) -> int:
        """Makes room for a map of the array at that place among the values, and returns where."""
        room, address = ctypes.create_string_buffer(2 * MAP_BYTES), ctypes.c_void_p()
        slot = (ctypes.c_char * MAP_BYTES).from_buffer(room, -ctypes.addressof(room) % MAP_BYTES)
        move = partial(self._gpu.raw("cuTensorMapReplaceAddress"), ctypes.byref(slot), address)
        self._maps.append((slot, place, address, move))
        return ctypes.addressof(slot)

    def fill_maps(self, maps: list[bytes], values: Sequence[Any]) -> None:
        for (slot, place, address, move), encoded in zip(self._maps, maps, strict=True):
            slot.raw, address.value = encoded, values[place]
            if move():
                self._gpu.retry(move, "moving a tensor map")


def _encoded(gpu: "Gpu", described: manifest.TensorMap, dimensions: tuple[Any, Any]) -> bytes:
    """A map is encoded once for each shape, at any address. A call only moves it."""
    tiling = Tiling(described.element, *dimensions, tuple(described.box), described.swizzle, described.promotion)
    return gpu.tensor_map(manifest.WORKSPACE_ALIGNMENT, tiling)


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
    return "".join(_FORMATS[type] for type in types)


def _rounded(type: str, value: Any) -> Any:
    if type not in ("f16", "bf16", "f32"):
        return value
    with np.errstate(over="ignore"):
        rounded = DTYPES[type].type(value)
    return rounded.tobytes() if type == "bf16" else float(rounded)
