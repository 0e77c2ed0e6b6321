import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

import kgen
from kgen.bench.program import schedule_of
from kgen.check.attention_problem import Layout, answer, make_problem
from kgen.check.attention_trials import Call
from kgen.compiler import plan
from kgen.emulator.device import Emulator
from kgen.errors import Finding
from kgen.spec.read import read_spec
from kgen.targets import TARGETS
from tests.support import ROOT

SPEC = """\
targets = ["sm_90a"]

[kernel.scale]
inputs = { x = "f32[n]" }
outputs = { y = "f32[n]" }
compute = "y = 3 * x"
"""
TUNING = Path("spec.tuning.json")


def favouring(threads, time=5):
    return lambda launch: time if launch.block[0] == threads and "x4" in launch.entry else 10


@pytest.fixture
def tune(card, command, spec_file, monkeypatch):
    monkeypatch.setattr("kgen.plan.streaming.choices", lambda *_: {"threads": (64, 128, 256)})
    spec_file(SPEC)
    card.cost = favouring(128)
    return lambda *sizes, options=(): command("tune", "spec.toml", *(f"--size={each}" for each in sizes), *options)


def winners():
    return [(each["sizes"], each["schedule"]) for each in json.loads(TUNING.read_text())["winners"]]


def threads_at(n, target="sm_90a"):
    (kernel,) = read_spec(Path("spec.toml")).kernels
    return schedule_of(plan(kernel, "tuned", TARGETS[target]), {"n": n}).launches[0].block[0]


def test_a_winner_is_used_at_its_sizes_alone(tune, command):
    usual = threads_at(64)
    result = tune("n=64")
    assert result.status == 0
    assert "5.00 us, from 10.0, on Emulated card" in result.out
    assert winners() == [({"n": 64}, {"threads": 128})]
    assert (threads_at(64), threads_at(68), threads_at(64, "sm_80")) == (128, usual, usual)

    assert command("build", "spec.toml", "--header").status == 0
    assert "`x4_tuned1`" in Path("out/spec/tuned/sm_90a.h").read_text()
    first = json.loads(Path("out/spec/tuned/sm_90a.json").read_text())["kernels"]["scale"]["stages"][0]["variants"][0]
    assert (first["name"], first["prefers"], first["launches"][0]["block"]) == ("x4_tuned1", ["n == 64"], ["128"])
    assert "ok: 3 variants" in command("validate", "spec.toml").out
    assert "5.00" in command("bench", "spec.toml", "--size", "n=64", "--no-pytorch").out
    x = np.arange(64, dtype=np.float32)
    np.testing.assert_array_equal(kgen.load("spec.toml", target="sm_90a").scale(x), 3 * x)

    TUNING.unlink()
    assert command("build", "spec.toml", "--check").status == 1


def test_tuning_again_keeps_other_sizes(tune, card):
    tune("n=64", "n=32")
    before = TUNING.read_text()
    card.cost = favouring(128, time=9.9)
    assert "updated" not in tune("n=64").out
    assert TUNING.read_text() == before
    card.cost = favouring(64)
    tune("n=64")
    assert winners() == [({"n": 32}, {"threads": 128}), ({"n": 64}, {"threads": 64})]
    card.cost = lambda launch: 10
    assert "the default stays" in tune("n=32").out
    assert winners() == [({"n": 64}, {"threads": 64})]


def test_a_gain_within_the_noise_is_not_kept(tune, card):
    card.cost = favouring(128, time=9.9)
    tune("n=64")
    # It is a tenth faster on the whole, but the card's speed changes by more from one recording to the next.
    card.cost = lambda launch: favouring(128, time=9)(launch) * (1 + len(card.recorded) % 6 / 10)
    assert "the default stays" in tune("n=64").out
    assert not TUNING.exists()


