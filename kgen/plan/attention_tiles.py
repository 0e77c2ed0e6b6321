"""Fits a tile of attention to a chip: its warps, its registers and its shared memory."""

from dataclasses import dataclass
from typing import Any, ClassVar

from kgen import manifest
from kgen.spec.attention import SLAB_BYTES, Attention
from kgen.targets import Target

STRIP_ROWS = 16
GROUP_KEYS = 16
MAX_REGISTERS = 256  # Of a thread.
_WORKING_REGISTERS = 72  # Beside the queries, the sums and a tile on its way.
_NVIDIA_REGISTERS = 65536  # Of a processor.

Parameters = dict[str, tuple[str, manifest.Parameter]]  # By name, the type in the template, and the argument.


def refusal(attention: Attention, target: Target) -> str:
    """Why a target cannot do this attention at all, if it cannot."""
    if target.vendor == "nvidia" and target.capability < 80:
        return "attention needs the matrix instructions of sm_80 or later"
    if target.name == "gfx90a" and attention.element == "e4m3":
        return "it has no matrix instruction for e4m3"
    if target.name == "gfx938" and attention.element != "e4m3":
        return "only its matrix instruction for e4m3 is known"
    return ""


def shared_limit(target: Target) -> int:
    """The most shared memory that a block may have. A processor has little more."""
    return 1024 * (64 if target.vendor == "amd" else {80: 163, 90: 227, 100: 227}.get(target.capability, 99))


def shape_of(attention: Attention, keys: int) -> dict[str, Any]:
    """What `attention/shape.j2` spells out."""
    return vars(attention) | {"item": attention.item, "tile_keys": keys}


@dataclass(frozen=True)
class Tile:
    attention: Attention
    target: Target
    rows: int
    keys: int
    sides: int  # The warps that share a strip of rows.
    room: int  # Bytes of shared memory.

    template: ClassVar = "attention/decode.j2"
    cluster: ClassVar = 1

    @property
    def name(self) -> str:
        return f"rows{self.rows}"

    @property
    def operand(self) -> str:
        """The matrix unit's type. Hopper's `mma` widens e4m3 itself, and f16 weights lose less, so NVIDIA gets f16."""
        element = self.attention.element
        return "f16" if element == "e4m3" and self.target.vendor == "nvidia" else element

    @property
    def threads(self) -> int:
        return self.rows // STRIP_ROWS * self.sides * self.target.warp

    @property
    def overlaid(self) -> bool:
        """Whether only V goes through shared memory, where the sides' exchange then overwrites it."""
        can = self.target.name == "gfx938" and not self.attention.own_values and self.rows == STRIP_ROWS
        needed = self._tile_bytes(list(self.attention.caches.values())) + self._exchange_bytes
        return can and self.sides * GROUP_KEYS == self.keys and needed > self.room

    @property
    def shared_bytes(self) -> int:
        return self._queries_at + self._parked * self.rows * self._query_slab_bytes

    @property
    def registers(self) -> int:
        return self._registers_beside_queries + (self._key_slabs - self._parked) * self._query_slab_registers

    @property
    def blocks(self) -> int:
        """How many a processor holds at once."""
        by_registers = _NVIDIA_REGISTERS // (self.registers * self.threads) if self.target.vendor == "nvidia" else 2
        return max(1, min(by_registers, self.room // (self.shared_bytes + 1024), 4))

    @property
    def misfit(self) -> str:
        """Why it cannot be built, if it cannot."""
        slabs = self.attention.value_width * self.attention.item // SLAB_BYTES
        if self.sides.bit_count() != 1 or slabs % self.sides or self.keys % (self.sides * GROUP_KEYS):
            return f"{self.sides} warps cannot share its keys and columns evenly"
        if self.target.name == "gfx938" and self.keys != 4 * GROUP_KEYS:
            return f"the chip transposes {4 * GROUP_KEYS} keys at a time"
        if self.shared_bytes > self.room:
            return f"it needs {self.shared_bytes:,} bytes of shared memory, and there are {self.room:,}"
        if self.registers > MAX_REGISTERS:
            return f"it needs about {self.registers} registers a thread, and there are {MAX_REGISTERS}"
        return ""

    def parameters(self) -> Parameters:
        """Beside those that every main kernel takes."""
        return {}

    def spelled(self) -> dict[str, Any]:
        """What `attention/decode.j2` spells out, but for its host."""
        return shape_of(self.attention, self.keys) | {
            "operand": self.operand,
            "strips": self.rows // STRIP_ROWS,
            "sides": self.sides,
            "blocks": self.blocks,
            "overlaid": self.overlaid,
            "staged": [width * self.attention.item // SLAB_BYTES for width in self._staged],
            "parked": self._parked,
            "regions": [self._exchange_at, self._exchange_at + self._maxima_bytes, self._queries_at],
        }

    @property
    def _key_slabs(self) -> int:
        return self.attention.key_width * self.attention.item // SLAB_BYTES

    @property
    def _query_slab_bytes(self) -> int:
        return SLAB_BYTES * (1 if self.operand == self.attention.element else 2)

    @property
    def _query_slab_registers(self) -> int:
        return STRIP_ROWS * self._query_slab_bytes // 4 // self.target.warp

    @property
    def _registers_beside_queries(self) -> int:
        sums = STRIP_ROWS * self.attention.value_width // self.sides // self.target.warp
        next_tile_waits = self.target.vendor == "amd" and self.target.name != "gfx938"
        return sums + next_tile_waits * self._tile_bytes(self._staged) // 4 // self.threads + _WORKING_REGISTERS

    @property
    def _parked(self) -> int:
        """The slabs of the queries that the registers have no room for."""
        held = max(MAX_REGISTERS - self._registers_beside_queries, 0) // self._query_slab_registers
        return max(self._key_slabs - held, 0)

    @property
    def _queries_at(self) -> int:
        return self._tile_bytes(self._staged) if self.overlaid else self._exchange_at + self._exchange_bytes

    @property
    def _staged(self) -> list[int]:
        return [self.attention.value_width] if self.overlaid else list(self.attention.caches.values())

    def _tile_bytes(self, widths: list[int]) -> int:
        return self.keys * sum(widths) * self.attention.item

    @property
    def _exchange_at(self) -> int:
        buffers = 2 if self.target.vendor == "nvidia" else 1
        return 0 if self.overlaid else buffers * self._tile_bytes(self._staged)

    @property
    def _maxima_bytes(self) -> int:
        return self.rows * self.sides * 16  # An f32 for each of the four lanes that share a row.

    @property
    def _exchange_bytes(self) -> int:
        return self._maxima_bytes + self.rows * self.keys * (1 if self.operand == "e4m3" else 2)
