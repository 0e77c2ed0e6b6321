import itertools
import json
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt

from kgen.bench import measure, probes
from kgen.bench.cases import cases_of, read_sizes
from kgen.bench.chart import chart
from kgen.bench.judge import require_right
from kgen.bench.program import schedule_of
from kgen.bench.report import Measurement, Report, markdown
from kgen.bench.timing import set_count, time_calls
from kgen.check.answer import answer
from kgen.check.verdict import Failure
from kgen.compiler import plan
from kgen.errors import Finding
from kgen.spec.read import read_spec, read_specs
from kgen.targets import TARGETS
from tests.bench.cards import EmulatedCard
from tests.support import ROOT, kgen, references, tool

TRANSFORMER, GEMM, ATTENTION = (ROOT / f"specs/{name}.toml" for name in ("transformer", "ternary_gemm", "mla_decode"))
RMS_NORM = (TRANSFORMER, "--kernel", "rms_norm", "--size", "rows=3,cols=64")


@pytest.fixture
def bench(card, command, monkeypatch):
    def run(*arguments):
        with monkeypatch.context() as patched:
            patched.delenv("KGEN_REFERENCES", raising=False)
            result = command("bench", "--no-pytorch", *arguments)
        written = Path("kgen-bench/bench.json")
        result.report = json.loads(written.read_text()) if written.exists() else None
        return result

    return run


def test_figures_follow_from_the_clock(bench, card):
    card.cost = lambda launch: 10 if launch.entry == "copy" else 0.78125
    result = bench(*RMS_NORM)
    (case,) = result.report["cases"]
    assert result.status == 0
    assert result.report["copy_gb_per_s"] == 4.096
    assert (case["bytes"], case["microseconds"], case["share"]) == (4 * 7 * 64, 0.78125, 0.56)
    assert "56%" in result.out
    assert "| rms_norm | 3 x 64 | 0.78 |" in Path("kgen-bench/bench.md").read_text()
    assert "56%" in ElementTree.parse("kgen-bench/bench.svg").getroot().itertext()
    assert not card.memory


def test_unaligned_inputs_get_another_variant(bench, card):
    (aligned,), (skewed,) = (bench(*RMS_NORM, *option).report["cases"] for option in ((), ("--unaligned",)))
    assert {(named["x"] % 16, named["y"] % 16) for _, named in card.recorded[-1]} == {(4, 0)}
    assert skewed["unaligned"] and not skewed["failure"] and skewed["variants"] != aligned["variants"]


def test_calls_go_round_the_sets(bench, card):
    bench(*RMS_NORM)
    assert len({named["x"] for _, named in card.recorded[-1]}) == 16
    assert [set_count(size) for size in (0, 1e6, 60e6, 1e9)] == [16, 16, 4, 1]


@pytest.mark.parametrize(
    ("arguments", "operations"),
    [
        ((TRANSFORMER, "--size", "batch=1,heads=2,kv_heads=1,seq=3,half=4,positions=9,start=5"), 0),
        ((ROOT / "examples/transpose.toml", "--size", "rows=33,cols=5"), 0),
        ((ROOT / "examples/int4.toml", "--size", "m=2,k=256,n=70"), 2 * 2 * 256 * 70),
        ((ATTENTION, "--size", "batch=2,heads=3,length=70,tokens=2,causal=1"), 2 * 2 * 3 * 70 * 2 * (576 + 512)),
    ],
    ids=["in place", "own template", "gemm", "attention"],
)
def test_each_kind_is_checked(bench, card, monkeypatch, arguments, operations):
    monkeypatch.setattr("kgen.bench.data.PERIOD", 30011)  # A matrix unit's bounds count on independent terms.
    right = bench(*arguments)
    (case,) = right.report["cases"]
    assert (right.status, case["operations"], case["failure"]) == (0, operations, "")
    assert bool(right.report["matrix_tflop_per_s"]) == bool(operations)

    (kernel,) = (each for each in read_spec(arguments[0]).kernels if each.name == case["kernel"])
    card.after_launch = lambda _, arrays: arrays[next(iter(kernel.signature.outputs))][-4:].fill(0x45)
    card.recorded.clear()
    wrong = bench(*arguments)
    assert (wrong.status, wrong.report["cases"][0]["microseconds"]) == (1, None)
    assert "where the answer is" in wrong.out
    assert {launch.entry for tape in card.recorded for launch, _ in tape} <= {"copy", "wgmma"}


def test_an_unwritten_element_outside_the_sample_fails(bench, card, monkeypatch):
    monkeypatch.setattr("kgen.bench.streaming._SAMPLED", 2)
    fill = card.fill
    poisons = []
    card.fill = lambda address, byte, size: (poisons.append(byte), fill(address, byte, size))
    card.after_launch = lambda _, arrays: arrays["y"][400:404].fill(poisons[-1])
    result = bench(TRANSFORMER, "--kernel", "silu", "--size", "n=300")
    assert result.status == 1
    assert "y[100] was not written" in result.out


