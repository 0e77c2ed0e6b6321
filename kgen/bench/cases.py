"""Pairs kernels with the sizes to run them at."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kgen import compiler
from kgen.bench.card import Card
from kgen.bench.program import schedule_of
from kgen.bench.stand import MEMORY_SHARE
from kgen.bench.workload import Sizes, Workload, bytes_of, kind_of, shape_of
from kgen.errors import KgenError, Place
from kgen.spec.model import Kernel, Spec

_SIZE = re.compile(r"(?P<name>[A-Za-z]\w*)=(?P<value>-?[0-9](_?[0-9]){0,17})", re.ASCII)


@dataclass(frozen=True)
class Case:
    spec: Spec
    kernel: Kernel
    sizes: Sizes  # As a user gives them.
    unaligned: bool = False  # Each input starts one element past an aligned address, as a view may.

    def __str__(self) -> str:
        return f"{self.spec.name}.{self.kernel.name}{' at ' * bool(self.sizes)}{written(self.sizes)}"

    @property
    def values(self) -> Sizes:
        return kind_of(self.kernel).values_for(self.kernel, self.sizes)

    @property
    def skews(self) -> Sizes:
        arrays, inputs = self.kernel.signature.arrays, self.kernel.signature.inputs
        return {name: array.itemsize for name, array in arrays.items() if self.unaligned and name in inputs}

    def workload(self) -> Workload:
        return replace(kind_of(self.kernel).workload(self.kernel, self.values), skews=self.skews)


def written(sizes: Sizes) -> str:
    return ",".join(f"{name}={size}" for name, size in sizes.items())


def read_sizes(text: str) -> Sizes:
    sizes: dict[str, int] = {}
    for part in re.split(r"[,\s]+", re.sub(r"\s*=\s*", "=", text).strip(", \t\r\n")):
        if not (match := _SIZE.fullmatch(part)):
            remedy = "write names and whole numbers, with no commas inside them, as in `--size rows=8,cols=4096`"
            raise KgenError(f"{part!r}, in `--size`, is no size", remedy=remedy)
        if match["name"] in sizes:
            raise KgenError(f"`{match['name']}` is given twice in one `--size`", remedy="give each case a `--size`")
        sizes[match["name"]] = int(match["value"])
    return sizes


def cases_of(specs: Sequence[Spec], given: Sequence[str], schedule: str = "tuned", sweeps: bool = True) -> list[Case]:
    """Each of the `given` sizes goes to every kernel that has just those names. With none, each has its sweep."""
    kernels = [(spec, kernel) for spec in specs for kernel in spec.scheduled("tuned") if kernel.has(schedule)]
    if not kernels:
        raise KgenError("there is no kernel to time" if schedule == "tuned" else "none of these kernels has a drop-in")
    wanted = list(map(read_sizes, given))
    for sizes in wanted:
        if not any(_takes(kernel, sizes) for _, kernel in kernels):
            _, nearest = max(kernels, key=lambda each: len(sizes.keys() & _all_names(each[1])))
            raise KgenError(f"no kernel has just the sizes {', '.join(sizes)}", remedy=_usage(nearest))
    cases: list[Case] = []
    for spec, kernel in kernels:
        if not (wanted or sweeps or _takes(kernel, {})):
            raise KgenError("give the sizes to tune for", remedy=_usage(kernel))
        own = [sizes for sizes in wanted if _takes(kernel, sizes)] if wanted else kind_of(kernel).default_sizes(kernel)
        if not (own or wanted):
            raise kernel.at.error(f"`{kernel.name}` accepts none of the usual sizes", _usage(kernel))
        ordered = [{name: sizes[name] for name in _all_names(kernel) if name in sizes} for sizes in own]
        cases += [Case(spec, kernel, sizes) for index, sizes in enumerate(ordered) if sizes not in ordered[:index]]
    for case in cases:
        _check_sizes(case)
    return cases


def _all_names(kernel: Kernel) -> list[str]:
    needed, optional = kind_of(kernel).size_names(kernel)
    return [*needed, *optional]


def _takes(kernel: Kernel, sizes: Sizes) -> bool:
    return set(kind_of(kernel).size_names(kernel)[0]) <= sizes.keys() <= set(_all_names(kernel))


def _usage(kernel: Kernel) -> str:
    needed, optional = kind_of(kernel).size_names(kernel)
    if not needed:
        return f"{kernel.name} has fixed sizes, so leave out `--size`"
    usage = f"{kernel.name} takes `--size {','.join(f'{name}=N' for name in needed)}`"
    return f"{usage}, and if you like {', '.join(optional)}" if optional else usage


def _refusal(case: Case, problem: str, remedy: str) -> KgenError:
    return KgenError(f"{case}: {problem}", Place(str(case.spec.path)), remedy)


def _check_sizes(case: Case) -> None:
    signature = case.kernel.signature
    for name, size in case.sizes.items():
        if name in signature.scalars and not -(1 << 31) <= size < 1 << 31:
            raise _refusal(case, f"`{name}` does not fit i32", "give a smaller number")
        if name not in signature.scalars and size < 1:
            raise _refusal(case, f"`{name}` is {size}, which leaves nothing to time", "give sizes of 1 or more")


def check_cases(cases: Sequence[Case], card: Card) -> None:
    """Refuse what cannot run, before any slow work."""
    kernels = {id(case.kernel): case.kernel for case in cases}
    planned = {key: compiler.plan(kernel, "tuned", card.target) for key, kernel in kernels.items()}
    for case in cases:
        arrays = case.kernel.signature.arrays.values()
        try:
            values = case.values
            schedule_of(planned[id(case.kernel)], {**values, **case.skews})
        except KgenError as error:
            raise _refusal(case, error.problem, error.remedy or "give other sizes") from None
        for array in arrays:
            if min(shape_of(array, values), default=1) < 1:
                raise _refusal(case, f"`{array.name}`, of {array}, would be empty", "give larger sizes")
        if (size := bytes_of(arrays, values)) > (room := card.free_bytes() // MEMORY_SHARE):
            problem = f"its arrays take {size / 1e9:,.1f} GB, and this GPU has room for {room / 1e9:,.1f}"
            raise _refusal(case, problem, "give smaller sizes")
