"""What `kgen.load` returns: a function for each kernel."""

import itertools
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from kgen import compiler, manifest
from kgen.errors import ArgumentError, KgenError, suggest
from kgen.formula import names_in
from kgen.kinds import OWN_CALLS, module_of
from kgen.plan.model import Plan
from kgen.runtime import overlap
from kgen.runtime.binding import Binding, bind, scalar_value
from kgen.runtime.libraries import CPU, NUMPY, Library, library_of
from kgen.runtime.runners import EmulatorRunner, GpuRunner, Run, Runner
from kgen.spec.model import Kernel
from kgen.spec.read import read_spec
from kgen.targets import find_target

MAX_REMEMBERED = 4096  # Shapes for which a kernel keeps its checks and launches.
COMPILING = threading.RLock()  # Python 3.11's `ast` can fail when two threads use it at once.
Remembered = TypeVar("Remembered")
_ALIGNMENT_MASK = 15
_WORKSPACE_TYPE, _WORKSPACE_ITEMSIZE = "i32", 4


class Operations:
    """Each kernel is an attribute. With `types`, one function takes them all, and each has its own too."""

    def __init__(self, path: str | PathLike[str], target: str | None) -> None:
        emulated = find_target(target) if target else None

        @cache
        def runner(device: int) -> Runner:
            if device != CPU:
                return GpuRunner(device)
            assert emulated
            return EmulatorRunner(emulated)

        families: dict[str, list[Kernel]] = {}
        with COMPILING:
            spec = read_spec(Path(path))
        for kernel in spec.scheduled("tuned"):
            for name in dict.fromkeys((kernel.family, kernel.name)):
                families.setdefault(name, []).append(kernel)
        for name, kernels in families.items():
            kind = kernels[0].kind
            operation = module_of(kind, "runtime").Operation if kind in OWN_CALLS else Operation
            vars(self)[name] = operation(name, kernels, runner, bool(emulated))

    def __getattr__(self, name: str) -> "Operation":
        raise AttributeError(f"the spec has no kernel `{name}`; {suggest(name, vars(self))}")

    def __repr__(self) -> str:
        return "\n".join(map(repr, vars(self).values()))


@dataclass(frozen=True)
class _Shaped:
    """What calls with the same shapes, types and device have in common."""

    binding: Binding
    runner: Runner
    plan: Plan
    steering: tuple[str, ...]  # The i32 inputs that its formulas read.
    prepared: dict[tuple[int, ...], tuple[Run, dict[str, int], int]]  # By alignments and steering values.


