"""Follows a manifest to turn one call of a kernel into a case that any device can run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kgen.case import Argument, Buffer, Case, Pointer, Step
from kgen.dtypes import DTYPES
from kgen.manifest import Schedule

UNWRITTEN = 0xFF  # A NaN in every float type.


def make_case(schedule: Schedule, buffers: Mapping[str, Buffer], scalars: Mapping[str, Any]) -> Case:
    def argument(type: str, value: int | str) -> Argument:
        if type == "pointer":
            return Pointer(str(value))
        number: np.generic = DTYPES[type].type(scalars[value] if isinstance(value, str) else value)
        return number

    workspace = {name: Buffer(np.full(size, UNWRITTEN, np.uint8)) for name, size in schedule.workspace.items()}
    steps = tuple(
        Step(
            each.entry,
            each.grid,
            each.block,
            tuple(argument(*pair) for pair in each.arguments),
            each.shared_bytes,
        )
        for each in schedule.launches
    )
    return Case({**buffers, **workspace}, steps)