def test_a_result_may_equal_the_poison(bench, spec_file):
    spec = '[kernel.k]\ninputs = { x = "i32[n]" }\noutputs = { y = "i32[n]" }\ncompute = "y = x * 0 - 0x0C0C0C0D"'
    assert bench(spec_file(spec), "--size", "n=5").status == 0


def test_inputs_are_positive_where_signed_ones_have_no_answer(spec_file):
    spec = '[kernel.k]\ninputs = { x = "f32[n]" }\noutputs = { y = "f32" }\ncompute = "y = sum(log(x), n)"'
    (case,) = cases_of([read_spec(spec_file(spec))], ["n=100"])
    assert np.isfinite(case.workload().samples[0].answer.value).all()


def test_a_sample_is_part_of_the_whole_answer(monkeypatch):
    monkeypatch.setattr("kgen.bench.streaming._SAMPLED", 200)
    for case in cases_of([read_spec(ROOT / "specs/rnn.toml")], ["batch=37,hidden=11", "n=3,c=29,s=7"]):
        workload = case.workload()
        whole = answer(case.kernel.computation, workload.inputs, workload.values)
        for sample in workload.samples:
            assert 1 < len(sample.offsets) < whole[sample.output].value.size
            np.testing.assert_allclose(sample.answer.value, whole[sample.output].value.take(sample.offsets), 1e-6)


def test_long_attention_is_not_passed_with_zeros():
    (case,) = cases_of([read_spec(ATTENTION)], ["batch=1,heads=1,length=16384"])
    with pytest.raises(Failure, match=r"^out\["):
        require_right(case.workload(), lambda name, offsets: np.zeros(len(offsets)))


def test_every_shipped_kernel_has_a_sweep_that_it_accepts():
    specs = read_specs([ROOT / "specs", ROOT / "examples"])
    cases = cases_of(specs, [])
    for kernel in (kernel for spec in specs for kernel in spec.scheduled("tuned")):
        planned = plan(kernel, "tuned", TARGETS["sm_90a"])
        assert len([schedule_of(planned, case.values) for case in cases if case.kernel is kernel]) >= 3, kernel.name
    softmax = [tuple(case.sizes.values()) for case in cases if str(case).startswith("transformer.softmax")]
    assert {(8, 4096), (16384, 4096), (512, 131072)} < set(softmax)


def test_only_the_overlapped_figure_has_calls_overlap(bench, card, spec_file, tmp_path):
    (tmp_path / "one.j2").write_text(
        '{% include "lib/prelude.j2" %}\n{% include "lib/overlap.j2" %}\n'
        "@kernel(threads=32)\ndef {{ name }}({{ params }}):\n    wait_for_earlier_kernels()\n    y[0] = f32(1)\n"
    )
    spec = '[kernel.k]\noutputs = { y = "f32" }\ncompute = "y = 1"\n'
    spec += 'template = { file = "one.j2", grid = [1], block = [1] }'
    card.cost = lambda launch: 1 if launch.overlaps else 2
    (case,) = bench(spec_file(spec)).report["cases"]
    assert (case["microseconds"], case["overlapped"]) == (2, 1)


def test_supplied_kernels_and_drop_ins(bench, card):
    card.cost = lambda launch: 30 if launch.entry.endswith("kernel_f32") else 10
    result = bench(*RMS_NORM, "--references", references())
    assert "30.0 (3.00)" in result.out
    (case,) = bench(*RMS_NORM, "--references", references(), "--drop-in").report["cases"]
    assert (case["variants"], case["microseconds"], case["peers"]) == (["drop-in"], 30, {"supplied": 30})
    sizes = "batch=1,heads=2,kv_heads=1,seq=3,half=4,positions=3"
    assert (
        "supplied was not timed: it needs `k`" in bench(TRANSFORMER, "--size", sizes, "--references", references()).out
    )


def test_an_old_launch_that_would_take_minutes_is_left_out(monkeypatch):
    monkeypatch.setattr("kgen.bench.streaming._OLD_STEPS_OF_A_THREAD", 100)
    sizes = ["batch=2,classes=101", "batch=200,classes=100", "n=64,c=2,s=64"]
    cases = cases_of(read_specs([ROOT / "specs/mlp.toml", ROOT / "specs/rnn.toml"]), sizes)
    chosen = [case for case in cases if case.kernel.name in ("softmax", "batchnorm_stats")]
    assert [bool(case.workload().old_refusal) for case in chosen] == [True, False, False]


def test_a_fault_names_its_case_and_keeps_those_before(bench, card):
    def fault(launches, arrays):
        if arrays["y"].size == 4 * 9:
            raise Finding("fault", "a kernel ended badly")

    card.after_launch = fault
    result = bench(TRANSFORMER, "--kernel", "silu", "--size", "n=8", "--size", "n=9")
    assert (result.status, len(result.report["cases"])) == (1, 1)
    assert "fault: transformer.silu at n=9: a kernel ended badly" in result.err


