"""What `kgen.load` returns: a function for each kernel."""

import warnings
from collections.abc import Callable, Mapping
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

from kgen import compiler
from kgen.errors import ArgumentError, suggest
from kgen.kinds import OWN_CALLS, module_of
from kgen.plan.model import Plan
from kgen.plan.tuned import unused_winners
from kgen.runtime.binding import bind
from kgen.runtime.call import COMPILING, Call, remember
from kgen.runtime.libraries import CPU, NUMPY, Library, library_of
from kgen.runtime.parameters import Parameters, Sizes
from kgen.runtime.runners import EmulatorRunner, GpuRunner, Runner
from kgen.runtime.tracing import Traceable, dynamo_is_tracing
from kgen.spec.model import Kernel
from kgen.spec.read import read_spec
from kgen.targets import find_target

Likeness = tuple[Any, ...] | None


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
            for note in unused_winners(spec):
                warnings.warn(note, stacklevel=3)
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


class Operation(Traceable):
    """Checks a call's arrays the first time that it sees their like, and remembers the `Call` that comes of it."""

    def __init__(self, name: str, kernels: list[Kernel], runner: Callable[[int], Runner], emulates: bool) -> None:
        super().__init__(name)
        self._kernels, self._runner, self._emulates = kernels, runner, emulates
        self._signature = kernels[0].signature
        self.parameters = Parameters(name, self._signature)
        self._plans: dict[tuple[str, str], Plan] = {}
        self._calls: dict[Likeness, Call] = {}
        self._latest: Call | None = None  # Most calls are like the one before.

    def __repr__(self) -> str:
        return str(self.parameters)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Takes inputs in the spec's order or by name. Returns the one output, or a tuple of them."""
        if dynamo_is_tracing():
            return self.traced(arguments, keywords)
        try:
            arrays, scalars, sizes = self.parameters.sort(arguments, keywords)
            call = self._latest
            if not (call and call.sizes == sizes and call.recognises(arrays)):
                key = _likeness(arrays, sizes)
                if not (call := self._calls.get(key)):
                    return self._check_and_run(key, arrays, scalars, sizes)
                self._latest = call
            return call.run(arrays, scalars)
        except ArgumentError as error:
            raise ArgumentError(f"{self.__name__}: {error.problem}", remedy=error.remedy) from None

    def _check_and_run(self, key: Likeness, arrays: list[Any], scalars: list[Any], sizes: Sizes) -> Any:
        named = dict(zip(self.parameters.arrays, arrays, strict=False))
        library = self._library(named)
        binding = bind(self._kernels, library, named, dict(sizes))
        if library.is_tracing():
            from kgen.runtime import torch_op

            return torch_op.record(self, binding, named, scalars)
        with COMPILING:
            runner = self._runner(binding.device)
            call = Call(library, binding, named, sizes, runner, self._plan(binding.kernel, runner))
        if key is not None:
            self._latest = remember(self._calls, key, call)
        return call.run(arrays, scalars)

    def _library(self, arrays: Mapping[str, Any]) -> Library:
        """The one that all the arrays belong to, once each is known to be usable."""
        library = None
        for name, array in arrays.items():
            library = library or library_of(type(array))
            if library is None or not isinstance(array, library.array_type):
                kind = f"a {library.name} array like the others" if library else "a PyTorch, CuPy or NumPy array"
                found = f"{type(array).__module__}.{type(array).__name__}".removeprefix("builtins.")
                raise ArgumentError(f"`{name}` is a {found}; expected {kind}, of {self._signature.arrays[name]}")
            if refusal := library.refusal(array, name in self._signature.outputs):
                raise ArgumentError(f"`{name}` {refusal}")
            if library.device(array) == CPU and not self._emulates:
                remedy = "move it to a GPU; or, to emulate, load the spec with `target=`"
                raise ArgumentError(
                    f"`{name}` is on the device {arrays[name].device}; expected a CUDA device", remedy=remedy
                )
        if library is None and not self._emulates:
            raise ArgumentError("no argument says which device to use", remedy="pass `out=`")
        return library or NUMPY

    def _plan(self, kernel: Kernel, runner: Runner) -> Plan:
        if (key := (kernel.name, runner.target.name)) not in self._plans:
            self._plans[key] = compiler.plan(kernel, "tuned", runner.target)
        return self._plans[key]


def _likeness(arrays: list[Any], sizes: Sizes) -> Likeness:
    """Equal for calls that pass the same checks and need the same launches. `None` where that is not known."""
    if not arrays:
        return sizes
    library = library_of(type(arrays[0]))
    try:
        facts = library.describe(arrays) if library else None
    except (AttributeError, RuntimeError, TypeError):  # One is no dense array of this library. The checks say which.
        return None
    return facts and (facts, sizes)
