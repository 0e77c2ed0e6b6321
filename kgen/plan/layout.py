"""Lays a loop nest over memory: the order of its dimensions, which of them merge, and its vector width."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kgen.plan.stages import Nest, loads_in, state_words, values_of
from kgen.shapes import Dim, Poly, Variable, product
from kgen.spec.graph import Element, Integer, Store, union, walk

VECTOR_BYTES = 16
BY_LANE_WIDTH = 4  # Of a vector that is loaded lane by lane. With more lanes, the loads crowd the L1 cache.


@dataclass(frozen=True)
class Axes:
    """Dimensions that one flat index runs over. Neighbours that every array stores together are one axis."""

    index: str  # The index's name in a template.
    axes: tuple[tuple[Dim, ...], ...]
    _in_indices: dict[Poly, tuple[Poly, dict[Variable, str]]] = field(default_factory=dict, compare=False)

    @cached_property
    def sizes(self) -> list[Poly]:
        return [product(dim.size for dim in axis) for axis in self.axes]

    @cached_property
    def count(self) -> Poly:
        return product(self.sizes)

    @cached_property
    def dims(self) -> tuple[Dim, ...]:
        return union(self.axes)

    @cached_property
    def flat(self) -> Poly:
        """The index, in terms of the positions."""
        flat = Poly()
        for dim in self.dims:
            flat = flat * dim.size + Poly.of(dim)
        return flat

    def in_indices(self, poly: Poly) -> tuple[Poly, dict[Variable, str]]:
        """In terms of the flat index where it can be, and otherwise of the axes' positions; and the names of those."""
        if poly not in self._in_indices:
            self._in_indices[poly] = self._with_indices(poly) if set(poly.dims) & set(self.dims) else (poly, {})
        return self._in_indices[poly]

    def _with_indices(self, poly: Poly) -> tuple[Poly, dict[Variable, str]]:
        index, scale = Dim(f"({self.index})", Poly()), poly.slope(self.dims[-1])
        rest = poly - self.flat * scale
        if not set(rest.dims) & set(self.dims):
            return rest + scale * Poly.of(index), {index: self.index}
        merged = {dim: Poly() for axis in self.axes for dim in axis[:-1]}
        return poly.substitute(merged), {axis[-1]: f"{self.index}{number}" for number, axis in enumerate(self.axes)}

    def is_narrow(self, unit: int = 1) -> list[str]:
        """What must hold to find the positions in 32 bits, from an index that counts runs of `unit` elements."""
        return [f"{self.count} <= {unit << 31}"] if len(self.axes) > 1 else []


def merge_axes(index: str, dims: Iterable[Dim], positions: Sequence[Poly]) -> Axes:
    """`positions` has every offset and integer that depends on the dimensions."""
    axes: list[tuple[Dim, ...]] = []
    for dim in dims:
        if axes and all(poly.slope(axes[-1][-1]) == poly.slope(dim) * dim.size for poly in positions):
            axes[-1] += (dim,)
        else:
            axes.append((dim,))
    return Axes(index, tuple(axes))


def elements_of(stores: Sequence[Store]) -> list[Element]:
    loads = (node.element for node in loads_in(values_of(stores)))
    return list(dict.fromkeys([*(store.element for store in stores), *loads]))


def positions_in(stores: Sequence[Store]) -> list[Poly]:
    integers = [node.value for node in walk(values_of(stores)) if isinstance(node, Integer)]
    return [element.offset for element in elements_of(stores)] + integers


