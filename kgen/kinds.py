"""The kinds of kernel. Each has a reader, a planner, a checker and workloads, in a module of one name in each layer."""

import importlib
from typing import Any, Literal

# The streaming kinds differ only in what `compute` may hold.
KINDS = {
    "elementwise": "streaming",
    "reduction": "streaming",
    "gates": "streaming",
    "packed_gemm": "packed_gemm",
    "attention": "attention",
}
DEFAULT_KIND = "reduction"
OWN_CALLS = ("attention",)  # Kinds whose Python call is more than their signature.
SCHEDULES = ("tuned", "drop-in")


def module_of(kind: str, layer: Literal["spec", "plan", "check", "bench", "runtime"]) -> Any:
    """Imported on first use, so that a spec pays only for its own kinds.

    - `spec` has `read_kernels(name, content, at)`, which yields `spec.model.Kernel`s;
    - `plan` has `plan(kernel, schedule, target)`, which returns a `plan.model.Plan`; and it may have
      `choices(kernel, target)`, the values for `kgen tune` to try, by the keys of `kernel.schedule`;
    - `check` has `Checker(kernel, described)`, a `check.checker.Checker`;
    - `bench` is a `bench.workload.Kind`;
    - `runtime`, for a kind in `OWN_CALLS`, has an `Operation` that is built like `runtime.operations.Operation`.
    """
    return importlib.import_module(f"kgen.{layer}.{KINDS[kind]}")
