"""A `Case` on disk: a TOML file, with .npy files beside it. docs/run.md gives the format."""

import json
import re
import tomllib
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from kgen.case import Argument, Buffer, Case, Pointer, Step, Struct, TensorMap, size_of
from kgen.device import ALLOCATION_ALIGNMENT, dim3
from kgen.errors import KgenError, Place, suggest
from kgen.tiling import Tiling
from kgen.values import TYPE_NAMES, load_array, save_array, scalar, type_named

_MAX_BUFFER_BYTES = 2**32
_MAX_STRUCT_BYTES = 2**15
# A buffer's name becomes a file's name, so it can hold no path.
_BUFFER_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)

_Count = Annotated[int, msgspec.Meta(ge=0)]
_Extent = int | Annotated[list[int], msgspec.Meta(min_length=1, max_length=3)]


class _Buffer(msgspec.Struct, forbid_unknown_fields=True):
    file: str | None = None
    values: list[int | float | str] | None = None
    shape: list[_Count] | None = None
    type: str | None = None
    skew: Annotated[int, msgspec.Meta(ge=0, lt=ALLOCATION_ALIGNMENT)] = 0


class _Launch(msgspec.Struct, forbid_unknown_fields=True):
    entry: str
    grid: _Extent
    block: _Extent
    arguments: list[Any] = []
    shared: _Count = 0
    overlaps: bool = False


class _Case(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1]
    launch: Annotated[list[_Launch], msgspec.Meta(min_length=1)]
    buffers: dict[str, _Buffer] = {}


def load_case(path: Path) -> Case:
    part = ""
    try:
        document = msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), _Case)
        buffers, steps = {}, []
        for name, buffer in document.buffers.items():
            part = f"buffer {name!r}: "
            buffers[_checked_name(name)] = Buffer(_read_array(buffer, path.parent), buffer.skew)
        for number, launch in enumerate(document.launch, 1):
            part = f"launch {number}: "
            arguments = tuple(_read_argument(argument, buffers) for argument in launch.arguments)
            grid, block = (dim3([each] if isinstance(each, int) else each) for each in (launch.grid, launch.block))
            steps.append(Step(launch.entry, grid, block, arguments, launch.shared, launch.overlaps))
    except KgenError as error:
        raise KgenError(part + error.problem, error.place or Place(str(path)), error.remedy) from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise KgenError(f"{part}{error}", Place(str(path)), "docs/run.md describes case files") from None
    return Case(buffers, tuple(steps))


