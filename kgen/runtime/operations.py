"""What `kgen.load` returns: a function for each kernel."""

import warnings
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from kgen.dtypes import NUMPY_NAMES
from kgen.errors import ArgumentError, suggest
from kgen.kinds import OWN_CALLS, module_of
from kgen.plan.tuned import unused_winners
from kgen.runtime import COMPILING
from kgen.runtime.binding import Binding
from kgen.runtime.call import Call
from kgen.runtime.libraries import CPU, NUMPY, Library, library_of
from kgen.runtime.parameters import Arguments, Parameters
from kgen.runtime.runners import EmulatorRunner, GpuRunner, Runner
from kgen.runtime.shortcut import Shortcut, shortcut_to
from kgen.runtime.tracing import Traceable
from kgen.spec.model import Kernel
from kgen.spec.read import read_spec
from kgen.targets import Target, find_target

MAX_SHORTCUTS = 64


class Operations:
    """Each kernel is an attribute. With `types`, one function takes them all, and each has its own too."""

    def __init__(self, path: str | PathLike[str], target: str | None) -> None:
        emulated = find_target(target) if target else None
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
            vars(self)[name] = operation(name, kernels, emulated)

    def __getattr__(self, name: str) -> "Operation":
        raise AttributeError(f"the spec has no kernel `{name}`; {suggest(name, vars(self))}")

    def __repr__(self) -> str:
        return "\n".join(map(repr, vars(self).values()))


class Operation(Traceable):
    """Checks a call in full the first time that it sees its like, and then keeps a shortcut for such calls.

    `kernels` differ only in their types. Arrays on the CPU run the assembly of `emulated`.
    """

    def __init__(self, name: str, kernels: list[Kernel], emulated: Target | None) -> None:
        super().__init__(name)
        self._kernels, self._emulated = kernels, emulated
        self._signature = kernels[0].signature
        self.parameters = Parameters(name, self._signature)
        self._runners: dict[tuple[str, int], Runner] = {}
        self._shortcuts: list[Shortcut] = []
        self._latest: Shortcut = lambda arguments, keywords: None  # Most calls are like the one before.

    def __repr__(self) -> str:
        return str(self.parameters)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Takes inputs in the spec's order or by name. Returns the one output, or a tuple of them."""
        if self.dynamo_is_tracing():
            return self.traced(arguments, keywords)
        try:
            if (results := self._latest(arguments, keywords)) is not None:
                return results
            for shortcut in self._shortcuts:
                if shortcut is not self._latest and (results := shortcut(arguments, keywords)) is not None:
                    self._latest = shortcut
                    return results
            return self._check_and_run(self.parameters.sort(arguments, keywords))
        except ArgumentError as error:
            raise ArgumentError(f"{self.__name__}: {error.problem}", remedy=error.remedy) from None

    def _check_and_run(self, given: Arguments) -> Any:
        arrays, sizes = [*given.arrays.values()], (*given.sizes.values(),)
        library = self._library(given.arrays)
        kernel, device = self._by_types(library, given.arrays), _device(library, given.arrays)
        shapes = {name: tuple(array.shape) for name, array in given.arrays.items()}
        with COMPILING:
            binding = Binding(kernel, shapes, [*given.sizes])
        bound = binding([*shapes.values()], sizes)
        if library.is_tracing():
            from kgen.runtime import torch_op

            return torch_op.record(self, kernel.signature, given, *bound[:2])
        with COMPILING:
            names, runner = self.parameters.arrays, self._runner(kernel, device)
            call = Call(kernel.signature, names, len(arrays), binding, library, device, runner)
            if shortcut := shortcut_to(call, self.parameters, given.form, given.arrays):
                self._shortcuts = [shortcut, *self._shortcuts[: MAX_SHORTCUTS - 1]]
        return call.run(arrays, given.scalars, sizes)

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
            if library.device(array) == CPU and not self._emulated:
                remedy = "move it to a GPU; or, to emulate, load the spec with `target=`"
                raise ArgumentError(f"`{name}` is on the device {array.device}; expected a CUDA device", remedy=remedy)
        if library is None and not self._emulated:
            raise ArgumentError("no argument says which device to use", remedy="pass `out=`")
        return library or NUMPY

    def _by_types(self, library: Library, arrays: Mapping[str, Any]) -> Kernel:
        kernels = self._kernels
        for name, array in arrays.items():
            wanted = [kernel.signature.arrays[name].dtype for kernel in kernels]
            kernels = [each for each, dtype in zip(kernels, wanted, strict=True) if library.has_type(array, dtype)]
            if not kernels:
                expected = " or ".join(f"{dtype} ({NUMPY_NAMES[dtype]})" for dtype in dict.fromkeys(wanted))
                raise ArgumentError(f"`{name}` has dtype {array.dtype}; expected {expected}")
        if len(kernels) > 1:
            names = ", ".join(kernel.name for kernel in kernels)
            raise ArgumentError("the arguments leave a type open", remedy=f"pass `out=`, or call one of {names}")
        return kernels[0]

    def _runner(self, kernel: Kernel, device: int) -> Runner:
        if (key := (kernel.name, device)) not in self._runners:
            if device == CPU:
                assert self._emulated
                self._runners[key] = EmulatorRunner(kernel, self.parameters.arrays, self._emulated)
            else:
                from kgen.runtime.driver import gpu

                self._runners[key] = GpuRunner(kernel, self.parameters.arrays, gpu(device))
        return self._runners[key]


def _device(library: Library, arrays: Mapping[str, Any]) -> int:
    first, device = next(((name, library.device(array)) for name, array in arrays.items()), ("", CPU))
    for name, array in arrays.items():
        if library.device(array) != device:
            problem = f"`{name}` is on {array.device}, but `{first}` is on {arrays[first].device}; expected one device"
            raise ArgumentError(problem)
    return device
