"""Matrix instructions, against NumPy, with each element placed by the formulas of AMD's manuals."""

import re

import ml_dtypes
import numpy as np
import pytest

from tests.amdgpu.harness import assembled, assert_same, run

TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
FP8 = {
    "gfx942": {"fp8": ml_dtypes.float8_e4m3fnuz, "bf8": ml_dtypes.float8_e5m2fnuz},
    "gfx950": {"fp8": ml_dtypes.float8_e4m3fn, "bf8": ml_dtypes.float8_e5m2},
}
# The chip, the name after `v_mfma_f32_`, and the number of blocks.
FORMS = [
    *(("gfx90a", "32x32x1f32", 2), ("gfx90a", "16x16x4f32", 1), ("gfx90a", "16x16x16f16", 1)),
    *(("gfx90a", "4x4x4f16", 16), ("gfx90a", "16x16x16bf16_1k", 1), ("gfx90a", "32x32x4bf16", 1)),
    *(("gfx90a", "16x16x2bf16", 4), ("gfx942", "4x4x1_16b_f32", 16), ("gfx942", "32x32x2_f32", 1)),
    *(("gfx942", "16x16x4_4b_f16", 4), ("gfx942", "32x32x4_2b_bf16", 2), ("gfx942", "32x32x8_f16", 1)),
    *(("gfx942", "16x16x32_fp8_fp8", 1), ("gfx942", "32x32x16_bf8_fp8", 1), ("gfx950", "16x16x32_fp8_bf8", 1)),
    *(("gfx950", "16x16x32_bf16", 1), ("gfx950", "32x32x16_f16", 1)),
]


def operand_lanes(matrix):
    """From (blocks, rows, k) to each lane's words."""
    blocks, rows, depth = matrix.shape
    run_length = depth // (64 // (rows * blocks))
    lanes = np.zeros((64, run_length), matrix.dtype)
    for block, row, k in np.ndindex(matrix.shape):
        lanes[row + rows * (block + blocks * (k // run_length)), k % run_length] = matrix[block, row, k]
    return lanes.view(np.uint32)


def result_lanes(matrix):
    _, rows, columns = matrix.shape
    together = -(-64 // (rows * columns // 4))  # Blocks in one register.
    groups = 64 // together // columns
    lanes = np.zeros((64, matrix.size // 64), np.float32)
    for block, row, column in np.ndindex(matrix.shape):
        item = row % 4 + 4 * (row // (4 * groups) + rows // (4 * groups) * (block // together))
        lanes[column + columns * (row // 4 % groups + groups * (block % together)), item] = matrix[block, row, column]
    return lanes


def multiply(chip, opcode, a, b, c, file="v", addend=None, before=""):
    """Two waves run the instruction on these words of each lane, and must agree."""
    words = np.zeros((2, 64, 40), np.uint32)
    places = {0: a, 4: b, 8: c.view(np.uint32)}
    for first, values in places.items():
        words[..., first : first + values.shape[1]] = values
    a_at, b_at, c_at = (f"{file}[{8 + first}:{7 + first + values.shape[1]}]" for first, values in places.items())
    moves = [(f"{file}[{8 + at}:{11 + at}]", f"s[4:5] offset:{4 * at}") for at in range(0, 40, 4)]
    body = ["s_load_dwordx2 s[4:5], s[0:1], 0", "v_mul_u32_u24 v1, 160, v0", "s_waitcnt 0"]
    body += [f"global_load_dwordx4 {registers}, v1, {address}" for registers, address in moves]
    body += ["s_waitcnt 0", before, f"{opcode} {c_at}, {a_at}, {b_at}, {addend or c_at}", "s_mov_b64 exec, -1"]
    body += [f"global_store_dwordx4 v1, {registers}, {address}" for registers, address in moves]
    run(assembled("\n".join(body), chip, next_free_vgpr=128), "k", words, block=128)
    assert (words[0] == words[1]).all()
    return words[0, :, 8 : 8 + c.shape[1]].copy().view(np.float32)


@pytest.mark.parametrize("file", "va")
@pytest.mark.parametrize(("chip", "name", "blocks"), FORMS)
def test_layouts(chip, name, blocks, file):
    side, _, depth = map(int, re.match(r"(\d+)x(\d+)x(\d+)", name).groups())
    types = [(TYPES | FP8.get(chip, {}))[each] for each in re.findall(r"f32|b?f16|fp8|bf8", name)]
    random = np.random.default_rng(1)
    a, b = random.integers(-7, 8, (2, blocks, side, depth))
    c = random.integers(-99, 99, (blocks, side, side))
    factors = operand_lanes(a.astype(types[0])), operand_lanes(b.astype(types[-1]))
    actual = multiply(chip, f"v_mfma_f32_{name}", *factors, result_lanes(c), file)
    assert_same(actual, result_lanes(a @ b.swapaxes(1, 2) + c))


def uniform(chip, name, a, b, **options):
    factors = (np.full((64, 2), word, np.uint32) for word in (a, b))
    return multiply(chip, f"v_mfma_f32_{name}", *factors, np.zeros((64, 4), np.float32), **options)


@pytest.mark.parametrize(("chip", "ones", "sign_bit"), [("gfx942", 8.0, np.nan), ("gfx950", 32.0, 0.0)])
def test_fp8_is_fnuz_on_gfx942_and_ocp_on_gfx950(chip, ones, sign_bit):
    assert_same(uniform(chip, "16x16x32_fp8_fp8", 0x38383838, 0x38383838), ones)
    assert_same(uniform(chip, "16x16x32_fp8_fp8", 0x80, 0x38383838), sign_bit)


@pytest.mark.parametrize(("chip", "expected"), [("gfx90a", 0.0), ("gfx942", 2.0**-20)])
def test_only_gfx90a_flushes_subnormal_halves(chip, expected):
    assert_same(uniform(chip, "16x16x16f16", 0x00010001, 0x3C003C00), expected)


def test_a_constant_is_added_and_exec_is_ignored():
    assert_same(
        uniform("gfx942", "16x16x16_f16", 0x3C003C00, 0x3C003C00, addend="0.5", before="s_mov_b64 exec, 1"), 16.5
    )