def test_a_candidate_that_is_wrong_at_the_size_is_not_kept(tune, card):
    card.cost = lambda launch: {64: 2, 128: 5}.get(launch.block[0], 10) if "x4" in launch.entry else 10
    card.after_launch = lambda launches, arrays: arrays["y"].fill(0) if launches[0].block[0] == 64 else None
    assert "x4, threads 64 was faster, but FAILED: y[0] is 0.0" in tune("n=64").out
    assert winners() == [({"n": 64}, {"threads": 128})]


def test_a_fault_names_its_candidate(tune, card):
    def cost(launch):
        if launch.block[0] == 64:
            raise Finding("fault", "a kernel ended badly")
        return 10

    card.cost = cost
    result = tune("n=64")
    assert (result.status, result.err) == (1, "fault: while trying x4, threads 64, a kernel ended badly\n")


def test_a_wrong_default_is_a_failure(tune, card):
    card.after_launch = lambda launches, arrays: arrays["y"].fill(0)
    assert tune("n=64").status == 1
    assert not TUNING.exists()


def test_an_own_template_and_a_candidate_that_is_wrong_at_other_sizes(card, command, spec_file):
    Path("scale.j2").write_text(
        '{% include "lib/prelude.j2" %}\n@kernel(threads={{ plan.width }})\ndef {{ name }}({{ params }}):\n'
        "    i = i64(block.x) * {{ plan.width }} + i64(thread.x)\n"
        "    if i < {{ 'n' if plan.width != 64 else 'n // 64 * 64' }}:\n        y[i] = 3 * x[i]\n"
    )
    template = 'file = "scale.j2"\ngrid = ["cdiv(n, width)"]\nblock = ["width"]\nconstants = { width = 256 }\n'
    spec_file(f"{SPEC}[kernel.scale.template]\n{template}choices = {{ width = [64, 128, 4096] }}")
    card.cost = lambda launch: launch.block[0]
    assert "width 64 was faster, but FAILED" in command("tune", "spec.toml", "--size", "n=128").out
    assert winners() == [({"n": 128}, {"width": 128})]
    with Path("scale.j2").open("a") as file:
        file.write("        pass\n")
    assert "the kernel has changed" in command("build", "spec.toml").err


def test_candidates_compile_in_other_processes(card, command, monkeypatch):
    monkeypatch.setattr("kgen.tune.candidates._WORTH_PROCESSES", 1)
    monkeypatch.setattr("kgen.plan.packed_gemm.choices", lambda *_: {}, raising=False)
    shutil.copy(ROOT / "examples/bitnet.toml", "spec.toml")
    card.target = TARGETS["sm_75"]
    card.cost = lambda launch: 5 if launch.entry.endswith("plain") else 10
    assert "the winner is plain\n" in command("tune", "spec.toml", "--size", "tokens=1,width=64,features=3").out


def test_an_attention_s_winner_serves_calls_with_a_shared_plan(card, command, spec_file, monkeypatch):
    spec_file('[kernel.decode]\nkind = "attention"\nelement = "bf16"\nkey_width = 64\nschedule.rows = [16]')
    monkeypatch.setattr("kgen.plan.attention.choices", lambda *_: {"max_splits": (2,)})
    monkeypatch.setattr("kgen.check.attention_trials.tuned_calls", lambda *_: [Call((70,), 2)])
    card.target, card.cost = TARGETS["sm_80"], lambda launch: 5 if "max_splits2" in launch.entry else 10
    assert "the winner is rows16, max_splits 2" in command("tune", "spec.toml", "--size=batch=1,heads=2,length=99").out
    assert winners()[0][0] == {"batch": 1, "tokens": 1, "heads": 2, "kv_heads": 1, "max_pages": 2}

    launched, launch = [], Emulator.launch
    monkeypatch.setattr(Emulator, "launch", lambda *given: launched.append(given[-1].entry) or launch(*given))
    problem = make_problem([99], 2, layout=Layout("bf16", 64, 64, own_values=True))
    decode = kgen.load("spec.toml", target="sm_80").decode
    shared = decode.plan(problem.lengths)
    out, _ = decode(problem.q, problem.k, problem.v, problem.table, problem.lengths, problem.scale, plan=shared)
    assert "max_splits2" in launched[1]
    np.testing.assert_allclose(out.astype(float), answer(problem)[0], atol=0.01)


