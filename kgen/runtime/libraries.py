"""What kgen needs of each array library. None is imported until the caller has handed over one of its arrays."""

import importlib
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, Protocol

import numpy as np

from kgen.dtypes import DTYPES, NUMPY_NAMES

CPU = -1
Allocator = Callable[[tuple[int, ...]], Callable[[], Any]]  # Given a shape, it returns what makes such arrays.


class Library(Protocol):
    name: str
    array_type: Any

    def recogniser(self, arrays: Sequence[Any], exactly: bool) -> Callable[..., bool]:
        """A fast test that other arrays have these types, ranks and devices; or `exactly` these shapes and strides too.

        It covers all that `refusal` reads of an array. It may say no if two of them are the same object.
        """

    def watcher(self, arrays: Sequence[Any]) -> Callable[[], Any]:
        """A fast test for whatever else could have such arrays refused, or need a call to be recorded."""

    def is_tracing(self) -> bool:
        """Whether operations are being recorded, perhaps on arrays that have no data."""

    def has_type(self, array: Any, dtype: str) -> bool: ...

    def device(self, array: Any) -> int:
        """A CUDA device's number, or `CPU`."""

    def address(self, array: Any) -> int: ...

    def is_packed(self, array: Any) -> bool:
        """Whether its strides are row-major, with no gaps."""

    def is_contiguous(self, array: Any) -> bool:
        """Whether its memory holds its values, in that order."""

    def byte_strides(self, array: Any) -> tuple[int, ...]: ...

    def refusal(self, array: Any, written: bool) -> str:
        """Why a kernel may not use this array, if it may not."""

    def allocator(self, dtype: str, device: int) -> Allocator: ...

    def assign(self, destination: Any, source: Any) -> None: ...

    def streams(self, device: int) -> Callable[[], int]:
        """What gives the caller's current stream."""

    def mark_written(self, arrays: Sequence[Any]) -> None: ...

    def release(self, scratch: Any, device: int) -> None:
        """The launches that use `scratch` are queued, and it is about to be dropped."""


