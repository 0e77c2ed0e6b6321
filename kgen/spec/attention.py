"""Reads a kernel of the kind `attention`: decoding over a paged cache. `docs/attention.md` describes its table."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

from msgspec import Meta, Struct

from kgen.dtypes import DTYPES
from kgen.spec.attention_drop_in import DropIn, read_drop_in
from kgen.spec.indexing import Requirement
from kgen.spec.model import Kernel
from kgen.spec.signature import Signature, SignatureReader, check_type
from kgen.spec.source import At
from kgen.targets import Target

ELEMENTS = ("e4m3", "bf16", "f16")
OUTPUTS = ("bf16", "f16")
TILE_ROWS = (16, 32, 64)
TILE_KEYS = (64, 32)
SLAB_BYTES = 64  # Rows are read in runs of this many.
PLAN = "i32[batch + 1]"

Width = Annotated[int, Meta(ge=1, le=4096)]


class AttentionTable(Struct, frozen=True):
    kind: str
    element: str
    key_width: Width
    value_width: Width | None = None
    values: str = "array"
    output: str | None = None
    page_size: Annotated[int, Meta(ge=16, le=1 << 16, multiple_of=16)] = 64
    causal: bool = False
    schedule: Any = {}
    drop_in: Any = None


class TilesTable(Struct, frozen=True):
    rows: Annotated[tuple[int, ...], Meta(min_length=1)] = TILE_ROWS
    keys: int | None = None
    weights: str | None = None
    max_splits: Annotated[int, Meta(ge=1, le=4096)] | None = None
    min_split: Annotated[int, Meta(ge=1, le=1 << 20)] = 128


@dataclass(frozen=True)
class Attention:
    """What is computed."""

    element: str
    output: str
    key_width: int
    value_width: int
    own_values: bool  # Otherwise V is the start of K.
    page_size: int
    causal: bool  # Unless a call says otherwise.

    @property
    def item(self) -> int:
        return DTYPES[self.element].itemsize

    @property
    def caches(self) -> dict[str, int]:
        """The width of each."""
        if self.own_values:
            return {"k_cache": self.key_width, "v_cache": self.value_width}
        return {"kv_cache": self.key_width}

    @property
    def descales(self) -> tuple[str, ...]:
        return ("descale_q", "descale_k", "descale_v")[: 1 + len(self.caches)] if self.element == "e4m3" else ()


@dataclass(frozen=True, kw_only=True)
class AttentionKernel(Kernel):
    attention: Attention
    schedule: TilesTable
    drop_in: DropIn | None

    def has(self, schedule: str, target: Target | None = None) -> bool:
        if schedule != "drop-in":
            return True
        return self.drop_in is not None and (target is None or target.name == self.drop_in.target)

    def taking(self, arrays: Collection[str]) -> Self:
        """The same kernel, given these as arrays on the device: a `plan` made earlier, or descales."""
        name = "_".join([self.name, *(each for each in self.attention.descales if each in arrays)])  # For its entries.
        return replace(self, name=name, signature=_signature(self.attention, self.at, arrays))

    def planning_only(self) -> Self:
        signature = SignatureReader({"lengths": "i32[batch]"}, {"plan": PLAN}, self.at).read()
        return replace(self, signature=signature, requirements=(_BATCH_LIMIT,))


_BATCH_LIMIT = Requirement("batch <= 1048576", "a batch may have at most 1,048,576 requests")


def read_kernels(name: str, content: object, at: At) -> Iterator[AttentionKernel]:
    table = at.read(content, AttentionTable)
    attention = _attention(table, at)
    old = None if table.drop_in is None else read_drop_in(table.drop_in, at / "drop_in")
    if old and (attention.own_values or attention.page_size % max(TILE_KEYS)):
        remedy = f'it needs `values = "slice"`, and a `page_size` that is a multiple of {max(TILE_KEYS)}'
        raise (at / "drop_in").error("this drop-in's host cannot describe such a cache", remedy)
    yield AttentionKernel(
        name=name,
        family=name,
        kind=table.kind,
        signature=_signature(attention, at),
        requirements=tuple(_requirements(attention)),
        replaces=old.entries if old else (),
        faults=old.faults if old else (),
        at=at,
        attention=attention,
        schedule=_tiles(table.schedule, at / "schedule"),
        drop_in=old,
    )


def _attention(table: AttentionTable, at: At) -> Attention:
    output = table.output or ("f16" if table.element == "f16" else "bf16")
    check_type(table.element, at / "element", ELEMENTS)
    check_type(output, at / "output", OUTPUTS)
    (at / "values").check_choice(table.values, ("array", "slice"), "place for the values")
    value_width, own_values = table.value_width or table.key_width, table.values == "array"
    unit = SLAB_BYTES // DTYPES[table.element].itemsize
    for key, width in (("key_width", table.key_width), ("value_width", value_width)):
        if width % unit:
            remedy = f"pad it with zeros to {-(-width // unit) * unit}"
            raise (at / key).error(f"with {table.element}, `{key}` must be a multiple of {unit}", remedy)
    if value_width > table.key_width and not own_values:
        raise (at / "value_width").error("a slice of the keys cannot be wider than they are", 'say `values = "array"`')
    return Attention(table.element, output, table.key_width, value_width, own_values, table.page_size, table.causal)


def _tiles(content: object, at: At) -> TilesTable:
    tiles = at.read(content, TilesTable)
    for key, sizes, allowed in (("rows", tiles.rows, TILE_ROWS), ("keys", [tiles.keys], TILE_KEYS)):
        if wrong := [size for size in sizes if size not in (*allowed, None)]:
            remedy = f"choose from {', '.join(map(str, sorted(allowed)))}"
            raise (at / key).error(f"a tile cannot have {wrong[0]} {key}", remedy, words=str(wrong[0]))
    if tiles.weights is not None:
        (at / "weights").check_choice(tiles.weights, ("f16",), "type to widen the weights to")
    return tiles


def _signature(attention: Attention, at: At, arrays: Collection[str] = ()) -> Signature:
    element = attention.element
    inputs = {
        "q": f"{element}[batch, tokens, heads, {attention.key_width}]",
        **{
            name: f"{element}[pages, {attention.page_size}, kv_heads, {width}]"
            for name, width in attention.caches.items()
        },
        "block_table": "i32[batch, max_pages]",
        "lengths": "i32[batch]",
        "scale": f"f32 = {attention.key_width**-0.5}",
        "causal": f"i32 = {int(attention.causal)}",
        **{name: "f32[1]" if name in arrays else "f32 = 1" for name in attention.descales},
        **({"plan": PLAN} if "plan" in arrays else {}),
    }
    outputs = {
        "out": f"{attention.output}[batch, tokens, heads, {attention.value_width}]",
        "lse": "f32[batch, heads, tokens]",
    }
    return SignatureReader(inputs, outputs, at, allowed=tuple(DTYPES)).read()


def _requirements(attention: Attention) -> Iterator[Requirement]:
    yield Requirement("0 < kv_heads <= 1024", "there must be from 1 to 1,024 KV heads")
    yield Requirement("heads % kv_heads == 0", "each KV head must have the same number of query heads")
    yield _BATCH_LIMIT
    yield Requirement(f"batch * tokens * heads < {1 << 30}", "a call must have fewer than 2^30 query rows")
    yield Requirement(f"max_pages * {attention.page_size} <= {1 << 30}", "a request may have at most 2^30 keys")
    for name in ("q", *attention.caches, "out"):
        yield Requirement(f"{name} % 16 == 0", f"`{name}` must start at a multiple of 16 bytes")
