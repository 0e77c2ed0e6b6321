"""Ways to reach other elements than the one at hand: subscripts, `split` and `concat`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from kgen.errors import Mistake
from kgen.shapes import Dim, Poly
from kgen.spec.graph import Array, Element, Node, at, folds_in


@dataclass(frozen=True)
class Requirement:
    test: str  # A launch formula.
    message: str


def bounds(element: Element, written: str, sizes: Collection[str]) -> list[Requirement]:
    """What a launch must check, for subscripts that are not plainly within their array."""

    def never_negative(value: Poly) -> bool:
        return set(value.names) <= set(sizes) and all(factor > 0 for _, factor in value.terms)

    requirements = []
    for extent, subscript in zip(element.array.shape, element.subscripts, strict=True):
        if any(subscript.slope(dim).dims for dim in subscript.dims):
            raise Mistake("a subscript cannot multiply two positions", "for a dimension's size, write `size(dim)`")
        least = greatest = subscript.substitute({dim: Poly() for dim in subscript.dims})
        unsigned = []  # How far it moves along dimensions whose direction only the launch knows.
        for dim in subscript.dims:
            slope = subscript.slope(dim)
            reach = slope * (dim.size - 1)
            if never_negative(slope):
                greatest += reach
            elif never_negative(slope * -1):
                least += reach
            else:
                unsigned.append(reach)
        room = extent.size - 1 - greatest
        if not unsigned and any((margin.constant or 0) < 0 for margin in (least, room)):
            problem = f"`{written}` reaches outside `{element.array.name}`, whose size there is {extent.size}"
            raise Mistake(problem, "shift the subscript, or declare the array larger, as in `f32[n + 1]`")
        tests = []
        if unsigned or not never_negative(least):
            tests.append(f"{least}{''.join(f' + min(0, {reach})' for reach in unsigned)} >= 0")
        if unsigned or not never_negative(room):
            tests.append(f"{greatest + 1}{''.join(f' + max(0, {reach})' for reach in unsigned)} <= {extent.size}")
        excuses = [f"{dim.size} == 0" for dim in subscript.dims if dim.size.constant is None]
        for test in tests:
            message = f"`{written}` reaches outside `{element.array.name}`: it needs {test}"
            requirements.append(Requirement(" or ".join([test, *excuses]), message))
    return requirements


def _cut(dims: Sequence[Dim], parts: int, along: Dim | None) -> tuple[Dim, list[Poly]]:
    """The dimension to cut into `parts`, and the position along it within each part."""
    fitting = [dim for dim in dims if dim.size.common_factor % parts == 0 and along in (None, dim)]
    candidates = [dim for dim in fitting if dim.size.common_factor == parts] or fitting
    if not candidates:
        problem = f"no dimension of [{', '.join(map(str, [along] if along else dims))}] divides into {parts} parts"
        raise Mistake(problem, f"declare it as a multiple, such as `{parts}*hidden`")
    if len(candidates) > 1:
        raise Mistake(f"several dimensions divide into {parts} parts", f"choose one: `along={candidates[-1]}`")
    size = candidates[0].size.exact_part(parts)
    piece = Dim(str(size), size)
    if piece in dims:
        raise Mistake(f"each part would have the dimension `{piece}` twice", "give one another name in `dims`")
    position = Poly.of(0 if size.constant == 1 else piece)
    return candidates[0], [size * part + position for part in range(parts)]


def split(value: Node, parts: int, along: Dim | None) -> list[Node]:
    dim, positions = _cut(value.dims, parts, along)
    for fold in folds_in([value]):
        if dim in fold.dims and set(positions[0].dims) & set(fold.over):
            raise Mistake(f"the parts' dimension `{positions[0]}` is already reduced in this value", "split first")
    return [at(value, dim, position) for position in positions]


def parts_of(output: Array, parts: int, along: Dim | None) -> list[Element]:
    dim, positions = _cut(output.dims, parts, along)
    return [output.whole.at({dim: position}) for position in positions]
