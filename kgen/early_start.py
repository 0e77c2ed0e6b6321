"""Finds the kernels that may start before the one ahead of them has ended: those that wait for it themselves."""

from msgspec import structs

from kgen import manifest
from kgen.listing.ptx_syntax import Source

WAIT = "griddepcontrol.wait"


def overlapping_entries(assembly: str) -> set[str]:
    if WAIT not in assembly:
        return set()
    found, entry = set(), None
    for kind, text, _ in Source(assembly, "").statements():
        if kind == "signature":
            *qualifiers, name = text.partition("(")[0].split()
            entry = name if ".entry" in qualifiers else None
        elif entry and text.endswith(WAIT):
            found.add(entry)
    return found


def with_overlaps(kernel: manifest.Kernel, entries: set[str]) -> manifest.Kernel:
    def marked(variant: manifest.Variant) -> manifest.Variant:
        launches = [structs.replace(launch, overlaps=launch.entry in entries) for launch in variant.launches]
        return structs.replace(variant, launches=launches)

    stages = [structs.replace(stage, variants=[*map(marked, stage.variants)]) for stage in kernel.stages]
    return structs.replace(kernel, stages=stages)
