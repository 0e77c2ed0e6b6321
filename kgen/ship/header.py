"""Writes a C header from a manifest. `templates/host/header.h.j2` has its text.

A spec's names reach C only behind a prefix, so none can be a keyword, a macro or one of the header's own.
"""

import hashlib
import re
import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import PurePath

import jinja2

from kgen.dtypes import is_float, size_of
from kgen.formula import is_constant, names_in
from kgen.lang.render import BUILT_IN_TEMPLATES
from kgen.manifest import WORKSPACE_ALIGNMENT, Argument, Kernel, Launch, Manifest, Parameter
from kgen.ship.formulas import translate
from kgen.targets import POINTER_BYTES, TARGETS
from kgen.tiling import MAP_BYTES, driver_codes

# C has no narrow floats: their arrays are bits, and their scalars are floats that the header rounds.
_ELEMENTS = {"f32": "float", "f64": "double", "i32": "int32_t", "i64": "int64_t", "u32": "uint32_t"}
_ELEMENTS |= {"f16": "uint16_t", "bf16": "uint16_t", "u8": "uint8_t", "e4m3": "uint8_t"}
_SCALARS = _ELEMENTS | {"f16": "float", "bf16": "float"}


@dataclass(frozen=True)
class _Driver:
    name: str
    module: str
    stream: str


_DRIVERS = {"nvidia": _Driver("cuda", "CUmodule", "CUstream"), "amd": _Driver("hip", "hipModule_t", "hipStream_t")}


def header(manifest: Manifest, code: bytes | None) -> str:
    """`code` is what the driver loads. Without it, the program must bring its own."""
    launches = [launch for kernel in manifest.kernels.values() for launch in _launches(kernel)]
    return (
        _environment()
        .get_template("host/header.h.j2")
        .render(
            manifest=manifest,
            prefix=prefix(manifest),
            driver=_DRIVERS[TARGETS[manifest.target].vendor],
            functions=[_Function(name, kernel) for name, kernel in manifest.kernels.items()],
            entries=list(dict.fromkeys(launch.entry for launch in launches)),
            dynamic={launch.entry for launch in launches if launch.shared_bytes != "0"},
            words=code and _words(code),
            alignment=WORKSPACE_ALIGNMENT,
        )
    )


def prefix(manifest: Manifest) -> str:
    schedule = "" if manifest.schedule == "tuned" else manifest.schedule
    words = re.findall("[A-Za-z0-9]+", f"{PurePath(manifest.spec).stem} {schedule} {manifest.target}")
    return "_".join(words if words[0][0].isalpha() else ["kgen", *words])


class _Function:
    """A kernel's arguments: its inputs, its other outputs, and then its sizes as the shapes first name them."""

    def __init__(self, name: str, kernel: Kernel) -> None:
        self.name, self.kernel = name, kernel
        self.can_repeat = any(stage.prepares for stage in kernel.stages)
        self.written = {each.name for each in kernel.outputs}
        declared = {each.name: each for each in kernel.inputs + kernel.outputs}
        self.arrays = [each for each in declared.values() if each.shape is not None]
        extents = dict.fromkeys(extent for array in self.arrays for extent in array.shape or ())
        sizes = dict.fromkeys(name for extent in extents for name in names_in(extent))
        self.extents = [extent for extent in sizes | extents if not is_constant(extent)]
        self.arguments = [*declared.values(), *(Argument(name, "i64") for name in sizes)]
        self.scope = {each.name: _as_integer(each) for each in self.arguments if not _is_float_scalar(each)}

    def declaration(self, argument: Argument) -> str:
        if argument.shape is None:
            return f"{_SCALARS[argument.type]} arg_{argument.name}"
        return f"{'const ' * (argument.name not in self.written)}{_ELEMENTS[argument.type]} *arg_{argument.name}"


def _is_float_scalar(argument: Argument) -> bool:
    return argument.shape is None and is_float(argument.type)


def _as_integer(argument: Argument) -> str:
    if argument.shape is not None:
        return f"kgen_address(arg_{argument.name})"
    return f"arg_{argument.name}"


def _with_locals(scope: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    return {**scope, **{name: f"own{name}" if name[0] == "_" else f"let_{name}" for name in names}}


def _launches(kernel: Kernel) -> list[Launch]:
    return [launch for stage in kernel.stages for variant in stage.variants for launch in variant.launches]


def _size(parameter: Parameter) -> int:
    if parameter.type == "struct":
        return int(parameter.value)
    if parameter.map:
        return MAP_BYTES
    return POINTER_BYTES if parameter.type == "pointer" else size_of(parameter.type)


def _layout(parameters: Iterable[Parameter]) -> tuple[list[int], dict[int, Parameter], int]:
    """Where each parameter starts in a block that is laid out as in C, each value by its offset, and the size."""
    starts: list[int] = []
    placed: dict[int, Parameter] = {}
    end = 0
    for parameter in parameters:
        is_struct = parameter.type == "struct"
        start = end + -end % (POINTER_BYTES if is_struct else min(_size(parameter), POINTER_BYTES))
        starts.append(start)
        placed |= {start + at: field for at, field in (parameter.fields if is_struct else {0: parameter}).items()}
        end = start + _size(parameter)
    return starts, placed, end


def _parameter_value(parameter: Parameter, scope: Mapping[str, str]) -> str:
    return f"arg_{parameter.value}" if is_float(parameter.type) else translate(parameter.value, scope)


def _bytes(array: Argument) -> str:
    return " * ".join(f"({factor})" for factor in [*(array.shape or ()), size_of(array.type)])


def _words(code: bytes) -> tuple[int, ...]:
    """Ended by a zero, as PTX must be. A string would be too long for some compilers, and bytes slow for all."""
    count = len(code) // 8 + 1
    return struct.unpack(f"<{count}Q", code.ljust(8 * count, b"\0"))


def _escaped(text: str) -> str:
    """Safe inside a string or a `//` comment. `?` could start a trigraph."""
    return "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}" for byte in text.encode())


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(BUILT_IN_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "c": translate,
        "escaped": _escaped,
        "with_locals": _with_locals,
        "layout": _layout,
        "value": _parameter_value,
        "bytes": _bytes,
        "driver_codes": lambda map: driver_codes(map.element, map.swizzle, map.promotion),
        "itemsize": lambda array: size_of(array.type),
        "digest": lambda text: hashlib.sha256(text.encode()).hexdigest()[:16].upper(),
    }
    return environment
