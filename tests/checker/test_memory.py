import numpy as np
import pytest

from kgen.device import Launch
from kgen.emulator.faults import Fault, finding
from kgen.emulator.memory import GlobalMemory, PrivateMemory
from kgen.listing.model import Listing, Variable

CONTENT = np.arange(96, dtype=np.uint8)


def at(base, *offsets):
    return np.array([base + offset for offset in offsets], np.uint64)


@pytest.mark.parametrize("dtype, count", [("u1", None), ("i2", None), ("u8", None), ("u4", 3), ("u2", 8)])
def test_loads_and_stores_of_every_width(dtype, count):
    memory = GlobalMemory()
    source, target = memory.upload("x", CONTENT), memory.upload("y", np.zeros_like(CONTENT))
    offsets = range(0, 96, np.dtype(dtype).itemsize * (count or 1))
    values = memory.load(at(source, *offsets), dtype, count)
    assert values.ravel().tolist() == CONTENT.view(dtype).tolist()
    memory.store(at(target, *offsets)[::-1], values[::-1])
    assert memory.download(target).tolist() == CONTENT.tolist()


@pytest.mark.parametrize(
    "offset, kind", [(96, "out of bounds"), (93, "out of bounds"), (-4, "out of bounds"), (6, "misaligned")]
)
def test_a_fault_names_the_element_the_buffer_and_the_offset(offset, kind):
    memory = GlobalMemory()
    x, y = memory.upload("x", CONTENT), memory.upload("y", CONTENT)
    with pytest.raises(Fault) as caught:
        memory.load(at(0, x, y + 92, y + offset), "f4")
    fault = caught.value
    assert (fault.kind, fault.index, fault.buffer, fault.offset) == (kind, 2, "`y`", offset)


def test_wild_addresses_land_in_no_buffer():
    memory = GlobalMemory()
    x, _ = memory.upload("x", np.zeros(1024, np.uint8)), memory.upload("y", CONTENT)
    lost_carry = (x >> 32 << 32) + (x + 512) % 2**32
    for address in (0, x % 2**32, x + 4 * 2**32, lost_carry, 2**64 - 4):
        with pytest.raises(Fault, match="out of bounds"):
            memory.store(at(address, 0), np.zeros(1, "u4"))


def test_skew_decides_alignment():
    memory = GlobalMemory()
    x = memory.upload("x", CONTENT, skew=4)
    assert memory.load(at(x, 12), "u1", 16)[0, 0] == 12
    assert memory.load(at(x, 0), "u4", 4, align=4).shape == (1, 4)
    with pytest.raises(Fault, match="misaligned"):
        memory.load(at(x, 0), "u4", 4)


@pytest.mark.parametrize("operation", [np.add, lambda old, value: old + value])
def test_atomics_apply_in_order(operation):
    random = np.random.default_rng(0)
    cells, values = random.integers(0, 3, 200), random.normal(size=200).astype("f4")
    totals, expected = np.zeros(3, "f4"), []
    memory = GlobalMemory()
    x = memory.upload("x", totals.view("u1"))
    for cell, value in zip(cells, values, strict=True):
        expected.append(totals[cell])
        totals[cell] += value
    assert memory.atomic(x + 4 * cells, operation, values).tolist() == expected
    assert memory.download(x).tobytes() == totals.tobytes()


def test_a_variable_is_allocated_once_with_its_content():
    memory, variable = GlobalMemory(), Variable("table", "global", 4, 1024, b"\7")
    assert memory.variable(variable) == memory.variable(variable)
    assert memory.variable(variable) % 1024 == 0
    assert memory.download(memory.variable(variable)).tolist() == [7, 0, 0, 0]


def test_private_memory_is_each_threads_own():
    memory, threads = PrivateMemory(3, 8), np.arange(3)
    memory.store(threads, np.full(3, 4), threads.astype("u4"))
    with pytest.raises(Fault, match="out of bounds"):
        memory.load(threads, np.full(3, 8), "u4")
    memory.reserve(16)
    assert memory.load(threads[::-1], np.full(3, 4), "u4").tolist() == [2, 1, 0]


def test_a_finding_gives_kernel_line_and_thread():
    listing, launch = Listing("a.ptx", "nvidia", "sm_80", {}, ""), Launch("k", (9, 1, 1), (4, 3, 1), 0, ())
    report = finding("race", "trouble", listing, launch, line=12, block=7, thread=6)
    assert str(report) == "race: trouble\n  in k, at a.ptx line 12, thread (2, 1, 0) of block 7"


def test_a_huge_buffer_of_mostly_zeros_keeps_its_content():
    memory, content = GlobalMemory(), np.zeros(2**28 + 5, np.uint8)
    content[[0, 2**27 + 1, -1]] = 7
    assert np.flatnonzero(memory.download(memory.upload("x", content))).tolist() == [0, 2**27 + 1, 2**28 + 4]