class Operation:
    def __init__(self, name: str, kernels: list[Kernel], runner: Callable[[int], Runner], emulates: bool) -> None:
        self.__name__ = name
        self._kernels, self._runner, self._emulates = kernels, runner, emulates
        self._signature = signature = kernels[0].signature
        self._inputs, self._scalars = tuple(signature.inputs), signature.scalars
        self._input_arrays = tuple(name for name in signature.inputs if name in signature.arrays)
        self._outputs = tuple(signature.outputs)
        self._in_place = [name for name in signature.outputs if name in signature.inputs]
        self._results = [name for name in signature.outputs if name not in signature.inputs]
        self._defaults = {name: scalar.default for name, scalar in self._scalars.items() if scalar.default is not None}
        self._plans: dict[tuple[str, str], Plan] = {}
        self._shaped: dict[tuple[Any, ...], _Shaped] = {}

    def __repr__(self) -> str:
        inputs = [f"{name}={self._defaults[name]}" if name in self._defaults else name for name in self._inputs]
        return f"{self.__name__}({', '.join(inputs)}) -> {', '.join(self._outputs)}"

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Takes inputs in the spec's order or by name. Returns the one output, or a tuple of them."""
        try:
            return self._call(arguments, keywords)
        except ArgumentError as error:
            raise ArgumentError(f"{self.__name__}: {error.problem}", remedy=error.remedy) from None

    def _call(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        arrays, values, sizes = self._sort(arguments, keywords)
        library = self._library(arrays)
        key = (
            library,
            *sizes.items(),
            *[(array.shape, array.dtype, library.device(array)) for array in arrays.values()],
        )
        if (shaped := self._shaped.get(key)) is None:
            with COMPILING:
                shaped = self._shape(key, library, arrays, sizes)
        device, shapes = shaped.binding.device, shaped.binding.shapes

        written = list(arrays)[len(self._input_arrays) :] + self._in_place
        copied = self._needing_copies(library, arrays, written)
        for name in self._results:
            if name not in arrays:
                arrays[name] = library.empty(*shapes[name], device)
        working = arrays | {name: library.empty(*shapes[name], device) for name in copied} if copied else arrays
        for name, array in working.items():
            values[name] = library.address(array)
        steered = (
            *[values[name] & _ALIGNMENT_MASK for name in working],
            *[values[name] for name in shaped.steering],
        )
        if (prepared := shaped.prepared.get(steered)) is None:
            with COMPILING:
                prepared = self._prepare(shaped, steered, values)
        run, offsets, workspace_bytes = prepared

        scratch = [working[name] for name in copied]
        for name in copied:
            if name in self._inputs:
                library.assign(working[name], arrays[name])
        if workspace_bytes:
            scratch.append(
                library.empty((workspace_bytes // _WORKSPACE_ITEMSIZE,), library.dtype(_WORKSPACE_TYPE), device)
            )
            start = library.address(scratch[-1])
            values |= {name: start + offset for name, offset in offsets.items()}
        run(working, values, library.stream(device))
        for name in copied:
            if name in written:
                library.assign(arrays[name], working[name])
        if written or scratch:
            library.finish([arrays[name] for name in written], scratch, device)
        return arrays[self._outputs[0]] if len(self._outputs) == 1 else tuple(arrays[name] for name in self._outputs)

    def _sort(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        """A call's arrays, scalars and sizes, by name."""
        if len(arguments) > len(self._inputs):
            raise ArgumentError(f"{len(arguments)} arguments were given; expected {self!r}")
        given = dict(zip(self._inputs, arguments, strict=False))
        sizes, out = {}, None
        for name, value in keywords.items():
            if name in given:
                raise ArgumentError(f"`{name}` was given twice")
            if name in self._inputs:
                given[name] = value
            elif name in self._signature.sizes:
                sizes[name] = value
            elif name == "out":
                out = value
            else:
                raise ArgumentError(f"there is no input `{name}`", remedy=suggest(name, self._inputs))
        if len(given) < len(self._inputs):
            given = self._defaults | given
            if missing := [name for name in self._inputs if name not in given]:
                raise ArgumentError(f"`{missing[0]}` is missing; expected {self!r}")
        arrays = {name: given[name] for name in self._input_arrays}
        if out is not None:
            destinations = out if isinstance(out, tuple | list) else (out,)
            if len(destinations) != len(self._results):
                raise ArgumentError(f"`out` has {len(destinations)} arrays; expected one for each of {self._results}")
            arrays.update(zip(self._results, destinations, strict=True))
        return (
            arrays,
            {name: scalar_value(scalar, given[name]) for name, scalar in self._scalars.items()},
            sizes,
        )

    def _library(self, arrays: Mapping[str, Any]) -> Library:
        library = None
        for name, array in arrays.items():
            library = library or library_of(type(array))
            if library is None or not isinstance(array, library.array_type):
                kind = f"a {library.name} array like the others" if library else "a PyTorch, CuPy or NumPy array"
                found = f"{type(array).__module__}.{type(array).__name__}".removeprefix("builtins.")
                raise ArgumentError(f"`{name}` is a {found}; expected {kind}, of {self._signature.arrays[name]}")
            if refusal := library.refusal(array, name in self._outputs):
                raise ArgumentError(f"`{name}` {refusal}")
        library = library or (NUMPY if self._emulates else None)
        if library is None:
            raise ArgumentError("no argument says which device to use", remedy="pass `out=`")
        return library

    def _shape(
        self, key: tuple[Any, ...], library: Library, arrays: Mapping[str, Any], sizes: Mapping[str, Any]
    ) -> _Shaped:
        if not (library is NUMPY and self._emulates):
            for name, array in arrays.items():
                if library.device(array) == CPU:
                    remedy = "move it to a GPU; or, to emulate, pass NumPy arrays and load the spec with `target=`"
                    raise ArgumentError(
                        f"`{name}` is on the device {array.device}; expected a CUDA device", remedy=remedy
                    )
        binding = bind(self._kernels, library, arrays, sizes)
        runner, kernel = self._runner(binding.device), binding.kernel
        if (planned := (kernel.name, runner.target.name)) not in self._plans:
            self._plans[planned] = compiler.plan(kernel, "tuned", runner.target)
        plan = self._plans[planned]
        words = {name for test in _tests(plan.manifest) for name in names_in(test)}
        steering = tuple(name for name in self._scalars if name in words)
        return _remember(self._shaped, key, _Shaped(binding, runner, plan, steering, {}))

    def _needing_copies(self, library: Library, arrays: Mapping[str, Any], written: list[str]) -> list[str]:
        """Strided arrays, and inputs that the kernel would overwrite through another name."""
        copied = [name for name, array in arrays.items() if not library.is_contiguous(array)]
        for name in written:
            if name in copied and overlap.repeats_elements(library, arrays[name]):
                raise ArgumentError(
                    f"`{name}` is written, but some of its elements share memory; expected a plain array"
                )
            for other, array in arrays.items():
                if other != name and overlap.share_memory(library, arrays[name], array):
                    if other in written:
                        raise ArgumentError(
                            f"`{name}` and `{other}` are both written, but share memory; expected two arrays"
                        )
                    if other not in copied:
                        copied.append(other)
        return copied

    @staticmethod
    def _prepare(
        shaped: _Shaped, steered: tuple[int, ...], values: Mapping[str, Any]
    ) -> tuple[Run, dict[str, int], int]:
        """The launches, with the offset of each workspace in one allocation, and its size."""
        names = (*shaped.binding.shapes, *shaped.steering)
        known = shaped.binding.sizes | {name: values[name] for name in names}
        try:
            manifest.check_requirements(shaped.plan.manifest, known)
            schedule = manifest.schedule(shaped.plan.manifest, known)
        except KgenError as error:
            raise ArgumentError(error.problem) from None
        unit = manifest.WORKSPACE_ALIGNMENT
        sizes = (
            []
            if shaped.runner.allocates_workspace
            else [size // unit * unit + unit for size in schedule.workspace.values()]
        )
        offsets = dict(zip(schedule.workspace, itertools.accumulate(sizes, initial=0), strict=False))
        return _remember(shaped.prepared, steered, (shaped.runner.prepare(shaped.plan, schedule), offsets, sum(sizes)))


def _tests(kernel: manifest.Kernel) -> Iterator[str]:
    yield from (requirement.test for requirement in kernel.requires)
    yield from (test for stage in kernel.stages for variant in stage.variants for test in variant.requires)


def _remember(memory: dict[Any, Remembered], key: Any, value: Remembered) -> Remembered:
    if len(memory) >= MAX_REMEMBERED:
        memory.clear()
    memory[key] = value
    return value