def save_case(case: Case, path: Path) -> None:
    """Write `path`, and `<its stem>.<buffer>.npy` beside it for each buffer."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = ["version = 1"]
    for name, buffer in case.buffers.items():
        file = f"{path.stem}.{_checked_name(name)}.npy"
        save_array(path.parent / file, buffer.array)
        lines += ["", f"[buffers.{_quote(name)}]", f"file = {_quote(file)}"]
        if buffer.array.dtype in TYPE_NAMES:
            lines.append(f'type = "{TYPE_NAMES[buffer.array.dtype]}"')
        if buffer.skew:
            lines.append(f"skew = {buffer.skew}")
    for step in case.steps:
        lines += ["", "[[launch]]", f"entry = {_quote(step.entry)}"]
        lines += [f"grid = {list(map(int, step.grid))}", f"block = {list(map(int, step.block))}"]
        if step.shared_bytes:
            lines.append(f"shared = {step.shared_bytes}")
        if step.overlaps:
            lines.append("overlaps = true")
        lines += ["arguments = [", *(f"    {_spell(argument)}," for argument in step.arguments), "]"]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _checked_name(name: str) -> str:
    if not _BUFFER_NAME.fullmatch(name):
        raise KgenError(f"{name!r} cannot name a buffer", None, "use up to 100 letters, digits, `_`, `.` or `-`")
    return name


def _read_array(buffer: _Buffer, folder: Path) -> NDArray[Any]:
    dtype = type_named(buffer.type) if buffer.type else None
    if buffer.file is not None and buffer.values is None:
        array = load_array(folder / buffer.file, dtype)
    elif buffer.file is None and dtype and buffer.values is not None:
        array = np.array([scalar(value, dtype) for value in buffer.values], dtype)
    elif buffer.file is None and dtype and buffer.shape is not None:
        array = np.broadcast_to(np.zeros((), dtype), buffer.shape)
        if array.nbytes > _MAX_BUFFER_BYTES:
            raise KgenError(f"its shape takes {array.nbytes} bytes, over the limit of {_MAX_BUFFER_BYTES}")
    else:
        raise KgenError("its content is unclear", None, "give `file`, or `type` with `values` or `shape`")
    return array if buffer.shape is None else array.reshape(buffer.shape)


def _read_argument(argument: object, buffers: dict[str, Buffer]) -> Argument:
    match argument:
        case {"size": int(size), "fields": dict(fields), **others} if not others:
            if not 0 < size <= _MAX_STRUCT_BYTES:
                raise KgenError(f"a struct cannot have {size} bytes", None, f"use 1 to {_MAX_STRUCT_BYTES}")
            return _read_struct(size, fields, buffers)
        case {"tensor_map": start, **tiling}:
            if unknown := tiling.keys() - Tiling.__dataclass_fields__:
                key = str(unknown.pop())
                raise KgenError(f"a tensor map has no `{key}`", None, suggest(key, Tiling.__dataclass_fields__))
            if not isinstance(pointer := _read_field(start, buffers), Pointer):
                raise KgenError("`tensor_map` must name a buffer", None, 'write `tensor_map = "x"`')
            return TensorMap(pointer, msgspec.convert(tiling, Tiling))
        case _:
            return _read_field(argument, buffers)


def _read_struct(size: int, fields: dict[str, object], buffers: dict[str, Buffer]) -> Struct:
    placed = [(int(offset, 0), _read_field(value, buffers)) for offset, value in fields.items()]
    free_from = 0
    for offset, value in sorted(placed, key=lambda field: field[0]):
        end = offset + size_of(value)
        if offset < free_from or end > size:
            raise KgenError(f"the field at {offset} overlaps another, or leaves the struct's {size} bytes")
        free_from = end
    return Struct(size, dict(placed))


def _read_field(field: object, buffers: dict[str, Buffer]) -> Pointer | np.generic:
    match {"buffer": field, "offset": 0} if isinstance(field, str) else field:
        case {"buffer": str(name), "offset": int(offset), **others} if not others:
            if name not in buffers:
                raise KgenError(f"no buffer is named {name!r}", None, suggest(name, buffers))
            if abs(offset) > 8 * _MAX_BUFFER_BYTES:
                raise KgenError(f"the offset {offset} is far outside the buffer {name!r}")
            return Pointer(name, offset)
        case dict(table) if len(table) == 1 and "buffer" not in table:
            [(type_name, value)] = table.items()
            return scalar(value, type_named(type_name))
    raise KgenError(
        f"{field!r} is not an argument",
        None,
        'write "x", { buffer = "x", offset = 16 }, { i32 = 8 } or { size = 16, fields = { 0 = "x" } }',
    )


def _spell(argument: Argument) -> str:
    match argument:
        case Pointer(buffer, 0):
            return _quote(buffer)
        case Pointer(buffer, offset):
            return f"{{ buffer = {_quote(buffer)}, offset = {offset} }}"
        case Struct(size, fields):
            spelled = ", ".join(f"{offset} = {_spell(value)}" for offset, value in fields.items())
            return f"{{ size = {size}, fields = {{ {spelled} }} }}"
        case TensorMap(start, tiling):
            spelled = ", ".join(f"{key} = {json.dumps(value)}" for key, value in asdict(tiling).items())
            return f"{{ tensor_map = {_spell(start)}, {spelled} }}"
        case _:
            # TOML's `nan` has no payload.
            bits = int.from_bytes(argument.tobytes(), "little")
            value = f'"{bits:#x}"' if argument != argument else repr(argument.item())
            return f"{{ {TYPE_NAMES[argument.dtype]} = {value} }}"


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
