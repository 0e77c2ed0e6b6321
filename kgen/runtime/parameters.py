"""Sorts a call's arguments into arrays, scalars and sizes, and checks the numbers among them."""

import numbers
from dataclasses import dataclass
from typing import Any, Literal

from kgen.dtypes import DTYPES, is_float
from kgen.errors import ArgumentError, suggest
from kgen.runtime.tracing import is_symbolic
from kgen.spec.signature import Signature

_I32, _SIZE = (-(1 << 31), (1 << 31) - 1), (0, 1 << 62)


@dataclass(frozen=True)
class Number:
    """A scalar input, or a size."""

    name: str
    dtype: str
    bounds: tuple[int, int] | None  # `None` for a float.
    default: Any = None

    def checked(self, value: Any) -> Any:
        """A symbolic integer comes back here with a value when the compiled graph runs."""
        if self.bounds is None:
            if (
                isinstance(value, (float, int, numbers.Real))
                or is_symbolic(value)
                or type(value) is DTYPES["bf16"].type
            ):
                return float(value)
            raise ArgumentError(f"`{self.name}` is {_shown(value)}; expected a number ({self.dtype})")
        least, greatest = self.bounds
        if isinstance(value, (int, numbers.Integral)) and least <= int(value) <= greatest:
            return int(value)
        if is_symbolic(value):
            return value
        raise ArgumentError(f"`{self.name}` is {_shown(value)}; expected an integer from {least} to {greatest}")


@dataclass(frozen=True)
class Form:
    """How a call is written, whatever its values."""

    positional: list[str]
    keywords: list[str]
    out_keyword: str
    out: Literal["none", "array", "sequence"]


@dataclass(frozen=True)
class Arguments:
    form: Form
    arrays: dict[str, Any]  # The inputs, and then the results if `out=` gives those.
    scalars: list[Any]
    sizes: dict[str, Any]  # Those that were passed by name.


class Parameters:
    def __init__(self, name: str, signature: Signature) -> None:
        self._name, self._signature = name, signature
        self._input_arrays = [name for name in signature.inputs if name in signature.arrays]
        self.results = [name for name in signature.outputs if name not in signature.inputs]
        self.arrays = self._input_arrays + self.results
        self.numbers = {name: Number(name, "i64", _SIZE) for name in signature.sizes}
        self._defaults = {}
        for name, scalar in signature.scalars.items():
            bounds, default = None if is_float(scalar.dtype) else _I32, scalar.default
            if default is not None:
                self._defaults[name] = default
            self.numbers[name] = Number(name, scalar.dtype, bounds, default)
        # No name in a spec starts with `_`.
        self.out_keyword = "_out" if "out" in (*signature.inputs, *signature.sizes) else "out"

    def __str__(self) -> str:
        defaults = self._defaults
        inputs = [f"{name}={defaults[name]}" if name in defaults else name for name in self._signature.inputs]
        return f"{self._name}({', '.join(inputs)}) -> {', '.join(self._signature.outputs)}"

    def sort(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Arguments:
        signature = self._signature
        if len(arguments) > len(signature.inputs):
            raise ArgumentError(f"{len(arguments)} arguments were given; expected {self}")
        positional = dict(zip(signature.inputs, arguments, strict=False))
        for name in keywords:
            if name in positional:
                raise ArgumentError(f"`{name}` was given twice")
            if name not in (*signature.inputs, *signature.sizes, self.out_keyword):
                raise ArgumentError(f"there is no input `{name}`", remedy=suggest(name, signature.inputs))
        given = self._defaults | positional | keywords
        if missing := [name for name in signature.inputs if name not in given]:
            raise ArgumentError(f"`{missing[0]}` is missing; expected {self}")

        arrays, out = {name: given[name] for name in self._input_arrays}, keywords.get(self.out_keyword)
        kind: Any = "none" if out is None else "sequence" if isinstance(out, tuple | list) else "array"
        if out is not None:
            outs = out if kind == "sequence" else [out]
            if len(outs) != len(self.results):
                raise ArgumentError(f"`out` has {len(outs)} arrays; expected one for each of {self.results}")
            arrays.update(zip(self.results, outs, strict=True))
        return Arguments(
            Form([*positional], [*keywords], self.out_keyword, kind),
            arrays,
            [self.numbers[name].checked(given[name]) for name in signature.scalars],
            {name: self.numbers[name].checked(given[name]) for name in signature.sizes if name in keywords},
        )


def _shown(value: Any) -> str:
    return repr(value) if isinstance(value, numbers.Number | str | None) else f"a {type(value).__name__}"
