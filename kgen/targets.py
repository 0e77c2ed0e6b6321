"""The chips that kgen compiles for. A new chip is a new record."""

from dataclasses import dataclass

from kgen.errors import KgenError, Place, suggest
from kgen.listing.model import Vendor

MAX_THREADS = 1024  # In a block, on every target.
POINTER_BYTES = 8


@dataclass(frozen=True)
class Target:
    name: str
    vendor: Vendor
    processors: int  # Of a typical card. A constant, so that sums split the same way on every card.
    capability: int = 0  # NVIDIA's compute capability, times ten.
    ptx: int = 0  # The oldest PTX version that knows the chip, times ten.
    max_cluster: int = 1  # Blocks that can read each other's shared memory.
    base: str = ""  # For a chip that LLVM lacks, the one that it compiles for instead.

    @property
    def warp(self) -> int:
        return 32 if self.vendor == "nvidia" else 64

    @property
    def suffix(self) -> str:
        return ".ptx" if self.vendor == "nvidia" else ".s"

    def declared_threads(self, threads: int) -> int:
        """The block size that LLVM is told. It would give 512 threads 128 registers each, where gfx938 has 256."""
        return min(threads, 256) if self.name == "gfx938" and threads <= 512 else threads

    def runs_on(self, capability: int) -> bool:
        """Whether the driver can compile this target's PTX for a card."""
        if self.name.endswith("a"):
            return self.capability == capability
        return self.vendor == "nvidia" and self.capability <= capability


TARGETS = {
    target.name: target
    for target in (
        Target("sm_50", "nvidia", processors=5, capability=50, ptx=40),
        Target("sm_52", "nvidia", processors=24, capability=52, ptx=41),
        Target("sm_60", "nvidia", processors=56, capability=60, ptx=50),
        Target("sm_61", "nvidia", processors=28, capability=61, ptx=50),
        Target("sm_70", "nvidia", processors=80, capability=70, ptx=60),
        Target("sm_75", "nvidia", processors=40, capability=75, ptx=63),
        Target("sm_80", "nvidia", processors=108, capability=80, ptx=70),
        Target("sm_86", "nvidia", processors=82, capability=86, ptx=71),
        Target("sm_89", "nvidia", processors=128, capability=89, ptx=78),
        Target("sm_90", "nvidia", processors=132, capability=90, ptx=78, max_cluster=8),
        Target("sm_90a", "nvidia", processors=132, capability=90, ptx=80, max_cluster=8),
        Target("sm_100", "nvidia", processors=148, capability=100, ptx=86, max_cluster=8),
        Target("sm_120", "nvidia", processors=170, capability=120, ptx=87, max_cluster=8),
        Target("gfx90a", "amd", processors=104),
        Target("gfx942", "amd", processors=304),
        Target("gfx950", "amd", processors=256),
        Target("gfx938", "amd", processors=80, base="gfx906"),
    )
}


def find_target(name: str, place: Place | None = None) -> Target:
    if name not in TARGETS:
        raise KgenError(f"unknown target `{name}`", place, suggest(name, TARGETS))
    return TARGETS[name]


def newest_target(capability: int) -> Target:
    """The target that makes the most of an NVIDIA card."""
    fitting = [target for target in TARGETS.values() if target.runs_on(capability)]
    if not fitting:
        raise KgenError(f"this GPU has compute capability {capability / 10}, and kgen needs 5.0 or later")
    return fitting[-1]
