"""A spec, once it has been read and checked."""

from dataclasses import dataclass
from pathlib import Path

from kgen.spec.indexing import Requirement
from kgen.spec.own_template import TemplateFolders
from kgen.spec.schema import ReferenceTable
from kgen.spec.signature import Signature
from kgen.spec.source import At
from kgen.spec.tuning import Winner
from kgen.targets import Target


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """What kernels of all kinds have. Each kind adds what its planner and checker need."""

    name: str
    family: str  # Its name in the spec. With `types`, each choice is a kernel named `<family>_<type>`.
    kind: str
    signature: Signature
    requirements: tuple[Requirement, ...] = ()
    replaces: tuple[str, ...] = ()  # The entries of its drop-in.
    faults: tuple[str, ...] = ()  # Those known of the old kernels.
    at: At
    templates: TemplateFolders | None = None  # If the spec has any of its own.
    tuning: tuple[Winner, ...] = ()

    def has(self, schedule: str, target: Target | None = None) -> bool:
        """Whether it has this schedule: for `target`, or else for any. One with no outputs is only a drop-in."""
        return bool(self.replaces if schedule == "drop-in" else self.signature.outputs)


@dataclass(frozen=True)
class Spec:
    path: Path
    targets: tuple[Target, ...]
    kernels: tuple[Kernel, ...]
    reference: ReferenceTable | None

    @property
    def name(self) -> str:
        return self.path.stem

    def scheduled(self, schedule: str, target: Target | None = None) -> list[Kernel]:
        return [kernel for kernel in self.kernels if kernel.has(schedule, target)]
