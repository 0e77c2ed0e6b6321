"""What the supplied gfx938 kernels and their drop-ins execute and move for each page, counted in the emulator.

Usage: python -m benchmarks.gfx938 FOLDER_OF_REFERENCES
"""

import sys
from dataclasses import astuple
from pathlib import Path

import numpy as np

from kgen.check.attention_host import Entries, host_case
from kgen.check.attention_problem import make_problem
from kgen.check.supplied import find_file
from kgen.compiler import compile_spec
from kgen.emulator.amdgpu.device import AmdEmulator
from kgen.emulator.amdgpu.watch import Work
from kgen.listing.model import Listing
from kgen.listing.read import parse_listing, read_listing
from kgen.spec.attention import AttentionKernel
from kgen.spec.read import read_spec
from kgen.targets import TARGETS

SPEC = Path(__file__).parent.parent / "specs/mla_decode.toml"
PAGE = 64
FEW, MANY = 4, 8  # Pages. The difference leaves out what a request costs whatever its length.


def work_of(listing: Listing, entries: Entries, causal: bool, pages: int, parts: int = 1) -> list[Work]:
    """Of the main launch and the combine, for one full tile of rows."""
    device = AmdEmulator(excused=["race"])
    host_case(make_problem([pages * PAGE], entries.tile_rows, causal=causal), parts, entries).run(listing, device)
    return device.work


def per_page(listing: Listing, entries: Entries, causal: bool) -> list[float]:
    """Instructions for each wave, and then the bytes of global memory and of LDS for the block."""
    few, many = (np.array(astuple(work_of(listing, entries, causal, pages)[0])) for pages in (FEW, MANY))
    return list((many - few) / (MANY - FEW) / [entries.threads // 64, 1, 1])


def main(folder: str) -> None:
    spec = read_spec(SPEC)
    [kernel], file = spec.kernels, find_file(spec, Path(folder))
    assert file and isinstance(kernel, AttentionKernel) and kernel.drop_in
    old, assembly = kernel.drop_in, compile_spec(spec, "drop-in", TARGETS["gfx938"]).assembly
    listings = read_listing(file), parse_listing(assembly, "drop-in")

    print("Each cell is the supplied kernel's figure, and then the drop-in's. Instructions are those of one wave.\n")
    print("| Kernel | Instructions | Global bytes | LDS bytes | Instructions for a request of one page | VGPRs |")
    print("|---|---|---|---|---|---|")
    for name, shape in old.mains.items():
        for causal, entry in ((False, shape.entry), (True, shape.causal_entry)):
            entries = Entries(entry, shape.rows, shape.threads, shape.shared_bytes, next(iter(old.combines)))
            figures = [
                [
                    *per_page(listing, entries, causal),
                    work_of(listing, entries, causal, 1)[0].instructions / (shape.threads // 64),
                    listing.kernels[entry].resources.registers["vgpr"],
                ]
                for listing in listings
            ]
            cells = [f"{theirs:,.0f} / {ours:,.0f}" for theirs, ours in zip(*figures, strict=True)]
            print(f"| `{name}`{', causal' * causal} | {' | '.join(cells)} |")

    print("\n| Splits | Instructions of the combine |\n|---|---|")
    for splits in (2, 8, 32):
        combines = (work_of(listing, entries, causal, splits, parts=splits + 5)[1] for listing in listings)
        waves = entries.tile_rows * entries.combine_threads // 64
        print(f"| {splits} | {' / '.join(f'{work.instructions / waves:,.0f}' for work in combines)} |")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
