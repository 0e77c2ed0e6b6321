"""Plans the drop-in schedule: the old kernel's entry, parameters, launch contract and order of summation."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from kgen import manifest
from kgen.plan.layout import Axes, merge_axes, positions_in
from kgen.plan.model import Entry, Plan, Planning
from kgen.plan.spell import Interface, Speller
from kgen.plan.stages import Nest, overwritten_too_soon, rounds_of, values_of
from kgen.shapes import Dim, Poly, solve
from kgen.spec.drop_in import DropIn, summand
from kgen.spec.graph import Fold, Store, folds_in, union
from kgen.targets import MAX_THREADS, Target

USUAL_THREADS = 256
_LARGEST = {"i32": (1 << 31) - 1, "u32": (1 << 32) - 1, "i64": (1 << 63) - 1}


@dataclass
class _OldInterface(Interface):
    """Sizes come from the old kernel's parameters and launch, and a thread divides for itself."""

    given: dict[str, Poly] = field(default_factory=dict)  # Sizes that the kernel has, by their names in the code.
    index_type: str = "u32"

    def in_known_terms(self, poly: Poly) -> Poly:
        """Use `batch*hidden` as it was passed, without first dividing it to find `batch`."""
        total = Poly()
        for term in poly.terms:
            part = Poly((term,))
            for name, size in sorted(self.given.items(), key=lambda item: -len(item[1].names)):
                if size.names and size != Poly.of(size.names[0]) and (quotient := part.divided_by(size)):
                    part = quotient * Poly.of(name)
            total += part
        return total

    def divisor(self, size: Poly, spelled: str, unit: int = 1) -> str:
        return f"{self.index_type}({spelled})"


def plan_drop_in(old: DropIn, target: Target) -> Plan:
    planning = Planning(old.entry, old.computation.signature, target, old.computation.requirements)
    interface = _OldInterface(old.computation.signature, index_type="u64" if old.size_type == "i64" else "u32")
    declared, parameters, sources = _parameters(old, interface)
    plan = _plan_threads(old, interface)
    plan["sizes"] = _sizes(old, interface, sources)
    template = "drop_in/block_per_row.j2" if old.contract.block_per_row else "drop_in/threads.j2"
    planning.entries[old.entry] = Entry(old.entry, template, ", ".join(declared), plan)
    return planning.finish([manifest.Stage([_variant(old, parameters)])])


def _parameters(old: DropIn, interface: _OldInterface) -> tuple[list[str], list[manifest.Parameter], list[str]]:
    """Their declarations, their place in the manifest, and where each given size comes from."""
    signature = old.computation.signature
    declared, parameters = [], []
    sources: list[str] = []

    def give(size: Poly, source: str) -> None:
        interface.given[f"_size{len(sources)}"] = size
        sources.append(source)

    for index, param in enumerate(old.params):
        if isinstance(param, Poly):
            declared.append(f"param{index}: {old.size_type}")
            parameters.append(manifest.Parameter(old.size_type, str(param)))
            give(param, f"param{index}")
        elif array := signature.arrays.get(param):
            # Never `Const`: an old host may pass one buffer as an input and as an output.
            declared.append(f"{param}_: Ptr[{array.dtype}]")
            parameters.append(manifest.Parameter("pointer", param))
        else:
            declared.append(f"{param}_: {signature.scalars[param].dtype}")
            parameters.append(manifest.Parameter(signature.scalars[param].dtype, param))
    if old.contract.fixed:
        for dim, source in zip(old.contract.dims, ("grid_size.x", "block_size.x"), strict=True):
            give(dim.size, source)
    return declared, parameters, sources


def _sizes(old: DropIn, interface: _OldInterface, sources: list[str]) -> str:
    """Statements that work out each size from what the kernel is given."""
    given = list(interface.given)
    lines = [f"{name}_ = i64({source})" for name, source in zip(given, sources, strict=True)]
    solutions = solve(list(interface.given.values()))
    for solution in solutions:
        value, slope = Poly.of(given[solution.source]) - solution.rest, solution.slope
        text, divisor = (poly.format(lambda name: f"{name}_") for poly in (value, slope))
        lines.append(f"{solution.name}_ = {text if slope.constant == 1 else f'({text}) // max(1, {divisor})'}")
    known = {*given, *(solution.name for solution in solutions), *old.computation.signature.scalars}
    for parameter in interface.numbers.values():
        if parameter.value not in known:
            problem = f"the kernel needs the size `{parameter.value}`, and no parameter gives it"
            raise (old.at / "params").error(problem, "add it, or a product that it can be found from")
    return "\n".join(lines)


