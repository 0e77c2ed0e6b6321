"""Checks a call's shapes against a kernel's signature, and finds its sizes."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NoReturn

from kgen.errors import ArgumentError
from kgen.formula import evaluate, function_of
from kgen.runtime import COMPILING
from kgen.runtime.batch import batch_dim
from kgen.shapes import Poly, solve
from kgen.spec.model import Kernel

Shape = tuple[int, ...]
Bound = tuple[Shape, tuple[Shape, ...], Shape]


class Binding:
    """Serves every call whose arrays have the ranks of `shapes`, and which passes the sizes `given` by name.

    The work is put as formulas in the arrays' extents, which compile to one function, so a new shape costs little.
    """

    def __init__(self, kernel: Kernel, shapes: Mapping[str, Shape], given: Sequence[str]) -> None:
        self._signature = signature = kernel.signature
        self._extents = {name: [f"_{name}_{axis}" for axis in range(len(shape))] for name, shape in shapes.items()}
        self._parameters = (*given, *chain(*self._extents.values()))
        self._first = dict(zip(self._parameters[len(given) :], chain(*shapes.values()), strict=True))
        self._define: dict[str, str] = {}
        self._problems: dict[str, str] = {}  # By the test that rules each out. They have blanks for names' values.

        self._batch = batch_dim(kernel)
        leading = self._leading()
        self._solve(given, leading)
        every = {name: self._shape(name, leading) for name in dict.fromkeys([*shapes, *signature.outputs])}
        nbytes = [" * ".join([*shape, str(signature.arrays[name].itemsize)]) for name, shape in every.items()]
        results = signature.sizes, (*every.values(),), (*nbytes,)
        self._bind = function_of(self._parameters, (*self._define.items(),), (*self._problems,), results)

    def __call__(self, shapes: Sequence[Shape], given: Sequence[int]) -> Bound:
        """The signature's sizes; then the shapes, and the bytes, of these arrays and of the outputs not among them."""
        values = (*given, *chain(*shapes))
        bound: Bound = self._bind(*values)
        return bound or self._explain(dict(zip(self._parameters, values, strict=True)))

    def _explain(self, known: dict[str, int]) -> NoReturn:
        with COMPILING:
            for name, formula in self._define.items():
                known[name] = evaluate(formula, known)
            problem = next(problem for test, problem in self._problems.items() if not evaluate(test, known))
        raise ArgumentError(problem.format_map(known))

    def _wrong_shape(self, name: str, reasons: Sequence[str] = ()) -> str:
        expected = f"{self._signature.arrays[name]}{', with ' * bool(reasons)}{' and '.join(reasons)}"
        return f"`{name}` has shape {_blanks(self._extents[name])}; expected {expected}"

    def _leading(self) -> list[str]:
        """What stands in the place of the batch dimension, if that is several dimensions. All arrays must agree."""
        declared = self._signature.arrays
        found = {
            name: extents[: max(0, len(extents) - len(declared[name].shape) + 1)]
            for name, extents in self._extents.items()
            if self._batch in declared[name].shape
        }
        first = next((name for name, leading in found.items() if len(leading) > 1), None)
        if first is None:
            return []
        for name, leading in found.items():
            problem = self._wrong_shape(name, [f"{self._batch} = {_blanks(found[first])} from `{first}`"])
            if len(leading) != len(found[first]):
                raise ArgumentError(problem.format_map(self._first))
            self._problems |= {f"{a} == {b}": problem for a, b in zip(leading, found[first], strict=True) if a != b}
        return found[first]

    def _solve(self, given: Sequence[str], leading: list[str]) -> None:
        equations: list[tuple[str, Poly, str]] = []  # An array, the size of one of its dimensions, and its extent.
        for name, extents in self._extents.items():
            declared = self._signature.arrays[name].shape
            if leading and self._batch in declared:
                extents = [" * ".join(leading), *extents[len(leading) :]]
            if len(extents) != len(declared):
                raise ArgumentError(self._wrong_shape(name).format_map(self._first))
            equations += [(name, dim.size, extent) for dim, extent in zip(declared, extents, strict=True)]

        origins = dict.fromkeys(given, "the call")
        for solution in solve([size for _, size, _ in equations], given):
            name, size, extent = equations[solution.source]
            solved = f"max(0, ({extent} - ({solution.rest})) // ({solution.slope})) if {solution.slope} else 0"
            self._define[solution.name] = extent if size == Poly.of(solution.name) else solved
            origins[solution.name] = f"`{name}`"
        if missing := [name for name in self._signature.sizes if name not in origins]:
            raise ArgumentError(f"no argument gives the size `{missing[0]}`", remedy=f"pass `{missing[0]}=...`")
        for name, size, extent in equations:
            others = [part for part in size.names if origins[part] != f"`{name}`"]
            reasons = [f"{part} = {{{part}}} from {origins[part]}" for part in others]
            self._problems.setdefault(f"{size} == {extent}", self._wrong_shape(name, reasons))

    def _shape(self, name: str, leading: list[str]) -> tuple[str, ...]:
        if name in self._extents:
            return tuple(self._extents[name])
        declared = self._signature.arrays[name]
        shape = [f"_{name}_{axis}" for axis in range(len(declared.shape))]
        self._define |= {extent: str(dim.size) for extent, dim in zip(shape, declared.shape, strict=True)}
        problem = f"`{name}` is {declared}, which at these sizes would have the shape {_blanks(shape)}"
        self._problems |= {f"{extent} >= 0": problem for extent in shape}
        return (*leading, *shape[1:]) if leading and self._batch in declared.shape else tuple(shape)


def _blanks(names: Sequence[str]) -> str:
    """A tuple's text, for `format_map` to fill."""
    return f"({', '.join(f'{{{name}}}' for name in names)}{',' * (len(names) == 1)})"
