"""The wheel works by itself, in another folder. Only its dependencies come from this environment."""

import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.support import ROOT


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site packages")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture
def installed(site, tmp_path):
    def run(*arguments, status=0):
        # Without `site`, Python does not read the file that points an editable install at the checkout.
        environment = {"PYTHONPATH": f"{site}:{sysconfig.get_path('purelib')}:{sysconfig.get_path('platlib')}"}
        command = [sys.executable, "-S", "-m", "kgen", *arguments]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result.stdout

    return run


def test_it_holds_every_template_and_spec(site):
    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}

    for name in ("templates", "specs"):
        assert files(site / "kgen" / name) == files(ROOT / name)


def test_it_builds_validates_and_diffs_a_new_spec(installed):
    installed("new", "my specs/first")
    installed("build", "my specs", "--target", "sm_80", "--target", "gfx942")
    assert "1 of 1 checks passed" in installed("validate", "my specs", "--target", "gfx942")
    listings = "out/first/tuned/sm_80.ptx", "out/first/tuned/gfx942.s"
    assert "<h1" in installed("diff", *listings, "--format", "html", status=1)


def test_its_specs_validate_against_their_records(installed, site):
    folder = installed("specs").strip()
    assert folder == str(site / "kgen/specs")
    report = installed("validate", f"{folder}/transformer.toml", "--quick", "--kernel", "rms_norm")
    assert "1 of 1 supplied kernels regenerated" in report
