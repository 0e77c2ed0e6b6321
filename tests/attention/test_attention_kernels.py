"""Layouts that no shipped spec has, and mistakes that the checker must catch."""

from dataclasses import replace

import numpy as np
import pytest

from kgen import compiler
from kgen.case import Buffer
from kgen.check.attention import Checker
from kgen.check.attention_host import Entries, host_case
from kgen.check.attention_trials import Call
from kgen.check.verdict import Failure
from kgen.emulator.device import Emulator
from kgen.listing.read import parse_listing
from kgen.spec.read import read_spec
from kgen.targets import TARGETS
from tests.attention.calls import MLA, check, spec_text, spoil

ROUNDING = 2.0**-7  # Of bf16, for outputs up to 3.
RAGGED = Call((150, 0, 17), 19, parts=3, tokens=2, kv_heads=2, causal=True)


@pytest.mark.parametrize("variant", [0, -1])
@pytest.mark.parametrize(
    ("target", "keys"),
    [
        ("sm_80", {"element": "f16", "key_width": 96, "page_size": 48}),
        ("sm_86", {"element": "bf16", "key_width": 576, "value_width": 512, "values": "slice"}),
        ("sm_89", {"key_width": 192, "value_width": 128, "page_size": 256, "output": "f16"}),
        ("sm_120", {"key_width": 64, "schedule": "keys = 32"}),
        ("gfx90a", {"element": "f16", "key_width": 64, "page_size": 16}),
        ("gfx90a", {"element": "bf16", "key_width": 32, "value_width": 64}),
        ("gfx942", {"key_width": 128, "value_width": 256, "schedule": "keys = 32"}),
        ("gfx950", {"element": "bf16", "key_width": 576, "value_width": 512, "values": "slice"}),
        ("gfx950", {"element": "f16", "key_width": 256, "page_size": 32}),
        ("gfx938", {"key_width": 128, "page_size": 16, "output": "f16"}),
    ],
)
def test_layouts(spec_file, target, keys, variant):
    assert check(spec_file(spec_text(**keys)), target, RAGGED, variant) <= ROUNDING


def test_more_requests_than_the_scheduler_takes_at_once(spec_file):
    lengths = tuple(number * 37 % 90 for number in range(131))
    assert check(spec_file(spec_text(key_width=64)), "sm_80", Call(lengths, 1, parts=50), variant=0) <= ROUNDING


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
@pytest.mark.parametrize("heads", [1, 5])
def test_requests_with_few_splits_and_many_are_combined(spec_file, target, heads):
    call = Call((70, 8500, 0, 200, 700, 1), heads, parts=200)
    assert check(spec_file(spec_text("min_split = 64", key_width=64)), target, call, variant=0) <= ROUNDING


@pytest.mark.parametrize(
    ("right", "wrong", "call"),
    [
        ("BOOST = 128.0\nLAG = 32", "BOOST = 1.0\nLAG = 0", Call((2048,), 1, parts=1, data="dominant")),
        ("share.length - host.hidden(0)", "share.length", Call((129,), 1, parts=1, tokens=67, causal=True)),
        ("+ 0x7F7F7F7F | 0x7F7F7F7F)", "| -1)", Call((200,), 16, parts=1, data="gaussian")),
        ("i64(u32(page)) * page_stride", "i64(u32(page) * u32(page_stride))", Call((1,), 1, far=True)),
        ("total * decay +", "total +", Call((200,), 16, parts=1)),
    ],
)
def test_the_checker_catches(spec_file, monkeypatch, right, wrong, call):
    path = spec_file(spec_text(key_width=64))
    check(path, "gfx942", call, variant=0)
    spoil(monkeypatch, right, wrong)
    with pytest.raises(Failure):
        check(path, "gfx942", call, variant=0)


@pytest.fixture(scope="module")
def old_host():
    """A call through the emulated host, with the plan of the drop-ins and the kernels that it launches."""
    (kernel,) = read_spec(MLA).kernels
    plan, main = compiler.plan(kernel, "drop-in", TARGETS["gfx938"]), kernel.drop_in.mains["fp8"]
    entries = Entries(main.entry, main.rows, main.threads, main.shared_bytes, next(iter(kernel.drop_in.combines)))
    call = Call((70, 200), 3, parts=2, kv_heads=2)
    return kernel, plan, call, host_case(call.problem(kernel.attention), call.parts, entries)


def test_the_manifest_launches_as_the_old_host_does(old_host):
    kernel, plan, call, case = old_host
    variant = next(variant for variant in plan.manifest.stages[0].variants if variant.name == "fp8")
    assert Checker(kernel, plan.manifest).main_trial(variant, call).case.steps == case.steps[:1]


@pytest.mark.parametrize(("data", "message"), [("exact", "supplied kernel gives"), ("gaussian", "1.100 times")])
def test_a_drop_in_may_not_be_worse_than_the_supplied_kernel(old_host, data, message):
    kernel, plan, _, _ = old_host
    checker = Checker(kernel, plan.manifest)
    trial = replace(checker.main_trial(plan.manifest.stages[0].variants[0], Call((9,), 2, data=data)), unmerged=None)
    exact = {name: bounded.value for name, bounded in trial.answer.items()}
    theirs, ours = (exact | {"out": exact["out"] + error} for error in (0.01, 0.011))
    checker.compare_drop_in(trial, theirs, theirs, portable=True)
    with pytest.raises(Failure, match=message):
        checker.compare_drop_in(trial, ours, theirs, portable=True)


def test_drop_ins_follow_strides_and_the_head_ratio(old_host):
    kernel, plan, _, case = old_host
    assembly = compiler.compile_entries([plan.entries[step.entry] for step in case.steps], TARGETS["gfx938"])
    listing, offsets = parse_listing(assembly, "k.s"), kernel.drop_in.offsets
    q, cache, out = (case.buffers[name].array for name in ("q", "kv_cache", "out"))
    shared_head = replace(case, buffers=case.buffers | {"kv_cache": Buffer(cache[:, :, [0, 0]].copy())})

    # Heads come before rows, and both heads read the first head's keys.
    arrays = {"q": q.swapaxes(1, 2).copy(), "kv_cache": cache.swapaxes(1, 2).copy(), "out": out.swapaxes(1, 2).copy()}
    fields = {offsets["head_ratio"]: np.int32(2)}
    for prefix, array in zip(("q", "k", "out"), arrays.values(), strict=True):
        fields[offsets[f"{prefix}_head_stride"]] = np.int64(array[0, 0].size)
        fields[offsets[f"{prefix}_row_stride"]] = np.int64(array.shape[-1])
    (block,) = case.steps[0].arguments
    steps = tuple(replace(step, arguments=(replace(block, fields=block.fields | fields),)) for step in case.steps)
    strided = replace(case, buffers=case.buffers | {name: Buffer(each) for name, each in arrays.items()}, steps=steps)
    wanted, found = (each.run(listing, Emulator())["out"].astype(np.float32) for each in (shared_head, strided))
    assert np.abs(wanted).max() <= 3
    np.testing.assert_array_equal(found.swapaxes(1, 2), wanted)
