"""The devices that `--device` names."""

from kgen.device import Device
from kgen.emulator.device import STEP_LIMIT, Emulator


def open_device(name: str, step_limit: int | None = None) -> Device:
    if name == "cuda":
        from kgen.runtime.cuda_device import CudaDevice

        return CudaDevice()
    return Emulator(step_limit or STEP_LIMIT)
