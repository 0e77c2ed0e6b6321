"""The `Case` that the arguments of `kgen run` stand for."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kgen.case import Argument, Buffer, Case, Pointer, Step, size_of
from kgen.device import Dim3, Launch, dim3
from kgen.dtypes import DTYPES
from kgen.emulator.launch import check_argument_count, checked_launch
from kgen.errors import KgenError, Place
from kgen.listing.demangle import find_kernel
from kgen.listing.model import Listing, Parameter
from kgen.targets import POINTER_BYTES
from kgen.values import TYPE_NAMES, load_array, scalar, type_named

# What the listing says of a parameter's type, where it says anything.
_DECLARED_TYPES = {
    **{name: name for name in DTYPES},
    **{f"s{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    "global_buffer": "u64",
    "dynamic_shared_pointer": "u32",
}
_EXTENT = re.compile(r"[0-9]{1,10}(?:, ?[0-9]{1,10}){0,2}")


def case_from_words(
    listing: Listing, entry: str, words: Sequence[str], grid: str, block: str, shared_bytes: int
) -> tuple[Case, list[str]]:
    """The case, whose buffers have their files' names, and a note if a number's type had to be inferred."""
    kernel = find_kernel(listing, entry)
    check_argument_count(kernel, len(words), Place(listing.source, kernel.line))
    files: dict[str, Path] = {}
    arguments: list[Argument] = []
    inferred = []
    for position, (word, parameter) in enumerate(zip(words, kernel.parameters, strict=True), 1):
        try:
            if word.lower().endswith(".npy"):
                arguments.append(_pointer(Path(word), parameter, files))
                continue
            arguments.append(number := _number(word, parameter))
        except KgenError as error:
            raise KgenError(f"argument {position}: {error.problem}", None, error.remedy) from None
        if ":" not in word and parameter.type not in _DECLARED_TYPES:
            inferred.append(f"{word} as {TYPE_NAMES[number.dtype]}")
    buffers = {name: Buffer(load_array(path)) for name, path in files.items()}
    step = Step(kernel.name, _extent("--grid", grid), _extent("--block", block), tuple(arguments), shared_bytes)
    note = f"the listing gives these parameters no type: passed {', '.join(inferred)}; `f32:1` chooses one"
    return Case(buffers, (step,)), [note] if inferred else []


def checked_case(listing: Listing, case: Case) -> Case:
    """Refuse a launch that does not fit before any is run, and spell each entry as the listing does."""
    steps = []
    for step in case.steps:
        blanks = tuple(bytes(size_of(argument)) for argument in step.arguments)
        launch = checked_launch(listing, Launch(step.entry, step.grid, step.block, step.shared_bytes, blanks))
        steps.append(replace(step, entry=launch.entry))
    return replace(case, steps=tuple(steps))


def _pointer(path: Path, parameter: Parameter, files: dict[str, Path]) -> Pointer:
    if parameter.size != POINTER_BYTES or parameter.type == "f64":
        remedy = "give a number" if parameter.size <= POINTER_BYTES else "pass a struct with --case"
        raise KgenError(f"{path} is a buffer, but the parameter is {_describe(parameter)}", None, remedy)
    if (other := files.setdefault(path.name, path)).resolve() != path.resolve():
        raise KgenError(f"{other} and {path} would be written to the same file", None, "rename one of them")
    return Pointer(path.name)


def _number(word: str, parameter: Parameter) -> np.generic:
    if parameter.size not in (1, 2, 4, 8):
        raise KgenError(f"the parameter is {_describe(parameter)}", None, "pass a struct with --case")
    type_name, _, literal = word.rpartition(":")
    value = _parse(literal)
    by_spelling = f"{'f' if isinstance(value, float) else 'i'}{8 * parameter.size}"
    dtype = type_named(type_name or _DECLARED_TYPES.get(parameter.type, by_spelling))
    if dtype.itemsize != parameter.size:
        raise KgenError(f"{word} has {dtype.itemsize} bytes, but the parameter is {_describe(parameter)}")
    return scalar(value, dtype)


def _parse(literal: str) -> int | float | str:
    if literal.startswith("0x"):
        return literal
    try:
        return int(literal) if literal.lstrip("+-").isdigit() else float(literal)
    except ValueError:
        raise KgenError(f"{literal!r} is neither a number nor a .npy file") from None


def _describe(parameter: Parameter) -> str:
    return f"{parameter.type}, of {parameter.size} bytes"


def _extent(option: str, text: str) -> Dim3:
    if not _EXTENT.fullmatch(text):
        raise KgenError(f"{option} {text!r} is not a size", None, "write X, X,Y or X,Y,Z")
    return dim3(map(int, text.split(",")))