def _variant(old: DropIn, parameters: list[manifest.Parameter]) -> manifest.Variant:
    sizes = [str(dim.size) for dim in old.contract.dims]
    requires = [f"{param} <= {_LARGEST[old.size_type]}" for param in old.params if isinstance(param, Poly)]
    if old.contract.fixed:
        launch = manifest.Launch(old.entry, parameters, sizes[:1], sizes[1:])
        return manifest.Variant("drop-in", [launch], [*requires, f"{sizes[1]} <= {MAX_THREADS}"])
    count = str(Axes("", (old.contract.dims,)).count)
    requires += [
        f"{count} <= {_LARGEST['i64' if old.size_type == 'i64' else 'u32']}",
        f"_threads <= {MAX_THREADS}",
    ]
    if old.contract.block_per_row:
        requires.append("_threads == pow2(_threads)")
    grid = count if old.contract.block_per_row else f"cdiv({count}, _threads)"
    launch = manifest.Launch(old.entry, parameters, [grid], ["_threads"])
    return manifest.Variant("drop-in", [launch], list(dict.fromkeys(requires)), define={"_threads": str(USUAL_THREADS)})


def _plan_threads(old: DropIn, interface: _OldInterface) -> dict[str, Any]:
    contract = old.contract
    stores = [
        _term_to_add(store, old) if store.element.array.name in old.adds_into else store
        for store in old.computation.stores
    ]
    positions = positions_in(stores)
    groups: dict[tuple[frozenset[Dim], bool], list[Store]] = {}
    for store in stores:
        groups.setdefault((frozenset(store.dims), store.element.array.name in old.adds_into), []).append(store)
    _check_fit(old, groups.values())

    # Where a store spans only some of the threads' dimensions, one thread does it: the first along the others.
    idle = {key: [] if key[1] else [dim for dim in contract.dims if dim not in key[0]] for key in groups}
    unmerged = [Poly.of(dim) for dim in (contract.dims if contract.fixed else union(idle.values()))]
    rows = merge_axes("row", contract.dims, positions + unmerged)
    speller = Speller(interface, [rows], variants=old.functions)

    def loop(dims: Iterable[Dim]) -> Axes:
        speller.groups = [rows, merge_axes("column", dims, positions)]
        return speller.groups[1]

    def folding(folds: list[Fold]) -> dict[str, Any]:
        columns = loop(folds[0].over)
        return {"count": speller.integer(columns.count), "body": speller.folding(columns, folds)}

    def add(store: Store) -> str:
        value = f"{store.element.array.dtype}({speller.value(store.value)})"
        return f"atomic_add({speller.address(store.element, written=True)}, {value})"

    tasks, done = [], set()
    for (dims, adds), group in groups.items():
        firsts = [f"{speller.integer(Poly.of(dim))} == 0" for dim in idle[dims, adds]]
        rounds = [
            folding(list(same))
            for folds in rounds_of(values_of(group))
            for same in _by_dims(fold for fold in folds if fold not in done)
        ]
        if not firsts:
            done |= set(folds_in(values_of(group)))
        columns = loop(dim for dim in group[0].dims if dim not in contract.dims)
        body = speller.storing(columns, group, write=add if adds else None)
        count = speller.integer(columns.count) if columns.axes else ""
        tasks.append({"condition": " and ".join(firsts) or "True", "rounds": rounds, "count": count, "body": body})
    return {
        "fixed": contract.fixed,
        "index_type": interface.index_type,
        "rows": "" if contract.fixed else speller.integer(rows.count),
        "locate_row": "" if contract.fixed else speller.locate(rows),
        "tasks": tasks,
    }


def _by_dims(folds: Iterable[Fold]) -> Iterable[list[Fold]]:
    groups: dict[frozenset[Dim], list[Fold]] = {}
    for fold in folds:
        groups.setdefault(frozenset(fold.over), []).append(fold)
    return groups.values()


def _term_to_add(store: Store, old: DropIn) -> Store:
    """What each thread adds into an output."""
    total, array = summand(store), store.element.array
    if total is None or set(total.operands[0].dims) != set(old.contract.dims) or old.contract.block_per_row:
        remedy = "it must be one `sum`, with a thread for each of its terms"
        raise (old.at / "adds_into").error(f"threads cannot add into `{array.name}`", remedy, words=array.name)
    if array.itemsize < 4 or array.name in old.computation.signature.inputs:
        remedy = "make it an f32, f64 or i32 output that is no input"
        raise (old.at / "adds_into").error(f"atomics cannot add into `{array.name}`", remedy, words=array.name)
    return Store(store.element, total.operands[0])


def _check_fit(old: DropIn, groups: Iterable[list[Store]]) -> None:
    """A drop-in is one launch with no workspace, so not every computation fits every contract."""
    threads = frozenset(old.contract.dims)
    nests = tuple(Nest(frozenset(group[0].dims), frozenset(), tuple(group)) for group in groups)
    for fold in folds_in(value for nest in nests for value in values_of(nest.stores)):
        if not threads.issuperset(fold.dims) or threads.intersection(fold.over):
            problem = f"with this launch, no one thread has the row that `{fold.operation}` reduces"
            raise (old.at / "launch").error(problem, 'try "thread per row" or "block per row"')
    if contested := [array.name for array in overwritten_too_soon([nests])]:
        problem = f"with this launch, `{contested[0]}` would be overwritten while it is still being read"
        raise (old.at / "launch").error(problem, "write the result to another array")
