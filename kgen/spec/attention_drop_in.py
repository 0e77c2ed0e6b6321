"""Reads the `drop_in` table of an attention: the kernels of a host like FlashMLA's, and their parameter block."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta, Struct

from kgen.spec.drop_in import check_entry
from kgen.spec.source import At
from kgen.targets import TARGETS

_STRIDES = (
    *("q_batch_stride", "q_row_stride", "q_head_stride"),
    *("k_page_stride", "k_row_stride", "k_head_stride"),
    *("out_batch_stride", "out_row_stride", "out_head_stride"),
    "block_table_stride",
)
_POINTERS = (
    *("q", "kv_cache", "block_table", "lengths", "schedule", "splits", "descale_q", "descale_k"),
    *("out", "lse", "partial_out", "partial_lse"),
)
# What the block holds, with each field's type.
FIELDS = {
    **dict.fromkeys(("batch", "rows", "value_width", "kv_heads", "head_ratio", "groups"), "i32"),
    **dict.fromkeys(("scale", "scale_log2"), "f32"),
    **dict.fromkeys(_STRIDES, "i64"),
    **dict.fromkeys(_POINTERS, "pointer"),
}

Threads = Annotated[int, Meta(ge=64, le=1024, multiple_of=64)]
Count = Annotated[int, Meta(ge=1, le=4096)]


class DropInTable(Struct):
    target: str
    block_size: Count
    offsets: dict[str, Annotated[int, Meta(ge=0)]]
    main: Annotated[dict[str, Any], Meta(min_length=1)]
    combine: Any
    faults: list[str] = []


class Main(Struct, frozen=True):
    """A pair of kernels with one shape of tile."""

    entry: str
    causal_entry: str
    min_groups: Count  # The host chooses it from this many query heads for each KV head.
    rows: Annotated[int, Meta(ge=16, le=256, multiple_of=16)]
    threads: Threads
    shared_bytes: Annotated[int, Meta(ge=0, le=1 << 18)]
    races: bool = False  # The old kernels are right only while their waves keep in step.


class CombineTable(Struct):
    entry: str  # With `{splits}` for each of them.
    splits: Annotated[list[Count], Meta(min_length=1)]
    threads: Threads


@dataclass(frozen=True)
class DropIn:
    target: str
    block_size: int
    offsets: Mapping[str, int]
    mains: Mapping[str, Main]  # The widest first.
    combines: Mapping[str, int]  # The splits that each entry has room for, the fewest first.
    combine_threads: int
    faults: tuple[str, ...]

    @property
    def entries(self) -> tuple[str, ...]:
        return (*(entry for main in self.mains.values() for entry in (main.entry, main.causal_entry)), *self.combines)


def read_drop_in(content: object, at: At) -> DropIn:
    table = at.read(content, DropInTable)
    (at / "target").check_choice(table.target, [name for name in TARGETS if name.startswith("gfx")], "AMD target")
    _check_offsets(table, at / "offsets")
    mains = {name: (at / "main" / name).read(main, Main) for name, main in table.main.items()}
    for name, main in mains.items():
        check_entry(main.entry, at / "main" / name / "entry")
        check_entry(main.causal_entry, at / "main" / name / "causal_entry")
    combine = (at / "combine").read(table.combine, CombineTable)
    combines = {str(splits).join(combine.entry.split("{splits}")): splits for splits in sorted(set(combine.splits))}
    if len(combines) < len(set(combine.splits)):
        raise (at / "combine" / "entry").error("these kernels would share a name", "put `{splits}` in it")
    for entry in combines:
        check_entry(entry, at / "combine" / "entry")
    widest_first = dict(sorted(mains.items(), key=lambda item: -item[1].min_groups))
    return DropIn(
        table.target, table.block_size, table.offsets, widest_first, combines, combine.threads, tuple(table.faults)
    )


def _check_offsets(table: DropInTable, at: At) -> None:
    end = 0
    for name, offset in sorted(table.offsets.items(), key=lambda item: item[1]):
        (at / name).check_choice(name, FIELDS, "field")
        size = 4 if FIELDS[name].endswith("32") else 8
        if offset < end or offset % size or offset + size > table.block_size:
            remedy = f"it needs {size} aligned bytes of its own, within the block's {table.block_size}"
            raise (at / name).error(f"`{name}` cannot be at {offset:#x}", remedy)
        end = offset + size
    if missing := [name for name in FIELDS if name not in table.offsets]:
        raise at.error(f"`{missing[0]}` has no offset", f"add `{missing[0]} = ...`")
