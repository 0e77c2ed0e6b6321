"""Runs a kernel's launches on a GPU or in the emulator. Only the variants that a call needs are compiled."""

import ctypes
import itertools
import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from kgen import compiler
from kgen.case import Buffer
from kgen.dtypes import DTYPES
from kgen.host import make_case
from kgen.listing.model import Listing
from kgen.manifest import BoundLaunch, BoundParameter, Schedule
from kgen.plan.model import Plan
from kgen.targets import Target, newest_target

# Takes the arrays, then everything that a launch may name (addresses and scalars), then a stream.
Run = Callable[[Mapping[str, Any], Mapping[str, Any], int], None]

_SLOT_BYTES = 8
_FORMATS = {"pointer": "Q", "i64": "q", "i32": "i", "u32": "I", "f64": "d", "f32": "f", "f16": "2s", "bf16": "2s"}


class Runner(Protocol):
    target: Target
    allocates_workspace: bool

    def prepare(self, plan: Plan, schedule: Schedule) -> Run: ...


class EmulatorRunner:
    allocates_workspace = True

    def __init__(self, target: Target) -> None:
        self.target = target
        self._listings: dict[tuple[str, ...], Listing] = {}

    def prepare(self, plan: Plan, schedule: Schedule) -> Run:
        from kgen.emulator.device import Emulator
        from kgen.listing.read import parse_listing

        names = tuple(dict.fromkeys(launch.entry for launch in schedule.launches))
        if names and names not in self._listings:
            assembly = compiler.compile_entries([plan.entries[name] for name in names], self.target)
            self._listings[names] = parse_listing(assembly, self.target.name)

        def run(arrays: Mapping[str, Any], values: Mapping[str, Any], stream: int) -> None:
            if not names:
                return
            buffers = {name: Buffer(array, skew=values[name] % 16) for name, array in arrays.items()}
            # A user's own sizes may take any number of steps.
            results = make_case(schedule, buffers, values).run(self._listings[names], Emulator(step_limit=1 << 62))
            for output in plan.manifest.outputs:
                arrays[output.name][...] = results[output.name]

        return run


class GpuRunner:
    allocates_workspace = False

    def __init__(self, ordinal: int) -> None:
        from kgen.runtime import driver

        self._driver = driver
        self._gpu = driver.gpu(ordinal)
        self.target = newest_target(self._gpu.capability)
        self._functions: dict[str, Any] = {}

    def prepare(self, plan: Plan, schedule: Schedule) -> Run:
        names = dict.fromkeys(launch.entry for launch in schedule.launches if launch.entry not in self._functions)
        if names:
            ptx = compiler.compile_entries([plan.entries[name] for name in names], self.target)
            self._functions |= {name: self._gpu.function(ptx, name) for name in names}
        launchers = [self.launcher(self._functions[launch.entry], launch) for launch in schedule.launches]
        gpu, context, current_context = self._gpu, int(self._gpu.context), self._driver.cuda.cuCtxGetCurrent

        def run(arrays: Mapping[str, Any], values: Mapping[str, Any], stream: int) -> None:
            if int(current_context()[1]) != context:
                with gpu.current():
                    return run(arrays, values, stream)
            for launcher in launchers:
                launcher(values, stream)
            return None

        return run

    def launcher(self, function: Any, launch: BoundLaunch) -> Callable[[Mapping[str, Any], int], None]:
        """Everything that does not change from call to call is done here, once."""
        check, launch_kernel = self._driver.check, self._driver.cuda.cuLaunchKernel
        self._gpu.allow_shared(function, launch.shared_bytes)
        geometry = (function, *launch.grid, *launch.block, launch.shared_bytes)
        slots = _Slots(launch.arguments)
        lock = threading.Lock()  # The driver reads the slots while other threads run.

        def launcher(values: Mapping[str, Any], stream: int) -> None:
            with lock:
                (status,) = launch_kernel(*geometry, stream, slots.fill(values), 0)
            if status:
                check(status, f"launching {launch.entry}")

        return launcher


class _Slots:
    """A launch's arguments as the driver takes them: a pointer to each, into one buffer."""

    def __init__(self, arguments: Sequence[BoundParameter]) -> None:
        sizes = [int(each.value) if each.type == "struct" else _SLOT_BYTES for each in arguments]
        starts = list(itertools.accumulate(sizes, initial=0))
        layout, end = "<", 0
        self._leaves: list[BoundParameter] = []
        for start, argument in zip(starts, arguments, strict=False):
            for offset, leaf in sorted(argument.fields.items()) if argument.type == "struct" else [(0, argument)]:
                layout += f"{start + offset - end}x{_FORMATS[leaf.type]}"
                end = struct.calcsize(layout)
                self._leaves.append(leaf)
        self._pack = struct.Struct(layout).pack_into
        self._keys = [leaf.value for leaf in self._leaves]  # A number is no key, and so stands for itself.
        self._buffer = ctypes.create_string_buffer(starts[-1])
        base = ctypes.addressof(self._buffer)
        self._pointers = (ctypes.c_void_p * len(arguments))(*(base + start for start in starts[:-1]))
        self._address = ctypes.addressof(self._pointers)

    def fill(self, values: Mapping[Any, Any]) -> int:
        try:
            self._pack(self._buffer, 0, *map(values.get, self._keys, self._keys))
        except (struct.error, OverflowError):  # `struct` has no bf16, and will not round to infinity.
            rounded = (_rounded(leaf.type, values.get(leaf.value, leaf.value)) for leaf in self._leaves)
            self._pack(self._buffer, 0, *rounded)
        return self._address


def _rounded(type: str, value: Any) -> Any:
    if type not in ("f16", "bf16", "f32"):
        return value
    with np.errstate(over="ignore"):
        rounded = DTYPES[type].type(value)
    return float(rounded) if type == "f32" else rounded.tobytes()
