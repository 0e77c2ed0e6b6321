"""kgen: a GPU kernel compiler."""

from os import PathLike
from typing import TYPE_CHECKING

from kgen.errors import ArgumentError, KgenError

if TYPE_CHECKING:
    from kgen.runtime.operations import Operations

__all__ = ["ArgumentError", "KgenError", "load"]


def load(path: str | PathLike[str], target: str | None = None) -> "Operations":
    """A spec's kernels, as functions.

    PyTorch and CuPy arrays run on their GPU. Arrays on the CPU run `target`'s assembly in the emulator.
    """
    # The command line imports this package, and must start quickly.
    from kgen.runtime.operations import Operations

    return Operations(path, target)
