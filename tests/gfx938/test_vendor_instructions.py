"""gfx938's own instructions in the emulator, element by element, and the forms that it refuses."""

import re

import ml_dtypes
import numpy as np
import pytest

from kgen.emulator.amdgpu.device import AmdEmulator
from kgen.emulator.amdgpu.watch import Work
from kgen.errors import Finding, KgenError
from tests.amdgpu.harness import assembled, run

GROUP, LINE = np.divmod(np.arange(64), 16)
TILE = np.random.default_rng(0).integers(1, 120, (16, 128), np.uint8)
LOAD = "matrix_load_64x16_b8 s[4:7] s8 moffset:64 t r lds"
READ_ROWS = "ds_read_matrix_trans_format v[8:11], m0 element:1 row:3 col:1"
MULTIPLY = "v_mmac_f32_16x16x32_fp8_fp8 v[8:11], v[2:3], v[4:5], v[8:11] lit"


def outcome(code, tile=TILE, chip="gfx938", device=None):
    """Each lane's bytes of v[8:15]. At first s[4:7] describes `tile`, s8 and m0 point to LDS, and v1 is 16 lanes."""
    before = "s_load_dwordx2 s[4:5], s[0:1], 0; s_mov_b32 s6, 128; s_mov_b32 s7, 0x10000; s_brev_b32 s8, 1"
    before += "; s_mov_b32 m0, 0; v_lshlrev_b32 v1, 4, v0; s_waitcnt 0"
    after = "s_waitcnt 0; v_lshlrev_b32 v0, 5, v0; global_store_dwordx4 v0, v[8:11], s[4:5]"
    after += "; global_store_dwordx4 v0, v[12:15], s[4:5] offset:16"
    memory = tile.copy()
    run(assembled("\n".join(f"{before}; {code}; {after}".split("; ")), chip, shared=1024), "k", memory, device=device)
    return memory.reshape(64, 32)


