import os

import pytest

from kgen.devices import open_device


@pytest.fixture
def device():
    """The emulator. With KGEN_TEST_DEVICE=cuda, a GPU, to show that a test expects what hardware does."""
    return open_device(os.environ.get("KGEN_TEST_DEVICE", "cpu"))
