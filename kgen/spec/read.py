"""Reads spec files."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from kgen.errors import KgenError, Place
from kgen.kinds import DEFAULT_KIND, KINDS, module_of
from kgen.spec.model import Kernel, Spec
from kgen.spec.own_template import read_folders
from kgen.spec.schema import ReferenceTable, SpecTable
from kgen.spec.signature import check_name
from kgen.spec.source import At, SpecFile
from kgen.spec.tuning import read_winners, winners_of
from kgen.targets import TARGETS

MAX_KERNELS = 1000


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
    if len(table.kernel) > MAX_KERNELS:
        raise KgenError(f"a spec may have at most {MAX_KERNELS:,} kernels", Place(str(path)), "split it")
    for index, name in enumerate(table.targets):
        (root / "targets" / index).check_choice(name, TARGETS, "target")
    kernels = [
        kernel for name, content in table.kernel.items() for kernel in _kernels(name, content, root / "kernel" / name)
    ]
    if table.templates is not None or any("template" in content for content in table.kernel.values()):
        folders = read_folders(table.templates, root / "templates")
        kernels = [replace(kernel, templates=folders) for kernel in kernels]
    if winners := read_winners(path):
        kernels = [replace(kernel, tuning=winners_of(kernel, winners)) for kernel in kernels]
    _check_unique((kernel.name, kernel.at) for kernel in kernels)
    _check_unique((entry, kernel.at / "drop_in" / "entry") for kernel in kernels for entry in kernel.replaces)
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


def _kernels(name: str, content: object, at: At) -> Iterable[Kernel]:
    check_name(name, at)
    if not isinstance(content, dict):
        raise at.error(
            f"`{name}` stands outside any kernel", "head each kernel with its name, as in `[kernel.rms_norm]`"
        )
    kind = (at / "kind").convert(content.get("kind", DEFAULT_KIND), str)
    (at / "kind").check_choice(kind, KINDS, "kind")
    kernels: Iterable[Kernel] = module_of(kind, "spec").read_kernels(name, content, at)
    return kernels
