"""Runs a kernel on arrays that have been checked. What depends only on their shapes is worked out once."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, TypeVar

from kgen import manifest
from kgen.dtypes import DTYPES
from kgen.errors import ArgumentError, KgenError
from kgen.formula import names_in
from kgen.plan.model import Plan
from kgen.runtime import overlap
from kgen.runtime.binding import Binding
from kgen.runtime.libraries import CPU, Library
from kgen.runtime.parameters import Sizes
from kgen.runtime.runners import Launcher, Runner

MAX_REMEMBERED = 4096  # Shapes for which a kernel keeps its checks and launches.
COMPILING = threading.RLock()  # Python 3.11's `ast` can fail when two threads use it at once.
Remembered = TypeVar("Remembered")
_ALIGNMENT = 16  # The most that a variant asks of an address.


@dataclass(frozen=True)
class _Prepared:
    launchers: list[Launcher]
    allocate_workspace: Callable[[], Any] | None  # One allocation holds them all.
    workspace_offsets: list[int]


class Call:
    """Arrays and scalars are known here by their positions, which is faster than by name."""

    def __init__(
        self, library: Library, binding: Binding, given: dict[str, Any], sizes: Sizes, runner: Runner, plan: Plan
    ) -> None:
        self.sizes, self.recognises = sizes, library.recogniser(list(given.values()))
        self._library, self._binding, self._runner, self._plan = library, binding, runner, plan
        signature = binding.kernel.signature
        self._names = names = list(given | binding.shapes)
        self._allocators = {name: library.allocator(*binding.shapes[name], binding.device) for name in names}
        self._new_results = [self._allocators[name] for name in names if name not in given]
        self._outputs = itemgetter(*map(names.index, signature.outputs))
        self._written = [names.index(name) for name in signature.outputs if name in given]
        self._is_strided = not all(map(library.is_contiguous, given.values()))
        self._nbytes = nbytes = {
            name: math.prod(binding.shapes[name][0]) * DTYPES[array.dtype].itemsize
            for name, array in signature.arrays.items()
        }
        # Two contiguous arrays overlap when the distance between them is within these bounds.
        self._hazards = [
            (written, other, -nbytes[name], nbytes[names[written]])
            for written in self._written
            for other, name in enumerate(given)
            if other != written
        ]
        read = {name for formula in _formulas(plan.manifest) for name in names_in(formula)}
        self._steering = {name: place for place, name in enumerate(signature.scalars) if name in read}
        self._prepared: dict[tuple[int, ...], _Prepared] = {}  # By the addresses' skews and the steering scalars.

    def run(self, arrays: list[Any], scalars: list[Any]) -> Any:
        for allocate in self._new_results:
            arrays.append(allocate())
        addresses = [*map(self._library.address, arrays)]
        needs_copies = self._is_strided
        for written, other, least, greatest in self._hazards:
            if least < addresses[other] - addresses[written] < greatest:
                needs_copies = True
        if needs_copies:
            self._launch_on_copies(dict(zip(self._names, arrays, strict=True)), scalars)
        else:
            self._launch(addresses, scalars)
        if self._written:
            self._library.mark_written([arrays[place] for place in self._written])
        return self._outputs(arrays)

    def _launch(self, addresses: list[int], scalars: list[Any]) -> None:
        aligned = math.gcd(_ALIGNMENT, *addresses) == _ALIGNMENT
        key = () if aligned else tuple([address % _ALIGNMENT for address in addresses])
        if self._steering:
            key += tuple([scalars[place] for place in self._steering.values()])
        prepared = self._prepared.get(key) or remember(self._prepared, key, self._prepare(addresses, scalars))

        library, device, values = self._library, self._binding.device, addresses + scalars
        if prepared.allocate_workspace:
            workspace = prepared.allocate_workspace()
            values += [library.address(workspace) + offset for offset in prepared.workspace_offsets]
        stream = 0 if device == CPU else library.stream(device)
        for launcher in prepared.launchers:
            launcher(values, stream)
        if prepared.allocate_workspace:
            library.release(workspace, device)

    def _launch_on_copies(self, arrays: dict[str, Any], scalars: list[Any]) -> None:
        library, signature = self._library, self._binding.kernel.signature
        written = [self._names[place] for place in self._written]
        copies = {name: self._allocators[name]() for name in overlap.needing_copies(library, arrays, written)}
        for name in copies.keys() & signature.inputs:
            library.assign(copies[name], arrays[name])
        self._launch([*map(library.address, (arrays | copies).values())], scalars)
        for name, copy in copies.items():
            if name in written:
                library.assign(arrays[name], copy)
            library.release(copy, self._binding.device)

    def _prepare(self, addresses: list[int], scalars: list[Any]) -> _Prepared:
        """Choose the variants, compile any that are new, and lay out the workspaces."""
        binding, library = self._binding, self._library
        known = binding.sizes | dict(zip(self._names, addresses, strict=True))
        known |= {name: scalars[place] for name, place in self._steering.items()}
        with COMPILING:
            try:
                manifest.check_requirements(self._plan.manifest, known)
                schedule = manifest.schedule(self._plan.manifest, known)
            except KgenError as error:
                raise ArgumentError(error.problem) from None
            workspaces = {} if self._runner.allocates_workspace else schedule.workspace
            names = [*self._names, *binding.kernel.signature.scalars, *workspaces]
            launchers = self._runner.prepare(self._plan, schedule, names, self._nbytes)
        unit = manifest.WORKSPACE_ALIGNMENT
        *offsets, total = itertools.accumulate((size // unit * unit + unit for size in workspaces.values()), initial=0)
        allocate = library.allocator((total,), library.dtype("u8"), binding.device) if total else None
        return _Prepared(launchers, allocate, offsets)


def _formulas(kernel: manifest.Kernel) -> Iterator[str]:
    """Those that decide whether and how a call is launched."""
    yield from (requirement.test for requirement in kernel.requires)
    yield from kernel.workspace.values()
    for variant in (variant for stage in kernel.stages for variant in stage.variants):
        yield from (*variant.requires, *variant.prefers, *variant.define.values(), *variant.workspace.values())
        for launch in variant.launches:
            yield from (*launch.grid, *launch.block, launch.shared_bytes)
            for tensor in (parameter.map for parameter in launch.parameters if parameter.map):
                yield from (*tensor.sizes, *tensor.strides)


def remember(memory: dict[Any, Remembered], key: Any, value: Remembered) -> Remembered:
    if len(memory) >= MAX_REMEMBERED:
        memory.clear()
    memory[key] = value
    return value
