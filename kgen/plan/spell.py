"""Writes parts of a spec's graph in the kernel language, for a template to put in its loops.

Every name that comes from a spec ends in `_` and perhaps a number, so it can meet no name of a template.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kgen import manifest
from kgen.dtypes import compute_type
from kgen.plan.layout import Axes
from kgen.plan.stages import loads_in, values_of
from kgen.shapes import Dim, Poly, Variable
from kgen.spec import graph
from kgen.spec.graph import Array, Element, Fold, Load, Node, Store, walk
from kgen.spec.operations import OPERATIONS
from kgen.spec.signature import Signature

FOLDS = {"sum": "Sum", "max": "Max", "min": "Min", "var": "Variance", "sum_exp": "SumExp"}


@dataclass(frozen=True)
class Reads:
    """Tuples, as text: the names of some loaded values, their loads, and zeros of the same types."""

    names: str
    loads: str
    zeros: str


@dataclass(frozen=True)
class Body:
    """What a loop does with the values that it has read."""

    locate: str  # Statements that turn the loop's index into positions.
    reads: Reads
    statements: str
    writes: str = ""
    # For a round of reductions:
    folds: str = ""
    operands: str = ""
    results: str = ""


@dataclass(frozen=True)
class Given:
    """What a variant's requirements let its code assume."""

    unit: int = 0  # Unless 0, `Axes.is_narrow(unit)` holds for the last group, so its positions take 32 bits.
    near: Collection[Element] = ()  # Those whose offsets fit 32 bits.
    # If vectors are aligned only in some elements, those. Scalars do the rest, so each tile has a `width` of its own.
    aligned: Collection[Element] | None = None


_NOTHING = Given()


def tuple_of(members: Iterable[str]) -> str:
    texts = list(members)
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"


@dataclass
class Interface:
    """The names that one entry takes from its caller, gathered as its code comes to use them."""

    signature: Signature
    arrays: dict[Array, bool] = field(default_factory=dict)  # Whether each is written.
    numbers: dict[str, manifest.Parameter] = field(default_factory=dict)  # By their names in the code.

    def array(self, array: Array, written: bool = False) -> str:
        self.arrays[array] = written or self.arrays.get(array, False)
        return f"{array.name}_"

    def number(self, name: str) -> str:
        """A scalar input, a size, or a name that the variant defines."""
        scalar = self.signature.scalars.get(name)
        self.numbers[f"{name}_"] = manifest.Parameter(scalar.dtype if scalar else "i64", name)
        return f"{name}_"

    def formula(self, stem: str, formula: str) -> str:
        """A number that the host works out."""
        wanted = manifest.Parameter("i64", formula)
        known = [name for name, parameter in self.numbers.items() if parameter == wanted]
        name = known[0] if known else f"{stem}{len(self.numbers)}"
        self.numbers[name] = wanted
        return name

    def in_known_terms(self, poly: Poly) -> Poly:
        return poly

    def divisor(self, size: Poly, spelled: str, unit: int = 1) -> str:
        """What `unravel` needs to divide by `size // unit`."""
        spelled, formula = (f"({text}) // {unit}" if unit > 1 else text for text in (spelled, str(size)))
        if size.constant is not None:
            return spelled
        reciprocal = self.formula("reciprocal", f"{(1 << 63) - 1} // max(1, {formula})")
        return f"({spelled}, {reciprocal})"

    @property
    def parameters(self) -> list[manifest.Parameter]:
        return [*(manifest.Parameter("pointer", array.name) for array in self.arrays), *self.numbers.values()]

    @property
    def params(self) -> str:
        pointers = [
            f"{array.name}_: {'Ptr' if written else 'Const'}[{array.dtype}]" for array, written in self.arrays.items()
        ]
        return ", ".join([*pointers, *(f"{name}: {parameter.type}" for name, parameter in self.numbers.items())])


