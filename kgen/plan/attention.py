"""Plans an attention: a scheduler, a main kernel for each height of tile, and a kernel that combines splits."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from kgen import manifest
from kgen.plan.attention_drop_in import plan_drop_in
from kgen.plan.attention_hopper import Pipeline, pipelines
from kgen.plan.attention_tiles import STRIP_ROWS, Parameters, Tile, refusal, shape_of, shared_limit
from kgen.plan.model import Plan, Planning
from kgen.spec.attention import TILE_KEYS, AttentionKernel
from kgen.spec.graph import Array
from kgen.targets import Target

GAP = 2  # What it costs to start a request, in tiles.
MAX_WARPS = 8
COMBINE_THREADS = 256
COMBINE_BLOCKS = 2  # That a processor holds at once.
_SIZES = ("batch", "tokens", "heads", "kv_heads", "max_pages")

Main = Tile | Pipeline


def plan(kernel: AttentionKernel, schedule: str, target: Target) -> Plan:
    if reason := refusal(kernel.attention, target):
        raise kernel.at.error(f"{target.name} cannot run `{kernel.name}`: {reason}", "build it for another target")
    if schedule == "drop-in":
        return plan_drop_in(kernel, target)
    planning = Planning(kernel.name, kernel.signature, target, kernel.requirements)
    tiles: Sequence[Main] = pipelines(kernel, target) or _tiles(kernel, target)
    stages = [] if "plan" in kernel.signature.inputs else [_scheduler(planning, tiles[0].keys)]
    if "plan" in kernel.signature.outputs:
        return planning.finish(stages)
    pairs = zip_longest(tiles, tiles[1:])
    stages.append(manifest.Stage([_variant(kernel, planning, tile, _prefers(tile, after)) for tile, after in pairs]))
    own_plan = kernel.planning_only().signature.outputs.values()
    return planning.finish(stages, workspace=() if "plan" in kernel.signature.inputs else own_plan)


def choices(kernel: AttentionKernel, target: Target) -> dict[str, tuple[int, ...]]:
    """What `kgen tune` tries."""
    return {"min_split": (64, 256, 512), "max_splits": (16, 32, 64, 128)}


def _tiles(kernel: AttentionKernel, target: Target) -> list[Tile]:
    """Those of the spec's heights that fit, with the most keys that let any."""
    for keys in [kernel.schedule.keys] if kernel.schedule.keys else TILE_KEYS:
        tiles = [_tile(kernel, target, rows, keys) for rows in sorted(set(kernel.schedule.rows))]
        if fitting := [tile for tile in tiles if not tile.misfit]:
            return fitting
    problem = f"{target.name} cannot work on a tile of {tiles[0].rows} rows by {keys} keys: {tiles[0].misfit}"
    raise kernel.at.error(problem, "use other tiles, narrower keys and values, or another target")


