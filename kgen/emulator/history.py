"""Who has touched each byte of shared memory, and when.

It is kept by cell. Cells start 16 bytes wide, and those of a page split when a narrower access comes to it, so that
single bytes in one array do not slow down the wide accesses to another.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kgen.emulator.storage import Array, Indices

PAGE = 1024
_WIDEST = 16
# By a byte's place among 16. In this order, cells half as wide need as many planes again, after the others.
_PLANES = np.array([0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15])
_LONGEST_RUN = 64  # Of a log's entries for the same pages.


class Pages(NamedTuple):
    """Within a block."""

    start: int
    stop: int


@dataclass(slots=True)
class Touches:
    """Cells, with who touched each and when."""

    cells: Indices
    agents: Indices
    times: Array

    def __getitem__(self, which: Array) -> "Touches":
        return Touches(self.cells[which], self.agents[which], self.times[which])

    @classmethod
    def merged(cls, parts: "list[Touches]") -> "Touches":
        if len(parts) == 1:
            return parts[0]
        return cls(*map(np.concatenate, zip(*((each.cells, each.agents, each.times) for each in parts), strict=True)))


class History(dict[str, Array]):
    """Under any name, a number for each cell, which starts as 0 and which the cell's parts inherit.

    A cell is numbered by its first byte: by that byte's plane, and then by the 16 bytes that it is among.
    """

    def __init__(self, blocks: int, size: int) -> None:
        self._widths = [_WIDEST] * max(-(-size // PAGE), 1)  # By page.
        self.stride = len(self._widths) * PAGE  # From one block's bytes to the next's.
        self._shape = blocks, len(self._widths), PAGE // _WIDEST  # Of a plane.
        self._plane = math.prod(self._shape)
        self._logs: dict[str, dict[Pages, list[Touches]]] = {"read": {}, "atomic": {}}

    def __missing__(self, name: str) -> Array:
        self[name] = np.zeros(_WIDEST // min(self._widths) * self._plane, np.int32)
        return self[name]

    @staticmethod
    def pages(addresses: Indices, width: int) -> Pages:
        return Pages(int(addresses.min()) // PAGE, (int(addresses.max()) + width - 1) // PAGE + 1)

    def cells(self, offsets: Indices, width: int, pages: Pages) -> tuple[Indices, int]:
        """Those of accesses at these offsets among all blocks' pages, and how many each access has."""
        multiple = int(np.bitwise_or.reduce(offsets)) | width
        widths = self._widths[pages.start : pages.stop]
        cell = min(multiple & -multiple, *widths)
        if cell < max(widths):
            self._split(pages, cell)
        if width > cell:
            offsets = (offsets[:, None] + np.arange(0, width, cell)).ravel()
        cells = offsets >> 4
        return cells if cell == _WIDEST else cells + (_PLANES * self._plane).take(offsets & 15), width // cell

    def blocks_of(self, cells: Indices) -> Indices:
        return cells % self._plane // (self.stride // _WIDEST)

    def log(self, verb: str, pages: Pages, touches: Touches, settled: Array) -> None:
        """From time to time, keep only each agent's last touch of each cell, unless its block has `settled` it."""
        run = self._logs[verb].setdefault(pages, [])
        run.append(touches)
        if len(run) > _LONGEST_RUN:
            past = Touches.merged(run)
            past = past[past.times > settled[self.blocks_of(past.cells)]]
            past = past[past.times.argsort(kind="stable")[::-1]]
            run[:] = [past[np.unique(past.agents * (_WIDEST * self._plane) + past.cells, return_index=True)[1]]]

    def logged(self, verb: str, pages: Pages) -> list[list[Touches]]:
        """The runs of the log that may be in these pages. They can be changed in place."""
        logs = self._logs[verb].items()
        return [run for (start, stop), run in logs if run and start < pages.stop and pages.start < stop]

    def forget_logs(self) -> None:
        for log in self._logs.values():
            log.clear()

    def _split(self, pages: Pages, cell: int) -> None:
        if (growth := min(self._widths) // cell) > 1:
            self |= {name: np.pad(numbers, (0, (growth - 1) * len(numbers))) for name, numbers in self.items()}
        widths = np.zeros(len(self._widths), int)
        widths[pages.start : pages.stop] = self._widths[pages.start : pages.stop]
        for wide in set(widths[widths > cell].tolist()):
            self._inherit(widths == wide, pages, _WIDEST // wide, wide // cell)
        self._widths[pages.start : pages.stop] = [cell] * (pages.stop - pages.start)

    def _inherit(self, is_split: Array, pages: Pages, planes: int, parts: int) -> None:
        """The pages that split, among `pages`, have had so many planes until now."""
        for numbers in self.values():
            by_part = numbers[: parts * planes * self._plane].reshape(parts, planes, *self._shape)
            if (inherited := by_part[:1, :, :, is_split]).any():
                by_part[1:, :, :, is_split] = inherited
        for run in (run for verb in self._logs for run in self.logged(verb, pages)):
            past = Touches.merged(run)
            split = past[is_split[past.cells // self._shape[2] % len(is_split)]]
            steps = np.arange(1, parts) * planes * self._plane
            run[:] = [past, *(Touches(split.cells + step, split.agents, split.times) for step in steps)]
