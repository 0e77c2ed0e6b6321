"""A plan: the manifest's entry for a kernel, and what to render for each launch in it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import structs

from kgen import manifest
from kgen.formula import evaluate, is_constant
from kgen.shapes import volume
from kgen.spec.graph import Array
from kgen.spec.indexing import Requirement
from kgen.spec.own_template import TemplateFolders
from kgen.spec.schema import ScheduleTable
from kgen.spec.signature import Signature
from kgen.targets import Target


@dataclass(frozen=True)
class Entry:
    """One kernel of a listing."""

    name: str
    template: str
    params: str  # Its parameter list, in the kernel language.
    plan: Mapping[str, Any]  # What the template spells out.
    folders: TemplateFolders | None = None  # Where to look for it, besides the built-in templates.


@dataclass(frozen=True)
class Plan:
    manifest: manifest.Kernel
    entries: dict[str, Entry]


@dataclass
class Planning:
    """What every planner of one kernel is given, and the entries that they have asked for so far."""

    name: str
    signature: Signature
    target: Target
    requirements: Sequence[Requirement] = ()
    overrides: ScheduleTable = field(default_factory=ScheduleTable)
    entries: dict[str, Entry] = field(default_factory=dict)

    def add(self, suffix: str, template: str, params: str, plan: Mapping[str, Any]) -> str:
        """Variants share an entry by giving it the same suffix."""
        name = f"{self.name}__{suffix}"
        self.entries.setdefault(name, Entry(name, template, params, plan))
        return name

    def finish(self, stages: list[manifest.Stage], workspace: Iterable[Array] = ()) -> Plan:
        signature = self.signature
        stages = [structs.replace(stage, variants=_reachable(stage.variants)) for stage in stages]
        launched = {launch.entry for stage in stages for variant in stage.variants for launch in variant.launches}
        kernel = manifest.Kernel(
            inputs=[
                _argument(value)
                if isinstance(value, Array)
                else manifest.Argument(name, value.dtype, default=None if value.default is None else str(value.default))
                for name, value in signature.inputs.items()
            ],
            outputs=[_argument(array) for array in signature.outputs.values()],
            stages=stages,
            requires=[manifest.Requirement(item.test, item.message) for item in self.requirements],
            workspace=bytes_of(workspace),
        )
        return Plan(kernel, {name: entry for name, entry in self.entries.items() if name in launched})


def _reachable(variants: Iterable[manifest.Variant]) -> list[manifest.Variant]:
    """Literal sizes decide some tests now, which may leave a variant that no launch would choose."""
    kept: list[manifest.Variant] = []
    for variant in variants:
        if any(is_constant(test) and not evaluate(test, {}) for test in variant.requires + variant.prefers):
            continue
        requires = [test for test in variant.requires if not is_constant(test)]
        if not any(not earlier.prefers and set(earlier.requires) <= set(requires) for earlier in kept):
            kept.append(structs.replace(variant, requires=requires))
    return kept


def _argument(array: Array) -> manifest.Argument:
    return manifest.Argument(array.name, array.dtype, [str(dim.size) for dim in array.shape])


def bytes_of(arrays: Iterable[Array]) -> dict[str, str]:
    return {array.name: str(volume(array.shape) * array.itemsize) for array in arrays}
