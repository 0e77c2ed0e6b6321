"""Runs a kernel's launches on a GPU or in the emulator. Only the variants that a call needs are compiled."""

import ctypes
import itertools
import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, Protocol

import numpy as np

from kgen import compiler
from kgen.case import Buffer
from kgen.dtypes import DTYPES
from kgen.early_start import overlapping_entries
from kgen.host import make_case
from kgen.listing.model import Listing
from kgen.manifest import WORKSPACE_ALIGNMENT, BoundLaunch, BoundParameter, Schedule
from kgen.plan.model import Plan
from kgen.targets import Target, newest_target
from kgen.tiling import Tiling

# Takes the addresses and scalars that launches name, and a stream.
Launcher = Callable[[list[Any], int], None]

_SLOT_BYTES = 8
_FORMATS = {"pointer": "Q", "i64": "q", "i32": "i", "u32": "I", "f64": "d", "f32": "f", "f16": "2s", "bf16": "2s"}


class Runner(Protocol):
    target: Target
    allocates_workspace: bool

    def prepare(self, plan: Plan, schedule: Schedule, names: list[str], nbytes: Mapping[str, int]) -> list[Launcher]:
        """`names` are those of the values that the launchers will be given, and `nbytes` has each array's size."""


class EmulatorRunner:
    allocates_workspace = True

    def __init__(self, target: Target) -> None:
        self.target = target
        self._listings: dict[tuple[str, ...], Listing] = {}

    def prepare(self, plan: Plan, schedule: Schedule, names: list[str], nbytes: Mapping[str, int]) -> list[Launcher]:
        from kgen.emulator.device import Emulator
        from kgen.listing.read import parse_listing

        entries = tuple(dict.fromkeys(launch.entry for launch in schedule.launches))
        if not entries:
            return []
        if entries not in self._listings:
            assembly = compiler.compile_entries([plan.entries[entry] for entry in entries], self.target)
            self._listings[entries] = parse_listing(assembly, self.target.name)
        schedule = _with_overlaps(schedule, overlapping_entries(self._listings[entries].tidy))

        def emulate(values: list[Any], stream: int) -> None:
            named = dict(zip(names, values, strict=True))
            memory = {
                name: np.asarray((ctypes.c_uint8 * size).from_address(named[name])) for name, size in nbytes.items()
            }
            buffers = {name: Buffer(content, skew=named[name] % 16) for name, content in memory.items()}
            # A user's own sizes may take any number of steps.
            results = make_case(schedule, buffers, named).run(self._listings[entries], Emulator(step_limit=1 << 62))
            for output in plan.manifest.outputs:
                memory[output.name][:] = results[output.name]

        return [emulate]


