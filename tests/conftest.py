import os

import pytest

import kgen

os.environ["KGEN_CACHE"] = "off"  # Tests compile for themselves, and leave nothing in the home folder.


def pytest_addoption(parser):
    parser.addoption("--update", action="store_true", help="Rewrite the expectations in file tests and docs.")


@pytest.fixture
def spec_file(tmp_path):
    """Writes a spec, and returns its path."""

    def write(text, name="spec"):
        path = tmp_path / f"{name}.toml"
        path.write_text(text)
        return path

    return write


@pytest.fixture
def load(spec_file):
    """Loads a spec's text for the emulator."""
    return lambda text, target="sm_90a": kgen.load(spec_file(text), target=target)