def _tile(kernel: AttentionKernel, target: Target, rows: int, keys: int) -> Tile:
    counts = [sides for sides in (4, 2, 1) if sides * rows // STRIP_ROWS <= MAX_WARPS]
    choices = [Tile(kernel.attention, target, rows, keys, sides, shared_limit(target)) for sides in counts]
    return next((tile for tile in choices if not tile.misfit), choices[-1])


def _scheduler(planning: Planning, keys: int) -> manifest.Stage:
    params = "lengths: Const[i32], plan: Ptr[i32], batch: i32"
    entry = planning.add("plan", "attention/plan.j2", params, {"tile_keys": keys, "gap": GAP})
    arguments = [manifest.Parameter(*each) for each in (("pointer", "lengths"), ("pointer", "plan"), ("i32", "batch"))]
    launch = manifest.Launch(entry, arguments, ["1"], [str(planning.target.warp)])
    return manifest.Stage([manifest.Variant("plan", [launch])], prepares=True)


def _parameters(kernel: AttentionKernel) -> Parameters:
    """The main and combining kernels both take these."""

    def pointer(name: str, type: str) -> tuple[str, manifest.Parameter]:
        return type, manifest.Parameter("pointer", name)

    parameters = {}
    for name, value in kernel.signature.inputs.items():
        if not isinstance(value, Array):
            parameters[name] = (value.dtype, manifest.Parameter(value.dtype, name))
        else:
            parameters[name] = pointer(
                name, f"Const[{'u8' if value.dtype == kernel.attention.element else value.dtype}]"
            )
    parameters["plan"] = pointer("plan", "Const[i32]")
    parameters |= {name: pointer(name, f"Ptr[{array.dtype}]") for name, array in kernel.signature.outputs.items()}
    parameters["output"] = parameters.pop("out")  # The kernel language has a function of that name.
    parameters |= {name: pointer(f"_{name}", "Ptr[f32]") for name in ("partial_out", "partial_lse")}
    parameters |= {name: ("i32", manifest.Parameter("i32", name)) for name in _SIZES}
    return parameters | {"parts": ("i32", manifest.Parameter("i32", "_parts"))}


def _params(parameters: Parameters) -> str:
    return ", ".join(f"{name}: {type}" for name, (type, _) in parameters.items())


def _arguments(parameters: Parameters) -> list[manifest.Parameter]:
    return [argument for _, argument in parameters.values()]


def _host(kernel: AttentionKernel, keys: int) -> dict[str, Any]:
    """What `attention/tuned_host.j2` spells out."""
    descales = dict.fromkeys(("descale_q", "descale_k"), "1")
    descales |= {name: name + "[0]" * (name in kernel.signature.arrays) for name in kernel.attention.descales}
    return {
        "host": "attention/tuned_host.j2",
        "arguments": ", ".join(_parameters(kernel)),
        "gap": GAP,
        "least_tiles": -(-kernel.schedule.min_split // keys),
        "descale_v": descales["descale_k"],
        **descales,
    }


def _variant(kernel: AttentionKernel, planning: Planning, tile: Main, prefers: list[str]) -> manifest.Variant:
    attention, processors = kernel.attention, planning.target.processors
    shared, host = _parameters(kernel), _host(kernel, tile.keys)
    own = shared | tile.parameters()
    main = planning.add(tile.name, tile.template, _params(own), tile.spelled() | host)
    combining = shape_of(attention, tile.keys) | {"threads": COMBINE_THREADS, "blocks": COMBINE_BLOCKS}
    combine = planning.add("combine", "attention/combine.j2", _params(shared), combining | host)

    slots = f"max({processors * tile.blocks} // max(_row_tiles * kv_heads, 1), 1)"
    partial_rows = "2 * _parts * tokens * heads"
    row_blocks = f"cdiv(tokens * heads * {attention.value_width // 4}, {COMBINE_THREADS})"
    seam_blocks = f"min({row_blocks}, max({processors * COMBINE_BLOCKS} // _parts, 1))"
    grid = ["_row_tiles", "kv_heads", "_parts"]
    return manifest.Variant(
        tile.name,
        launches=[
            manifest.Launch(main, _arguments(own), grid, [str(tile.threads)], str(tile.shared_bytes)),
            manifest.Launch(combine, _arguments(shared), ["_parts - 1", seam_blocks], [str(COMBINE_THREADS)]),
        ],
        prefers=prefers,
        define={
            "_row_tiles": f"cdiv(tokens * heads // kv_heads, {tile.rows * tile.cluster}) * {tile.cluster}",
            "_slots": f"min({slots}, {kernel.schedule.max_splits})" if kernel.schedule.max_splits else slots,
            # Requests of one length are then split alike, or not at all.
            "_even": "_slots // max(batch, 1) * batch if batch <= _slots else batch // cdiv(batch, _slots)",
            "_parts": "_even if 10 * _even >= 9 * _slots else _slots",
        },
        workspace={
            "_partial_out": f"{partial_rows} * {4 * attention.value_width}",
            "_partial_lse": f"{partial_rows} * 4",
        },
    )


def _prefers(tile: Main, following: Main | None) -> list[str]:
    """The least tile that holds a call's rows. Blocks work in pairs unless that would leave one with no rows."""
    if following is None:
        return []
    if following.cluster > 1:
        return [f"cdiv(tokens * heads // kv_heads, {tile.rows}) % 2 == 1"]
    return [f"tokens * heads <= {tile.rows} * kv_heads"]
