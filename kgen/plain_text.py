"""Checks what a template in plain PTX or AMDGPU assembly has rendered."""

from kgen.errors import KgenError, Place
from kgen.lang.render import Source
from kgen.plan.model import Entry
from kgen.targets import Target


def checked_plain_text(source: Source, entry: Entry, target: Target) -> str:
    """It must be a listing for the target, with the entry and parameters that the manifest promises."""
    from kgen.listing.read import parse_listing  # Slow to import, and most builds never need it.

    file = Place(source.lines[-1].file)

    def place(line: int | None) -> Place:
        return source.lines[min(line, len(source.lines)) - 1] if line else file

    try:
        listing = parse_listing(source.text, file.file)
    except KgenError as error:
        raise KgenError(error.problem, place(error.place.line if error.place else None), error.remedy) from None
    if listing.target != target.name:
        raise KgenError(f"this is for {listing.target}, not {target.name}", file, "write `{{ target.name }}`")
    if entry.name not in listing.kernels:
        raise KgenError(f"there is no entry `{entry.name}`", file, "name the kernel `{{ name }}`")
    kernel, slots = listing.kernels[entry.name], entry.plan["parameters"].values()
    if [(each.offset, each.size) for each in kernel.parameters] != [(slot.offset, slot.size) for slot in slots]:
        expected = ", ".join(f"{slot.name} ({slot.size} bytes)" for slot in slots)
        raise KgenError("the kernel's parameters are not the spec's", place(kernel.line), f"expected {expected}")
    return source.text
