"""Finds a kernel's batch dimension: the one in whose place a call may have several."""

from kgen.shapes import Dim, Poly
from kgen.spec.graph import Element, Fold, Integer, Load, Node, walk
from kgen.spec.model import Kernel


def batch_dim(kernel: Kernel) -> Dim | None:
    """It leads every output and every input that has it, and each position along it is computed alone and alike.

    Several dimensions in its place then mean the same as their product, and contiguous arrays need no reshaping.
    """
    computation = getattr(kernel, "computation", None) or getattr(kernel, "epilogue", None)
    leaders = {output.shape[0] if output.shape else None for output in kernel.signature.outputs.values()}
    if computation is None or len(leaders) != 1 or (batch := leaders.pop()) is None:
        return None
    if batch.size != Poly.of(batch.name):
        return None

    def involves(value: Poly) -> bool:
        return any(batch.name in each.names for each in (value, *(dim.size for dim in value.dims)))

    def stays_in_place(element: Element) -> bool:
        shape, subscripts = element.array.shape, element.subscripts
        leads = shape[:1] == (batch,) and subscripts[0] == Poly.of(batch)
        others = [*(dim.size for dim in shape[leads:]), *subscripts[leads:]]
        return not any(map(involves, others))

    def is_independent(node: Node) -> bool:
        match node:
            case Load(element=element):
                return stays_in_place(element)
            case Integer(value=value):
                return not involves(value)
            case Fold(over=over):
                return not any(involves(dim.size) for dim in over)
        return True

    elements = [array.whole for array in kernel.signature.arrays.values()]
    elements += [store.element for store in computation.stores]
    nodes = walk(store.value for store in computation.stores)
    return batch if all(map(stays_in_place, elements)) and all(map(is_independent, nodes)) else None
