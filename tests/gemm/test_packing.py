import numpy as np
import pytest

from kgen import ArgumentError
from kgen.packing import Packing
from tests.gemm.specs import TERNARY


def test_a_byte_holds_its_first_code_in_its_lowest_bits():
    assert TERNARY.pack([1, -1, 0, 1, 0, 0, 0, -1]).tolist() == [0b01_00_10_01, 0b10_00_00_00]
    assert TERNARY.unpack(np.array([0b11_10_01_00], np.uint8)).tolist() == [0, 1, -1, 0]


@pytest.mark.parametrize("packing", [Packing(1, [-1, 1]), TERNARY, Packing(4, np.linspace(-1, 1, 16))])
def test_unpacking_undoes_packing(packing):
    values = np.random.default_rng(0).choice(packing.values, (2, 3, 16))
    assert np.array_equal(packing.unpack(packing.pack(values)), values.astype(np.float32))


def test_weights_are_the_sum_of_scaled_planes():
    planes = [[[1, 0, -1, 1]], [[1, 1, 1, 0]], [[0, -1, 0, -1]]]
    assert TERNARY.weights(TERNARY.pack(planes), [4, 2, 1]).tolist() == [[6, 1, -2, 3]]


def test_rows_and_groups_have_their_own_scales():
    values = [[1, 2, 3, 4], [5, 6, 7, 8]]
    rows, groups = Packing(4, range(16), scales="row"), Packing(4, range(16), scales="group", group=2)
    assert rows.weights(rows.pack(values), [1, 10]).tolist() == [[1, 2, 3, 4], [50, 60, 70, 80]]
    assert groups.weights(groups.pack(values), [[1, 10], [-1, 0]]).tolist() == [[1, 2, 30, 40], [-5, -6, 0, 0]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TERNARY.pack([1, 0, -1]), "3 columns; expected a multiple of 4"),
        (lambda: TERNARY.pack([1, 0, -1, 2]), "no code has the value 2"),
        (lambda: TERNARY.pack([1, 0, -1, np.nan]), "no code has the value nan"),
        (lambda: TERNARY.unpack([1, 2]), "expected uint8"),
        (lambda: TERNARY.weights(np.zeros((2, 1, 1), np.uint8), [1, 1, 1]), r"expected \[3, n, bytes\]"),
        (lambda: TERNARY.weights(np.zeros((3, 1, 1), np.uint8), [1, 1]), r"expected \(3,\)"),
    ],
)
def test_what_cannot_be_packed_is_refused(call, message):
    with pytest.raises(ArgumentError, match=message):
        call()
