"""Cuts a computation into stages that one launch each can do, with temporaries between them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from kgen.shapes import Dim
from kgen.spec.graph import Apply, Array, Element, Fold, Load, Node, Store, folds_in, load, rewrite, walk

_LONG = ("sin", "cos", "power", "erf", "gelu", "gelu_tanh", "floor_divide", "remainder")

Rows = tuple[frozenset[Dim], frozenset[Dim]]  # The dimensions that a reduction keeps, and those that it folds.


@dataclass(frozen=True)
class Nest:
    """A loop nest. Each reduction in it folds `folded`; each store spans `kept`, or `kept` and `folded`."""

    kept: frozenset[Dim]
    folded: frozenset[Dim]
    stores: tuple[Store, ...]

    @property
    def per_row(self) -> list[Store]:
        return [store for store in self.stores if set(store.dims) == self.kept]

    @property
    def per_column(self) -> list[Store]:
        return [store for store in self.stores if set(store.dims) != self.kept]

    @cached_property
    def loads(self) -> list[Load]:
        return loads_in(values_of(self.stores))

    @cached_property
    def folds(self) -> list[Fold]:
        return folds_in(values_of(self.stores))

    @cached_property
    def rounds(self) -> list[list[Fold]]:
        return rounds_of(values_of(self.stores))

    @cached_property
    def is_long(self) -> bool:
        """Whether it has f64, or a function of many instructions."""
        operations = (node for node in walk(values_of(self.stores)) if isinstance(node, Apply | Fold))
        return any(node.dtype == "f64" or node.operation in _LONG for node in operations)

    @property
    def rereads(self) -> bool:
        """Whether it goes through a row more than once."""
        return bool(self.per_column) or len(self.rounds) > 1


Stage = tuple[Nest, ...]  # One nest with reductions, or any number without.


def rows_of(fold: Fold) -> Rows:
    return frozenset(fold.dims), frozenset(fold.over)


def state_words(fold: Fold) -> int:
    """The numbers that a reduction carries, as in `lib/fold.j2`."""
    return {"var": 4, "sum_exp": 2}.get(fold.operation, 1)


def values_of(stores: Iterable[Store]) -> list[Node]:
    return [store.value for store in stores]


def loads_in(roots: Iterable[Node], into_folds: bool = True) -> list[Load]:
    return [node for node in walk(roots, into_folds) if isinstance(node, Load)]


def rounds_of(roots: Iterable[Node]) -> list[list[Fold]]:
    """Reductions in the order that they depend on each other. Those of one round run side by side."""
    number: dict[Fold, int] = {}
    for fold in folds_in(roots):
        number[fold] = max((number[inner] + 1 for inner in folds_in(fold.operands, into_folds=False)), default=0)
    return [[fold for fold in number if number[fold] == index] for index in range(len(set(number.values())))]


def cut(stores: Sequence[Store]) -> tuple[list[Stage], list[Array]]:
    """The stages in order, and the temporaries that they need."""
    cutter = _Cutter()
    stages = cutter.stages(stores)
    contested = list(overwritten_too_soon(stages))
    if not contested:
        return stages, list(cutter.levels)

    copies = {array: replace(array, name=f"_old_{array.name}") for array in contested}

    def from_copy(node: Node) -> Node | None:
        if isinstance(node, Load) and node.element.array in copies:
            return load(replace(node.element, array=copies[node.element.array]))
        return None

    cutter = _Cutter()
    copying = cutter.stages([Store(copy.whole, load(array.whole)) for array, copy in copies.items()])
    stages = cutter.stages([replace(store, value=rewrite(store.value, from_copy)) for store in stores])
    return copying + stages, [*copies.values(), *cutter.levels]


@dataclass
class _Cutter:
    levels: dict[Array, int] = field(default_factory=dict)  # How many stages deep each temporary is made.
    _temporaries: dict[Fold, Array] = field(default_factory=dict)
    _groups: dict[tuple[int, Rows], list[Store]] = field(default_factory=dict)

    def stages(self, stores: Sequence[Store]) -> list[Stage]:
        self._groups = {}
        for store in stores:
            self._place(store)
        for (level, (dims, folded)), group in list(self._groups.items()):
            if not folded and (host := self._reduction_sharing_loads(level, dims, group)):
                host += self._groups.pop((level, (dims, folded)))
        stages: list[Stage] = []
        for level in sorted({level for level, _ in self._groups}):
            nests = [Nest(*rows, tuple(group)) for (at, rows), group in self._groups.items() if at == level]
            stages += [(nest,) for nest in nests if nest.folded]
            if plain := tuple(nest for nest in nests if not nest.folded):
                stages.append(plain)
        return stages

    def _place(self, store: Store) -> int:
        """Put a store with the widest reduction that it can share a loop with. Others go before it."""
        dims = frozenset(store.dims)
        nearest = map(rows_of, folds_in([store.value], into_folds=False))
        fitting = [(kept, folded) for kept, folded in nearest if dims in (kept, kept | folded)]
        rows = max(fitting, key=lambda rows: len(rows[0] | rows[1]), default=(dims, frozenset[Dim]()))

        def outsource(node: Node) -> Node | None:
            return load(self._temporary(node).whole) if isinstance(node, Fold) and rows_of(node) != rows else None

        value = rewrite(store.value, outsource)
        level = max((self.levels.get(node.element.array, -1) + 1 for node in loads_in([value])), default=0)
        self._groups.setdefault((level, rows), []).append(Store(store.element, value))
        return level

    def _temporary(self, fold: Fold) -> Array:
        if fold not in self._temporaries:
            self._temporaries[fold] = array = Array(f"_{fold.operation}{len(self._temporaries)}", fold.dtype, fold.dims)
            self.levels[array] = self._place(Store(array.whole, fold))
        return self._temporaries[fold]

    def _reduction_sharing_loads(self, level: int, dims: frozenset[Dim], stores: list[Store]) -> list[Store] | None:
        """Stores that read what a reduction reads join it, so that it is read once."""
        loads = set(loads_in(values_of(stores)))
        for (at, (kept, folded)), group in self._groups.items():
            if folded and at >= level and kept | folded == dims and loads & set(loads_in(values_of(group))):
                return group
        return None


def overwritten_too_soon(stages: Sequence[Stage]) -> Iterator[Array]:
    """Arrays updated in place where one thread might read what another has already written."""
    nests = [(index, nest) for index, stage in enumerate(stages) for nest in stage]
    for array in {store.element.array: None for _, nest in nests for store in nest.stores}:
        writers = [(index, nest) for index, nest in nests if any(s.element.array == array for s in nest.stores)]
        first_write, writer = writers[0]
        written = {store.element for store in writer.stores}
        if any(
            len(writers) > 1 or nest is not writer or element not in written or loop != set(element.dims)
            for index, nest in nests
            for element, loop in _reads(nest)
            if element.array == array and index >= first_write
        ):
            yield array


def _reads(nest: Nest) -> Iterator[tuple[Element, frozenset[Dim]]]:
    """Each element that a nest reads, with the dimensions of the loop that reads it."""
    for store in nest.stores:
        yield from ((node.element, frozenset(store.dims)) for node in loads_in([store.value], into_folds=False))
    for fold in folds_in(values_of(nest.stores)):
        yield from ((node.element, frozenset(fold.dims + fold.over)) for node in loads_in(fold.operands, False))
