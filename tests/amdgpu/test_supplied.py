"""The supplied gfx938 listing, exactly as it is."""

import re
import struct

import ml_dtypes
import numpy as np
import pytest

from kgen.device import Launch
from kgen.emulator.device import Emulator
from kgen.errors import Finding
from kgen.listing.amdgpu import read_amdgpu
from kgen.listing.model import Parameter
from tests.support import references

SPLIT_LIMITS = [32, 64, 72, 96, 128, 144, 160]


@pytest.fixture(scope="module")
def listing():
    [text] = (text for path in references().iterdir() if "gfx938" in (text := path.read_text("utf-8-sig")))
    return read_amdgpu(text, "supplied.txt")


def kernels(listing, pattern):
    return [kernel for name, kernel in listing.kernels.items() if re.search(pattern, name)]


def test_totals_and_notes(listing):
    assert (listing.target, len(listing.kernels)) == ("gfx938", 13)
    assert sum(len(kernel.instructions) for kernel in listing.kernels.values()) == 12_937
    assert {kernel.parameters for kernel in listing.kernels.values()} == {(Parameter("arg0", "by_value", 336, 0),)}
    assert [note for note in listing.notes if "set aside" in note] == [
        "set aside 137 statements that a `#` or a `;` disables"
    ]


@pytest.mark.parametrize(
    ("pattern", "threads", "instructions", "vgprs"),
    [
        ("kernel_fp8_tp1I", 512, [2233, 1678], [232, 223]),
        ("kernel_fp8_tp4I", 256, [1522, 1491], [251, 250]),
        ("kernel_fp8I", 256, [1569, 1187], [159, 160]),
    ],
)
def test_main_kernels(listing, pattern, threads, instructions, vgprs):
    found = kernels(listing, pattern)
    assert [kernel.max_threads for kernel in found] == [threads] * 2
    assert [len(kernel.instructions) for kernel in found] == instructions
    assert [int(kernel.directives[".amdhsa_next_free_vgpr"]) for kernel in found] == vgprs


def test_combine_kernels(listing):
    found = kernels(listing, "combine")
    assert [kernel.resources.shared_bytes for kernel in found] == [4 * limit for limit in SPLIT_LIMITS]
    assert {(kernel.max_threads, kernel.resources.registers["vgpr"]) for kernel in found} == {(128, 52)}
    assert all(425 <= len(kernel.instructions) <= 506 for kernel in found)


def test_vendor_instructions_split_into_operands_and_modifiers(listing):
    shapes = {
        (len(each.operands), each.modifiers[-3:])
        for kernel in listing.kernels.values()
        for each in kernel.instructions
        if each.opcode.startswith("matrix_load")
    }
    assert shapes == {(2, ("t", "r", "lds"))}


def test_tidy_text_has_the_lines_that_messages_name(listing):
    again = read_amdgpu(listing.tidy, "tidy.s")
    assert (again, again.notes) == (listing, ())
    lines = listing.tidy.split("\n")
    for kernel in listing.kernels.values():
        assert all(lines[each.line - 1].split()[0] == each.opcode for each in kernel.instructions)


def combine(listing, limit, splits, rows=3):
    """One request's partial results, merged by the kernel and by NumPy."""
    random = np.random.default_rng(splits)
    lse = random.normal(0, 2, (splits, rows)).astype(np.float32)
    partial = random.normal(0, 1, (splits, rows, 512)).astype(np.float32)
    arrays = {
        0x58: np.zeros((rows, 512), ml_dtypes.bfloat16),
        0x60: np.zeros(rows, np.float32),
        0x120: np.array([0, splits], np.int32),
        0x128: lse,
        0x130: partial,
    }
    device, block = Emulator(), bytearray(336)
    addresses = {at: device.upload(hex(at), array.ravel().view(np.uint8)) for at, array in arrays.items()}
    for at, value in {**addresses, 0x90: rows * 512, 0xC0: 512, 0xF0: 512}.items():
        struct.pack_into("<q", block, at, value)
    for at, value in {0x00: 1, 0x04: rows, 0x0C: 512, 0x10: 1}.items():
        struct.pack_into("<i", block, at, value)
    [kernel] = kernels(listing, f"combine.*Li512ELi{limit}E")
    device.launch(listing, Launch(kernel.name, (rows, 1, 1), (128, 1, 1), 0, (bytes(block),)))
    total = np.logaddexp.reduce(lse.astype(np.float64))
    expected = np.einsum("sr,srd->rd", np.exp(lse - total), partial)
    out = device.download(addresses[0x58]).view(ml_dtypes.bfloat16).reshape(rows, 512).astype(np.float64)
    return (out, expected), (device.download(addresses[0x60]).view(np.float32), total)


@pytest.mark.parametrize("limit", SPLIT_LIMITS)
def test_combine_kernels_run(listing, limit):
    out, lse = combine(listing, limit, limit - 3)
    np.testing.assert_allclose(*out, rtol=2.0**-8, atol=1e-6)
    np.testing.assert_allclose(*lse, rtol=1e-6)


def test_combine_overruns_its_shared_memory_on_too_many_splits(listing):
    with pytest.raises(Finding, match=r"out of bounds: write .* of shared memory, which has 128 bytes"):
        combine(listing, 32, 40)
