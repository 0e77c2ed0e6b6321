"""What kgen needs of each array library. None is imported until the caller has handed over one of its arrays."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from kgen.dtypes import DTYPES

CPU = -1


class Library(Protocol):
    name: str
    array_type: type

    def describe(self, arrays: list[Any]) -> tuple[Any, ...] | None:
        """All that a call's checks depend on, read as fast as can be. `None` if they must be made every time."""

    def recogniser(self, arrays: list[Any]) -> Callable[[list[Any]], bool]:
        """A faster test that other arrays would be described alike. It may say no when they would."""

    def is_tracing(self) -> bool:
        """Whether operations are being recorded, perhaps on arrays that have no data."""

    def dtype(self, name: str) -> Any:
        """The library's own object for one of kgen's types."""

    def device(self, array: Any) -> int:
        """A CUDA device's number, or `CPU`."""

    def address(self, array: Any) -> int: ...

    def is_contiguous(self, array: Any) -> bool: ...

    def byte_strides(self, array: Any) -> tuple[int, ...]: ...

    def refusal(self, array: Any, written: bool) -> str:
        """Why a kernel may not use this array, if it may not."""

    def allocator(self, shape: tuple[int, ...], dtype: Any, device: int) -> Callable[[], Any]: ...

    def assign(self, destination: Any, source: Any) -> None: ...

    def stream(self, device: int) -> int:
        """The caller's current stream."""

    def mark_written(self, arrays: list[Any]) -> None: ...

    def release(self, scratch: Any, device: int) -> None:
        """The launches that use `scratch` are queued, and it is about to be dropped."""


class Torch:
    name = "PyTorch"

    def __init__(self) -> None:
        self._torch = torch = importlib.import_module("torch")
        self.array_type: Any = torch.Tensor
        self.address = torch.Tensor.data_ptr
        self.stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
        self.mark_written = torch._C._increment_version  # Autograd may have saved one of them.
        self._is_grad_enabled, self._forward_ad = torch.is_grad_enabled, torch.autograd.forward_ad
        self.is_tracing = torch._C._len_torch_dispatch_stack  # PyTorch's tracers are dispatch modes, but for the next.
        self._jit_is_tracing = torch._C._is_tracing

    def describe(self, arrays: list[Any]) -> tuple[Any, ...] | None:
        if self._is_watched():
            return None
        facts = [(type(a), a.shape, a.dtype, a.device, a.is_contiguous(), a.is_neg(), a.requires_grad) for a in arrays]
        return self._is_grad_enabled(), *facts

    def recogniser(self, arrays: list[Any]) -> Callable[[list[Any]], bool]:
        # Dynamo's own test, in C++, of types, dispatch keys, devices, shapes, strides and `requires_grad`.
        sizes, strides = [list(a.shape) for a in arrays], [list(a.stride()) for a in arrays]
        guards = self._torch._C._dynamo.guards.TensorGuards(
            *arrays, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides
        )
        count, needs_grad = len(arrays), any(a.requires_grad for a in arrays)
        return lambda others: (
            len(others) == count
            and guards.check(*others)
            and not (needs_grad and self._is_grad_enabled())
            and not self._is_watched()
        )

    def _is_watched(self) -> bool:
        """By a tracer, or by forward-mode differentiation. Neither shows on a tensor."""
        return bool(self.is_tracing() or self._jit_is_tracing() or self._forward_ad._current_level >= 0)

    def dtype(self, name: str) -> Any:
        return getattr(self._torch, DTYPES[name].name)

    def device(self, array: Any) -> int:
        return int(array.get_device()) if array.is_cuda else CPU

    def is_contiguous(self, array: Any) -> bool:
        return bool(array.is_contiguous()) and not array.is_neg()  # A negated view's memory has the other sign.

    def byte_strides(self, array: Any) -> tuple[int, ...]:
        return tuple(stride * array.element_size() for stride in array.stride())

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

    def allocator(self, shape: tuple[int, ...], dtype: Any, device: int) -> Callable[[], Any]:
        place = self._torch.device("cpu" if device == CPU else f"cuda:{device}")
        strides = self._torch.empty(shape, device="meta").stride()
        empty = self._torch.empty_strided  # It reads its arguments faster than `empty` does.
        return lambda: empty(shape, strides, dtype=dtype, device=place)

    def assign(self, destination: Any, source: Any) -> None:
        destination.copy_(source)

    def release(self, scratch: Any, device: int) -> None:
        pass


class _LikeNumPy:
    def recogniser(self, arrays: list[Any]) -> Callable[[list[Any]], bool]:
        return lambda others: False

    def is_tracing(self) -> bool:
        return False

    def mark_written(self, arrays: list[Any]) -> None:
        pass

    def dtype(self, name: str) -> Any:
        return DTYPES[name]

    def is_contiguous(self, array: Any) -> bool:
        return bool(array.flags.c_contiguous)

    def byte_strides(self, array: Any) -> tuple[int, ...]:
        return tuple(array.strides)


class CuPy(_LikeNumPy):
    name = "CuPy"

    def __init__(self) -> None:
        self._cupy = importlib.import_module("cupy")
        self.array_type: type = self._cupy.ndarray
        self._captured: list[Any] = []

    def describe(self, arrays: list[Any]) -> tuple[Any, ...] | None:
        return tuple([(type(a), a.shape, a.dtype, a.data.device_id, a.flags.c_contiguous) for a in arrays])

    def device(self, array: Any) -> int:
        return int(array.device.id)

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def refusal(self, array: Any, written: bool) -> str:
        return ""

    def allocator(self, shape: tuple[int, ...], dtype: Any, device: int) -> Callable[[], Any]:
        def allocate() -> Any:
            with self._cupy.cuda.Device(device):
                return self._cupy.empty(shape, dtype)

        return allocate

    def assign(self, destination: Any, source: Any) -> None:
        with destination.device:
            destination[...] = source

    def stream(self, device: int) -> int:
        return int(self._cupy.cuda.get_current_stream(device).ptr)

    def release(self, scratch: Any, device: int) -> None:
        # CuPy's pool knows nothing of graphs, and would hand out memory that each replay writes to.
        if (stream := self._cupy.cuda.get_current_stream(device)).ptr and stream.is_capturing():
            self._captured.append(scratch)


class NumPy(_LikeNumPy):
    name = "NumPy"
    array_type: type = np.ndarray

    def describe(self, arrays: list[Any]) -> tuple[Any, ...] | None:
        return tuple([(type(a), a.shape, a.dtype, a.flags.c_contiguous, a.flags.writeable) for a in arrays])

    def device(self, array: Any) -> int:
        return CPU

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def refusal(self, array: Any, written: bool) -> str:
        return "is read-only" if written and not array.flags.writeable else ""

    def allocator(self, shape: tuple[int, ...], dtype: Any, device: int) -> Callable[[], Any]:
        return partial(np.zeros, shape, dtype)

    def assign(self, destination: Any, source: Any) -> None:
        destination[...] = source

    def stream(self, device: int) -> int:
        return 0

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
