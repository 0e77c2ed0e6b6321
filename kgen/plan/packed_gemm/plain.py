"""The paths with no matrix unit: the drop-in, and the one that fits any target, size and alignment."""

from collections.abc import Iterator

from kgen import manifest
from kgen.plan.drop_in import USUAL_THREADS
from kgen.plan.model import Entry
from kgen.plan.packed_gemm.launches import MAX_GRID_Y, Gemm
from kgen.targets import MAX_THREADS

THREADS = 128


def variants(gemm: Gemm) -> Iterator[manifest.Variant]:
    for name, rows, features in (("plain_vector", 1, 2), ("plain", 4, 4)):
        grid = f"cdiv({gemm.m}, {rows}) * cdiv({gemm.n}, {THREADS // gemm.target.warp * features})"
        plan = {"threads": THREADS, "rows": rows, "features": features}
        launch = gemm.launch(name, "plain", plan, [grid])
        yield manifest.Variant(name, [launch], prefers=[f"{gemm.m} == 1"] if rows == 1 else [])


def drop_in(gemm: Gemm) -> manifest.Variant:
    signature, (entry,) = gemm.kernel.signature, gemm.kernel.replaces
    declared, parameters = [], []
    for name in gemm.kernel.old_params:
        if array := signature.arrays.get(name):
            declared.append(f"{name}_: {'Const' if array in gemm.kernel.operands.arrays else 'Ptr'}[{array.dtype}]")
            parameters.append(manifest.Parameter("pointer", name))
        else:
            dtype = signature.scalars[name].dtype if name in signature.scalars else "i32"
            declared.append(f"{name}_: {dtype}")
            parameters.append(manifest.Parameter(dtype, name))
    gemm.planning.entries[entry] = Entry(entry, "gemm/drop_in.j2", ", ".join(declared), gemm.common)
    launch = manifest.Launch(entry, parameters, [f"cdiv({gemm.n}, _threads)", gemm.m], ["_threads"])
    requires = [f"{gemm.m} <= {MAX_GRID_Y}", f"_threads <= {MAX_THREADS}"]
    return manifest.Variant("drop-in", [launch], requires, define={"_threads": str(USUAL_THREADS)})