def test_a_tile_lands_rotated_with_its_last_rows_zeroed():
    landed = outcome(f"s_mov_b32 s7, 0x10300; {LOAD}; s_waitcnt vmcnt(0); ds_read_b128 v[8:11], v1")[:, :16]
    for row, chunk in np.ndindex(16, 4):
        assert (landed[4 * row + (chunk + row // 2) % 4] == TILE[row, 64 + 16 * chunk :][:16] * (row < 13)).all()


def test_reading_rows_undoes_the_rotation():
    assert (
        outcome(f"{LOAD}; s_waitcnt vmcnt(0); {READ_ROWS}")[:, :16] == TILE.reshape(16, 8, 16)[LINE, 4 + GROUP]
    ).all()


def test_reading_columns_fills_every_other_register():
    fill = "global_load_dwordx4 v[4:7], v1, s[4:5]; s_waitcnt 0; ds_write_b128 v1, v[4:7]"
    registers = outcome(f"{fill}; ds_read_m64x16_b8_alt4 v[9:11:13:15], v1").reshape(64, 8, 4)
    for register, byte in np.ndindex(4, 4):
        assert (
            registers[:, 1 + 2 * register, byte] == TILE.reshape(32, 64)[4 * GROUP + byte, 4 * LINE + register]
        ).all()


def test_the_product_has_a_row_of_a_in_each_lane():
    a, b = np.random.default_rng(1).integers(-7, 8, (2, 16, 32))
    words = np.zeros((128, 2, 8), ml_dtypes.float8_e4m3fn)
    words[:64, 0], words[:64, 1] = (each.reshape(16, 4, 8)[LINE, GROUP] for each in (a, b))
    ones = "; ".join(f"v_mov_b32 v{number}, 1.0" for number in range(8, 12))
    result = outcome(f"global_load_dwordx4 v[2:5], v1, s[4:5]; {ones}; s_waitcnt 0; {MULTIPLY}", words.view(np.uint8))
    assert (result.view(np.float32)[:, :4] == (a @ b.T + 1).reshape(16, 4, 4)[LINE, GROUP]).all()


@pytest.mark.parametrize(("half", "expected"), [("", 0x1234C038), ("op_sel:[0,0,0,1]", 0xC0385678)])
def test_packing_takes_the_other_half_from_a_fourth_operand(half, expected):
    packed = outcome(f"s_mov_b32 s9, 0x12345678; v_cvt_pk_fp8_f32 v8, 1.0, -2.0, s9 {half}")
    assert packed.view(np.uint32)[0, 0] == expected


@pytest.mark.parametrize(
    ("code", "finding"),
    [
        (f"{LOAD}; {READ_ROWS}", "wait: .*no `s_waitcnt vmcnt`"),
        (f"{LOAD}; s_waitcnt 0; ds_read_m64x16_b8_alt4 v[8:10:12:14], v1; v_mov_b32 v9, v14", "wait: v14"),
        (f"s_mov_b32 s7, 0x11000; {LOAD}; s_waitcnt 0; {READ_ROWS}", "uninitialised"),
        (f"s_mov_b32 s6, 144; {LOAD}", "out of bounds"),
    ],
)
def test_findings(code, finding):
    with pytest.raises(Finding, match=finding):
        outcome(code)


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        (MULTIPLY.removesuffix(" lit"), "a form without `lit`"),
        (f"{MULTIPLY} clamp", "the modifier `clamp`"),
        (f"s_mov_b64 exec, 1; {MULTIPLY}", "a wave with lanes switched off"),
        ("matrix_load_64x16_b8 s[4:7] s8 r lds", "a form without `t`"),
        (f"{LOAD} glc", "the modifier `glc`"),
        (f"s_mov_b32 s7, 0; {LOAD}", "a descriptor whose last word"),
        (f"s_mov_b32 s8, 0; {LOAD}", "an LDS address without bit 31"),
        ("ds_read_matrix_trans_format v[8:11], m0 element:2 row:3 col:1", "a form without `element:1`"),
        ("ds_read_m64x16_b8_alt4 v[8:11], v1", "the operand `v[8:11]`"),
        ("ds_read_m64x16_b8_alt4 v[8:10:12:14], v1 offset:16", "the modifier `offset:16`"),
        ("v_cvt_pk_fp8_f32 v8, v1, v2", "a form with 3 operands"),
        ("v_cvt_pk_fp8_f32 v8, v1, v2, v3 op_sel:[1,0,0,0]", "`op_sel` on a source"),
        ("v_cvt_pk_bf16_f32 v8, v1, v2 clamp", "the modifier `clamp`"),
    ],
)
def test_other_forms_are_refused(code, problem):
    with pytest.raises(KgenError, match=re.escape(problem)):
        outcome(code)


def test_other_chips_lack_them():
    with pytest.raises(KgenError, match="gfx938's instruction on gfx942"):
        outcome(MULTIPLY, chip="gfx942")


def test_work_is_counted():
    device = AmdEmulator()
    outcome(f"s_mov_b32 s7, 0x10400; {LOAD}; s_waitcnt vmcnt(0); {READ_ROWS}", device=device)
    assert device.work == [Work(instructions=7 + 4 + 5, global_bytes=12 * 64 + 2048, lds_bytes=2 * 1024)]


def test_an_excused_over_read_gives_nan_but_a_write_is_still_found():
    loaded = outcome("global_load_dwordx4 v[8:11], v1, s[4:5] offset:1040", device=AmdEmulator(["over-read"]))[:, :16]
    assert (loaded[:63].ravel() == TILE.ravel()[1040:]).all()
    assert np.isnan(loaded[63].view(np.float32)).all()
    with pytest.raises(Finding, match="out of bounds: write"):
        outcome("global_store_dword v1, v1, s[4:5] offset:1040", device=AmdEmulator(["over-read"]))
