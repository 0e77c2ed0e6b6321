"""JSON Schemas of specs and manifests, made from the tables that kgen reads and writes them with."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from kgen import manifest
from kgen.kinds import DEFAULT_KIND, KINDS
from kgen.packing import SCALINGS
from kgen.spec import attention, attention_drop_in, drop_in, packed_gemm, schema
from kgen.targets import TARGETS

DIALECT = "https://json-schema.org/draft/2020-12/schema"
_KERNEL_TABLES = {
    "streaming": schema.KernelTable,
    "packed_gemm": packed_gemm.GemmTable,
    "attention": attention.AttentionTable,
}
_DECLARATIONS = {"inputs": dict[str, str], "outputs": dict[str, str]}


def _one_of(choices: Any) -> Any:
    return Literal[tuple(choices)]


def _mapping_to(value: Any) -> Any:
    return dict[str, value]


def _closed(table: Any, **narrowed: Any) -> type[Struct]:
    """The table with no room for unknown keys, and with the types of fields that its reader checks by hand."""
    fields: list[Any] = []
    for field in msgspec.structs.fields(table):
        # TOML has no null, and an empty default says nothing.
        default = field.default if isinstance(field.default, str | int | tuple) else msgspec.UNSET
        fields.append((field.name, narrowed.pop(field.name, field.type), *([] if field.required else [default])))
    assert not narrowed, f"{table.__name__} has no field {narrowed}"
    name = f"{table.__module__.rpartition('.')[2]}_{table.__name__}"
    return msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)


def _nested_tables() -> dict[str, dict[str, Any]]:
    """For each kind's table, what its loosely typed fields hold."""
    return {
        "streaming": {
            **_DECLARATIONS,
            "schedule": _closed(schema.ScheduleTable),
            "template": _closed(schema.TemplateTable, tensor_maps=_mapping_to(_closed(schema.TensorMapTable))),
            "drop_in": _closed(
                schema.DropInTable,
                launch=_one_of(drop_in.LAUNCHES) | _mapping_to(str),
                size_type=_one_of(drop_in.SIZE_TYPES),
            ),
        },
        "packed_gemm": {
            **_DECLARATIONS,
            "packing": _closed(packed_gemm.PackingTable, scales=_one_of(SCALINGS)),
            "drop_in": _closed(packed_gemm.DropInTable),
        },
        "attention": {
            "element": _one_of(attention.ELEMENTS),
            "output": _one_of(attention.OUTPUTS),
            "schedule": _closed(attention.TilesTable),
            "drop_in": _closed(
                attention_drop_in.DropInTable,
                main=_mapping_to(_closed(attention_drop_in.Main)),
                combine=_closed(attention_drop_in.CombineTable),
            ),
        },
    }


def of_specs() -> dict[str, Any]:
    nested = _nested_tables()
    kinds = {module: [kind for kind in KINDS if KINDS[kind] == module] for module in _KERNEL_TABLES}
    kernels = [
        _closed(table, kind=_one_of(kinds[module]), **nested[module]) for module, table in _KERNEL_TABLES.items()
    ]
    targets = _one_of(TARGETS)
    spec = _closed(schema.SpecTable, targets=list[targets], reference=_closed(schema.ReferenceTable))  # type: ignore[valid-type]
    (_, *references), definitions = msgspec.json.schema_components([spec, *kernels])
    root = definitions.pop(spec.__name__)
    # Choosing by `kind`, rather than trying each table, lets an editor name the key that is wrong.
    root["properties"]["kernel"]["additionalProperties"] = {
        "type": "object",
        "properties": {"kind": {"enum": list(KINDS)}},
        "allOf": [
            {"if": _has_kind(names), "then": table} for names, table in zip(kinds.values(), references, strict=True)
        ],
    }
    return {"$schema": DIALECT, **root, "title": "A kgen spec", "$defs": definitions}


def _has_kind(kinds: list[str]) -> dict[str, Any]:
    return {"properties": {"kind": {"enum": kinds}}, "required": [] if DEFAULT_KIND in kinds else ["kind"]}


def of_manifests() -> dict[str, Any]:
    whole = msgspec.json.schema(manifest.Manifest)
    whole["$defs"]["Manifest"]["properties"]["format"] = {"const": manifest.FORMAT}
    return {"$schema": DIALECT, "title": "A kgen manifest", **whole}
