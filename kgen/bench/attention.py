"""Workloads for the kind `attention`: requests of one length, in shuffled pages."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kgen.bench.data import Repeating
from kgen.bench.workload import (
    InPyTorch,
    Sample,
    Sizes,
    Workload,
    bytes_of,
    integer_inputs,
    random_inputs,
    some_positions,
)
from kgen.check.attention_problem import Problem
from kgen.check.attention_trials import Call, expected
from kgen.check.bounds import Bounded
from kgen.dtypes import float_info
from kgen.errors import KgenError
from kgen.spec.attention import AttentionKernel

_NAMES = ("batch", "heads", "kv_heads", "length")
LATENT_SWEEP = ((128, 16, 1, 4096), (128, 128, 1, 4096), (1, 16, 1, 32768), (8, 16, 1, 1024))
GROUPED_SWEEP = ((32, 32, 8, 4096), (1, 32, 8, 32768), (8, 32, 8, 1024))
_SAMPLED_KEYS = 12_288
_MOST_SAMPLED = 1 << 28  # Elements of one request's keys and values.
_STRAY = 3  # How far an output may be off, in its row's root mean square times the element type's epsilon.


def size_names(kernel: AttentionKernel) -> tuple[Sequence[str], Sequence[str]]:
    return ("batch", "heads", "length"), ("tokens", "kv_heads", "max_pages", "causal")


def default_sizes(kernel: AttentionKernel) -> list[Sizes]:
    sweep = GROUPED_SWEEP if kernel.attention.own_values else LATENT_SWEEP
    return [dict(zip(_NAMES, sizes, strict=True)) for sizes in sweep]


def values_for(kernel: AttentionKernel, sizes: Sizes) -> dict[str, int]:
    pages = -(-sizes["length"] // kernel.attention.page_size)
    values = {"tokens": 1, "kv_heads": 1, "max_pages": pages, **integer_inputs(kernel), **sizes}
    if values["max_pages"] < pages:
        raise KgenError(f"a length of {sizes['length']} takes {pages} pages", remedy="raise `max_pages`")
    if sizes["length"] * values["kv_heads"] * sum(kernel.attention.caches.values()) > _MOST_SAMPLED:
        remedy = f"give a `length` and `kv_heads` at which its keys and values have at most {_MOST_SAMPLED:,} elements"
        raise KgenError("one request is too large to check", remedy=remedy)
    return values | {"pages": pages * sizes["batch"]}


def workload(kernel: AttentionKernel, values: Sizes) -> Workload:
    attention, signature, inputs = kernel.attention, kernel.signature, random_inputs(kernel, values)
    batch, length = values["batch"], values["length"]
    pages = np.random.default_rng(0).permutation(values["pages"]).reshape(batch, -1)
    table = np.pad(pages, ((0, 0), (0, values["max_pages"] - pages.shape[1]))).astype(np.int32)
    inputs |= {"block_table": Repeating.of(table), "lengths": Repeating.of(np.full(batch, length, np.int32))}
    moved = batch * length * values["kv_heads"] * sum(attention.caches.values()) * attention.item
    moved += bytes_of([signature.arrays["q"], *signature.outputs.values()], values)
    operations = 2 * batch * length * values["tokens"] * values["heads"] * (attention.key_width + attention.value_width)
    element = "e4m3" if attention.element == "e4m3" else "bf16"
    samples = _samples(kernel, values, inputs)
    return Workload(kernel, values, inputs, samples, moved, operations, element, "it needs the old host's own schedule")


def _samples(kernel: AttentionKernel, values: Sizes, inputs: Mapping[str, Any]) -> list[Sample]:
    attention, causal = kernel.attention, bool(values["causal"])
    requests = some_positions(values["batch"], _SAMPLED_KEYS // (values["length"] * values["kv_heads"]))
    q, table, lengths = (inputs[name].take(requests, 0) for name in ("q", "block_table", "lengths"))
    used, table = np.unique(table, return_inverse=True)
    caches = [inputs[name].take(used, 0) for name in attention.caches]
    v = caches[-1][..., : attention.value_width]
    problem = Problem(q, caches[0], v, table.reshape(len(requests), -1), lengths, float(inputs["scale"]), causal)
    call = Call(tuple(lengths), values["heads"], data="gaussian")
    answers = expected(call, problem, attention, cuts_sums=attention.element == "e4m3")
    # Validation allows every weight to be rounded the same way. Over many keys that is more than the whole output.
    out = answers["out"]
    typical = np.sqrt((out.value**2).mean(axis=-1, keepdims=True))
    likely = _STRAY * float(float_info(attention.element).eps) * typical
    likely = likely + float(float_info(attention.output).eps) * np.abs(out.value)
    answers["out"] = Bounded(out.value, np.minimum(out.error, likely))
    samples = []
    for name, answer in answers.items():
        each = math.prod(answer.value.shape[1:])
        offsets = (requests[:, None] * each + np.arange(each)).ravel()
        samples.append(Sample(name, offsets, Bounded(answer.value.ravel(), answer.error.ravel())))
    return samples


def in_pytorch(workload: Workload, tensors: Mapping[str, Any]) -> InPyTorch:
    """PyTorch has no attention over pages, so it gathers them, and works in the output's type."""
    import torch

    kernel, values = workload.kernel, workload.values
    assert isinstance(kernel, AttentionKernel)
    batch, tokens, heads, kv_heads, length = (values[name] for name in ("batch", "tokens", *_NAMES[1:]))
    pages, width, scale = values["pages"] // batch, kernel.attention.value_width, float(workload.inputs["scale"])
    dtype, causal = torch.float16 if kernel.attention.output == "f16" else torch.bfloat16, values["causal"]

    def compute(q: Any, table: Any, *caches: Any) -> Any:
        places = table[:, :pages].flatten()
        held = [cache.index_select(0, places).to(dtype).view(batch, -1, *cache.shape[2:]) for cache in caches]
        k, v = held[0][:, :length], held[-1][:, :length, :, :width]
        q = q.to(dtype).view(batch, tokens, kv_heads, heads // kv_heads, -1)
        scores = torch.einsum("bthgd,blhd->bhgtl", q, k).float() * scale
        if causal:
            seen = torch.ones(tokens, length, dtype=torch.bool, device=q.device).tril(length - tokens)
            scores = scores.masked_fill(~seen, -math.inf)
        out = torch.einsum("bhgtl,blhd->bthgd", scores.softmax(-1).to(dtype), v)
        return out.reshape(batch, tokens, heads, width), scores.logsumexp(-1).view(batch, heads, tokens)

    return compute, [tensors[name] for name in ("q", "block_table", *kernel.attention.caches)]
