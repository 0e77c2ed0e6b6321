"""What tests need from outside the repository: vendors' tools and the supplied listings."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# This wheel's ptxas still knows the targets before sm_75.
WHEEL_BIN = Path(sysconfig.get_path("purelib")) / "nvidia/cuda_nvcc/bin"


def missing(what):
    """Skip the test, except in the project's CI, which provides everything."""
    if os.environ.get("KGEN_TESTS_MUST_RUN"):
        pytest.fail(f"{what}, and CI may not skip this test")
    pytest.skip(what)


def tool(name):
    path = shutil.which(name, path=os.pathsep.join([str(WHEEL_BIN), *os.get_exec_path()]))
    return path or missing(f"{name} is not installed")


def references():
    folder = os.environ.get("KGEN_REFERENCES")
    return Path(folder) if folder else missing("KGEN_REFERENCES does not name the folder of supplied listings")


def kgen(*arguments, cwd=ROOT, **environment):
    """Run the command line as a user does."""
    return subprocess.run(
        [sys.executable, "-m", "kgen", *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        capture_output=True,
        text=True,
    )
