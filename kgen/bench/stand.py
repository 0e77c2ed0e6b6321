"""A workload's arrays on a card, where any program for it can be checked and timed."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kgen import compiler, manifest
from kgen.bench.card import Card
from kgen.bench.judge import Found, place
from kgen.bench.timing import BUDGET_MS, set_count, time_calls
from kgen.bench.workload import Sizes, Workload, bytes_of
from kgen.check.bounds import Values
from kgen.check.verdict import Failure
from kgen.dtypes import DTYPES
from kgen.early_start import overlapping_entries
from kgen.host import UNWRITTEN
from kgen.plan.model import Plan
from kgen.targets import Target

_POISONS = (0xF3, 0x5C)  # An element is unwritten only if it keeps both, since either could be a result.


@dataclass(frozen=True)
class Program:
    assembly: str
    schedule: manifest.Schedule
    adds_into: Collection[str] = ()  # Outputs that must start as zeros.

    @property
    def overlaps(self) -> bool:
        """Whether it may start before the call ahead of it has ended."""
        return any(launch.entry in overlapping_entries(self.assembly) for launch in self.schedule.launches[:1])


def schedule_of(plan: Plan, values: Sizes) -> manifest.Schedule:
    """For aligned arrays."""
    arrays = [each.name for each in plan.manifest.inputs + plan.manifest.outputs if each.shape is not None]
    known = {**values, **dict.fromkeys(arrays, 0)}
    manifest.check_requirements(plan.manifest, known)
    return manifest.schedule(plan.manifest, known)


def program_of(plan: Plan, values: Sizes, target: Target) -> Program:
    schedule = schedule_of(plan, values)
    entries = dict.fromkeys(launch.entry for launch in schedule.launches)
    return Program(compiler.compile_entries([plan.entries[entry] for entry in entries], target), schedule)


class Stand:
    def __init__(self, card: Card, workload: Workload) -> None:
        self._card, self.workload, self._signature = card, workload, workload.kernel.signature
        self._bytes = {name: bytes_of([array], workload.values) for name, array in self._signature.arrays.items()}
        self._allocated: list[int] = []
        self._workspace: dict[str, tuple[int, int]] = {}  # Each one's address and size.
        self._sets: list[dict[str, int]] = []
        self._originals: dict[str, int] = {}  # Of the arrays that are updated in place.

    def __enter__(self) -> Self:
        try:
            for _ in range(set_count(self.workload.bytes_moved)):
                self._sets.append({name: self._allocate(size) for name, size in self._bytes.items()})
            for name in self._bytes.keys() & self._signature.inputs:
                addresses = [each[name] for each in self._sets]
                if name in self._signature.outputs:
                    addresses.append(self._originals.setdefault(name, self._allocate(self._bytes[name])))
                self._card.write(addresses[0], self.workload.inputs[name].reshape(-1).view(np.uint8))
                for address in addresses[1:]:
                    self._card.copy(address, addresses[0], self._bytes[name])
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        while self._allocated:
            self._card.release(self._allocated.pop())

    def _allocate(self, size: int) -> int:
        self._allocated.append(self._card.allocate(size))
        return self._allocated[-1]

    def _restore(self) -> None:
        """Updated over and over, values would drift to zero or infinity, which may take another time."""
        for name, original in self._originals.items():
            for addresses in self._sets:
                self._card.copy(addresses[name], original, self._bytes[name])

    def _caller(self, program: Program, overlap: bool) -> Callable[[int], None]:
        """Without `overlap`, a call waits for the one ahead. Its own launches overlap all the same."""
        for name, size in program.schedule.workspace.items():
            if self._workspace.get(name, (0, -1))[1] < size:
                self._workspace[name] = self._allocate(size), size
            self._card.fill(self._workspace[name][0], UNWRITTEN, size)
        early = overlapping_entries(program.assembly)
        launches = [
            replace(launch, overlaps=launch.entry in early and (overlap or index > 0))
            for index, launch in enumerate(program.schedule.launches)
        ]
        common: dict[str, Any] = {name: address for name, (address, _) in self._workspace.items()}
        common |= {name: self.workload.inputs[name].item() for name in self._signature.scalars}
        launch = self._card.launcher(program.assembly, launches, [*self._bytes, *common])
        arguments = [[*addresses.values(), *common.values()] for addresses in self._sets]
        return lambda index: launch(arguments[index])

    def check(self, program: Program, judge: Callable[[Workload, Found], None]) -> None:
        """Every element must be written, and the sample must satisfy `judge`."""
        results = self._results(program, _POISONS[0])
        judge(self.workload, lambda name, offsets: results[name][offsets])
        for name in results.keys() - self._originals.keys() - set(program.adds_into):
            if (kept := _holds(results[name], _POISONS[0])).any():
                kept &= _holds(self._results(program, _POISONS[1])[name], _POISONS[1])
                if kept.any():
                    where = place(self.workload, name, int(kept.argmax()))
                    raise Failure(f"{where} was not written ({kept.sum()} of {kept.size} were not)")

    def _results(self, program: Program, poison: int) -> dict[str, Values]:
        addresses, outputs = self._sets[0], self._signature.outputs
        self._restore()
        for name in outputs.keys() - self._originals.keys():
            self._card.fill(addresses[name], 0 if name in program.adds_into else poison, self._bytes[name])
        self._caller(program, overlap=True)(0)
        return {
            name: self._card.read(addresses[name], self._bytes[name]).view(DTYPES[array.dtype])
            for name, array in outputs.items()
        }

    def time(self, program: Program, overlap: bool = False, budget_ms: float = BUDGET_MS) -> float:
        call = self._caller(program, overlap)
        return time_calls(self._card, call, len(self._sets), self._restore, budget_ms=budget_ms)


def _holds(elements: Values, byte: int) -> Values:
    return np.asarray(elements.view(f"u{elements.itemsize}") == int.from_bytes(bytes([byte]) * elements.itemsize))
