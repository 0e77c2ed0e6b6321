"""A workload's arrays on a card, where any program for it can be checked and timed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from kgen.bench.card import Card
from kgen.bench.judge import Found, place
from kgen.bench.program import Program
from kgen.bench.timing import BUDGET_MS, set_count, time_calls
from kgen.bench.workload import Workload, bytes_of
from kgen.check.bounds import Values
from kgen.check.verdict import Failure
from kgen.dtypes import DTYPES
from kgen.early_start import overlapping_entries
from kgen.host import UNWRITTEN

MEMORY_SHARE = 3  # A case may need a second copy of its arrays, and PyTorch a third.
_PIECE_BYTES = 1 << 24
_POISONS = (0xF3, 0x5C)  # An element is unwritten only if it keeps both, since either could be a result.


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
            # Arrays may be far larger than the part of them that a call reaches.
            room = self._card.free_bytes() // (MEMORY_SHARE * sum(self._bytes.values()))
            for _ in range(max(1, min(set_count(self.workload.bytes_moved), room))):
                self._sets.append({name: self._new_array(name) for name in self._bytes})
            for name in self._bytes.keys() & self._signature.inputs:
                addresses = [each[name] for each in self._sets]
                if name in self._signature.outputs:
                    addresses.append(self._originals.setdefault(name, self._allocate(self._bytes[name])))
                self.workload.inputs[name].upload(self._card, addresses[0])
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

    def _new_array(self, name: str) -> int:
        skew = self.workload.skews.get(name, 0)
        return self._allocate(skew + self._bytes[name]) + skew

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
        self._run(program, _POISONS[0])
        judge(self.workload, self._found)
        fresh = [name for name in self._signature.outputs if name not in (*self._originals, *program.adds_into)]
        suspects = {name: self._holding(name, _POISONS[0]) for name in fresh}
        if any(offsets.size for offsets in suspects.values()):
            self._run(program, _POISONS[1])
            for name, offsets in suspects.items():
                if (kept := np.intersect1d(offsets, self._holding(name, _POISONS[1]))).size:
                    raise Failure(f"{place(self.workload, name, kept[0])} was not written ({kept.size} in all)")

    def _run(self, program: Program, poison: int) -> None:
        self._restore()
        for name in self._signature.outputs.keys() - self._originals.keys():
            self._card.fill(self._sets[0][name], 0 if name in program.adds_into else poison, self._bytes[name])
        self._caller(program, overlap=True)(0)

    def _pieces(self, name: str) -> Iterator[tuple[int, Values]]:
        """An output's elements, a piece at a time, with each piece's offset."""
        dtype, size = DTYPES[self._signature.outputs[name].dtype], self._bytes[name]
        for start in range(0, size, _PIECE_BYTES):
            content = self._card.read(self._sets[0][name] + start, min(_PIECE_BYTES, size - start))
            yield start // dtype.itemsize, content.view(dtype)

    def _found(self, name: str, offsets: Values) -> Values:
        found = np.empty(len(offsets), DTYPES[self._signature.outputs[name].dtype])
        for first, piece in self._pieces(name):
            inside = (first <= offsets) & (offsets < first + len(piece))
            found[inside] = piece[offsets[inside] - first]
        return found

    def _holding(self, name: str, poison: int) -> Values:
        """The offsets of the elements that are nothing but this byte."""
        size = self._signature.outputs[name].itemsize
        word = int.from_bytes(bytes([poison]) * size)
        return np.concatenate(
            [first + np.flatnonzero(piece.view(f"u{size}") == word) for first, piece in self._pieces(name)]
        )

    def time(self, program: Program, overlap: bool = False, budget_ms: float = BUDGET_MS) -> float:
        call = self._caller(program, overlap)
        return time_calls(self._card, call, len(self._sets), self._restore, budget_ms=budget_ms)
