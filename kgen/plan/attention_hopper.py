"""Fits `attention/hopper.j2`, the pipeline for e4m3 on sm_90a, to an attention."""

from dataclasses import dataclass
from typing import Any, ClassVar

from kgen import manifest
from kgen.plan.attention_tiles import Parameters, shape_of, shared_limit
from kgen.spec.attention import SLAB_BYTES, Attention, AttentionKernel
from kgen.targets import Target

KEYS = 64
BAND_KEYS = 8
MAX_BLOCK_ROWS = 64
_STRIP_COLUMNS = 128  # Sixteen for each summing warp.
_MAX_VALUE_WIDTH = 512  # The sums of 64 rows then fill half of a processor's registers.
# With more in flight than this, some processors run ahead, and too few are left at the end to keep memory busy.
_RING_BYTES = 110 << 10
_LEAST_SLOTS, _MOST_SLOTS = 3, 7
_SLOT_EXTRA_BYTES = 2 * 64 * 4 + 3 * 8  # Two factors for each row, and three mbarriers.


@dataclass(frozen=True)
class Pipeline:
    attention: Attention
    rows: int  # Of a block.
    cluster: int  # The blocks that share each tile of keys.
    room: int  # Bytes of shared memory.

    template: ClassVar = "attention/hopper.j2"
    keys: ClassVar = KEYS
    threads: ClassVar = 512
    blocks: ClassVar = 1

    @property
    def name(self) -> str:
        return f"hopper{self.rows * self.cluster}"

    @property
    def slots(self) -> int:
        fitting = (self.room - self._tile_bytes) // (self._tile_bytes + _SLOT_EXTRA_BYTES)
        return min(max(_RING_BYTES // self._tile_bytes, _LEAST_SLOTS), _MOST_SLOTS, fitting)

    @property
    def shared_bytes(self) -> int:
        return self._tile_bytes + self.slots * (self._tile_bytes + _SLOT_EXTRA_BYTES)

    @property
    def _tile_bytes(self) -> int:
        return KEYS * self.attention.key_width

    def spelled(self) -> dict[str, Any]:
        return shape_of(self.attention, KEYS) | {"rows": self.rows, "cluster": self.cluster, "slots": self.slots}

    def parameters(self) -> Parameters:
        """The cache as bands of slabs, so that one copy lays a tile out as the template wants it."""
        width, bands = self.attention.key_width, self.attention.page_size // BAND_KEYS
        keys = manifest.TensorMap(
            element="u8",
            sizes=[str(SLAB_BYTES), str(BAND_KEYS), f"kv_heads * {width // SLAB_BYTES}", f"max(pages * {bands}, 1)"],
            strides=[f"kv_heads * {width}", str(SLAB_BYTES), f"kv_heads * {BAND_KEYS * width}"],
            box=[SLAB_BYTES, BAND_KEYS, width // SLAB_BYTES, KEYS // BAND_KEYS // self.cluster],
            swizzle=SLAB_BYTES,
            promotion=256,
        )
        return {"key_map": ("TensorMap", manifest.Parameter("tensor_map", "kv_cache", map=keys))}


def pipelines(kernel: AttentionKernel, target: Target) -> list[Pipeline]:
    """One for each of the spec's heights, and a pair of the highest. None, unless the template can do the job."""
    attention, tiles = kernel.attention, kernel.schedule
    if not (
        target.name == "sm_90a"
        and attention.element == "e4m3"
        and tiles.weights != "f16"
        and tiles.keys in (None, KEYS)
        and attention.page_size % KEYS == 0
        and not attention.own_values
        and attention.value_width % _STRIP_COLUMNS == 0
        and attention.value_width <= min(_MAX_VALUE_WIDTH, attention.key_width - SLAB_BYTES)
    ):
        return []
    shapes = [(rows, 1) for rows in sorted(set(tiles.rows))] + [(MAX_BLOCK_ROWS, 2)] * (MAX_BLOCK_ROWS in tiles.rows)
    found = [Pipeline(attention, rows, cluster, shared_limit(target)) for rows, cluster in shapes]
    return [pipeline for pipeline in found if pipeline.slots >= _LEAST_SLOTS]
