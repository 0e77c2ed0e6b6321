"""Time and peak memory of `kgen diff` on an AMDGPU listing against an edited copy, and at ten times the size.

Usage: python benchmarks/diff.py LISTING
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kgen.listing.read import read_listing

SCALE = 10
RUNS = 5
EDIT_EVERY = 200  # Vector instructions.


def edited(text: str) -> str:
    """v2 and v3 trade places outside tuples, and every kernel gains instructions throughout."""
    text = re.sub(r"\bv(2|3)\b", lambda register: f"v{5 - int(register[1])}", text)
    pieces = re.split(r"(?<=\s)(?=v_\w+ )", text)
    extra = "s_nop 1\n\t" if "\n" in text.strip() else "s_nop 1 "
    return "".join(extra * (index % EDIT_EVERY == 1) + piece for index, piece in enumerate(pieces))


def more_kernels(tidy: str, names: list[str]) -> str:
    code, start, metadata = tidy.partition("\t.amdgpu_metadata\n")
    head, key, rest = metadata.partition("amdhsa.kernels:\n")
    records, target, tail = rest.partition("amdhsa.target:")
    any_name = re.compile("|".join(map(re.escape, names)))

    def copies(text: str) -> str:
        return "".join(any_name.sub(rf"k{copy}\g<0>", text) for copy in range(SCALE))

    return copies(code) + start + head + key + copies(records) + target + tail


def longer_kernels(tidy: str) -> str:
    return re.sub(r"(?m)(?:^\t(?:[sv]|ds|global|buffer)_.*\n)+", lambda block: block[0] * SCALE, tidy)


def measure(label: str, text: str, folder: Path) -> None:
    (folder / "a").write_text(text, encoding="utf-8")
    (folder / "b").write_text(edited(text), encoding="utf-8")
    command = [sys.executable, "-m", "kgen", "diff", str(folder / "a"), str(folder / "b")]
    seconds, peak = [], 0
    for _ in range(RUNS):
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds.append(time.perf_counter() - start)
        peak = max(peak, usage.ru_maxrss)
        if os.waitstatus_to_exitcode(status) != 1:
            sys.exit(f"{label}: kgen diff did not report a difference")
    instructions = sum(len(kernel.instructions) for kernel in read_listing(folder / "a").kernels.values())
    median = sorted(seconds)[RUNS // 2]
    print(f"| {label} | {len(text) / 1e6:.2f} MB | {instructions:,} | {median:.2f} s | {peak / 1024:.0f} MiB |")


def main() -> None:
    listing = read_listing(sys.argv[1])
    print("| Listing | Size | Instructions | Median time | Peak memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        measure("as given", listing.text, Path(folder))
        measure(f"{SCALE} times the kernels", more_kernels(listing.tidy, list(listing.kernels)), Path(folder))
        measure(f"kernels {SCALE} times as long", longer_kernels(listing.tidy), Path(folder))


if __name__ == "__main__":
    main()
