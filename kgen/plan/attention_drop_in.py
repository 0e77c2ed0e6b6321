"""Plans the drop-ins of an attention. The old host keeps its scheduler, so the manifest takes a schedule as input."""

from kgen import manifest
from kgen.plan.attention_tiles import STRIP_ROWS, Tile, shape_of
from kgen.plan.model import Entry, Plan, Planning
from kgen.spec.attention import AttentionKernel
from kgen.spec.attention_drop_in import FIELDS, DropIn, Main
from kgen.spec.signature import Signature, SignatureReader
from kgen.targets import Target

KEYS = 64  # The old schedule splits requests at multiples of this.


def plan_drop_in(kernel: AttentionKernel, target: Target) -> Plan:
    old = kernel.drop_in
    assert old
    planning = Planning(kernel.name, _signature(kernel), target)
    params, block = f"arguments: Struct({old.block_size})", [_block(kernel, old)]
    host = {"host": "attention/drop_in_host.j2", "arguments": "arguments", "offsets": old.offsets}

    mains = []
    for name, main in old.mains.items():
        tile = _tile(kernel, target, name, main)
        for causal, entry in enumerate((main.entry, main.causal_entry)):
            spelled = tile.spelled() | host | {"causal": bool(causal)}
            planning.entries[entry] = Entry(entry, "attention/decode.j2", params, spelled)
            grid = [f"cdiv(rows, {main.rows})", "kv_heads", "parts"]
            launch = manifest.Launch(entry, block, grid, [str(main.threads)], str(main.shared_bytes))
            requires = ["causal != 0" if causal else "causal == 0"]
            label = f"{name}, causal" if causal else name
            mains.append(manifest.Variant(label, [launch], requires, [f"groups >= {main.min_groups}"]))

    combines = []
    if kernel.attention.value_width > 4 * old.combine_threads:
        problem = f"{old.combine_threads} threads cannot combine {kernel.attention.value_width} columns"
        raise (kernel.at / "drop_in" / "combine" / "threads").error(problem, "each takes four")
    for entry, splits in old.combines.items():
        combining = {"threads": old.combine_threads, "room": splits}
        spelled = shape_of(kernel.attention, KEYS) | host | combining
        planning.entries[entry] = Entry(entry, "attention/drop_in_combine.j2", params, spelled)
        launch = manifest.Launch(entry, block, ["batch * kv_heads * rows"], [str(old.combine_threads)])
        prefers = [f"parts <= {splits}"] if splits < max(old.combines.values()) else []
        combines.append(manifest.Variant(f"combine{splits}", [launch], prefers=prefers))
    return planning.finish([manifest.Stage(mains), manifest.Stage(combines)])


def _tile(kernel: AttentionKernel, target: Target, name: str, main: Main) -> Tile:
    sides = max(main.threads // target.warp // (main.rows // STRIP_ROWS), 1)
    tile = Tile(kernel.attention, target, main.rows, KEYS, sides, main.shared_bytes)
    misfit = (
        tile.misfit if tile.threads == main.threads else f"its warps do not divide into strips of {STRIP_ROWS} rows"
    )
    if misfit:
        raise (kernel.at / "drop_in" / "main" / name).error(f"this tile cannot be built for {target.name}: {misfit}")
    return tile


def _signature(kernel: AttentionKernel) -> Signature:
    attention = kernel.attention
    inputs = {
        "q": f"{attention.element}[batch, rows, kv_heads, {attention.key_width}]",
        "kv_cache": f"{attention.element}[pages, {attention.page_size}, kv_heads, {attention.key_width}]",
        "block_table": "i32[batch, max_pages]",
        "lengths": "i32[batch]",
        "schedule": "i32[parts, 8]",
        "splits": "i32[batch + 1]",
        **dict.fromkeys(("descale_q", "descale_k"), "f32[1]"),
        **dict.fromkeys(("scale", "scale_log2"), "f32"),
        **dict.fromkeys(("groups", "causal"), "i32"),
    }
    outputs = {
        "out": f"{attention.output}[batch, rows, kv_heads, {attention.value_width}]",
        "lse": "f32[batch, kv_heads, rows]",
        "partial_out": f"f32[slots, kv_heads, rows, {attention.value_width}]",
        "partial_lse": "f32[slots, kv_heads, rows]",
    }
    types = (attention.element, attention.output, "f32", "i32")
    return SignatureReader(inputs, outputs, kernel.at, allowed=types).read()


def _block(kernel: AttentionKernel, old: DropIn) -> manifest.Parameter:
    """For contiguous arrays. The kernels follow any strides."""
    attention = kernel.attention
    values = {"value_width": str(attention.value_width), "head_ratio": "1", "block_table_stride": "max_pages"}
    for array, outer, rows, width in (
        ("q", "batch", "rows", attention.key_width),
        ("k", "page", attention.page_size, attention.key_width),
        ("out", "batch", "rows", attention.value_width),
    ):
        values[f"{array}_{outer}_stride"] = f"{rows} * kv_heads * {width}"
        values[f"{array}_row_stride"] = f"kv_heads * {width}"
        values[f"{array}_head_stride"] = str(width)
    fields = {offset: manifest.Parameter(FIELDS[name], values.get(name, name)) for name, offset in old.offsets.items()}
    return manifest.Parameter("struct", str(old.block_size), dict(sorted(fields.items())))
