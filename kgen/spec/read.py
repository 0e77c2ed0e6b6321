"""Reads spec files."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from kgen.errors import KgenError, Place, suggest
from kgen.spec.compute import ComputeReader, Statement, Text
from kgen.spec.drop_in import read_drop_in
from kgen.spec.model import Computation, Kernel, Spec
from kgen.spec.schema import KINDS, DropInTable, KernelTable, ReferenceTable, ScheduleTable, SpecTable
from kgen.spec.signature import SignatureReader, check_name, check_type
from kgen.spec.source import At, SpecFile
from kgen.targets import TARGETS

MAX_TYPE_CHOICES = 64


def read_specs(paths: Iterable[Path]) -> list[Spec]:
    """Files, and the `.toml` files in folders."""
    files: dict[Path, Path] = {}
    for path in paths:
        found = sorted(file for file in path.glob("*.toml") if file.name[0] != ".") if path.is_dir() else [path]
        if not found:
            raise KgenError("this folder has no `.toml` file", Place(str(path)))
        files |= {file.resolve(): file for file in found}
    by_name: dict[str, Spec] = {}
    for spec in map(read_spec, files.values()):
        # Without case, since some file systems ignore it.
        if (first := by_name.setdefault(spec.name.lower(), spec)) is not spec:
            problem = f"its output would overwrite that of {first.path}"
            raise KgenError(problem, Place(str(spec.path)), "rename one, or build them into different folders")
    return list(by_name.values())


def read_spec(path: Path) -> Spec:
    file = SpecFile(path)
    if not re.fullmatch(r"\w([\w .()+-]*[\w)])?", path.stem):
        remedy = "use letters, digits, spaces, `_`, `-` and `.`, starting with a letter or digit"
        raise KgenError(f"{path.stem!r} cannot name an output folder", Place(repr(str(path))), remedy)
    root = At(file)
    if not file.content.get("kernel") and set(file.content) <= set(SpecTable.__struct_fields__):
        raise root.error("this spec has no kernel", "add a table such as `[kernel.name]`")
    table = root.read(file.content, SpecTable)
    for index, name in enumerate(table.targets):
        if name not in TARGETS:
            raise (root / "targets" / index).error(f"unknown target `{name}`", suggest(name, TARGETS))
    kernels = [
        kernel for name, content in table.kernel.items() for kernel in _kernels(name, content, root / "kernel" / name)
    ]
    _check_unique((kernel.name, kernel.at) for kernel in kernels)
    _check_unique((kernel.drop_in.entry, kernel.drop_in.at / "entry") for kernel in kernels if kernel.drop_in)
    targets = tuple(TARGETS[name] for name in dict.fromkeys(table.targets))
    return Spec(path, targets, tuple(kernels), _reference(table, root / "reference"))


def _check_unique(names: Iterable[tuple[str, At]]) -> None:
    seen = set()
    for name, at in names:
        if name in seen:
            raise at.error(f"two kernels are named `{name}`", "rename one")
        seen.add(name)


def _reference(table: SpecTable, at: At) -> ReferenceTable | None:
    if table.reference is None:
        return None
    reference = at.read(table.reference, ReferenceTable)
    if (reference.sha256 is None) == (reference.path is None):
        raise at.error("a reference has either `sha256` or `path`", "give one of them")
    return reference


def _kernels(name: str, content: object, at: At) -> Iterator[Kernel]:
    check_name(name, at)
    table = at.read(content, KernelTable)
    if table.kind not in (None, *KINDS):
        raise (at / "kind").error(f"unknown kind `{table.kind}`", suggest(str(table.kind), KINDS), str(table.kind))
    if not table.outputs and table.drop_in is None:
        raise at.error(f"`{name}` has no outputs", 'declare them, as in `outputs = { y = "f32[n]" }`')
    schedule = (at / "schedule").read(table.schedule, ScheduleTable)
    if schedule.threads and schedule.threads.bit_count() != 1:
        raise (at / "schedule" / "threads").error("`threads` must be a power of two", "try 128 or 256")
    text = Text(table.compute, at / "compute")
    statements = [Statement(node, text) for node in text.statements]

    for types in _type_choices(table, at / "types"):

        def read(statements: list[Statement], same: Mapping[str, str], types: Mapping[str, str] = types) -> Computation:
            signature = SignatureReader(table, at, types, same).read()
            reader = ComputeReader(signature, may_reduce=table.kind != "elementwise")
            stores = reader.read(statements, at)
            return Computation(signature, stores, tuple(dict.fromkeys(reader.requirements)))

        computation, drop_in = read(statements, {}), None
        if table.drop_in is not None:
            written = (at / "drop_in").read(table.drop_in, DropInTable)
            drop_in = read_drop_in(written, at / "drop_in", statements, computation.signature.sizes, read)
        yield Kernel("_".join([name, *types.values()]), name, computation, schedule, drop_in, at)


def _type_choices(table: KernelTable, at: At) -> list[dict[str, str]]:
    for variable, dtypes in table.types.items():
        check_name(variable, at / variable)
        for index, dtype in enumerate(dtypes):
            check_type(dtype, at / variable / index)
    choices = list(itertools.islice(itertools.product(*table.types.values()), MAX_TYPE_CHOICES + 1))
    if len(choices) > MAX_TYPE_CHOICES:
        raise at.error(f"`types` gives more than {MAX_TYPE_CHOICES} kernels", "list fewer")
    if len(choices) > 1 and table.drop_in is not None:
        raise at.error("a kernel with a `drop_in` table has one type", "put the other types in another kernel")
    return [dict(zip(table.types, choice, strict=True)) for choice in choices]
