"""What a spec may say, and what each target refuses."""

import subprocess

import pytest

from kgen import compiler
from kgen.errors import KgenError
from kgen.listing.read import parse_listing
from kgen.spec.read import read_spec
from kgen.targets import TARGETS
from tests.attention.calls import MLA, spec_text
from tests.support import tool


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"element": "fp8"}, "unknown type `fp8`"),
        ({"output": "f32"}, "unknown type `f32`"),
        ({"values": "slices"}, "did you mean `slice`"),
        ({"key_width": 96}, "must be a multiple of 64"),
        ({"element": "f16", "value_width": 80}, "pad it with zeros to 96"),
        ({"values": "slice", "value_width": 256}, "cannot be wider"),
        ({"page_size": 24}, "`page_size` has a wrong value"),
        ({"head_size": 128}, "unknown key `head_size`"),
        ({"schedule": "rows = [16, 48]"}, "a tile cannot have 48 rows"),
        ({"schedule": "keys = 128"}, "a tile cannot have 128 keys"),
        ({"schedule": "max_splits = 0"}, "`max_splits` has a wrong value"),
    ],
)
def test_bad_tables(spec_file, keys, message):
    with pytest.raises(KgenError) as raised:
        read_spec(spec_file(spec_text(**keys)))
    assert message in str(raised.value)
    assert raised.value.place.line


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lse = 0x60\n", "", "`lse` has no offset"),
        ("lse = 0x60\n", "lse = 0x58\n", "`lse` cannot be at 0x58"),
        ("block_size = 336", "block_size = 328", "`descale_k` cannot be at 0x148"),
        ("{splits}", "1", "these kernels would share a name"),
        ('target = "gfx938"', 'target = "sm_80"', "unknown AMD target"),
        ("page_size = 64", "page_size = 16", "cannot describe such a cache"),
        ("shared_bytes = 32768", "shared_bytes = 16384", "needs 32,768 bytes of shared memory"),
        ("threads = 512", "threads = 320", "do not divide into strips"),
        ("threads = 128", "threads = 64", "64 threads cannot combine 512 columns"),
    ],
)
def test_bad_drop_ins(spec_file, old, new, message):
    with pytest.raises(KgenError, match=message):
        compiler.plan(read_spec(spec_file(MLA.read_text().replace(old, new))).kernels[0], "drop-in", TARGETS["gfx938"])


@pytest.mark.parametrize(
    ("target", "keys", "message"),
    [
        ("sm_75", {}, "sm_80 or later"),
        ("gfx90a", {}, "no matrix instruction for e4m3"),
        ("gfx938", {"element": "bf16"}, "only its matrix instruction for e4m3"),
        ("gfx938", {"schedule": "keys = 32"}, "transposes 64 keys"),
        ("sm_86", {"element": "f16", "key_width": 512}, "bytes of shared memory, and there are 101,376"),
        ("sm_90a", {"key_width": 64, "value_width": 832}, "registers a thread"),
    ],
)
def test_a_target_refuses_what_it_cannot_do(spec_file, target, keys, message):
    with pytest.raises(KgenError, match=f"{target} cannot.*{message}"):
        compiler.plan(read_spec(spec_file(spec_text(**keys))).kernels[0], "tuned", TARGETS[target])


def test_tiles_that_do_not_fit_are_left_out():
    (kernel,) = read_spec(MLA).kernels
    for target, names in (("sm_89", ["rows16", "rows32"]), ("sm_80", ["rows16", "rows32", "rows64"])):
        variants = compiler.plan(kernel, "tuned", TARGETS[target]).manifest.stages[-1].variants
        assert [variant.name for variant in variants] == names
        assert not variants[-1].prefers


def test_only_the_old_target_gets_drop_ins():
    spec = read_spec(MLA)
    assert [target.name for target in spec.targets if spec.scheduled("drop-in", target)] == ["gfx938"]
    assert len(spec.kernels[0].replaces) == 13


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_nvidia_code_spills_nothing(tmp_path, target):
    listing = tmp_path / "k.ptx"
    listing.write_text(compiler.compile_spec(read_spec(MLA), "tuned", TARGETS[target]).assembly)
    command = [tool("ptxas"), f"-arch={target}", "--warn-on-spills", "-o", tmp_path / "k", listing]
    assert subprocess.run(command, check=True, capture_output=True, text=True).stderr == ""  # Nor serialises `wgmma`.


def test_amd_code_spills_nothing():
    listing = parse_listing(compiler.compile_spec(read_spec(MLA), "tuned", TARGETS["gfx942"]).assembly, "k.s")
    assert {(each.resources.spills, each.resources.scratch_bytes) for each in listing.kernels.values()} == {(0, 0)}
