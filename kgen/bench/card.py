"""What benchmarks and tuning need of a GPU."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from kgen.bench.timing import Clock
from kgen.device import Bytes, Device
from kgen.errors import KgenError
from kgen.manifest import BoundLaunch
from kgen.targets import Target


class Card(Clock, Protocol):
    """Everything happens in order, on its stream."""

    name: str
    target: Target
    processors: int
    device: Device  # The same GPU, for validation.

    def free_bytes(self) -> int: ...

    def allocate(self, size: int) -> int: ...

    def release(self, address: int) -> None: ...

    def write(self, address: int, content: Bytes) -> None: ...

    def read(self, address: int, size: int) -> Bytes:
        """Raises a `Finding` if a kernel has faulted."""

    def copy(self, address: int, source: int, size: int) -> None: ...

    def fill(self, address: int, byte: int, size: int) -> None: ...

    def load(self, kernels: Sequence[tuple[str, str]]) -> None:
        """Let the driver compile each assembly and entry side by side, ahead of `launcher`, which reports refusals."""

    def launcher(self, assembly: str, launches: Sequence[BoundLaunch], names: list[str]) -> Callable[[list[Any]], None]:
        """A function that makes the launches, given the addresses and scalars of those `names`."""


def open_card(command: str) -> Card:
    try:
        from kgen.bench.cuda_card import CudaCard

        return CudaCard()
    except KgenError as error:
        remedy = "run it on a machine with one, and with kgen's `cuda` extra; `kgen validate` checks results without"
        raise KgenError(f"`kgen {command}` needs an NVIDIA GPU, but {error.problem}", remedy=remedy) from None
