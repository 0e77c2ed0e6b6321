"""What a kernel computes, as a typed graph. Equal nodes are one object, so `is` compares them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from kgen.dtypes import compute_type, size_of
from kgen.shapes import Dim, Poly


@dataclass(frozen=True)
class Array:
    """Row-major and contiguous."""

    name: str
    dtype: str
    shape: tuple[Dim, ...]

    @property
    def dims(self) -> tuple[Dim, ...]:
        """A literal 1 is in the shape, but is no dimension of the value."""
        return tuple(dim for dim in self.shape if dim.size.constant != 1)

    @property
    def itemsize(self) -> int:
        return size_of(self.dtype)

    @property
    def whole(self) -> "Element":
        return Element(self, tuple(Poly.of(dim if dim in self.dims else 0) for dim in self.shape))

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(str(dim.size) for dim in self.shape)}]"


@dataclass(frozen=True)
class Scalar:
    name: str
    dtype: str
    default: int | float | None = None


@dataclass(frozen=True)
class Element:
    """An element of an array, for each position along some dimensions."""

    array: Array
    subscripts: tuple[Poly, ...]

    @cached_property
    def dims(self) -> tuple[Dim, ...]:
        return union(subscript.dims for subscript in self.subscripts)

    @cached_property
    def offset(self) -> Poly:
        offset = Poly()
        for dim, subscript in zip(self.array.shape, self.subscripts, strict=True):
            offset = offset * dim.size + subscript
        return offset

    def at(self, positions: Mapping[Dim, Poly]) -> "Element":
        return Element(self.array, tuple(subscript.substitute(positions) for subscript in self.subscripts))


def union(groups: Iterable[Iterable[Dim]]) -> tuple[Dim, ...]:
    return tuple(dict.fromkeys(dim for group in groups for dim in group))


class _Interned(type):
    nodes: ClassVar[WeakValueDictionary[Any, Any]] = WeakValueDictionary()

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        node = super().__call__(*arguments, **keywords)
        # By `repr`, a literal -0.0 differs from 0.0 and a NaN equals itself.
        fields = (repr(field) if isinstance(field, int | float) else field for field in vars(node).values())
        node = _Interned.nodes.setdefault((cls, *fields), node)
        _ = node.dims, node.depth  # Cached now, from the operands', these never recurse down a long chain.
        return node


@dataclass(frozen=True, eq=False)
class Node(metaclass=_Interned):
    dtype: str  # "bool", "i32", "i64", "f32" or "f64"; or "int" or "float" until it meets one of those.
    operands: tuple["Node", ...]

    @cached_property
    def dims(self) -> tuple[Dim, ...]:
        return union(operand.dims for operand in self.operands)

    @cached_property
    def depth(self) -> int:
        return 1 + max((operand.depth for operand in self.operands), default=0)


@dataclass(frozen=True, eq=False)
class Literal(Node):
    value: int | float


@dataclass(frozen=True, eq=False)
class Parameter(Node):
    name: str


@dataclass(frozen=True, eq=False)
class Integer(Node):
    """A size, a position, or what a split has made of one."""

    value: Poly

    @cached_property
    def dims(self) -> tuple[Dim, ...]:
        return self.value.dims


@dataclass(frozen=True, eq=False)
class Load(Node):
    element: Element

    @cached_property
    def dims(self) -> tuple[Dim, ...]:
        return self.element.dims


@dataclass(frozen=True, eq=False)
class Apply(Node):
    operation: str


@dataclass(frozen=True, eq=False)
class Cast(Node):
    to: str  # A narrow type rounds the value, which is then an f32 again.


@dataclass(frozen=True, eq=False)
class Named(Node):
    """An assignment. It stays in the graph because a product does not fuse through a name."""

    name: str


@dataclass(frozen=True, eq=False)
class Fold(Node):
    operation: str  # "sum", "max", "min" or "var". Planners also make "sum_exp", for `sum(exp(x - max(x)))`.
    over: tuple[Dim, ...]

    @cached_property
    def dims(self) -> tuple[Dim, ...]:
        return tuple(dim for dim in self.operands[0].dims if dim not in self.over)


@dataclass(frozen=True)
class Store:
    element: Element
    value: Node

    @property
    def dims(self) -> tuple[Dim, ...]:
        return self.element.dims


def load(element: Element) -> Load:
    return Load(compute_type(element.array.dtype), (), element)


def named(name: str, value: Node) -> Node:
    return Named(value.dtype, (value,), name) if isinstance(value, Apply | Cast) else value


def walk(roots: Iterable[Node], into_folds: bool = True) -> Iterator[Node]:
    """Each node once, after its operands."""
    seen: set[Node] = set()

    def visit(node: Node) -> Iterator[Node]:
        if node not in seen:
            seen.add(node)
            if into_folds or not isinstance(node, Fold):
                for operand in node.operands:
                    yield from visit(operand)
            yield node

    for root in roots:
        yield from visit(root)


def folds_in(roots: Iterable[Node], into_folds: bool = True) -> list[Fold]:
    return [node for node in walk(roots, into_folds) if isinstance(node, Fold)]


def rewrite(root: Node, rule: Callable[[Node], Node | None]) -> Node:
    """Replace each node for which `rule` gives another. Where it gives `None`, go on into the operands."""
    done: dict[Node, Node] = {}

    def visit(node: Node) -> Node:
        if node not in done:
            done[node] = rule(node) or replace(node, operands=tuple(map(visit, node.operands)))
        return done[node]

    return visit(root)


def at(root: Node, dim: Dim, position: Poly) -> Node:
    """The value with its position along `dim` replaced."""

    def rule(node: Node) -> Node | None:
        if dim not in node.dims:
            return node
        if isinstance(node, Load):
            return load(node.element.at({dim: position}))
        if isinstance(node, Integer):
            return replace(node, value=node.value.substitute({dim: position}))
        return None

    return rewrite(root, rule)