def test_an_interrupt_loses_no_finished_size(tune, card):
    def cost(launch):
        if TUNING.exists():
            raise KeyboardInterrupt
        return favouring(128)(launch)

    card.cost = cost
    assert tune("n=64", "n=32").status == 130
    assert winners() == [({"n": 64}, {"threads": 128})]


def test_the_time_limit_ends_the_search_and_loses_no_winner(tune, card, monkeypatch):
    tune("n=64")
    card.cost = lambda launch: 1 if launch.block[0] == 64 else favouring(128)(launch)
    monkeypatch.setattr("kgen.cli.tune.monotonic", lambda: len(card.recorded))
    result = tune("n=64", "n=32", options=["--seconds", "1"])
    assert "more `--seconds` would try more" in result.out
    assert "n=32: not tuned, since the time is up" in result.out
    assert winners() == [({"n": 64}, {"threads": 128})]


def test_the_spec_s_own_schedule_is_left_alone(tune, spec_file):
    spec_file(SPEC + "schedule = { threads = 64 }")
    assert "the default stays" in tune("n=64").out


def test_files_as_people_save_them(tune, spec_file, command):
    tune("n=64")
    TUNING.write_bytes(b"\xef\xbb\xbf" + TUNING.read_bytes().replace(b"\n", b" \t\r\n"))
    spec_file("# New.\n" + SPEC.replace('"y = 3 * x"', '"""\r\n  y = 3*x  # Thrice.\r\n"""'))
    assert threads_at(64) == 128
    assert not command("build", "spec.toml").err


@pytest.mark.parametrize(
    ("file", "old", "new", "note"),
    [
        ("spec.toml", "3 * x", "x * 3 + 0", "the kernel has changed since; run `kgen tune` again"),
        (TUNING, '"scale"', '"other"', "the spec has no such kernel"),
        (TUNING, '"x4"', '"x44"', "no variant `x44`; did you mean `x4`?"),
        (TUNING, '"threads": 128', '"threads": 100', "`threads` cannot be 100; choose from 64, 128, 256"),
        (TUNING, '"threads"', '"thread"', "no choice `thread`; did you mean `threads`?"),
        (TUNING, '"n"', '"n) or (1"', "no size `n) or (1`"),
        (TUNING, '"sm_90a"', '"sm90a"', "unknown target `sm90a`"),
    ],
)
def test_a_winner_that_does_not_fit_is_noted_and_not_used(tune, command, file, old, new, note):
    usual = threads_at(64)
    tune("n=64")
    Path(file).write_text(Path(file).read_text().replace(old, new))
    result = command("build", "spec.toml")
    assert (result.status, threads_at(64)) == (0, usual)
    assert result.err.startswith("note: spec.tuning.json: the winner for ")
    assert note in result.err
    with warnings.catch_warnings(record=True, action="always") as caught:
        kgen.load("spec.toml", target="sm_90a")
    assert note in str(caught[0].message)
    assert (tune("n=64").status, threads_at(64)) == (0, 128)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n<<<<<<< HEAD\n"format": 1}', "spec.tuning.json:2: invalid JSON"),
        (b"", "invalid JSON"),
        (b'{"format": 2}', "this tuning has format 2"),
        (b'{"format": 1, "winners": [{"kernel": 3}]}', "Expected `str`, got `int` - at `$.winners[0].kernel`"),
        ("{}".encode("utf-16"), "save it as UTF-8"),
        (b"[" * 100_000, "this tuning is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused_and_kept(tune, content, message):
    TUNING.write_bytes(content)
    result = tune("n=64")
    assert (result.status, TUNING.read_bytes()) == (2, content)
    assert message in result.err


def test_bad_options(tune):
    assert "scale takes `--size n=N`" in tune().err
    assert "give a time above 0" in tune("n=1", options=["--seconds", "nan"]).err
