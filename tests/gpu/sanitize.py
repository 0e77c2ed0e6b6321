"""Runs every tuned variant of some specs on a GPU, for compute-sanitizer to watch.

Usage: compute-sanitizer --tool memcheck --error-exitcode 1 python -m tests.gpu.sanitize SPEC...
"""

import sys
from pathlib import Path

from kgen.check.checker import check_tuned, checker_of
from kgen.compiler import compile_spec
from kgen.listing.read import parse_listing
from kgen.runtime.cuda_device import CudaDevice
from kgen.spec.read import read_specs
from kgen.targets import newest_target

device = CudaDevice(guard_bytes=0)  # They would make a stray read legal.
for spec in read_specs(map(Path, sys.argv[1:])):
    compiled = compile_spec(spec, "tuned", newest_target(device.gpu.capability))
    listing = parse_listing(compiled.assembly, spec.name)
    for kernel in spec.scheduled("tuned"):
        verdict = check_tuned(checker_of(kernel, compiled.manifest.kernels[kernel.name]), listing, device, "cpu")
        print(f"{spec.name}.{kernel.name}: {verdict.detail}, {verdict.trials} trials")
