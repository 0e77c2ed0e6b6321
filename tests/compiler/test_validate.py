"""`kgen validate` and `kgen diff --spec` pass what is right, and fail what is wrong."""

import shlex
import shutil

import numpy as np
import pytest

from kgen import compiler
from kgen.check.checker import check_tuned, checker_of
from kgen.check.verdict import judged
from kgen.emulator.device import Emulator
from kgen.listing.demangle import brief_name
from kgen.listing.read import parse_listing
from kgen.spec.read import read_spec
from kgen.targets import TARGETS
from tests.support import ROOT, kgen, references

NO_FILES = {"KGEN_REFERENCES": ""}
EXAMPLES = ["adam", "channel_stats", "geglu", "layer_norm", "log_softmax", "peephole_lstm"]


@pytest.mark.parametrize(
    "path",
    [
        *(f"examples/{name}.toml" for name in EXAMPLES),
        *(f"tests/compiler/specs/{n}.toml" for n in ("elementwise", "reductions")),
    ],
)
def test_specs_beyond_the_shipped_ones(path, tmp_path):
    result = kgen("validate", path, "--failures", tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr


def edited(folder, name, old="", new=""):
    text = (ROOT / f"specs/{name}.toml").read_text()
    assert old in text
    (folder / f"{name}.toml").write_text(text.replace(old, new, 1))
    shutil.copy(ROOT / f"specs/{name}.record.json", folder)
    return f"{name}.toml"


def test_the_record_stands_in_for_the_supplied_files():
    result = kgen("validate", *(f"specs/{name}.toml" for name in ("transformer", "rnn", "mlp")), "--quick", **NO_FILES)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "21 of 21 supplied kernels regenerated")
    assert "their record" in result.stderr


@pytest.mark.parametrize("with_files", [False, True])
@pytest.mark.parametrize(
    ("kernel", "old", "new"),
    [
        ("rms_norm", "x * scale * weight", "x * (scale * weight)"),
        ("softmax", 'functions = { exp = "cuda12" }', ""),
        ("rope", "s * q0 + c * q1", "c * q1 + s * q0"),
        ("silu_mul", '["gate", "up", "y", "n"]', '["up", "gate", "y", "n"]'),
        ("silu", '["x", "y", "n"]', '["n", "x", "y"]'),
    ],
)
def test_a_drop_in_that_is_slightly_wrong_fails(tmp_path, kernel, old, new, with_files):
    files = {"KGEN_REFERENCES": str(references().resolve())} if with_files else NO_FILES
    result = kgen(
        "validate", edited(tmp_path, "transformer", old, new), "--quick", "--kernel", kernel, cwd=tmp_path, **files
    )
    assert (result.returncode, result.stdout.splitlines()[-1]) == (1, "0 of 1 supplied kernels regenerated")


def test_a_failing_input_can_be_replayed(tmp_path):
    spec = edited(tmp_path, "mlp", 'compute = "top = 0"', 'compute = "e = exp(2 * a)"')
    result = kgen("validate", spec, "--quick", "--kernel", "Softmax", cwd=tmp_path, **NO_FILES)
    assert result.returncode == 1 and "where the answer is" in result.stdout
    _, *command = shlex.split(result.stdout.partition("replay it with: ")[2].splitlines()[0])
    assert kgen(*command, cwd=tmp_path).returncode == 0
    a, p = (np.load(tmp_path / command[-1] / f"{name}.npy") for name in "ap")
    np.testing.assert_allclose(p, np.exp(2 * a) / np.exp(2 * a).sum(1, keepdims=True), rtol=1e-5)


