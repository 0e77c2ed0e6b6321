"""Sorts a call's arguments into arrays, scalars and sizes, and checks the numbers among them."""

import numbers
from dataclasses import dataclass
from typing import Any

from kgen.dtypes import DTYPES, is_float
from kgen.errors import ArgumentError, suggest
from kgen.runtime.tracing import is_symbolic
from kgen.spec.graph import Scalar
from kgen.spec.signature import Signature

Sizes = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class _Places:
    """Where each thing stands among a call's positional arguments, then its keywords, then the defaults."""

    arrays: list[int]
    scalars: list[tuple[Scalar, int]]
    sizes: list[tuple[str, int]]


class Parameters:
    def __init__(self, name: str, signature: Signature) -> None:
        self._name, self._signature = name, signature
        self.input_arrays = [name for name in signature.inputs if name in signature.arrays]
        self.results = [name for name in signature.outputs if name not in signature.inputs]
        self.arrays = self.input_arrays + self.results
        self._defaults = {name: each.default for name, each in signature.scalars.items() if each.default is not None}
        # No name in a spec starts with `_`.
        self.out_keyword = "_out" if "out" in (*signature.inputs, *signature.sizes) else "out"
        self._places: dict[tuple[object, ...], _Places] = {}

    def __str__(self) -> str:
        defaults = self._defaults
        inputs = [f"{name}={defaults[name]}" if name in defaults else name for name in self._signature.inputs]
        return f"{self._name}({', '.join(inputs)}) -> {', '.join(self._signature.outputs)}"

    def sort(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[list[Any], list[Any], Sizes]:
        """The arrays are in the order of `self.arrays`, and end before the results unless `out=` gives those."""
        out = keywords.pop(self.out_keyword, None)
        form = (len(arguments), *keywords)
        places = self._places.get(form) or self._places.setdefault(form, self._find_places(len(arguments), keywords))
        given = (*arguments, *keywords.values(), *self._defaults.values())
        arrays = [given[place] for place in places.arrays]
        if out is not None:
            arrays += out if isinstance(out, (tuple, list)) else (out,)
            if len(arrays) != len(self.arrays):
                count = len(arrays) - len(self.input_arrays)
                raise ArgumentError(f"`out` has {count} arrays; expected one for each of {self.results}")
        scalars = [_scalar_value(scalar, given[place]) for scalar, place in places.scalars]
        if not places.sizes:
            return arrays, scalars, ()
        return arrays, scalars, tuple((name, _integer(name, given[place], 0, 1 << 62)) for name, place in places.sizes)

    def _find_places(self, positional: int, keywords: dict[str, Any]) -> _Places:
        signature = self._signature
        if positional > len(signature.inputs):
            raise ArgumentError(f"{positional} arguments were given; expected {self}")
        names = list(signature.inputs)[:positional]
        for name in keywords:
            if name in names:
                raise ArgumentError(f"`{name}` was given twice")
            if name not in signature.inputs and name not in signature.sizes:
                raise ArgumentError(f"there is no input `{name}`", remedy=suggest(name, signature.inputs))
        names += [*keywords, *self._defaults]
        if missing := [name for name in signature.inputs if name not in names]:
            raise ArgumentError(f"`{missing[0]}` is missing; expected {self}")
        return _Places(
            [names.index(name) for name in self.input_arrays],
            [(scalar, names.index(name)) for name, scalar in signature.scalars.items()],
            [(name, names.index(name)) for name in signature.sizes if name in keywords],
        )


def _scalar_value(scalar: Scalar, value: Any) -> Any:
    if type(value) is float and scalar.dtype != "i32":  # The usual case, ahead of the slow tests.
        return value
    if not is_float(scalar.dtype):
        return _integer(scalar.name, value, -(1 << 31), (1 << 31) - 1)
    if not isinstance(value, numbers.Real | DTYPES["bf16"].type) and not is_symbolic(value):
        raise ArgumentError(f"`{scalar.name}` is {_shown(value)}; expected a number ({scalar.dtype})")
    return float(value)


def _integer(name: str, value: Any, least: int, greatest: int) -> Any:
    if (type(value) is int or isinstance(value, numbers.Integral)) and least <= int(value) <= greatest:
        return int(value)
    if is_symbolic(value):  # It comes back here with a value when the compiled graph runs.
        return value
    raise ArgumentError(f"`{name}` is {_shown(value)}; expected an integer from {least} to {greatest}")


def _shown(value: Any) -> str:
    return repr(value) if isinstance(value, numbers.Number | str | None) else f"a {type(value).__name__}"
