"""The file beside a spec in which `kgen tune` keeps its winners. `docs/tune.md` describes it."""

import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from msgspec import Meta, Struct

from kgen.errors import KgenError, Place
from kgen.spec.source import MAX_SPEC_BYTES

if TYPE_CHECKING:
    from kgen.spec.model import Kernel

FORMAT = 1
_START_AFRESH = "correct it, or delete the file and run `kgen tune` again"


class Winner(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The best way that was found to run one kernel at some sizes."""

    kernel: str
    target: str
    sizes: dict[str, Annotated[int, Meta(ge=0, le=1 << 62)]]
    variant: str
    schedule: dict[str, int] = {}
    definition: str  # A digest of the kernel, as it was then.
    measured: str = ""  # For the reviewer.

    @property
    def purpose(self) -> tuple[str, str, list[tuple[str, int]]]:
        """A file has one winner for each."""
        return self.kernel, self.target, sorted(self.sizes.items())


class Tuning(Struct, forbid_unknown_fields=True):
    format: int
    winners: list[Winner]


def tuning_path(spec: Path) -> Path:
    return spec.with_suffix(".tuning.json")


def read_winners(spec: Path) -> list[Winner]:
    path = tuning_path(spec)
    if not path.exists():
        return []
    place = Place(str(path))
    try:
        if path.stat().st_size > MAX_SPEC_BYTES:
            raise KgenError(f"a tuning file may have at most {MAX_SPEC_BYTES >> 20} MB", place, "delete some winners")
        text = path.read_text(encoding="utf-8-sig")
        content = json.loads(text)
        match content:
            case {"format": int(found)} if found != FORMAT:
                remedy = "upgrade kgen, or delete the file and run `kgen tune` again"
                raise KgenError(f"this tuning has format {found}, and kgen reads {FORMAT}", place, remedy)
        return msgspec.convert(content, Tuning).winners
    except OSError as error:
        raise KgenError(f"cannot read this tuning: {error.strerror}", place) from None
    except UnicodeDecodeError:
        raise KgenError("this is not UTF-8 text", place, "save it as UTF-8") from None
    except json.JSONDecodeError as error:
        place = Place(str(path), error.lineno, text.split("\n")[error.lineno - 1], (error.colno - 1, error.colno))
        raise KgenError(f"invalid JSON: {error.msg}", place, _START_AFRESH) from None
    except (ValueError, RecursionError) as error:
        raise KgenError(f"this tuning is damaged: {error}", place, _START_AFRESH) from None


def table_of(kernel: "Kernel") -> dict[str, Any]:
    """As the spec has it."""
    table: dict[str, Any] = kernel.at.file.content["kernel"][kernel.family]
    return table


def definition_of(kernel: "Kernel") -> str:
    """It changes with whatever shapes the tuned kernel, and not with comments or spacing."""
    parts = {key: value for key, value in table_of(kernel).items() if key not in ("drop_in", "types")}
    if own := getattr(kernel, "template", None):
        beside = kernel.at.file.path.parent
        parts["files"] = [(beside / file).read_text(encoding="utf-8-sig", errors="replace") for file in own.files]
    return hashlib.sha256(json.dumps(_bare(parts), sort_keys=True).encode()).hexdigest()[:12]


def _bare(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _bare(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_bare, value))
    return re.sub(r"#.*|\s", "", value) if isinstance(value, str) else value


def winners_of(kernel: "Kernel", winners: Iterable[Winner]) -> tuple[Winner, ...]:
    """Those that were measured on this kernel as it is now."""
    named = [winner for winner in winners if winner.kernel == kernel.name]
    definition = definition_of(kernel) if named else None
    return tuple(winner for winner in named if winner.definition == definition)
