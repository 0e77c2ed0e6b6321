"""The CUDA driver, with its status codes turned into exceptions."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from kgen.errors import KgenError
from kgen.tiling import MAP_BYTES, Tiling, driver_codes

try:
    from cuda.bindings import driver as cuda
except ImportError as error:
    raise KgenError(
        "running on a GPU needs the `cuda-bindings` package", remedy="install kgen with its `cuda` extra"
    ) from error

__all__ = ["CudaError", "Gpu", "call", "check", "cuda", "gpu"]


class CudaError(KgenError):
    """The driver refused a call, or reported that a kernel failed."""


def check(status: Any, doing: str) -> None:
    if status:
        raise CudaError(f"{doing} failed with {status.name}")


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    status, *results = function(*arguments)
    check(status, function.__name__)
    return results[0] if results else None


class Gpu:
    """One card and its primary context, which PyTorch and CuPy use too."""

    def __init__(self, ordinal: int) -> None:
        try:
            call(cuda.cuInit, 0)
        except (RuntimeError, CudaError) as error:
            raise KgenError(
                "no CUDA driver or GPU was found", remedy="the emulator runs kernels without one"
            ) from error
        device = call(cuda.cuDeviceGet, ordinal)
        attributes = cuda.CUdevice_attribute
        major = call(cuda.cuDeviceGetAttribute, attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
        minor = call(cuda.cuDeviceGetAttribute, attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
        self.capability: int = 10 * major + minor
        self.context = call(cuda.cuDevicePrimaryCtxRetain, device)
        self._modules: dict[str, Any] = {}

    @contextmanager
    def current(self) -> Iterator[None]:
        call(cuda.cuCtxPushCurrent, self.context)
        try:
            yield
        finally:
            call(cuda.cuCtxPopCurrent)

    def function(self, ptx: str, entry: str) -> Any:
        """A kernel's handle. Modules stay loaded, since a captured graph may outlive its caller."""
        with self.current():
            if ptx not in self._modules:
                self._modules[ptx] = _load_module(ptx)
            return call(cuda.cuModuleGetFunction, self._modules[ptx], entry.encode())

    @staticmethod
    @cache
    def raw(name: str) -> Callable[..., int]:
        """The driver's own function, which takes ctypes values. Its binding would convert each on every call."""
        return ctypes.CFUNCTYPE(ctypes.c_int)(int(call(cuda.cuGetProcAddress, name.encode(), 12000, 0)))

    def retry(self, attempt: Callable[[], int], doing: str) -> None:
        """After a refusal, as when this thread is in another GPU's context. Asking first would be slower."""
        with self.current():
            check(cuda.CUresult(attempt()), doing)

    def tensor_map(self, address: int, tiling: Tiling) -> bytes:
        room = (ctypes.c_char * (2 * MAP_BYTES))()
        start, rank = -ctypes.addressof(room) % MAP_BYTES, len(tiling.box)
        type, swizzle, promotion = driver_codes(tiling.element, tiling.swizzle, tiling.promotion)
        wide, narrow = ctypes.c_uint64 * rank, ctypes.c_uint32 * rank
        shape = wide(*tiling.sizes), wide(*tiling.strides), narrow(*tiling.box), narrow(*[1] * rank)
        arguments = ctypes.byref(room, start), type, rank, ctypes.c_void_p(address), *shape, 0, swizzle, promotion, 0
        with self.current():
            check(cuda.CUresult(self.raw("cuTensorMapEncodeTiled")(*arguments)), "encoding a tensor map")
        return room.raw[start : start + MAP_BYTES]

    def allow_shared(self, function: Any, size: int) -> None:
        """A kernel gets much dynamic shared memory only if it has asked."""
        limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        with self.current():
            if size > call(cuda.cuFuncGetAttribute, limit, function):
                call(cuda.cuFuncSetAttribute, function, limit, size)


@cache
def gpu(ordinal: int) -> Gpu:
    return Gpu(ordinal)


def _load_module(ptx: str) -> Any:
    log = bytearray(4096)
    image = ctypes.create_string_buffer(ptx.encode())
    options = [
        cuda.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
        cuda.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
    ]
    status, module = cuda.cuModuleLoadDataEx(ctypes.addressof(image), len(options), options, [log, len(log)])
    if status:
        reason = log.rstrip(b"\0").decode(errors="replace")
        raise CudaError(f"the driver rejected the PTX with {status.name}", remedy=reason)
    return module