def test_a_supplied_file_is_found_under_any_name_and_line_ending(tmp_path):
    (tmp_path / "files").mkdir()
    arguments = ("validate", edited(tmp_path, "rnn"), "--quick", "--kernel", "gru_gates", "--references", "files")
    result = kgen(*arguments, cwd=tmp_path)
    assert result.returncode == 2 and "no file here has the SHA-256" in result.stderr
    (source,) = references().glob("001_*")
    (tmp_path / "files/old kernels.ptx").write_bytes(source.read_bytes().replace(b"\n", b"\r\n"))
    (tmp_path / "rnn.record.json").unlink()
    assert kgen(*arguments, "--record", cwd=tmp_path).returncode == 0
    assert (tmp_path / "rnn.record.json").read_text() == (ROOT / "specs/rnn.record.json").read_text()


def test_with_nothing_to_compare_with_a_drop_in_does_not_pass(tmp_path):
    spec = edited(tmp_path, "rnn")
    (tmp_path / "rnn.record.json").unlink()
    result = kgen("validate", spec, "--kernel", "gru_gates", "--target", "sm_75", cwd=tmp_path, **NO_FILES)
    assert result.returncode == 1 and "NOT RUN" in result.stdout


def test_a_reference_may_be_a_path_beside_the_spec(tmp_path):
    shutil.copy(ROOT / "out/rnn/drop-in/sm_75.ptx", tmp_path / "old.ptx")
    spec = edited(tmp_path, "rnn", "reference.sha256 = ", 'reference.path = "old.ptx" # ')
    assert kgen("validate", tmp_path / spec, "--quick", "--kernel", "lstm_gates", **NO_FILES).returncode == 0


@pytest.mark.parametrize(
    ("meant", "compiled"),
    [
        ("y = x / sum(x, cols)", "y = x / (sum(x, cols) + 1e-4)"),
        ("y = exp(x)", "y = exp(x) * 1.000001"),
        ("y = x - max(x, cols)", "y = x - max(fmax(x, -inf), cols)"),
        ("y = var(x, cols)", "y = mean(x * x, cols) - mean(x, cols) ** 2"),
        ("y = x + sum(x, cols)", "y = x + sum(where(index(cols) == 2000, 0, x), cols)"),
    ],
)
def test_tolerances_leave_no_room_for_a_near_miss(spec_file, meant, compiled):
    head = '[kernel.k]\ninputs = { x = "f32[rows, cols]" }\noutputs = { y = "f32[rows, cols]" }\n'
    right, wrong = (read_spec(spec_file(f'{head}compute = "{compute}"')) for compute in (meant, compiled))
    built = compiler.compile_spec(wrong, "tuned", TARGETS["sm_80"])
    checker, listing = checker_of(right.kernels[0], built.manifest.kernels["k"]), parse_listing(built.assembly, "k")
    assert judged(lambda: check_tuned(checker, listing, Emulator(), "cpu")).status == "failed"


def test_diff_shows_that_drop_ins_give_the_supplied_results():
    (supplied,) = references().glob("000_*")
    ours = "out/transformer/drop-in/sm_89.ptx"
    result = kgen("diff", supplied, ours, "--spec", "specs/transformer.toml", "--fail-on", "results")
    assert result.returncode == 0 and "5 of 5 kernels with the same interface and results" in result.stdout


@pytest.mark.parametrize(
    ("old", "new", "said"), [("fma.rn", "fma.rz", "results differ"), ("ld.global.nc", "ld.global", "same results")]
)
def test_diff_runs_tuned_kernels_on_both_sides(tmp_path, old, new, said):
    original = ROOT / "out/rnn/tuned/sm_75.ptx"
    (tmp_path / "edited.ptx").write_text(original.read_text().replace(old, new))
    arguments = ("--spec", ROOT / "specs/rnn.toml", "--kernel", "lstm_gates__x4", "--fail-on", "results")
    result = kgen("diff", original, "edited.ptx", *arguments, cwd=tmp_path)
    assert said in result.stdout and result.returncode == (said == "results differ")
    assert bool(list(tmp_path.glob("kgen-failures/rnn/*/case.toml"))) == (said == "results differ")


def test_a_long_template_name_fits_a_row():
    assert brief_name("_ZN5outer6kernelINS_4TileILi8EfEELb1ELi64EEEvPf") == "kernel<true, 64>"
