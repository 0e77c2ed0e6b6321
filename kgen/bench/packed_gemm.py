"""Workloads for the kind `packed_gemm`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kgen.bench.torch_source import torch_function
from kgen.bench.workload import (
    TOO_SLOW,
    InPyTorch,
    Sizes,
    Workload,
    bytes_of,
    integer_inputs,
    random_inputs,
    sample_of,
    some_positions,
)
from kgen.check.bounds import Bounded
from kgen.check.packed_gemm import product
from kgen.spec.graph import Array
from kgen.spec.packed_gemm import PRODUCT, GemmKernel

SWEEP = ((1, 4096, 4096), (1, 8192, 28672), (16, 4096, 14336), (128, 4096, 14336), (2048, 4096, 4096))
_SAMPLED_ROWS, _SAMPLED_FEATURES = 32, 64
_OLD_STEPS = 1 << 36


def size_names(kernel: GemmKernel) -> tuple[Sequence[str], Sequence[str]]:
    operands = kernel.operands
    return [operands.m.name, operands.k.name, operands.n.name], list(integer_inputs(kernel))


def default_sizes(kernel: GemmKernel) -> list[Sizes]:
    names, group = size_names(kernel)[0], kernel.packing.group or 1
    return [dict(zip(names, (m, k + -k % group, n), strict=True)) for m, k, n in SWEEP]


def values_for(kernel: GemmKernel, sizes: Sizes) -> dict[str, int]:
    operands, packing = kernel.operands, kernel.packing
    values = {**integer_inputs(kernel), **sizes}
    values[operands.weights.shape[-1].name] = sizes[operands.k.name] // packing.codes_per_byte
    if packing.group:
        values[operands.scales.shape[-1].name] = sizes[operands.k.name] // packing.group
    return values


def workload(kernel: GemmKernel, values: Sizes) -> Workload:
    operands, signature, inputs = kernel.operands, kernel.signature, random_inputs(kernel, values)
    m, k, n = (values[name] for name in size_names(kernel)[0])
    rows, features = some_positions(m, _SAMPLED_ROWS), some_positions(n, _SAMPLED_FEATURES)

    def of_features(array: Array) -> Any:
        given = inputs[array.name]
        return given.take(features, array.shape.index(operands.n)) if operands.n in array.shape else given.period

    a = inputs[operands.activations.name].take(rows, 0)
    known = product(kernel, a, of_features(operands.weights), of_features(operands.scales))
    whole = Bounded(np.zeros((m, n)), np.zeros((m, n)))
    whole.value[np.ix_(rows, features)], whole.error[np.ix_(rows, features)] = known.value, known.error
    positions = {operands.m: rows, operands.n: features}
    samples = [
        sample_of(kernel.epilogue, store, inputs | {PRODUCT: whole}, values, positions)
        for store in kernel.epilogue.stores
    ]
    arrays = [each for each in (*signature.inputs.values(), *signature.outputs.values()) if isinstance(each, Array)]
    refusal = TOO_SLOW if m * k * n > _OLD_STEPS else ""
    return Workload(kernel, values, inputs, samples, bytes_of(arrays, values), 2 * m * k * n, old_refusal=refusal)


def in_pytorch(workload: Workload, tensors: Mapping[str, Any]) -> InPyTorch:
    """PyTorch has no product with such weights, so it is given them unpacked, in the activations' type."""
    import torch

    kernel = workload.kernel
    assert isinstance(kernel, GemmKernel)
    packing, n = kernel.packing, workload.values[kernel.operands.n.name]
    a, packed, scales = (tensors[array.name] for array in kernel.operands.arrays)
    of_byte = torch.tensor(packing.unpack(np.arange(256, dtype=np.uint8)[:, None]), device=a.device)
    scales = scales.reshape(packing.planes, 1 if packing.scales == "plane" else n, -1, 1).float()
    weights = sum(
        of_byte[plane.int()].reshape(n, scale.shape[1], -1) * scale
        for plane, scale in zip(packed.reshape(packing.planes, n, -1), scales, strict=True)
    )
    epilogue = torch_function(kernel.epilogue, workload.values, workload.inputs)
    others = [tensors[name] for name in kernel.epilogue.signature.inputs if name in tensors]

    def compute(a: Any, weights: Any, *others: Any) -> Any:
        return epilogue(torch.nn.functional.linear(a, weights), *others)

    return compute, [a, torch.reshape(weights, (n, -1)).to(a.dtype), *others]
