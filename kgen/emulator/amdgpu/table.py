"""The instruction table. An instruction joins it in one of two ways.

`define` declares arithmetic: a signature and a NumPy function. Operand modifiers and the SDWA, DPP and
packed forms then come for free. `@decodes` registers a function that builds any other instruction's step.

A signature lists results, `=`, and sources, each as a type, in the order of the operands. `u32@0` reads
operand 0 again. `scc`, `exec`, `vcc` (as a lane mask) and `active` (EXEC as a lane mask) take no operand.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kgen.emulator.amdgpu.decoder import Decoder
from kgen.emulator.amdgpu.waves import Step

Compute = Callable[..., Any]  # Arrays to an array, or to a tuple with one for each result.
Decode = Callable[[Decoder], Step]


@dataclass(frozen=True)
class Configured:
    """A function that depends on the chip, the mode or a modifier."""

    build: Callable[[Decoder], Compute]


@dataclass(frozen=True)
class Operation:
    results: tuple[str, ...]
    sources: tuple[str, ...]
    compute: Compute | Configured
    saturates: bool = False  # An integer operation that takes `clamp`.
    keeps_half: bool = False  # A 16-bit result leaves the rest of its register alone, rather than zero it.

    def function(self, decoder: Decoder) -> Compute:
        return self.compute.build(decoder) if isinstance(self.compute, Configured) else self.compute


OPERATIONS: dict[str, Operation] = {}
DECODERS: dict[str, Decode] = {}


def define(names: str, signature: str, compute: Compute | Configured, **traits: bool) -> None:
    results, sources = (tuple(side.split()) for side in signature.split("="))
    OPERATIONS.update(dict.fromkeys(names.split(), Operation(results, sources, compute, **traits)))


def decodes(names: str) -> Callable[[Decode], Decode]:
    def register(decode: Decode) -> Decode:
        DECODERS.update(dict.fromkeys(names.split(), decode))
        return decode

    return register
