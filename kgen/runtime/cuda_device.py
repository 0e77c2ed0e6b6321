"""A GPU as a `Device`. Guard bytes round each buffer show a write that strays."""

import ctypes
from dataclasses import dataclass

import numpy as np

from kgen.device import Bytes, Launch
from kgen.emulator.launch import checked_launch
from kgen.errors import Finding, KgenError
from kgen.listing.model import Listing
from kgen.runtime.driver import call, check, cuda, gpu
from kgen.runtime.launcher import LaunchConfig
from kgen.tiling import Tiling

GUARD_BYTES = 4096
GUARD = 0xFF  # A NaN in every float type, so that a stray read spoils the result too.


@dataclass(frozen=True)
class _Allocation:
    name: str
    base: int
    start: int  # Of the content, from `base`.
    size: int


class CudaDevice:
    def __init__(self, ordinal: int = 0, guard_bytes: int = GUARD_BYTES) -> None:
        self._guard_bytes = guard_bytes
        self.gpu = gpu(ordinal)
        self._allocations: dict[int, _Allocation] = {}

    def upload(self, name: str, content: Bytes, skew: int = 0) -> int:
        start = self._guard_bytes + skew
        guarded = np.pad(content, (start, self._guard_bytes), constant_values=GUARD)
        with self.gpu.current():
            base = int(call(cuda.cuMemAlloc, max(guarded.size, 1)))
            call(cuda.cuMemcpyHtoD, base, guarded.ctypes.data, guarded.size)
        self._allocations[base + start] = _Allocation(name, base, start, content.size)
        return base + start

    def tensor_map(self, address: int, tiling: Tiling) -> bytes:
        return self.gpu.tensor_map(address, tiling)

    def launch(self, listing: Listing, launch: Launch) -> None:
        if listing.vendor != "nvidia":
            raise KgenError(f"{listing.source} is AMD assembly, which a CUDA device cannot run")
        launch = checked_launch(listing, launch)
        function = self.gpu.function(listing.tidy, launch.entry)
        values = [ctypes.create_string_buffer(argument) for argument in launch.arguments]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        self.gpu.allow_shared(function, launch.shared_bytes)
        with self.gpu.current():
            config, handle = ctypes.byref(LaunchConfig.of(launch)), ctypes.c_void_p(int(function))
            refusal = self.gpu.raw("cuLaunchKernelEx")(config, handle, pointers, None)
            check(cuda.CUresult(refusal), f"launching {launch.entry}")
            (status,) = cuda.cuCtxSynchronize()
        if status:
            raise Finding("fault", f"{launch.entry} ended with {status.name}")

    def download(self, address: int) -> Bytes:
        allocation = self._allocations[address]
        end = allocation.start + allocation.size
        guarded = np.empty(end + self._guard_bytes, np.uint8)
        with self.gpu.current():
            call(cuda.cuMemcpyDtoH, guarded.ctypes.data, allocation.base, guarded.size)
        for side, guard in (("before", guarded[: allocation.start]), ("after", guarded[end:])):
            if (guard != GUARD).any():
                raise Finding("out of bounds", f"bytes {side} `{allocation.name}` were overwritten")
        return guarded[allocation.start : end].copy()

    def free(self) -> None:
        with self.gpu.current():
            while self._allocations:
                # Unchecked: after a fault every call fails, and the fault is the news.
                cuda.cuMemFree(self._allocations.popitem()[1].base)
