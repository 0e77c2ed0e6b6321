"""Reads a kernel of the kind `packed_gemm`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from kgen.dtypes import ELEMENT_TYPES
from kgen.errors import ArgumentError
from kgen.packing import SCALINGS, Packing
from kgen.shapes import Dim, Poly
from kgen.spec.compute import Computation, ComputeReader, Statement, Text
from kgen.spec.drop_in import check_entry, read_params
from kgen.spec.graph import Array, Fold, Load, walk
from kgen.spec.indexing import Requirement
from kgen.spec.model import Kernel
from kgen.spec.signature import Signature, SignatureReader, type_choices
from kgen.spec.source import At

PRODUCT = "product"  # What `compute` calls the matrix product.
FLOATS = ("f32", "f16", "bf16")
MAX_SIZE = 1 << 30  # Kernels count rows and columns in 32 bits.


class GemmTable(Struct):
    kind: str
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    packing: Any
    compute: str = ""
    types: dict[str, Annotated[list[str], Meta(min_length=1)]] = {}
    drop_in: Any = None


class PackingTable(Struct):
    bits: int
    values: list[float]
    planes: int = 1
    scales: str = "plane"
    group: int = 0


class DropInTable(Struct):
    entry: str
    params: list[str]
    faults: list[str] = []


@dataclass(frozen=True)
class Operands:
    """The product of `activations` [m, k] and the transposed weights [n, k]."""

    activations: Array
    weights: Array
    scales: Array
    m: Dim
    k: Dim
    n: Dim

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.activations, self.weights, self.scales

    @property
    def product(self) -> Array:
        return Array(PRODUCT, "f32", (self.m, self.n))


@dataclass(frozen=True, kw_only=True)
class GemmKernel(Kernel):
    packing: Packing
    operands: Operands
    epilogue: Computation  # Its inputs are the product, and those of the kernel that are no operands.
    old_params: tuple[str, ...]  # Of the drop-in.


def read_kernels(name: str, content: object, at: At) -> Iterator[GemmKernel]:
    table = at.read(content, GemmTable)
    packing = _packing(table.packing, at / "packing")
    old = None if table.drop_in is None else (at / "drop_in").read(table.drop_in, DropInTable)
    for types in type_choices(table.types, at / "types", has_drop_in=False):
        signature = SignatureReader(table.inputs, table.outputs, at, types=types, allowed=(*ELEMENT_TYPES, "u8")).read()
        operands = _operands(signature, packing, at)
        epilogue = _epilogue(table.compute, signature, operands, at)
        yield GemmKernel(
            name="_".join([name, *types.values()]),
            family=name,
            kind=table.kind,
            signature=signature,
            requirements=(*_requirements(operands, packing), *epilogue.requirements),
            replaces=(old.entry,) if old else (),
            faults=tuple(old.faults) if old else (),
            at=at,
            packing=packing,
            operands=operands,
            epilogue=epilogue,
            old_params=_old_params(old, signature, operands, at / "drop_in") if old else (),
        )
        old = None  # An old kernel has one type: the first.


def _packing(content: Any, at: At) -> Packing:
    table = at.read(content, PackingTable)
    try:
        return Packing(**structs.asdict(table))
    except ArgumentError as error:
        key = error.problem.split("`")[1]
        raise (at / key).error(error.problem, error.remedy) from None


def _operands(signature: Signature, packing: Packing, at: At) -> Operands:
    """The first three inputs, which must be declared as the packing implies."""
    given = [value for value in list(signature.inputs.values())[:3] if isinstance(value, Array)]
    if len(given) < 3:
        remedy = 'begin as in `{ a = "f32[m, k]", w = "u8[n, bytes]", scales = "f32[1]" }`'
        raise (at / "inputs").error("the first three inputs are arrays: activations, weights and scales", remedy)
    named: list[Dim] = []

    def match(array: Array, role: str, types: tuple[str, ...], wanted: list[int | Dim | str]) -> list[Dim]:
        """A string stands for a dimension with a name that is new. The one plane of a packing needs no axis."""
        if wanted[0] == 1 and len(array.shape) == len(wanted) - 1:
            wanted = wanted[1:]
        fits = array.dtype in types and len(array.shape) == len(wanted) and array.name not in signature.outputs
        new = []
        for dim, expected in zip(array.shape, wanted, strict=False):
            if isinstance(expected, str):
                fits &= dim.size == Poly.of(dim.name) and dim not in named
                new.append(dim)
            else:
                fits &= expected in (dim, dim.size.constant)
        if not fits:
            shape = ", ".join(map(str, wanted))
            remedy = f'declare it as "{types[0]}[{shape}]", with a name for each size but the planes, and as no output'
            raise (at / "inputs" / array.name).error(f"the {role} cannot be {array} with this packing", remedy)
        named.extend(new)
        return new

    activations, weights, scales = given
    m, k = match(activations, "activations", FLOATS, ["m", "k"])
    n, _ = match(weights, "weights", ("u8",), [packing.planes, "n", "bytes"])
    shape: list[int | Dim | str] = [packing.planes, n, "groups"]
    match(scales, "scales", FLOATS, shape[: SCALINGS.index(packing.scales) + 1])
    return Operands(activations, weights, scales, m, k, n)


def _requirements(operands: Operands, packing: Packing) -> Iterator[Requirement]:
    k, weights, scales = operands.k, operands.weights, operands.scales
    units = [(weights, packing.codes_per_byte, "byte"), (scales, packing.group, "scale")]
    for array, columns, unit in units if packing.group else units[:1]:
        holds = f"each {unit} of `{array.name}` is for {columns} columns"
        yield Requirement(f"{k} % {columns} == 0", f"{holds}, so {k} must be a multiple of {columns}")
        count = array.shape[-1]
        yield Requirement(f"{k} == {columns} * {count}", f"{holds}, so {k} must be {columns} times {count}")
    sizes = f"{operands.m}, {k}, {operands.n}"
    yield Requirement(f"max({sizes}) <= {MAX_SIZE}", f"no size may exceed {MAX_SIZE}")


def _epilogue(compute: str, signature: Signature, operands: Operands, at: At) -> Computation:
    product = operands.product
    others = {name: value for name, value in signature.inputs.items() if value not in operands.arrays}
    if not signature.outputs:
        raise (at / "outputs").error("there is no output", 'declare one, as in `outputs = { c = "f32[m, n]" }`')
    if PRODUCT in (*signature.inputs, *signature.dims):
        raise (at / "inputs").error(f"`{PRODUCT}` is what `compute` calls the matrix product", "use another name")
    for name, value in (others | signature.outputs).items():
        section = "outputs" if name in signature.outputs else "inputs"
        if value.dtype not in ELEMENT_TYPES:
            raise (at / section / name).error(f"only the weights can be {value.dtype}", "use f32, or another float")
        if isinstance(value, Array) and not set(value.dims) <= set(product.dims):
            raise (at / section / name).error(f"`{name}` has a dimension that the product lacks", f"it is {product}")
        if name in signature.outputs and signature.outputs[name].shape != product.shape:
            raise (at / section / name).error(f"`{name}` must have the product's shape", f"that is {product}")

    text = Text(compute or f"{next(iter(signature.outputs))} = {PRODUCT}", at / "compute")
    reader = ComputeReader(replace(signature, inputs={PRODUCT: product} | others), may_reduce=True)
    epilogue = reader.read([Statement(node, text) for node in text.statements], at)
    written = (product, *signature.outputs.values())
    for node in walk(store.value for store in epilogue.stores):
        if isinstance(node, Fold):
            raise (at / "compute").error("an epilogue cannot reduce", "use a second kernel", words=node.operation)
        if isinstance(node, Load) and node.element.array in written and node.element != node.element.array.whole:
            problem = f"`{node.element.array.name}` takes no subscripts: other threads have its other elements"
            raise (at / "compute").error(problem, "use a second kernel")
    return epilogue


def _old_params(old: DropInTable, signature: Signature, operands: Operands, at: At) -> tuple[str, ...]:
    check_entry(old.entry, at / "entry")
    params = tuple(map(str, read_params(old.params, signature, at / "params")))
    sizes = [dim.name for dim in (operands.m, operands.k, operands.n)]
    if sorted(name for name in params if name not in signature.inputs | signature.outputs) != sorted(sizes):
        raise (at / "params").error(f"the sizes in `params` must be {', '.join(sizes)}", "list each once")
    return params
