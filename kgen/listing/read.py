"""Read a listing of either vendor."""

import re
from dataclasses import replace
from pathlib import Path

from kgen.errors import KgenError, Place
from kgen.listing.amdgpu import read_amdgpu
from kgen.listing.amdgpu_text import METADATA_END
from kgen.listing.model import CUT_SHORT, Listing, Vendor
from kgen.listing.ptx import read_ptx

MAX_BYTES = 256 * 2**20
# A reader finds that a listing is cut short only at its end. Past this size, that is too long to wait.
_SLOW_TO_READ = 2**20
_PTX_ASIDE = re.compile(r'//.*|/\*(?s:.*?)(?:\*/|\Z)|"[^"\n]*"')

_READERS = {"nvidia": read_ptx, "amd": read_amdgpu}
_TELLTALE = re.compile(r"\.(?:(?P<amd>amdgcn_target|amdhsa_\w|amdgpu_metadata)|version\s+\d|target\s+sm_|entry\s)")
_REMEDY = "kgen reads PTX and AMDGPU assembly, as UTF-8 text"


def read_listing(path: str | Path) -> Listing:
    return parse_listing(read_text(Path(path)), str(path))


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size <= MAX_BYTES:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(MAX_BYTES + 1)  # A pipe has no size until it is read.
            if len(text) <= MAX_BYTES:
                return text
    except OSError as error:
        raise KgenError(f"cannot read it: {error.strerror}", Place(str(path))) from None
    raise KgenError(f"it is over the limit of {MAX_BYTES >> 20} MiB", Place(str(path)), "split it by kernel")


def parse_listing(text: str, source: str) -> Listing:
    """`source` names the text in messages."""
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise KgenError("this is binary data, not a listing", Place(source, line), _REMEDY)
    if not text.strip():
        raise KgenError("the file is empty", Place(source), _REMEDY)
    if not (vendor := vendor_of(text)):
        problem = "not a listing: it has neither PTX's `.version` nor AMDGPU's `.amdgcn_target`"
        raise KgenError(problem, Place(source), _REMEDY)
    if len(text) > _SLOW_TO_READ and (ending := _missing_end(text, vendor)):
        raise KgenError(f"the text ends before {ending}", Place(source, text.count("\n") + 1), CUT_SHORT)
    listing = _READERS[vendor](text, source)
    if not listing.kernels and not listing.functions:
        raise KgenError("the listing holds no code", Place(source), "copy or generate it again")
    return replace(listing, text=text)


def _missing_end(text: str, vendor: Vendor) -> str | None:
    if vendor == "amd":
        return None if METADATA_END in text else f"`{METADATA_END}`"
    code = _PTX_ASIDE.sub("", text[text.find(".version") :])
    return "its last `{` is closed" if code.count("{") > code.count("}") else None


def vendor_of(text: str) -> Vendor | None:
    """Whose assembly this is, by the first telling directive that is in no comment."""
    vendor: Vendor | None = None
    position = 0
    while found := _TELLTALE.search(text, position):
        vendor = "amd" if found["amd"] else "nvidia"
        line_start = text.rfind("\n", position, found.start()) + 1
        position = text.find("\n", found.end())
        if position < 0 or not text[line_start : found.start()].lstrip().startswith(("//", ";", "#")):
            break
    return vendor
