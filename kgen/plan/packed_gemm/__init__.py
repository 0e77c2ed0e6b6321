"""Plans a kernel of the kind `packed_gemm`: a variant for each path, with the fastest that fits first."""

from kgen import manifest
from kgen.plan.model import Plan
from kgen.plan.packed_gemm import combined, plain, warpgroups, warps
from kgen.plan.packed_gemm.launches import Gemm
from kgen.spec.packed_gemm import GemmKernel
from kgen.targets import Target


def plan(kernel: GemmKernel, schedule: str, target: Target) -> Plan:
    gemm = Gemm(kernel, target)
    if schedule == "drop-in":
        variants = [plain.drop_in(gemm)]
    else:
        variants = [variant for path in (combined, warpgroups, warps, plain) for variant in path.variants(gemm)]
    return gemm.planning.finish([manifest.Stage(variants)])
