"""Reads a `drop_in` table: what is peculiar to the old kernel that a spec replaces."""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from kgen.errors import suggest
from kgen.shapes import Dim, Poly
from kgen.spec.compute import Computation, Statement, Text
from kgen.spec.graph import Fold, Store, folds_in
from kgen.spec.operations import FUNCTIONS
from kgen.spec.schema import DropInTable
from kgen.spec.signature import Signature, read_size
from kgen.spec.source import At

LAUNCHES = ("thread per element", "thread per row", "block per row")
SIZE_TYPES = ("i32", "u32", "i64")

Reader = Callable[[list[Statement], Mapping[str, str]], Computation]


@dataclass(frozen=True)
class Contract:
    """How a host launches the old kernel. The order of its sums follows from this."""

    dims: tuple[Dim, ...]  # One thread, or one block, for each position along these.
    block_per_row: bool = False
    fixed: bool = False  # The two dimensions are the grid and the block, and nothing checks bounds.


@dataclass(frozen=True)
class DropIn:
    entry: str
    params: tuple[str | Poly, ...]  # Inputs and outputs by name, and sizes.
    size_type: str
    contract: Contract
    computation: Computation  # With the table's overrides.
    base: Computation  # Without them, but over the same dimensions.
    functions: Mapping[str, str]
    adds_into: tuple[str, ...]
    ulp: int
    fast_math: bool
    at: At


def check_entry(entry: str, at: At) -> None:
    if not re.fullmatch(r"(?:[A-Za-z]|_\w)[\w$]{0,1000}", entry, re.ASCII):
        raise at.error(f"{entry!r} is not a symbol", "use letters, digits and `_`")


def read_drop_in(
    table: DropInTable, at: At, statements: list[Statement], sizes: tuple[str, ...], read: Reader
) -> DropIn:
    """`read` makes a computation from statements, with some dimensions standing for others."""
    check_entry(table.entry, at / "entry")
    (at / "size_type").check_choice(table.size_type, SIZE_TYPES, "size type")
    for name, other in table.same.items():
        (at / "same" / name).check_choice(name, sizes, "dimension")
        (at / "same" / name).check_choice(other, [size for size in sizes if size not in table.same], "dimension")
    for name, variant in table.functions.items():
        replaceable = [function for function, operation in FUNCTIONS.items() if operation.variants]
        (at / "functions" / name).check_choice(name, replaceable, "replaceable function")
        (at / "functions" / name).check_choice(variant, list(FUNCTIONS[name].variants), "implementation")

    computation = read(_overridden(statements, Text(table.compute, at / "compute")), table.same)
    signature = computation.signature
    for index, name in enumerate(table.adds_into):
        (at / "adds_into" / index).check_choice(name, list(signature.outputs), "output")
    return DropIn(
        table.entry,
        read_params(table.params, signature, at / "params"),
        table.size_type,
        _contract(table, computation, at / "launch"),
        computation,
        read(statements, table.same),
        table.functions,
        tuple(table.adds_into),
        table.ulp,
        table.fast_math,
        at,
    )


def _overridden(statements: list[Statement], overrides: Text) -> list[Statement]:
    def assigned(node: ast.stmt) -> str:
        match node:
            case ast.Assign([target]) | ast.AugAssign(target):
                return ast.unparse(target)
        return ""

    result = list(statements)
    names = [assigned(statement.node) for statement in statements]
    for node in overrides.statements:
        name = assigned(node)
        if not name or names.count(name) != 1:
            remedy = "give each of its steps a name of its own" if name in names else suggest(name, names)
            problem = "an override replaces the one assignment to its name in `compute`"
            raise overrides.at.error(problem, remedy, words=name)
        result[names.index(name)] = Statement(node, overrides)
    return result


def read_params(written: list[str], signature: Signature, at: At) -> tuple[str | Poly, ...]:
    values = signature.inputs | signature.outputs
    params: list[str | Poly] = []
    for index, text in enumerate(written):
        if text in values:
            if text in params:
                raise (at / index).error(f"`{text}` is listed twice", "list it once")
            params.append(text)
            continue
        size = read_size(text, at / index)
        for name in size.names:
            (at / index).check_choice(name, [*signature.dims, *(() if size != Poly.of(name) else values)], "name")
        params.append(size.substitute({name: signature.dims[name].size for name in size.names}))
    for name in values:
        if name not in params:
            raise at.error(f"`params` lacks `{name}`", "list every input and output, in the old kernel's order")
    return tuple(params)


def summand(store: Store) -> Fold | None:
    """The sum that a store writes, if that is all it does."""
    return store.value if isinstance(store.value, Fold) and store.value.operation == "sum" else None


def _contract(table: DropInTable, computation: Computation, at: At) -> Contract:
    stores, dims = computation.stores, computation.signature.dims
    if isinstance(table.launch, dict):
        if set(table.launch) != {"grid", "block"} or table.launch["grid"] == table.launch["block"]:
            raise at.error("a fixed launch names two dimensions", 'write `{ grid = "batch", block = "width" }`')
        for key, name in table.launch.items():
            (at / key).check_choice(name, list(dims), "dimension")
        return Contract((dims[table.launch["grid"]], dims[table.launch["block"]]), fixed=True)

    at.check_choice(table.launch, LAUNCHES, "launch")
    if table.launch == "thread per element":
        sums = [summand(store) if store.element.array.name in table.adds_into else None for store in stores]
        spans = [total.operands[0].dims if total else store.dims for store, total in zip(stores, sums, strict=True)]
        widest: tuple[Dim, ...] = max(spans, key=len, default=())
        return Contract(widest)
    folds = folds_in(store.value for store in stores)
    if len({(frozenset(fold.dims), frozenset(fold.over)) for fold in folds}) != 1:
        remedy = 'its reductions must all be over the same rows; otherwise use "thread per element"'
        raise at.error(f'"{table.launch}" does not fit this kernel', remedy)
    return Contract(folds[0].dims, block_per_row=table.launch == "block per row")