class GpuRunner:
    allocates_workspace = False

    def __init__(self, ordinal: int) -> None:
        from kgen.runtime import driver

        self._driver = driver
        self._gpu = driver.gpu(ordinal)
        self.target = newest_target(self._gpu.capability)
        self._functions: dict[str, Any] = {}
        self._overlapping: set[str] = set()

    def prepare(self, plan: Plan, schedule: Schedule, names: list[str], nbytes: Mapping[str, int]) -> list[Launcher]:
        entries = dict.fromkeys(launch.entry for launch in schedule.launches if launch.entry not in self._functions)
        if entries:
            ptx = compiler.compile_entries([plan.entries[entry] for entry in entries], self.target)
            self._functions |= {entry: self._gpu.function(ptx, entry) for entry in entries}
            self._overlapping |= overlapping_entries(ptx)
        launches = _with_overlaps(schedule, self._overlapping).launches
        return [self.launcher(self._functions[launch.entry], launch, names) for launch in launches]

    def launcher(self, function: Any, launch: BoundLaunch, names: list[str]) -> Launcher:
        """Everything that does not change from call to call is done here, once."""
        driver, gpu = self._driver, self._gpu
        gpu.allow_shared(function, launch.shared_bytes)
        config = driver.LaunchConfig.of(launch)
        slots = _Slots(launch.arguments, names)
        maps = [
            self._map_filler(slots, position, argument.tiling, names.index(str(argument.value)))
            for position, argument in enumerate(launch.arguments)
            if argument.tiling
        ]
        handle = ctypes.c_void_p.from_param(int(function))
        start = partial(driver.launch_kernel(), ctypes.byref(config), handle, ctypes.byref(slots.pointers), None)
        lock = threading.Lock()  # The driver reads the slots while other threads run.

        def launcher(values: list[Any], stream: int) -> None:
            with lock:
                slots.fill(values)
                for fill in maps:
                    fill(values)
                config.stream = stream
                if start():  # Refused, as when this thread is in another GPU's context. Asking first would be slower.
                    with gpu.current():
                        driver.check(driver.cuda.CUresult(start()), f"launching {launch.entry}")

        return launcher

    def _map_filler(self, slots: "_Slots", position: int, tiling: Tiling, place: int) -> Callable[[list[Any]], None]:
        """The map is encoded once. A call changes only its address, and only if that is new."""
        driver, gpu, address = self._driver, self._gpu, ctypes.c_void_p(WORKSPACE_ALIGNMENT)
        encoded = gpu.tensor_map(WORKSPACE_ALIGNMENT, tiling)
        slots.pointers[position] = ctypes.addressof(encoded)
        move = partial(driver.raw("cuTensorMapReplaceAddress"), encoded, address)

        def fill(values: list[Any]) -> None:
            if address.value != values[place]:
                address.value = values[place]
                if move():
                    with gpu.current():
                        status = move()
                    if status:
                        address.value = None
                        driver.check(driver.cuda.CUresult(status), "moving a tensor map")

        return fill


def _with_overlaps(schedule: Schedule, entries: set[str]) -> Schedule:
    """A plan cannot say which launches overlap, since only their code shows it."""
    launches = tuple(replace(launch, overlaps=launch.entry in entries) for launch in schedule.launches)
    return replace(schedule, launches=launches)


class _Slots:
    """A launch's arguments as the driver takes them: a pointer to each, into one buffer."""

    def __init__(self, arguments: Sequence[BoundParameter], names: list[str]) -> None:
        sizes = [int(each.value) if each.type == "struct" else _SLOT_BYTES for each in arguments]
        starts = list(itertools.accumulate(sizes, initial=0))
        layout, end = "<", 0
        leaves: list[BoundParameter] = []
        for start, argument in zip(starts, arguments, strict=False):
            is_compound = argument.type in ("struct", "tensor_map")
            for offset, leaf in sorted(argument.fields.items()) if is_compound else [(0, argument)]:
                layout += f"{start + offset - end}x{_FORMATS[leaf.type]}"
                end = struct.calcsize(layout)
                leaves.append(leaf)
        buffer = ctypes.create_string_buffer(starts[-1])
        self.pointers = (ctypes.c_void_p * len(arguments))(*(ctypes.addressof(buffer) + start for start in starts[:-1]))
        self._pack = partial(struct.Struct(layout).pack_into, buffer, 0)
        self._types = [leaf.type for leaf in leaves]
        self._constants = [leaf.value for leaf in leaves if not isinstance(leaf.value, str)]
        known = [*names, *self._constants]
        places = [known.index(leaf.value) for leaf in leaves]
        # Given one index, `itemgetter` would return no sequence.
        self._pick = itemgetter(*places) if len(places) > 1 else lambda values: [values[place] for place in places]

    def fill(self, values: list[Any]) -> None:
        leaves = self._pick(values + self._constants)
        try:
            self._pack(*leaves)
        except (struct.error, OverflowError):  # `struct` has no bf16, and will not round to infinity.
            self._pack(*map(_rounded, self._types, leaves))


def _rounded(type: str, value: Any) -> Any:
    if type not in ("f16", "bf16", "f32"):
        return value
    with np.errstate(over="ignore"):
        rounded = DTYPES[type].type(value)
    return float(rounded) if type == "f32" else rounded.tobytes()