class Torch:
    name = "PyTorch"

    def __init__(self) -> None:
        self._torch = torch = importlib.import_module("torch")
        self.array_type: Any = torch.Tensor
        self.address, self.is_packed = torch.Tensor.data_ptr, torch.Tensor.is_contiguous
        self.mark_written = torch._C._increment_version  # Autograd may have saved one of them.
        self.is_tracing = torch._C._len_torch_dispatch_stack  # PyTorch's tracers are dispatch modes, but for the next.
        self._jit_is_tracing, self._forward_ad = torch._C._is_tracing, torch.autograd.forward_ad
        self._guards = torch._C._dynamo.guards

    def recogniser(self, arrays: Sequence[Any], exactly: bool) -> Callable[..., bool]:
        # Dynamo's own test, in C++, of types, dispatch keys, devices, shapes, strides and `requires_grad`.
        sizes = [[*array.shape] if exactly else [None] * array.ndim for array in arrays]
        strides = [[*array.stride()] for array in arrays] if exactly else sizes
        guards = self._guards.TensorGuards(*arrays, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides)
        check: Callable[..., bool] = guards.check
        return check

    def watcher(self, arrays: Sequence[Any]) -> Callable[[], Any]:
        # These do not show on a tensor. `torch.jit`'s tracer does, in the dispatch keys.
        is_tracing, forward_ad = self.is_tracing, self._forward_ad
        needs_grad, is_grad_enabled = any(array.requires_grad for array in arrays), self._torch.is_grad_enabled
        return lambda: is_tracing() or forward_ad._current_level >= 0 or (needs_grad and is_grad_enabled())

    def has_type(self, array: Any, dtype: str) -> bool:
        return array.dtype is getattr(self._torch, NUMPY_NAMES[dtype])

    def device(self, array: Any) -> int:
        return int(array.get_device()) if array.is_cuda else CPU

    def is_contiguous(self, array: Any) -> bool:
        return bool(array.is_contiguous()) and not array.is_neg()  # A negated view's memory has the other sign.

    def byte_strides(self, array: Any) -> tuple[int, ...]:
        return tuple(map(array.itemsize.__mul__, array.stride()))

    def refusal(self, array: Any, written: bool) -> str:
        if array.requires_grad and self._torch.is_grad_enabled():
            return "needs a gradient, which a kernel does not record; call it under `torch.no_grad()`"
        if self._forward_ad.unpack_dual(array).tangent is not None:
            return "has a forward-mode gradient, which a kernel does not carry; pass its primal"
        if self._jit_is_tracing():
            return "is being traced by `torch.jit`, which would leave the kernel out; use `torch.compile`"
        if not (array.is_cuda or array.is_cpu):
            return f"is on the device {array.device}; expected a CUDA device"
        if array.layout is not self._torch.strided or array.is_nested:
            return "is not a dense tensor"
        if type(array).__torch_dispatch__ is not self.array_type.__torch_dispatch__ and not self.is_tracing():
            return f"is a {type(array).__name__}, whose data a kernel cannot reach; expected a plain tensor"
        return ""

    def allocator(self, dtype: str, device: int) -> Allocator:
        torch, element = self._torch, getattr(self._torch, NUMPY_NAMES[dtype])
        if device == CPU:
            return lambda shape: partial(torch.empty, shape, dtype=element, device="cpu")
        # Inductor's own way takes half the time, but knows only the current device.
        current_device, empty_here = torch._C._cuda_getDevice, self._guards._empty_strided_cuda

        def allocate(shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
            if current_device() == device:
                return empty_here(shape, strides, element)
            return torch.empty(shape, dtype=element, device=f"cuda:{device}")

        return lambda shape: partial(allocate, shape, _strides(shape))

    def streams(self, device: int) -> Callable[[], int]:
        return (lambda: 0) if device == CPU else partial(self._torch._C._cuda_getCurrentRawStream, device)

    def assign(self, destination: Any, source: Any) -> None:
        destination.copy_(source)

    def release(self, scratch: Any, device: int) -> None:
        pass


def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= extent or 1
    return tuple(strides[::-1])


class _LikeNumPy:
    _checked: str  # The attribute, besides the type, that decides whether an array can be used.

    def recogniser(self, arrays: Sequence[Any], exactly: bool) -> Callable[..., bool]:
        describe = attrgetter("dtype", self._checked, *(("shape", "strides") if exactly else ("ndim",)))
        types, facts = [*map(type, arrays)], [*map(describe, arrays)]
        return lambda *others: [*map(type, others)] == types and [*map(describe, others)] == facts

    def watcher(self, arrays: Sequence[Any]) -> Callable[[], Any]:
        return lambda: False

    def is_tracing(self) -> bool:
        return False

    def mark_written(self, arrays: Sequence[Any]) -> None:
        pass

    def has_type(self, array: Any, dtype: str) -> bool:
        return bool(array.dtype.isnative and array.dtype.name == NUMPY_NAMES[dtype])

    def is_contiguous(self, array: Any) -> bool:
        return bool(array.flags.c_contiguous)

    is_packed = is_contiguous

    def byte_strides(self, array: Any) -> tuple[int, ...]:
        return tuple(array.strides)


class CuPy(_LikeNumPy):
    name, _checked = "CuPy", "data.device_id"

    def __init__(self) -> None:
        self._cupy = importlib.import_module("cupy")
        self.array_type = self._cupy.ndarray
        self.address = attrgetter("data.ptr")
        self._captured: list[Any] = []

    def device(self, array: Any) -> int:
        return int(array.device.id)

    def refusal(self, array: Any, written: bool) -> str:
        return ""

    def allocator(self, dtype: str, device: int) -> Allocator:
        cupy, element = self._cupy, DTYPES[dtype]

        def allocate(shape: tuple[int, ...]) -> Any:
            if cupy.cuda.runtime.getDevice() == device:
                return cupy.ndarray(shape, element)
            with cupy.cuda.Device(device):
                return cupy.ndarray(shape, element)

        return lambda shape: partial(allocate, shape)

    def assign(self, destination: Any, source: Any) -> None:
        with destination.device:
            destination[...] = source

    def streams(self, device: int) -> Callable[[], int]:
        current = self._cupy.cuda.get_current_stream
        return lambda: current(device).ptr

    def release(self, scratch: Any, device: int) -> None:
        # CuPy's pool knows nothing of graphs, and would hand out memory that each replay writes to.
        if (stream := self._cupy.cuda.get_current_stream(device)).ptr and stream.is_capturing():
            self._captured.append(scratch)


class NumPy(_LikeNumPy):
    name, _checked = "NumPy", "flags.writeable"
    array_type: Any = np.ndarray

    def device(self, array: Any) -> int:
        return CPU

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def refusal(self, array: Any, written: bool) -> str:
        return "is read-only" if written and not array.flags.writeable else ""

    def allocator(self, dtype: str, device: int) -> Allocator:
        return lambda shape: partial(np.zeros, shape, DTYPES[dtype])

    def assign(self, destination: Any, source: Any) -> None:
        destination[...] = source

    def streams(self, device: int) -> Callable[[], int]:
        return lambda: 0

    def release(self, scratch: Any, device: int) -> None:
        pass


NUMPY = NumPy()
_LIBRARIES: dict[tuple[str, str], Any] = {
    ("torch", "Tensor"): Torch,
    ("cupy", "ndarray"): CuPy,
    ("numpy", "ndarray"): lambda: NUMPY,
}


_KNOWN: dict[type, Library | None] = {}


def library_of(array_type: type) -> Library | None:
    if array_type not in _KNOWN:
        _KNOWN[array_type] = _find_library(array_type)
    return _KNOWN[array_type]


def _find_library(array_type: type) -> Library | None:
    for base in array_type.__mro__:
        if library := _LIBRARIES.get((base.__module__.partition(".")[0], base.__name__)):
            return library() if base is array_type else library_of(base)
    return None
