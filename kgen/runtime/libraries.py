"""What kgen needs of each array library. None is imported until the caller has handed over one of its arrays."""

import importlib
from typing import Any, Protocol

import numpy as np

from kgen.dtypes import DTYPES

CPU = -1


class Library(Protocol):
    name: str
    array_type: type

    def dtype(self, name: str) -> Any:
        """The library's own object for one of kgen's types."""

    def device(self, array: Any) -> int:
        """A CUDA device's number, or `CPU`."""

    def address(self, array: Any) -> int: ...

    def is_contiguous(self, array: Any) -> bool: ...

    def byte_strides(self, array: Any) -> tuple[int, ...]: ...

    def refusal(self, array: Any, written: bool) -> str:
        """Why a kernel may not use this array, if it may not."""

    def empty(self, shape: tuple[int, ...], dtype: Any, device: int) -> Any: ...

    def assign(self, destination: Any, source: Any) -> None: ...

    def stream(self, device: int) -> int:
        """The caller's current stream."""

    def finish(self, written: list[Any], scratch: list[Any], device: int) -> None:
        """After the launches: `written` arrays have changed, and `scratch` ones are about to be dropped."""


class Torch:
    name = "PyTorch"

    def __init__(self) -> None:
        self._torch = torch = importlib.import_module("torch")
        self.array_type: type = torch.Tensor
        self.address = torch.Tensor.data_ptr
        self.stream = torch._C._cuda_getCurrentRawStream if torch.cuda.is_available() else None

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
        return "" if array.layout is self._torch.strided else "is not a dense tensor"

    def empty(self, shape: tuple[int, ...], dtype: Any, device: int) -> Any:
        return self._torch.empty(shape, dtype=dtype, device=device)

    def assign(self, destination: Any, source: Any) -> None:
        destination.copy_(source)

    def finish(self, written: list[Any], scratch: list[Any], device: int) -> None:
        if written:  # So that autograd notices if it had saved one of them.
            self._torch.autograd.graph.increment_version(written)


class _LikeNumPy:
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

    def device(self, array: Any) -> int:
        return int(array.device.id)

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def refusal(self, array: Any, written: bool) -> str:
        return ""

    def empty(self, shape: tuple[int, ...], dtype: Any, device: int) -> Any:
        with self._cupy.cuda.Device(device):
            return self._cupy.empty(shape, dtype)

    def assign(self, destination: Any, source: Any) -> None:
        with destination.device:
            destination[...] = source

    def stream(self, device: int) -> int:
        return int(self._cupy.cuda.get_current_stream(device).ptr)

    def finish(self, written: list[Any], scratch: list[Any], device: int) -> None:
        # CuPy's pool knows nothing of graphs, and would hand out memory that each replay writes to.
        if scratch and (stream := self._cupy.cuda.get_current_stream(device)).ptr and stream.is_capturing():
            self._captured += scratch


class NumPy(_LikeNumPy):
    name = "NumPy"
    array_type: type = np.ndarray

    def device(self, array: Any) -> int:
        return CPU

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def refusal(self, array: Any, written: bool) -> str:
        return "is read-only" if written and not array.flags.writeable else ""

    def empty(self, shape: tuple[int, ...], dtype: Any, device: int) -> Any:
        return np.zeros(shape, dtype)

    def assign(self, destination: Any, source: Any) -> None:
        destination[...] = source

    def stream(self, device: int) -> int:
        return 0

    def finish(self, written: list[Any], scratch: list[Any], device: int) -> None:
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
