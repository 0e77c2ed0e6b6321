"""A kernel that uses tensor maps and overlaps the launch ahead, through each host."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import kgen
from kgen import compiler, manifest
from kgen.early_start import overlapping_entries
from kgen.errors import KgenError
from kgen.ship.header import header
from kgen.spec.read import read_spec
from kgen.targets import TARGETS
from tests.hosts.harness import STRICT, Host, expected, includes, run

SPEC = Path(__file__).with_name("boxes") / "double.toml"


@pytest.fixture(scope="module")
def compiled():
    return compiler.compile_spec(read_spec(SPEC), "tuned", TARGETS["sm_90"])


def test_the_emulator_copies_boxes_that_overhang():
    x = np.arange(21 * 44, dtype=np.float32).reshape(21, 44)
    np.testing.assert_array_equal(kgen.load(SPEC, target="sm_90").double(x), 2 * x)


def test_rows_that_no_map_can_describe_are_refused():
    with pytest.raises(KgenError, match="% 16 == 0"):
        kgen.load(SPEC, target="sm_90").double(np.ones((4, 6), np.float32))


def test_the_map_is_not_copied_and_no_load_can_pass_the_wait(compiled):
    assert ".local" not in compiled.assembly and ".nc" not in compiled.assembly


def test_only_an_entry_whose_own_code_waits_overlaps():
    text = """.version 8.0 .target sm_90
    .visible .entry mentions() { // griddepcontrol.wait;
    }
    .func helper() { griddepcontrol.wait; }
    .visible .entry waits(.param .u64 x) .maxntid 32 { { @p griddepcontrol.wait; } }
    .entry signals { griddepcontrol.launch_dependents; }"""
    assert overlapping_entries(text) == {"waits"}


def test_a_header_encodes_the_maps_and_asks_for_the_overlap(compiled, tmp_path):
    (tmp_path / "spec.h").write_text(header(compiled.manifest, b"code"))
    values = {"x": 1 << 40, "y": 1 << 41, "rows": 21, "cols": 44}
    planned = manifest.schedule(compiled.manifest.kernels["double"], values)
    assert planned.launches[0].overlaps
    assert Host(compiled.manifest, tmp_path / "spec.h").run("double", values) == (None, expected(planned, values)[1])
    (tmp_path / "main.c").write_text('#include "spec.h"\n')
    for language in (["gcc", "-std=c99"], ["g++", "-x", "c++"]):
        run(*language, *STRICT, *includes("sm_90"), "-fsyntax-only", tmp_path / "main.c")


@pytest.mark.parametrize(
    ("table", "target", "problem"),
    [
        ('m = { array = "z", box = [32, 8] }', "sm_90", "there is no array `z`"),
        ('m = { array = "x", box = [32] }', "sm_90", "a side for each of the 2 dimensions"),
        ('m = { array = "x", box = [16, 8], swizzle = 128 }', "sm_90", "rows of 64 bytes"),
        ('rows = { array = "x", box = [32, 8] }', "sm_90", "already a name"),
        ('m = { array = "x", box = [32, 8] }', "sm_80", "sm_80 has no tensor maps"),
        ('m = { array = "x", box = [32, 8] }', "gfx942", "gfx942 has no tensor maps"),
    ],
)
def test_a_bad_map_is_refused_at_its_place(table, target, problem, tmp_path):
    shutil.copytree(SPEC.parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / SPEC.name).write_text(f"{SPEC.read_text()}tensor_maps.{table}\n")
    with pytest.raises(KgenError, match=problem) as caught:
        compiler.compile_spec(read_spec(tmp_path / SPEC.name), "tuned", TARGETS[target])
    assert caught.value.place.file.endswith(SPEC.name) and caught.value.place.line
