"""A spec's own templates: the folders that they are in, and the `template` table of a kernel."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from kgen.errors import KgenError, suggest
from kgen.formula import names_in
from kgen.spec.schema import TemplateTable, TensorMapTable
from kgen.spec.signature import Signature, check_name
from kgen.spec.source import At
from kgen.targets import Target
from kgen.tiling import check_box

BESIDE_THE_SPEC = "./"
_PLAIN_SUFFIXES = {".ptx.j2": "nvidia", ".s.j2": "amd"}


@dataclass(frozen=True, eq=False)
class TemplateFolders:
    """One for each reading of a spec, so that templates are read again when the spec is."""

    beside: Path
    first: Path | None  # Comes before the built-in templates.


@dataclass(frozen=True)
class OwnTemplate:
    files: tuple[str, ...]
    table: TemplateTable
    at: At

    def file_for(self, target: Target) -> str:
        """Plain assembly for the target's vendor, or else the template in the kernel language."""
        for vendor in (target.vendor, None):
            for file in self.files:
                if plain_vendor(file) == vendor:
                    return BESIDE_THE_SPEC + file
        remedy = f"add a `{target.suffix}.j2` file or one in the kernel language, or leave out this target"
        raise (self.at / "file").error(f"no template here is for {target.name}", remedy)


def plain_vendor(template: str) -> str | None:
    """Whose assembly a template is written in, unless it is in the kernel language."""
    return next((vendor for suffix, vendor in _PLAIN_SUFFIXES.items() if template.endswith(suffix)), None)


def read_folders(first: str | None, at: At) -> TemplateFolders:
    beside = at.file.path.parent
    if first is not None and not (beside / first).is_dir():
        raise at.error(f"there is no folder {first!r}", "give its path from the spec's own folder")
    return TemplateFolders(beside, None if first is None else beside / first)


def read_own_template(content: object, at: At, signature: Signature) -> OwnTemplate:
    table = at.read(content, TemplateTable)
    files = (table.file,) if isinstance(table.file, str) else tuple(table.file)
    for file in files:
        if not re.fullmatch(r"(\w[\w .-]*/)*\w[\w .-]*\.j2", file, re.ASCII):
            remedy = "name a `.j2` file beside the spec or below it, with letters, digits, spaces, `_`, `-` and `.`"
            raise (at / "file").error(f"{file!r} cannot name a template", remedy, words=file)
        if not (at.file.path.parent / file).is_file():
            raise (at / "file").error(f"there is no file `{file}`", "give its path from the spec's own folder", file)
    integers = [name for name, scalar in signature.scalars.items() if scalar.dtype == "i32"]
    taken = [*signature.sizes, *signature.inputs, *signature.outputs]
    for key, names in (("constants", table.constants), ("tensor_maps", table.tensor_maps)):
        for name in names:
            check_name(name, at / key / name)
            if name in taken:
                raise (at / key / name).error(f"`{name}` is already a name in this kernel", "rename it")
            taken.append(name)
    for name, tensor_map in table.tensor_maps.items():
        _check_tensor_map(tensor_map, signature, at / "tensor_maps" / name)
    for name in table.choices:
        (at / "choices" / name).check_choice(name, table.constants, "constant")
    known = [*signature.sizes, *integers, *table.constants]
    formulas: Mapping[str, list[str | int]] = {
        "grid": table.grid,
        "block": table.block,
        "shared_bytes": [table.shared_bytes],
    }
    for key, written in formulas.items():
        for formula in written:
            _check_formula(str(formula), known, at / key)
    for test in table.requires:
        _check_formula(test, [*known, *signature.arrays], at / "requires")
    return OwnTemplate(files, table, at)


def _check_tensor_map(table: TensorMapTable, signature: Signature, at: At) -> None:
    if not (array := signature.arrays.get(table.array)):
        raise (at / "array").error(f"there is no array `{table.array}`", suggest(table.array, signature.arrays))
    if len(table.box) != len(array.shape):
        raise (at / "box").error(
            f"this box needs a side for each of the {len(array.shape)} dimensions of `{array.name}`"
        )
    try:
        check_box(array.dtype, tuple(table.box), table.swizzle, table.promotion)
    except KgenError as error:
        raise at.error(error.problem, error.remedy) from None


def _check_formula(formula: str, known: list[str], at: At) -> None:
    try:
        names = names_in(formula)
    except KgenError as error:
        raise at.error(error.problem, error.remedy, words=formula) from None
    for name in names:
        if name not in known:
            raise at.error(f"unknown name `{name}`", suggest(name, known), words=name)
