"""Other ways to write a loop nest, each of which suits some variants."""

from collections.abc import Callable
from dataclasses import replace

from kgen.plan.stages import Nest
from kgen.shapes import Dim, Poly
from kgen.spec.arithmetic import apply, literal, reduce
from kgen.spec.graph import Apply, Element, Fold, Integer, Load, Named, Node, Store, load, named, rewrite


def rewritten(nest: Nest, rule: Callable[[Node], Node | None]) -> Nest:
    return replace(nest, stores=tuple(replace(store, value=rewrite(store.value, rule)) for store in nest.stores))


def in_two_passes(node: Node) -> Node | None:
    """With the row at hand, a variance is cheapest from its deviations. Their mean undoes the first pass's error."""
    if not (isinstance(node, Fold) and node.operation == "var"):
        return None
    value = rewrite(node.operands[0], in_two_passes)
    deviation = named("deviation", apply("subtract", named("value", value), reduce("mean", value, node.over)))
    error = named("error", reduce("mean", deviation, node.over))
    squares = reduce("mean", apply("multiply", deviation, deviation), node.over)
    variance = apply("subtract", squares, apply("multiply", error, error))
    return named("variance", apply("maximum", variance, literal(0)))


def in_one_pass(node: Node) -> Node | None:
    """`sum(exp(x - max(x)))` need not wait for the maximum, which saves a walk through memory."""
    if not (isinstance(node, Fold) and node.operation == "sum"):
        return None
    match [_operands(exponent, "subtract") for exponent in _operands(node.operands[0], "exp")]:
        case [[value, Fold(operation="max", operands=[same], over=over)]] if (value, over) == (_bare(same), node.over):
            return Fold(node.dtype, (rewrite(same, in_one_pass),), "sum_exp", over)
    return None


def _operands(node: Node, operation: str) -> list[Node]:
    """None, unless the node is this operation."""
    node = _bare(node)
    return [*map(_bare, node.operands)] if isinstance(node, Apply) and node.operation == operation else []


def _bare(node: Node) -> Node:
    return _bare(node.operands[0]) if isinstance(node, Named) else node


def without(nest: Nest, unit: Dim) -> Nest:
    """What is left of a nest where a dimension has size 1. It must be all that the nest folds, if it folds any."""

    def shrunk(element: Element) -> Element:
        shape = tuple(replace(dim, size=Poly.of(1)) if dim.size == unit.size else dim for dim in element.array.shape)
        return replace(element, array=replace(element.array, shape=shape)).at({unit: Poly()})

    def rule(node: Node) -> Node | None:
        match node:
            case Load(element=element):
                return load(shrunk(element))
            case Integer(value=value):
                return replace(node, value=value.substitute({unit: Poly()}))
            case Fold(operation=operation, operands=[operand]):
                only = named("only", rewrite(operand, rule))
                return named("only", apply("subtract", only, only)) if operation == "var" else only
        return None

    stores = tuple(Store(shrunk(store.element), rewrite(store.value, rule)) for store in nest.stores)
    return Nest(nest.kept - {unit}, frozenset(), stores)
