"""A `Card` through the CUDA driver. Its clock replays CUDA graphs."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

from kgen.bench.probes import pause
from kgen.device import Bytes, Device
from kgen.errors import Finding
from kgen.manifest import BoundLaunch
from kgen.runtime.cuda_device import CudaDevice
from kgen.runtime.driver import call, cuda, gpu
from kgen.runtime.launcher import step_of
from kgen.targets import newest_target


class CudaCard:
    def __init__(self) -> None:
        self._gpu = gpu(0)
        call(cuda.cuCtxSetCurrent, self._gpu.context)
        device = call(cuda.cuCtxGetDevice)
        self.name: str = call(cuda.cuDeviceGetName, 256, device).partition(b"\0")[0].decode()
        self.processors: int = call(
            cuda.cuDeviceGetAttribute, cuda.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device
        )
        self.target = newest_target(self._gpu.capability)
        self.device: Device = CudaDevice()
        self.stream = int(call(cuda.cuStreamCreate, cuda.CUstream_flags.CU_STREAM_NON_BLOCKING.value))
        self._start, self._end = (call(cuda.cuEventCreate, 0) for _ in range(2))
        self._pause = pause(self)

    def free_bytes(self) -> int:
        return int(call(cuda.cuMemGetInfo))

    def allocate(self, size: int) -> int:
        return int(call(cuda.cuMemAlloc, max(size, 1)))

    def release(self, address: int) -> None:
        # Unchecked: after a fault every call fails, and the fault is the news.
        cuda.cuStreamSynchronize(self.stream)
        cuda.cuMemFree(address)

    def write(self, address: int, content: Bytes) -> None:
        call(cuda.cuMemcpyHtoDAsync, address, content.ctypes.data, content.size, self.stream)
        self._finish()

    def read(self, address: int, size: int) -> Bytes:
        self._finish()
        content = np.empty(size, np.uint8)
        call(cuda.cuMemcpyDtoH, content.ctypes.data, address, size)
        return content

    def copy(self, address: int, source: int, size: int) -> None:
        call(cuda.cuMemcpyDtoDAsync, address, source, size, self.stream)

    def fill(self, address: int, byte: int, size: int) -> None:
        call(cuda.cuMemsetD8Async, address, byte, size, self.stream)

    def load(self, kernels: Sequence[tuple[str, str]]) -> None:
        with ThreadPoolExecutor() as threads:
            for assembly, entry in kernels:
                threads.submit(self._gpu.function, assembly, entry)

    def launcher(self, assembly: str, launches: Sequence[BoundLaunch], names: list[str]) -> Callable[[list[Any]], None]:
        each = [step_of(self._gpu, self._gpu.function(assembly, one.entry), one, names) for one in launches]

        def launch(values: list[Any]) -> None:
            for start in each:
                start(values, self.stream)

        return launch

    @contextmanager
    def recording(self, work: Callable[[], object]) -> Iterator[Callable[[], float]]:
        self._finish()
        # Relaxed, so that a library may allocate meanwhile.
        call(cuda.cuStreamBeginCapture, self.stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            work()
        except BaseException:
            cuda.cuStreamEndCapture(self.stream)
            raise
        graph = call(cuda.cuStreamEndCapture, self.stream)
        executable = call(cuda.cuGraphInstantiate, graph, 0)
        try:
            call(cuda.cuGraphUpload, executable, self.stream)
            yield lambda: self._replay(executable)
        finally:
            cuda.cuGraphExecDestroy(executable)
            cuda.cuGraphDestroy(graph)

    def _replay(self, executable: Any) -> float:
        self._pause([])  # The host queues the replay meanwhile, so that its own delay is not timed.
        call(cuda.cuEventRecord, self._start, self.stream)
        call(cuda.cuGraphLaunch, executable, self.stream)
        call(cuda.cuEventRecord, self._end, self.stream)
        self._finish()
        return 1000 * float(call(cuda.cuEventElapsedTime, self._start, self._end))

    def _finish(self) -> None:
        (status,) = cuda.cuStreamSynchronize(self.stream)
        if status:
            raise Finding("fault", f"a kernel ended with {status.name}")