class Layout:
    def __init__(self, nest: Nest) -> None:
        self.nest = nest
        self.elements = elements_of(nest.stores)
        order = self._order()
        positions = positions_in(nest.stores)
        self.rows = merge_axes("row" if nest.folded else "element", (d for d in order if d in nest.kept), positions)
        self.columns = merge_axes("column", (dim for dim in order if dim in nest.folded), positions)
        self.inner = order[-1] if order else None  # Neighbouring threads, and a vector's lanes, lie along it.
        self.folds_inner = self.inner in nest.folded

    def _order(self) -> list[Dim]:
        """Follow the widest array, but end with the dimension that the fewest arrays step through in strides."""
        dims = self.nest.kept | self.nest.folded
        spans = [element.dims for element in self.elements]
        spans += [fold.dims + fold.over for fold in self.nest.folds]
        spans.sort(key=len, reverse=True)
        order = [dim for dim in union(spans) if dim in dims]
        if order:
            inner = min(reversed(order), key=lambda dim: sum(_is_strided(element, dim) for element in self.elements))
            order.sort(key=lambda dim: dim == inner)
        return order

    @cached_property
    def contiguous(self) -> list[Element]:
        inner = self.inner
        return [element for element in self.elements if inner and element.offset.slope(inner).constant == 1]

    @cached_property
    def itemsize(self) -> int:
        """Of the array that sets the vector width: the widest one written in full, or else the narrowest read."""
        dims = len(self.nest.kept | self.nest.folded)
        written = [store.element.array.itemsize for store in self.nest.stores if len(store.dims) == dims]
        return max(written) if written else min((element.array.itemsize for element in self.contiguous), default=4)

    @cached_property
    def vector_width(self) -> int:
        """Narrower than 16 bytes only where each lane is a row with a reduction of its own, and registers are short."""
        crowded = not self.folds_inner and sum(map(state_words, self.nest.folds)) > 2
        return min(VECTOR_BYTES // self.itemsize, 4 if crowded else VECTOR_BYTES)

    @cached_property
    def widths(self) -> list[int]:
        """The vector widths worth a variant, widest first. The last fits any launch."""
        width = self.vector_width
        scatters = self.inner and any(_is_strided(store.element, self.inner) for store in self.nest.stores)
        if scatters or not self.contiguous or any(poly.constant for poly, _ in self._multiples(width)):
            return [1]
        return [width, 1]

    @property
    def has_flat_vectors(self) -> bool:
        """Whether all that it stores is dense, and only loads depend on the positions."""
        counts = any(isinstance(node, Integer) and node.dims for node in walk(values_of(self.nest.stores)))
        return not counts and all(store.element in self.dense for store in self.nest.stores)

    @cached_property
    def dense(self) -> list[Element]:
        """The elements whose offset is the flat index itself, so that their rows lie end to end."""
        flat = self.rows.flat * self.columns.count + self.columns.flat
        return [element for element in self.elements if element.offset == flat]

    @cached_property
    def dense_reads(self) -> list[Element]:
        return [node.element for node in self.nest.loads if node.element in self.dense]

    @cached_property
    def anchors(self) -> list[Element]:
        """What is stored for each column, if vectors that are aligned in one of these can be so in all."""
        stored = [store.element for store in self.nest.per_column]
        alike = len({(element.offset, element.array.itemsize) for element in stored}) == 1
        is_one_run = self.folds_inner and len(self.columns.axes) == 1
        return stored if alike and is_one_run and stored[0] in self.contiguous else []

    @staticmethod
    def is_aligned(elements: Iterable[Element], width: int) -> list[str]:
        arrays = [element.array for element in elements if not element.array.name.startswith("_")]
        return [f"{array.name} % {min(array.itemsize * width, VECTOR_BYTES)} == 0" for array in arrays]

    def requires(self, width: int) -> list[str]:
        """What must hold for whole, aligned vectors."""
        if width == 1:
            return []
        tests = self.is_aligned(self.contiguous, width)
        for poly, divisor in self._multiples(width):
            tests.append(f"({poly}) % {divisor} == 0" if len(poly.terms) > 1 else f"{poly} % {divisor} == 0")
        return list(dict.fromkeys(tests))

    def _multiples(self, width: int) -> list[tuple[Poly, int]]:
        """Sizes, strides and offsets that are not plainly multiples of what they have to be."""
        along = self.columns if self.folds_inner else self.rows
        length = along.sizes[-1]
        wanted = [(length, width)]
        for element in self.contiguous:
            start = element.offset.substitute({dim: Poly() for dim in element.dims})
            strides = [element.offset.slope(dim) for dim in element.dims if dim not in along.axes[-1]]
            divisor = min(width, VECTOR_BYTES // element.array.itemsize)
            wanted += [(_without_multiples(poly, length), divisor) for poly in (start, *strides)]
        return [(poly, divisor) for poly, divisor in wanted if poly.common_factor % divisor]


def _is_strided(element: Element, dim: Dim) -> bool:
    return element.offset.slope(dim).constant not in (0, 1)


def _without_multiples(poly: Poly, length: Poly) -> Poly:
    """Drop the terms that `length` divides, since `length` has its own test."""
    return Poly(tuple(term for term in poly.terms if Poly((term,)).divided_by(length) is None))
