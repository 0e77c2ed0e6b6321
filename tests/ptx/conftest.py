import os

import pytest

from kgen.emulator.device import Emulator


@pytest.fixture
def device():
    """The emulator. With KGEN_TEST_DEVICE=cuda, a GPU, to show that a test expects what hardware does."""
    if os.environ.get("KGEN_TEST_DEVICE") != "cuda":
        return Emulator()
    from kgen.runtime.cuda_device import CudaDevice

    return CudaDevice()
