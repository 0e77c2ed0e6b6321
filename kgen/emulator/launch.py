"""What a driver checks before it starts a kernel."""

import math
from dataclasses import replace

from kgen.device import Launch
from kgen.errors import KgenError, Place
from kgen.listing.demangle import find_kernel
from kgen.listing.model import Kernel, Listing
from kgen.targets import MAX_THREADS

_MAX_GRID = {"nvidia": (2**31 - 1, 65535, 65535), "amd": (2**32 - 1,) * 3}
_MAX_BLOCK = {"nvidia": (1024, 1024, 64), "amd": (1024,) * 3}
# The most that any of the vendor's chips gives a block.
_MAX_SHARED_BYTES = {"nvidia": 227 * 1024, "amd": 160 * 1024}


def checked_launch(listing: Listing, launch: Launch) -> Launch:
    """The launch, with its entry as the listing spells it. Raises `KgenError` if it does not fit."""
    kernel = find_kernel(listing, launch.entry)
    place = Place(listing.source, kernel.line)
    check_argument_count(kernel, len(launch.arguments), place)
    for position, (parameter, argument) in enumerate(zip(kernel.parameters, launch.arguments, strict=True)):
        if len(argument) != parameter.size:
            raise KgenError(
                f"parameter {position + 1} of `{kernel.name}` has {parameter.size} bytes, "
                f"but its argument has {len(argument)}",
                place,
                "`kgen inspect` shows each parameter's type",
            )
    _check_geometry(listing, kernel, launch, place)
    if launch.overlaps and listing.vendor != "nvidia":
        raise KgenError("only a launch of PTX can overlap the one ahead", place, "leave `overlaps` out")
    return replace(launch, entry=kernel.name)


def check_argument_count(kernel: Kernel, count: int, place: Place) -> None:
    if count != len(kernel.parameters):
        types = ", ".join(parameter.type for parameter in kernel.parameters)
        raise KgenError(
            f"`{kernel.name}` takes {len(kernel.parameters)} arguments, not {count}",
            place,
            f"its parameters are ({types})",
        )


def _check_geometry(listing: Listing, kernel: Kernel, launch: Launch, place: Place) -> None:
    for name, extent, limits in (("grid", launch.grid, _MAX_GRID), ("block", launch.block, _MAX_BLOCK)):
        largest = limits[listing.vendor]
        if not all(1 <= size <= limit for size, limit in zip(extent, largest, strict=True)):
            raise KgenError(f"the {name} {extent} is out of range", None, f"use (1, 1, 1) to {largest}")
    threads, most_threads = math.prod(launch.block), kernel.max_threads or MAX_THREADS
    if threads > most_threads:
        problem = f"a block of {threads} threads is too large for `{kernel.name}`"
        raise KgenError(problem, place, f"use at most {most_threads}")
    room = _MAX_SHARED_BYTES[listing.vendor] - kernel.resources.shared_bytes
    if not 0 <= launch.shared_bytes <= room:
        problem = f"`{kernel.name}` cannot have {launch.shared_bytes} bytes of dynamic shared memory"
        raise KgenError(problem, place, f"use 0 to {room}")