class Speller:
    """Spells values for a thread that holds `width` neighbours along the dimension `inner`."""

    def __init__(
        self,
        interface: Interface,
        groups: Sequence[Axes],
        inner: Dim | None = None,
        width: int = 1,
        variants: Mapping[str, str] | None = None,
        given: Given = _NOTHING,
    ) -> None:
        self.interface = interface
        self.groups = list(groups)
        self._given = given
        self._is_tuned = inner is not None
        self._inner = inner if width > 1 else None
        self._width = str(width) if given.aligned is None else "width"
        self._variants = variants or {}
        self._names: dict[Node, str] = {}
        self._uses = Counter[str]()

    def integer(self, poly: Poly) -> str:
        spelling: dict[Variable, str] = {}
        for group in self.groups:
            poly, names = group.in_indices(poly)
            spelling |= names
        return self.interface.in_known_terms(poly).format(lambda name: spelling.get(name) or self._size(str(name)))

    def _size(self, name: str) -> str:
        spelled = self.interface.number(name)
        return f"i64({spelled})" if name in self.interface.signature.scalars else spelled

    def divisor(self, size: Poly, unit: int = 1) -> str:
        return self.interface.divisor(size, self.integer(size), unit)

    def locate(self, group: Axes) -> str:
        if len(group.axes) < 2:
            return ""
        index, unit = group.index, 1
        if self._given.unit and group == self.groups[-1]:
            index, unit = f"u32({index} // {self._given.unit})", self._given.unit
        *outer, last = group.sizes[1:]
        divisors = [*map(self.divisor, outer), self.divisor(last, unit)]
        names = [f"{group.index}{number}" for number in range(len(group.axes))]
        return f"{', '.join(names)} = unravel({index}, {', '.join(divisors)})" + f"; {names[-1]} *= {unit}" * (unit > 1)

    def address(self, element: Element, written: bool = False) -> str:
        offset_type = "u32" if element in self._given.near else ""
        return f"{self.interface.array(element.array, written)} + {offset_type}({self.integer(element.offset)})"

    def _step(self, poly: Poly) -> Poly:
        """How far it moves from one lane of a vector to the next."""
        return poly.slope(self._inner) if self._inner else Poly()

    def is_gathered(self, element: Element) -> bool:
        step = self._step(element.offset).constant
        return step != 0 and (step != 1 or (self._given.aligned is not None and element not in self._given.aligned))

    def reads(self, loads: Sequence[Load]) -> Reads:
        texts, zeros = [], []
        for node in loads:
            address, step = self.address(node.element), self._step(node.element.offset)
            dtype = node.element.array.dtype
            if step.constant == 0:
                texts.append(f"load({address})")
                zeros.append(f"{dtype}(0)")
            elif self.is_gathered(node.element):
                texts.append(f"load_each({address}, {self.integer(step)}, {self._width})")
                zeros.append(f"[{dtype}(0) for _ in unroll({self._width})]")
            else:
                texts.append(f"load({address}, {self._width})")
                zeros.append(f"{dtype}[{self._width}](0)")
        return Reads(tuple_of(map(self._name, loads)), tuple_of(texts), tuple_of(zeros))

    def write(self, store: Store) -> str:
        value = f"{store.element.array.dtype}({self.value(store.value)})"
        if self._step(store.element.offset).constant != 0:
            value = f"splat({value}, {self._width})"
        return f"store({self.address(store.element, written=True)}, {value})"

    def storing(
        self,
        group: Axes | None,
        stores: Sequence[Store],
        held: Sequence[Load] = (),
        write: Callable[[Store], str] | None = None,
    ) -> Body:
        """A loop over `group` that does some stores. It does not read what is `held` already."""
        writes = "\n".join(map(write or self.write, stores))
        return Body(*self._evaluation(group, values_of(stores), held), writes=writes)

    def folding(self, group: Axes, folds: Sequence[Fold], held: Sequence[Load] = ()) -> Body:
        """A loop over `group` that feeds one round of reductions."""
        operands = [tuple_of(map(self.value, _factors(fold))) for fold in folds]
        return Body(
            *self._evaluation(group, [fold.operands[0] for fold in folds], held),
            folds=self.folds(folds),
            operands=tuple_of(operands),
            results=self.results(folds),
        )

    @staticmethod
    def folds(folds: Sequence[Fold]) -> str:
        return ", ".join(f"{FOLDS[fold.operation]}({fold.dtype})" for fold in folds)

    def results(self, folds: Sequence[Fold]) -> str:
        return tuple_of(map(self._name, folds))

    def _evaluation(self, group: Axes | None, roots: list[Node], held: Sequence[Load]) -> tuple[str, Reads, str]:
        loads = [node for node in loads_in(roots, into_folds=False) if node not in held]
        assignments = [node for node in walk(roots, into_folds=False) if isinstance(node, graph.Named)]
        statements = [f"{self._name(node)} = {self.value(node.operands[0])}" for node in assignments]
        return self.locate(group) if group else "", self.reads(loads), "\n".join(statements)

    def _name(self, node: Node) -> str:
        if node not in self._names:
            match node:
                case Load(element=element):
                    stem = element.array.name
                case graph.Named(name=stem) | Fold(operation=stem):
                    pass
            self._names[node] = f"{stem}_{self._uses[stem]}"
            self._uses[stem] += 1
        return self._names[node]

    def value(self, node: Node, nested: bool = False) -> str:
        match node:
            case graph.Literal(value=value):
                return f"{node.dtype}({value!r})"
            case graph.Parameter(name=name):
                return _widened(self.interface.number(name), self.interface.signature.scalars[name].dtype)
            case graph.Integer(value=poly) if (step := self._step(poly)).constant != 0:
                return f"ramp({self.integer(poly)}, {self.integer(step)}, {self._width})"
            case graph.Integer(value=poly):
                return f"i64({self.integer(poly)})"
            case Load(element=element):
                is_ready = element.array.dtype == node.dtype and not self.is_gathered(element)
                return self._name(node) if is_ready else f"widen({self._name(node)})"
            case graph.Cast(operands=[operand], to=to):
                return _widened(f"{to}({self.value(operand)})", to)
            case graph.Apply("f32", [Fold(operation="sum") as a, b], "divide") if self._is_tuned and _is_size(b):
                return f"average({self.value(a)}, {self.value(b)})"
            case graph.Apply("f32", [a, b], "divide") if self._shares(a, b):
                return f"divide_many({self.value(a)}, {self.value(b)})"
            case graph.Apply(operands=operands, operation=name) if infix := OPERATIONS[name].infix:
                texts = [self.value(operand, nested=True) for operand in operands]
                text = f" {infix} ".join(texts) if len(texts) > 1 else infix + texts[0]
                return f"({text})" if nested else text
            case graph.Apply(operands=operands, operation=name):
                function = f"{name}_{self._variants[name]}" if name in self._variants else name
                return f"{function}({', '.join(map(self.value, operands))})"
        return self._name(node)

    def _shares(self, many: Node, one: Node) -> bool:
        """Whether a thread has several of `many` for each of `one`, in its tiles or in a vector's lanes."""
        spans: list[set[Dim | None]] = [set(self.groups[-1].dims), {self._inner}] if self._is_tuned else []
        return any(not span.isdisjoint(many.dims) and span.isdisjoint(one.dims) for span in spans)


def _is_size(node: Node) -> bool:
    return isinstance(node, graph.Cast) and isinstance(node.operands[0], graph.Integer) and not node.dims


def _widened(text: str, dtype: str) -> str:
    return text if compute_type(dtype) == dtype else f"{compute_type(dtype)}({text})"


def _factors(fold: Fold) -> tuple[Node, ...]:
    """A product written directly under `sum` goes in as its factors, so that it fuses."""
    (operand,) = fold.operands
    is_product = isinstance(operand, graph.Apply) and operand.operation == "multiply"
    return operand.operands if is_product and fold.operation == "sum" else (operand,)