def test_a_peer_that_fails_is_only_noted(card, command, monkeypatch):
    def broken(workload):
        raise Failure("it is off")

    monkeypatch.setattr(measure, "pytorch_peers", lambda: ({"eager": lambda _: 25, "other": broken}, "9.9"))
    result = command("bench", *RMS_NORM)
    assert result.status == 0
    assert all(words in result.out for words in ("PyTorch 9.9", "25.0 (2.50)", "other was not timed: it is off"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TRANSFORMER, "--size", "rows=8"), "rms_norm takes `--size rows=N,cols=N`"),
        ((TRANSFORMER, "--size", "8x4096"), "'8x4096', in `--size`, is no size"),
        ((TRANSFORMER, "--size", "n=4,096"), "no commas inside"),
        ((TRANSFORMER, "--size", "n=1,n=2"), "`n` is given twice"),
        ((TRANSFORMER, "--size", "n=0"), "nothing to time"),
        ((TRANSFORMER, "--size", "n=99999999999999"), "this GPU has room for"),
        ((TRANSFORMER, "--size", "batch=1,heads=1,kv_heads=1,seq=9,half=4,positions=3"), "reaches outside `cos`"),
        ((GEMM, "--size", "m=1,k=6,n=1"), "k must be a multiple of 4"),
        ((ATTENTION, "--size", "batch=1,heads=1,length=65,max_pages=1"), "takes 2 pages"),
        ((ATTENTION, "--size", "batch=1,heads=1,length=500000"), "one request is too large to check"),
        ((ROOT / "examples/saxpy.toml", "--drop-in"), "none of these kernels has a drop-in"),
        ((*RMS_NORM, "-o", TRANSFORMER), "cannot make this folder"),
    ],
)
def test_bad_input(bench, card, arguments, message):
    result = bench(*arguments)
    assert (result.status, card.recorded) == (2, [])
    assert message in result.err


def test_sizes_as_people_type_them():
    assert read_sizes(" rows = 8, cols=4_096,\r") == read_sizes("rows=8 cols=4096") == {"rows": 8, "cols": 4096}


@pytest.mark.parametrize("name", ["bench", "tune"])
def test_with_no_gpu(name, tmp_path):
    spec = tmp_path / "transformer.toml"
    spec.write_text(TRANSFORMER.read_text())
    result = kgen(name, spec, "--size", "n=8", cwd=tmp_path, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 2
    assert result.stderr.startswith(f"error: `kgen {name}` needs an NVIDIA GPU, but ")
    assert list(tmp_path.iterdir()) == [spec]


def test_names_stay_text():
    name = '<script>"x" & *y* | [z](w) _u_\x1b'
    case = Measurement("spec", name, {"n": 1}, 1, 0, 1, microseconds=2, peers={"a <peer>": 1e6}, notes=[name])
    report = Report(name, "sm_90a", "tuned", copy_rate=1, cases=[case])
    shown = name.replace("\x1b", "\\x1b")
    assert f"{shown}  1" in ElementTree.fromstring(chart(report)).itertext()
    page = ElementTree.fromstring(f"<body>{MarkdownIt().enable('table').render(markdown(report))}</body>")
    assert (page.find(".//td").text, page.findall(".//th")[-1].text) == (shown, "a <peer>")


def test_the_time_is_a_median_and_a_slow_call_is_replayed_alone():
    def timed(times):
        calls = []

        @contextmanager
        def recording(work):
            count = len(work())
            calls.append(count)
            yield lambda: count * next(times)

        return time_calls(SimpleNamespace(recording=recording), lambda _: None, sets=3), calls

    assert timed(iter([900, 900, 500, 9000, 400])) == (500, [1, 18])
    assert timed(iter([50_000, 50_000, 48_000])) == (48_000, [1, 1])
    assert timed(itertools.chain([50_000], itertools.repeat(2))) == (2, [1, 1, 18])


def test_the_copy_probe_copies(card):
    copies = []
    card.recording = lambda work: copies.extend(card.read(each, 20480) for each in card.memory) or 1 / 0
    with pytest.raises(ZeroDivisionError):
        probes.copy_rate(card)
    assert copies[0].any()
    np.testing.assert_array_equal(*copies)


@pytest.mark.parametrize("target", ["sm_80", "sm_89", "sm_90a"])
def test_the_probes_assemble(target, tmp_path, monkeypatch):
    monkeypatch.setattr(probes, "COPIED_BYTES", 4096)
    card, texts = EmulatedCard(target), []
    launcher = card.launcher
    card.launcher = lambda assembly, *rest: texts.append(assembly) or launcher(assembly, *rest)
    probes.pause(card), probes.copy_rate(card), probes.matrix_rate(card, "bf16"), probes.matrix_rate(card, "e4m3")
    for text in texts:
        (tmp_path / "probe.ptx").write_text(text)
        done = subprocess.run([tool("ptxas"), f"-arch={target}", "probe.ptx"], cwd=tmp_path, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
