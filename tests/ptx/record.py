"""Rewrites `record.json` from a GPU: `python -m tests.ptx.record REFERENCES [--changed] [--keep RESULTS.npz]`."""

import argparse
import base64
import json
import subprocess
from pathlib import Path

import numpy as np

from tests.ptx import supplied
from tests.ptx.conformance import APPROXIMATE, EXACT, summary
from tests.ptx.probes import bits_of

RECORD = Path(__file__).with_name("record.json")


def encode(probe, results):
    return base64.b64encode(results[0].astype(f"u{bits_of(probe.results[0]) // 8}")).decode()


def decode(probe, text):
    return np.frombuffer(base64.b64decode(text), f"u{bits_of(probe.results[0]) // 8}")


def main():
    from kgen.runtime.cuda_device import CudaDevice

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("references", type=Path, help="the folder of supplied listings")
    parser.add_argument("--keep", type=Path, help="also save every result, to study a digest that differs")
    parser.add_argument("--changed", action="store_true", help="run only the probes that are new or have changed")
    arguments = parser.parse_args()

    device = CudaDevice()
    probes = [*(probe for family in EXACT.values() for probe in family), *APPROXIMATE]
    old = json.loads(RECORD.read_text())["probes"] if arguments.changed else {}
    entries = {probe.name: old.get(probe.name, "") for probe in probes}
    results = {probe: probe.run(device) for probe in probes if not entries[probe.name].startswith(probe.fingerprint())}
    if arguments.keep:
        np.savez_compressed(arguments.keep, **{probe.name: bits for probe, bits in results.items()})
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    record = {
        "gpu": subprocess.check_output(query, text=True).splitlines()[0],
        "supplied": supplied.digests(arguments.references, device),
        # Each holds the fingerprint of the kernel and its inputs, and then the results or their digest.
        "probes": entries
        | {
            probe.name: f"{probe.fingerprint()} {(encode if probe in APPROXIMATE else summary)(probe, bits)}"
            for probe, bits in results.items()
        },
    }
    RECORD.write_text(json.dumps(record, indent=0) + "\n")


if __name__ == "__main__":
    main()
