"""A card for tests: the emulator gives the results, and a function of the launches gives the time."""

import itertools
from contextlib import contextmanager

import numpy as np

from kgen.case import Buffer
from kgen.emulator.device import Emulator
from kgen.host import make_case
from kgen.listing.read import parse_listing
from kgen.manifest import Schedule
from kgen.targets import TARGETS


class EmulatedCard:
    """Work waits in a queue until something is read, so that what is only timed costs nothing."""

    name, stream, processors = "Emulated card", 0, 1

    def __init__(self, target="sm_90a"):
        self.target, self.device = TARGETS[target], Emulator()
        self.cost = lambda launch: 10.0
        self.after_launch = lambda launches, arrays: None  # May spoil the results.
        self.memory, self.recorded = {}, []
        self._addresses, self._queue, self._tape = itertools.count(1 << 32, 1 << 32), [], None

    def free_bytes(self):
        return 1 << 30

    def allocate(self, size):
        address = next(self._addresses)
        self.memory[address] = np.zeros(size, np.uint8)
        return address

    def release(self, address):
        self._queue.clear()
        del self.memory[address]

    def _at(self, address, size):
        base, offset = divmod(address, 1 << 32)
        assert offset + size <= len(self.memory[base << 32])
        return self.memory[base << 32][offset : offset + size]

    def write(self, address, content):
        self._at(address, content.size)[:] = content

    def read(self, address, size):
        while self._queue:
            self._queue.pop(0)()
        return self._at(address, size).copy()

    def copy(self, address, source, size):
        self._at(address, size)[:] = self._at(source, size)

    def fill(self, address, byte, size):
        self._at(address, size)[:] = byte

    def load(self, kernels):
        pass

    def launcher(self, assembly, launches, names):
        def run(named):
            skews = {name: value % 16 for name, value in named.items() if isinstance(value, int) and value >> 32 > 0}
            arrays = {name: self.memory[named[name] - skew][skew:] for name, skew in skews.items()}
            buffers = {name: Buffer(array, skews[name]) for name, array in arrays.items()}
            case = make_case(Schedule((), tuple(launches), {}), buffers, named)
            for name, content in case.run(parse_listing(assembly, "timed"), Emulator()).items():
                arrays[name][:] = content
            self.after_launch(launches, arrays)

        def launch(values):
            named = dict(zip(names, values, strict=True))
            if self._tape is None:
                self._queue.append(lambda: run(named))
            else:
                self._tape += [(each, named) for each in launches]

        return launch

    @contextmanager
    def recording(self, work):
        self._queue.clear()
        self._tape = tape = []
        work()
        self._tape = None
        self.recorded.append(tape)
        yield lambda: sum(self.cost(launch) for launch, _ in tape)
