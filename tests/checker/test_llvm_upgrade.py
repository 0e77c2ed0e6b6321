"""What reports say when listings were written by another version of LLVM."""

import json
import re

from kgen.diff.files import compare_paths
from kgen.diff.render import render
from kgen.diff.report import Report
from tests.support import kgen

SPEC = 'targets = ["sm_80"]\n[kernel.k]\ninputs = { x = "f32[n]" }\noutputs = { y = "f32[n]" }\ncompute = "y = x + 1"\n'


def test_a_new_llvm_is_told_from_a_new_spec(spec_file, tmp_path):
    spec, old, new = spec_file(SPEC), tmp_path / "old", tmp_path / "new"
    for folder in (old, new):
        assert kgen("build", spec, "-o", folder).returncode == 0
    listing, manifest = old / "spec/tuned/sm_80.ptx", old / "spec/tuned/sm_80.json"
    listing.write_text(listing.read_text().replace("ret;", "exit;"))
    assert Report(compare_paths(old, new)).cause is None

    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"llvm": "9.0.1"}))
    only = r"only the LLVM version changed, from 9\.0\.1 to \d+"
    for format in ("text", "markdown", "json", "html"):
        assert re.search(only, render(Report(compare_paths(old, new)), format))
    checked = kgen("build", spec, "-o", old, "--check")
    assert checked.returncode == 1 and re.search(only, checked.stdout)

    spec_file(SPEC.replace("+ 1", "+ 2"))
    assert "but that may not be all" in kgen("build", spec, "-o", old, "--check").stdout
