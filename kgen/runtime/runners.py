"""Runs a kernel's launches on a GPU or in the emulator. Only the variants that a call needs are compiled."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import structs

from kgen import compiler
from kgen.case import Buffer
from kgen.early_start import overlapping_entries
from kgen.host import make_case
from kgen.listing.model import Listing
from kgen.runtime import COMPILING
from kgen.runtime.chooser import Choice, Chooser
from kgen.runtime.launcher import Launcher, Step
from kgen.spec.model import Kernel
from kgen.targets import Target, newest_target

if TYPE_CHECKING:
    from kgen.runtime.driver import Gpu


class Runner(ABC):
    """One kernel on one device. A call's values are the addresses of `arrays`, then its scalars."""

    def __init__(self, kernel: Kernel, arrays: Sequence[str], target: Target) -> None:
        signature = kernel.signature
        self._target, self._plan = target, compiler.plan(kernel, "tuned", target)
        self._names = [*arrays, *signature.scalars]
        self.chooser = Chooser(self._plan.manifest, signature.sizes, arrays, [*signature.scalars])

    @abstractmethod
    def prepare(self, known: Sequence[Any], nbytes: Sequence[int]) -> tuple[list[Step], list[int]]:
        """The steps of a call with these sizes and values, and the bytes of any workspaces that they take after."""

    def _compile(self, entries: Sequence[str]) -> str:
        return compiler.compile_entries([self._plan.entries[entry] for entry in entries], self._target)


class EmulatorRunner(Runner):
    def __init__(self, kernel: Kernel, arrays: Sequence[str], target: Target) -> None:
        super().__init__(kernel, arrays, target)
        self._listings: dict[tuple[str, ...], tuple[Listing, set[str]]] = {}

    def prepare(self, known: Sequence[Any], nbytes: Sequence[int]) -> tuple[list[Step], list[int]]:
        from kgen.emulator.device import Emulator
        from kgen.listing.read import parse_listing

        schedule = self.chooser.schedule(known)
        entries = tuple(dict.fromkeys(launch.entry for launch in schedule.launches))
        if not entries:
            return [], []
        with COMPILING:
            if entries not in self._listings:
                assembly = self._compile(entries)
                self._listings[entries] = parse_listing(assembly, self._target.name), overlapping_entries(assembly)
        listing, overlapping = self._listings[entries]
        launches = tuple(replace(launch, overlaps=launch.entry in overlapping) for launch in schedule.launches)
        schedule = replace(schedule, launches=launches)

        def emulate(values: Sequence[Any], stream: int) -> None:
            named = dict(zip(self._names, values, strict=True))
            memory = {
                name: np.asarray((ctypes.c_uint8 * size).from_address(named[name]))
                for name, size in zip(self._names, nbytes, strict=False)
            }
            buffers = {name: Buffer(content, skew=named[name] % 16) for name, content in memory.items()}
            # A user's own sizes may take any number of steps.
            results = make_case(schedule, buffers, named).run(listing, Emulator(step_limit=1 << 62))
            for output in self._plan.manifest.outputs:
                memory[output.name][:] = results[output.name]

        return [emulate], []


class GpuRunner(Runner):
    def __init__(self, kernel: Kernel, arrays: Sequence[str], gpu: "Gpu") -> None:
        super().__init__(kernel, arrays, newest_target(gpu.capability))
        self._gpu = gpu
        self._functions: dict[str, tuple[Any, bool]] = {}  # Each entry's handle, and whether its launches overlap.
        self._launchers: dict[tuple[object, ...], list[Launcher]] = {}  # By the choices, and the workspaces' names.

    def prepare(self, known: Sequence[Any], nbytes: Sequence[int]) -> tuple[list[Step], list[int]]:
        workspace, choices, numbers = self.chooser.choose(known)
        if (launchers := self._launchers.get(key := (*choices, *workspace))) is None:
            with COMPILING:
                launchers = self._launchers[key] = self._load(choices, [*self._names, *workspace])
        return [*map(Launcher.bind, launchers, numbers)], [*workspace.values()]

    def _load(self, choices: list[Choice], names: list[str]) -> list[Launcher]:
        launches = [choice.launch for choice in choices]
        if entries := [*dict.fromkeys(launch.entry for launch in launches if launch.entry not in self._functions)]:
            ptx = self._compile(entries)
            overlapping = overlapping_entries(ptx)  # A plan cannot say, since only their code shows it.
            self._functions |= {entry: (self._gpu.function(ptx, entry), entry in overlapping) for entry in entries}
        launchers = []
        for launch in launches:
            function, overlaps = self._functions[launch.entry]
            launchers.append(Launcher(self._gpu, function, structs.replace(launch, overlaps=overlaps), names))
        return launchers
