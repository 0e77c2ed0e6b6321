"""Follows a manifest to turn one call of a kernel into a case that any device can run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kgen.case import Argument, Buffer, Case, Pointer, Step, Struct, TensorMap
from kgen.dtypes import DTYPES
from kgen.manifest import BoundParameter, Schedule

UNWRITTEN = 0xFF  # A NaN in every float type.


def make_case(schedule: Schedule, buffers: Mapping[str, Buffer], scalars: Mapping[str, Any]) -> Case:
    def plain(parameter: BoundParameter) -> Pointer | np.generic:
        value = parameter.value
        if parameter.type == "pointer":
            return Pointer(str(value))
        with np.errstate(over="ignore"):
            number: np.generic = DTYPES[parameter.type].type(scalars[value] if isinstance(value, str) else value)
        return number

    def argument(parameter: BoundParameter) -> Argument:
        if parameter.type == "struct":
            return Struct(int(parameter.value), {offset: plain(field) for offset, field in parameter.fields.items()})
        if parameter.tiling:
            return TensorMap(Pointer(str(parameter.value)), parameter.tiling)
        return plain(parameter)

    workspace = {name: Buffer(np.full(size, UNWRITTEN, np.uint8)) for name, size in schedule.workspace.items()}
    steps = tuple(
        Step(each.entry, each.grid, each.block, tuple(map(argument, each.arguments)), each.shared_bytes, each.overlaps)
        for each in schedule.launches
    )
    return Case({**buffers, **workspace}, steps)
