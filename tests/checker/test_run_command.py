import numpy as np
import pytest

from kgen.case import Pointer
from kgen.commandcase import case_from_words, checked_case
from kgen.errors import KgenError
from kgen.listing.read import parse_listing
from tests.checker.listings import AMD, PTX, SAMPLES, edited
from tests.support import kgen

X = np.arange(32, dtype=np.float32).reshape(4, 8)
GEOMETRY = ["--grid", "1", "--block", "32"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", X)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("sample, factor", [("sample.ptx", -3), ("sample.s", -1.5)])
def test_a_kernel_runs_and_its_buffers_are_written(folder, sample, factor):
    result = kgen("run", SAMPLES / sample, "scale", "x.npy", "-1.5", 32, *GEOMETRY, "-o", "out", cwd=folder)
    assert (result.returncode, result.stdout) == (0, "out/x.npy: changed\n")
    assert ("-1.5 as f32, 32 as i32" in result.stderr) == (sample == "sample.s")
    assert np.load(folder / "out/x.npy").tolist() == (factor * X).tolist()
    assert np.load(folder / "x.npy").tolist() == X.tolist()


def test_a_case_runs_its_launches_in_order(folder):
    (folder / "case.toml").write_text("""
        version = 1
        buffers.y = { type = "i32", shape = [36] }
        [[launch]]
        entry = "scale"
        grid = 1
        block = 32
        arguments = ["y", { f32 = 1 }, { i32 = 3 }]
        [[launch]]
        entry = "reverse"
        grid = 1
        block = 32
        arguments = [{ buffer = "y", offset = 16 }]
    """)
    assert kgen("run", SAMPLES / "sample.ptx", "--case", "case.toml", "-o", "out", cwd=folder).returncode == 0
    assert np.load(folder / "out/y.npy").tolist() == [0] * 4 + [3 * 5] * 32


@pytest.mark.parametrize(
    "edit, options, kind",
    [
        (["\tbar.sync 0;", ""], [], "race"),
        (["[%r5+124]", "[%r5+128]"], [], "out of bounds"),
        (["\tbar.sync 0;", "L: bra L;"], ["--step-limit", 99], "step limit"),
    ],
)
def test_a_finding_exits_1_and_writes_nothing(folder, edit, options, kind):
    (folder / "k.ptx").write_text(edited(PTX, *edit))
    result = kgen("run", "k.ptx", "reverse", "x.npy", *GEOMETRY, *options, "-o", "out", cwd=folder)
    assert result.returncode == 1
    assert result.stderr.startswith(kind) and "in reverse, at k.ptx line" in result.stderr
    assert not (folder / "out").exists()


@pytest.mark.parametrize("arguments", [[], ["--gird", "1"], [*GEOMETRY, "--case", "c"], [*GEOMETRY, "-o", "x.npy"]])
def test_bad_options_exit_2(folder, arguments):
    result = kgen("run", SAMPLES / "sample.ptx", "reverse", "x.npy", *arguments, cwd=folder)
    assert (result.returncode, result.stderr[:7]) == (2, "error: ")


def step_for(text, words, block="32", shared=0):
    listing = parse_listing(text, "k")
    return checked_case(listing, case_from_words(listing, "scale", words.split(), "1", block, shared)[0]).steps[0]


@pytest.mark.parametrize(
    "text, words, expected",
    [
        (PTX, "2 -1", (np.float32(2), np.uint32(2**32 - 1))),
        (PTX, "0x3f800000 0x10", (np.float32(1), np.uint32(16))),
        (AMD, "2 -inf", (np.int32(2), np.float32("-inf"))),
        (AMD, "f32:2 007", (np.float32(2), np.int32(7))),
    ],
    ids=range(4),
)
def test_numbers_take_their_parameters_types(folder, text, words, expected):
    assert repr(step_for(text, f"x.npy {words}").arguments) == repr((Pointer("x.npy"), *expected))


@pytest.mark.parametrize(
    "words, options, problem",
    [
        ("x.npy 1", {}, "takes 3 arguments, not 2"),
        ("x.npy 1 2.5", {}, "argument 3: 2.5 is not a value of type u32"),
        ("x.npy 1 4294967296", {}, "not a value"),
        ("x.npy 1,5 2", {}, "neither a number"),
        ("x.npy f64:1 2", {}, "has 8 bytes"),
        ("x.npy x.npy 2", {}, "is a buffer"),
        ("y.npy 1 2", {}, "cannot read"),
        ("x.npy 1 2", {"block": "0"}, "out of range"),
        ("x.npy 1 2", {"block": "8x8"}, "not a size"),
        ("x.npy 1 2", {"block": "64,32"}, "2048 threads is too large"),
        ("x.npy 1 2", {"shared": 2**20}, "dynamic shared memory"),
    ],
)
def test_bad_arguments(folder, words, options, problem):
    with pytest.raises(KgenError, match=problem):
        step_for(PTX, words, **options)


def test_one_file_is_one_buffer_and_two_cannot_share_a_name(folder):
    text = edited(PTX, ".f32 scale_factor", ".u64 scale_factor")
    assert step_for(text, f"x.npy {folder}/x.npy 1").arguments[:2] == (Pointer("x.npy"),) * 2
    with pytest.raises(KgenError, match="same file"):
        step_for(text, "x.npy other/x.npy 1")
