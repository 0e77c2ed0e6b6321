"""Holds gfx938 code to the distances that the supplied listing keeps round the vendor's instructions.

No manual gives the chip's hazards, so whatever the vendor's compiler never does is taken to be unsafe.
"""

from collections.abc import Iterator, Mapping

from kgen.listing.amdgpu_hazards import REACH, Dependence, Flow, Hazard
from kgen.listing.model import Instruction, Kernel, Listing


def _dependences(kernel: Kernel) -> Iterator[tuple[Dependence, Instruction]]:
    flow = Flow(kernel.body)
    for at, instruction in enumerate(flow.instructions):
        yield from ((dependence, instruction) for dependence in flow.dependences(at))


def least_distances(listing: Listing) -> dict[Hazard, int]:
    least: dict[Hazard, int] = {}
    for kernel in listing.kernels.values():
        for (hazard, distance, _), _ in _dependences(kernel):
            least[hazard] = min(distance, least.get(hazard, REACH))
    return least


def too_close(kernel: Kernel, least: Mapping[Hazard, int]) -> list[str]:
    """Each pair of instructions that is closer than any such pair of the listing that `least` was taken from."""
    return [
        f"`{second.opcode}` at line {second.line} is {distance} wait states after `{first.opcode}` at line "
        f"{first.line}, where the supplied listing keeps {needed} ({hazard})"
        for (hazard, distance, first), second in _dependences(kernel)
        if distance < (needed := least.get(hazard, REACH))
    ]
