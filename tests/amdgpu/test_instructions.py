"""Single instructions, against values worked out from AMD's instruction set manuals."""

import re
import subprocess

import numpy as np
import pytest

from kgen.emulator.amdgpu.table import DECODERS, OPERATIONS
from kgen.errors import KgenError
from tests.amdgpu.harness import assembled, assembly, assert_same, run
from tests.support import tool

LANE = np.arange(64)
ROW, COLUMN = LANE // 16, LANE % 16
OLD = 0xAAAABBBB
INF, NAN = float("inf"), float("nan")
TINY = 2.0**-130  # A subnormal f32.


def bits(value):
    """Of an integer, an f32, or a pair of f16."""
    if isinstance(value, tuple):
        return int(np.array(value, np.float16).view(np.uint32)[0])
    return int(np.float32(value).view(np.uint32)) if isinstance(value, float) else value % 2**32


def outcome(code, *inputs, chip="gfx950", **descriptor):
    """v4 and v5, at first OLD, after `code`. It finds its lane in v0, and the inputs from v1 and s11 on."""
    body = ["s_load_dwordx2 s[4:5], s[0:1], 0", "s_waitcnt lgkmcnt(0)", "v_lshlrev_b32 v10, 3, v0"]
    for number, value in enumerate([*inputs, *[0] * (3 - len(inputs)), OLD, OLD], start=1):
        body += [f"v_mov_b32 v{number}, {bits(value):#x}", f"s_mov_b32 s{10 + number}, {bits(value):#x}"]
    body += [
        *code.split("; "),
        "s_mov_b64 exec, -1",
        "s_waitcnt 0",
        "global_store_dwordx2 v10, v[4:5], s[4:5]",
    ]
    out = np.zeros((64, 2), np.uint32)
    run(assembled("\n".join(body), chip, shared=2048, **descriptor), "k", out)
    return out.T


def check(actual, expected):
    if isinstance(expected, float):
        assert_same(actual.view(np.float32), expected)
    else:
        assert_same(actual, expected if isinstance(expected, np.ndarray) else bits(expected))


SEL = "dst_sel:{} dst_unused:UNUSED_{} src0_sel:{} src1_sel:DWORD".format
VECTOR = [
    ("v_exp_f32 v4, -v1", [3.0], 0.125),
    ("v_exp_f32 v4, v1", [-127.0], 0.0),
    ("v_log_f32 v4, |v1|", [-8.0], 3.0),
    ("v_log_f32 v4, v1", [TINY], -INF),
    ("v_rcp_f32 v4, v1", [2.0**127], 0.0),
    ("v_rsq_f32 v4, v1", [16.0], 0.25),
    ("v_sqrt_f32 v4, v1", [-TINY], -0.0),
    ("v_exp_f16 v4, v1", [(-20, 9)], (2.0**-20, 0)),
    ("v_sin_f32 v4, v1", [7.25], 1.0),
    ("v_sin_f32 v4, v1", [-0.5], 0.0),
    ("v_cos_f32 v4, v1", [0.5], -1.0),
    ("v_cos_f32 v4, v1", [0.25], 0.0),
    ("v_fract_f32 v4, v1", [-1e-20], 1 - 2.0**-24),
    ("v_frexp_mant_f32 v4, v1", [-3 * TINY], -0.75),
    ("v_frexp_exp_i32_f32 v4, v1", [TINY], -129),
    ("v_frexp_exp_i32_f32 v4, v1", [INF], 0),
    ("v_ldexp_f32 v4, v1, v2", [1.5, -149], 2.0**-148),
    ("v_min_f32 v4, v1, v2", [0.0, -0.0], -0.0),
    ("v_max_f32 v4, v1, v2", [-0.0, 0.0], 0.0),
    ("v_max_f32 v4, v1, v2", [NAN, 2.0], 2.0),
    ("v_max_f32 v4, v1, v2", [0x7F800001, 2.0], NAN),
    ("v_max3_f32 v4, v1, v2, v3", [1.0, NAN, 3.0], 3.0),
    ("v_med3_f32 v4, v1, v2, v3", [5.0, 1.0, 3.0], 3.0),
    ("v_med3_f32 v4, v1, v2, v3", [NAN, 1.0, 3.0], 1.0),
    ("v_subrev_f32 v4, v1, v2", [1.0, 5.0], 4.0),
    ("v_mul_legacy_f32 v4, v1, v2", [-0.0, INF], 0.0),
    ("v_fmaak_f32 v4, v1, v2, 0x41200000", [2.0, 3.0], 16.0),
    ("v_fmamk_f32 v4, v1, 0x41200000, v2", [2.0, 3.0], 23.0),
    ("v_mul_f32_e64 v4, v1, 0.15915494", [1.0], 0x3E22F983),
    ("v_add_f32_e64 v4, v1, v2 clamp", [NAN, 1.0], 0.0),
    ("v_cndmask_b32_e64 v4, -|v1|, v2, s[12:13]", [2.0], -2.0),
    ("v_cmp_class_f32 vcc, v1, v2; v_cndmask_b32 v4, 0, v3, vcc", [-TINY, 1 << 4, 1], 1),
    ("v_cmp_class_f32 vcc, v1, v2; v_cndmask_b32 v4, 0, v3, vcc", [-TINY, ~(1 << 4), 1], 0),
    ("v_cmpx_gt_u32 vcc, 5, v0; v_mov_b32 v4, 1", [], np.where(LANE < 5, 1, OLD)),
    ("v_cvt_u32_f32 v4, v1", [1e30], -1),
    ("v_cvt_i32_f32 v4, v1", [NAN], 0),
    ("v_cvt_flr_i32_f32 v4, v1", [-1.5], -2),
    ("v_cvt_rpi_i32_f32 v4, v1", [-1.5], -1),
    ("v_cvt_f32_ubyte2 v4, v1", [0x00FE0000], 254.0),
    ("v_cvt_f16_i16 v4, v1", [0x1FFFE], (-2, 0)),
    ("v_cvt_pkrtz_f16_f32 v4, v1, v2", [1e9, 2049.9], (65504, 2048)),
    ("v_cvt_pk_i16_i32 v4, v1, v2", [-70000, 5], 0x00058000),
    ("v_cvt_f32_bf16_sdwa v4, v1 src0_sel:WORD_1", [0x40401234], 3.0),
    ("v_cvt_pk_fp8_f32 v4, v1, v2", [448.0, -1.0], 0xAAAAB87E),
    ("v_cvt_pk_fp8_f32 v4, v1, v2 op_sel:[0,0,1]", [500.0, 2.0**-9], 0x017FBBBB),
    ("v_cvt_pk_bf8_f32 v4, v1, v2", [1e9, 1.0], 0xAAAA3C7C),
    ("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 1; v_cvt_pk_fp8_f32 v4, v1, v1", [500.0], 0xAAAA7E7E),
    ("v_cvt_f32_fp8_sdwa v4, v1 src0_sel:BYTE_3", [0x7E000000], 448.0),
    ("v_cvt_pk_f32_fp8 v[4:5], v1; v_sub_f32 v4, v4, v5", [0x4038], -1.0),
    ("v_cvt_scalef32_pk_f32_fp8 v[4:5], v1, v2 op_sel:[1,0,0]", [0x00380000, 9.0], 8.0),
    ("v_cvt_scalef32_pk_fp8_f32 v4, v1, v2, v3", [4.0, 8.0, 4.0], 0xAAAA4038),
    ("v_cvt_scalef32_pk_fp8_f16 v4, v1, 2.0 op_sel:[0,0,1]", [(2, 4)], 0x4038BBBB),
    ("v_cvt_scalef32_pk_f16_fp8 v4, v1, 2.0", [0x4038], (2, 4)),
    ("v_trig_preop_f64 v[4:5], 1.0, 0", [], 0x6DC9C882),  # 2/pi is 0x3fe45f306dc9c882a53f84eafa3ea69b...
    ("v_trig_preop_f64 v[4:5], 1.0, 1; v_mov_b32 v4, v5", [], 0x3C94A7F0),
    ("v_fma_f16 v4, v1, v2, v2 op_sel:[1,0,0,0]", [(1, 2), (3, 4)], 0xAAAA4880),
    ("v_fma_f16 v4, v1, v2, v2 op_sel:[0,1,0,1]", [(1, 2), (3, 4)], 0x4700BBBB),
    ("v_fma_legacy_f16 v4, v1, v2, v2", [(1, 2), (3, 4)], (6, 0)),
    ("v_pk_add_f16 v4, v1, v2 op_sel:[1,0] op_sel_hi:[0,1] neg_hi:[0,1]", [(1, 2), (10, 20)], (12, -19)),
    ("v_pk_mul_f16 v4, v1, 2.0", [(3, 5)], (6, 0)),
    ("v_mov_b32 v4, v2; v_pk_fmac_f16 v4, v1, v1", [(3, 5), (1, 2)], (10, 27)),
    ("v_pk_mad_i16 v4, v1, v1, v2 clamp", [0x01000002, 0xFFFFFFFF], 0x7FFF0003),
    ("v_pk_add_f32 v[4:5], v[2:3], v[2:3] op_sel:[1,0] neg_lo:[0,1]", [0, 1.0, 8.0], 7.0),
    ("v_fma_mix_f32 v4, v1, v2, -v1 op_sel:[1,0,0] op_sel_hi:[1,0,1]", [(1, 3), 0.5], 0.5),
    ("v_fma_mixhi_f16 v4, v1, v2, 1.0", [2.0, 3.0], 0x4700BBBB),
    ("v_fma_mixlo_f16 v4, v1, v2, 0", [-0.0, 3.0], 0xAAAA0000),
    ("v_dot2_f32_f16 v4, v1, v2, v3", [(1, 2), (3, 4), 0.5], 11.5),
    ("v_dot2_f32_f16 v4, v1, 2.0, 0", [(3, 5)], 6.0),
    ("v_dot2_f32_bf16 v4, v1, v1, v2", [0x40004040, 0.5], 13.5),
    ("v_dot4_i32_i8 v4, v1, v2, v3", [0xFF020304, 0x05FF0102, 100], 104),
    ("v_dot8_u32_u4 v4, v1, v1, 1", [0xF0000021], 231),
    ("v_mad_i32_i24 v4, v1, v2, v3", [0x55FFFFFE, 3, 1], -5),
    ("v_mul_hi_u32_u24 v4, v1, v1", [-1], 0xFFFF),
    ("v_mad_i32_i16 v4, v1, v1, 1 op_sel:[0,1,0,0]", [0x7000FFFE], -0xE000 + 1),
    ("v_sad_u8 v4, v1, v2, 1", [0x01FF0005, 0x02000001], 261),
    ("v_alignbyte_b32 v4, v1, v2, 5", [0x11223344, 0x55667788], 0x44556677),
    ("v_perm_b32 v4, v1, v2, v3", [0x80223344, 0x55667788, 0x0D0C0B05], 0xFF00FF33),
    ("v_bfm_b32 v4, 5, 4", [], 0x1F0),
    ("v_bfe_i32 v4, v1, 28, 8", [0x80000000], -8),
    ("v_bfe_u32 v4, v1, 3, 32", [-1], 0),
    ("v_bitop3_b32 v4, v1, v2, v3 bitop3:0x6c", [0xF0, 0xCC, 0xAA], 0x6C),
    ("v_sat_pk_u8_i16 v4, v1", [0x0200FFFF], 0xFF00),
    ("v_ashr_pk_i8_i32 v4, v1, v2, 4", [-9999, 0x50], 0xAAAA0580),
    ("v_swap_b32 v4, v1; v_sub_u32 v4, v1, v4", [5], OLD - 5),
    ("v_accvgpr_write_b32 a3, v1; v_accvgpr_mov_b32 a0, a3; v_accvgpr_read_b32 v4, a0", [7], 7),
    ("v_add_u32_sdwa v4, sext(v1), v2 " + SEL("DWORD", "PAD", "BYTE_1"), [0xFE00, 5], 3),
    ("v_add_u32_sdwa v4, v1, v2 " + SEL("BYTE_1", "SEXT", "WORD_1"), [0x00800000, 1], 0xFFFF8100),
    ("v_add_u32_sdwa v4, v1, v2 " + SEL("BYTE_2", "PRESERVE", "BYTE_0"), [0x1FF, 2], 0xAA01BBBB),
    ("v_add_f16_sdwa v4, -v1, v2 " + SEL("WORD_1", "PAD", "WORD_1"), [(1, 2), (5, 9)], (0, 3)),
    ("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 1; v_add_f32 v4, v1, v2", [1.0, 1e-30], 1 + 2.0**-23),
    ("s_setreg_b32 hwreg(HW_REG_MODE, 0, 2), s13; v_subrev_f32 v4, v2, v1", [1.0, 1e-30, 3], 1 - 2.0**-24),
    ("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 1; v_mul_f32 v4, v1, v2", [TINY, 2.0**10], 2.0**-120),
    ("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 2; v_mul_f32 v4, v1, v2", [TINY, 2.0**10], 0.0),
]

DPP = "v_mov_b32_dpp v4, v0 {} row_mask:0xf bank_mask:0xf".format
HALF = "s_mov_b32 exec_hi, 0; "
ACROSS_LANES = [
    (DPP("quad_perm:[3,0,0,1]"), LANE - LANE % 4 + np.tile([3, 0, 0, 1], 16)),
    (DPP("row_shl:3"), np.where(COLUMN < 13, LANE + 3, OLD)),
    (DPP("row_shr:2") + " bound_ctrl:1", np.where(COLUMN >= 2, LANE - 2, 0)),
    (DPP("row_ror:1"), np.roll(LANE.reshape(4, 16), 1, axis=1).ravel()),
    (DPP("wave_shl:1"), np.append(LANE[1:], OLD)),
    (DPP("wave_shr:1"), np.append(OLD, LANE[:-1])),
    (DPP("wave_rol:1"), np.roll(LANE, -1)),
    (DPP("wave_ror:1"), np.roll(LANE, 1)),
    (DPP("row_mirror"), 16 * ROW + 15 - COLUMN),
    (DPP("row_newbcast:5"), 16 * ROW + 5),
    ("v_mov_b32_dpp v4, v0 row_bcast:15 row_mask:0xa bank_mask:0xf", np.array([OLD, 15, OLD, 47])[ROW]),
    (
        "v_mov_b32_dpp v4, v0 row_bcast:31 row_mask:0xc bank_mask:0x1",
        np.where((ROW > 1) & (COLUMN < 4), 31, OLD),
    ),
    (HALF + DPP("wave_shl:1"), np.where(LANE < 31, LANE + 1, OLD)),
    ("ds_swizzle_b32 v4, v0 offset:swizzle(SWAP,16)", LANE ^ 16),
    ("ds_swizzle_b32 v4, v0 offset:swizzle(REVERSE,8)", LANE.reshape(8, 8)[:, ::-1].ravel()),
    ("ds_swizzle_b32 v4, v0 offset:swizzle(BROADCAST,4,1)", LANE // 4 * 4 + 1),
    ("ds_swizzle_b32 v4, v0 offset:swizzle(QUAD_PERM,1,0,3,2)", LANE ^ 1),
    ('ds_swizzle_b32 v4, v0 offset:swizzle(BITMASK_PERM,"01pip")', (LANE & 0b100111 | 8) ^ 2),
    ("ds_swizzle_b32 v4, v0 offset:0x041f", LANE ^ 1),
    ("ds_swizzle_b32 v4, v0 offset:0x801b", LANE ^ 3),
    (
        HALF + "ds_bpermute_b32 v4, v10, v0 offset:4",
        np.select([LANE < 16, LANE < 32], [2 * LANE + 1, 0], OLD),
    ),
    ("ds_permute_b32 v4, v10, v0", np.where(LANE % 2, 0, LANE // 2 + 32)),
    ("v_permlane32_swap_b32 v4, v0", np.where(LANE < 32, OLD, LANE - 32)),
    ("v_permlane32_swap_b32 v0, v4", np.where(LANE < 32, LANE + 32, OLD)),
    ("v_permlane16_swap_b32 v4, v0", np.where(ROW % 2, LANE - 16, OLD)),
    (
        "s_mov_b32 exec_lo, 0; v_readfirstlane_b32 s20, v0; v_writelane_b32 v4, s20, 3",
        np.where(LANE == 3, 32, OLD),
    ),
]

SCALAR = [  # With the result in s20, and SCC, which starts clear.
    ("s_absdiff_i32 s20, s11, s12", [2, 9], 7, 1),
    ("s_add_i32 s20, s11, 1", [2**31 - 1], 2**31, 1),
    ("s_sub_u32 s20, s11, s12", [1, 2], -1, 1),
    ("s_lshl3_add_u32 s20, s11, s12", [2**29, 5], 5, 1),
    ("s_max_u32 s20, s11, s12", [-1, 2], -1, 1),
    ("s_bcnt0_i32_b64 s20, s[12:13]", [0, 7, -1], 29, 1),
    ("s_ff0_i32_b32 s20, s11", [7], 3, 0),
    ("s_flbit_i32_i64 s20, s[12:13]", [0, 0xF0000000, -1], 36, 0),
    ("s_bfe_u64 s[20:21], s[12:13], s11", [8 << 16 | 28, 0xA0000000, 0x1B], 0xBA, 1),
    ("s_bfm_b64 s[20:21], 36, 30; s_mov_b32 s20, s21", [], -1, 0),
    ("s_mov_b32 s20, s11; s_bitset0_b32 s20, 33; s_bitset1_b32 s20, 31", [3], 0x80000001, 0),
    ("s_mov_b32 s20, 0; s_bitcmp1_b64 s[12:13], 33; s_cmov_b32 s20, 9", [0, 0, 2], 9, 1),
    ("s_mov_b32 s20, 0; s_cmpk_lt_i32 s11, 0xffff; s_cmovk_i32 s20, 0x8000", [-2], -0x8000, 1),
    ("s_mov_b32 s20, 0; s_cmpk_lt_u32 s11, 0xffff", [0x10000], 0, 0),
    ("s_nand_b32 s20, s11, s11", [-1], 0, 0),
    ("s_xnor_b32 s20, s11, s12", [5, 6], ~3, 1),
    ("s_pack_lh_b32_b16 s20, s11, s12", [0x11112222, 0x33334444], 0x33332222, 0),
    ("s_andn1_saveexec_b64 s[22:23], 5; s_add_u32 s20, exec_lo, s22", [], ~5 - 1, 1),
    ("s_andn2_wrexec_b64 s[20:21], 5", [], 0, 0),
    ("s_mov_b32 m0, 2; s_movrels_b32 s20, s11", [1, 2, 3], 3, 0),
    ("s_mov_b32 m0, 2; s_movreld_b64 s[18:19], s[12:13]", [1, 2, 3], 2, 0),
    ("s_getreg_b32 s20, hwreg(HW_REG_MODE, 4, 4)", [], 15, 0),
]

FILLED = "ds_write_b64 v10, v[2:3]; "
STORED = "global_store_dwordx2 v10, v[2:3], s[4:5]; "
COPIED = "s_mov_b32 m0, 64; global_load_lds_dword v10, s[4:5] offset:4; s_waitcnt vmcnt(0); "
BUFFER = "s_mov_b64 s[24:25], s[4:5]; s_movk_i32 s26, 72; s_mov_b32 s27, 0x27000; "
RELOAD = "global_load_dword v4, v10, s[4:5]"
MEMORY = [
    (FILLED + "ds_read_i8 v4, v10 offset:5", [0, 0, 0x8000], -128),
    (FILLED + "ds_read_u16_d16_hi v4, v10 offset:2", [0, 0x12340000], 0x12340000),
    (FILLED + "ds_write_b8_d16_hi v10, v1 offset:1; ds_read_b32 v4, v10", [0x770000, -1], 0xFFFF77FF),
    ("ds_write2st64_b32 v10, v1, v2 offset0:1 offset1:4; ds_read_b32 v4, v10 offset:1024", [1, 2], 2),
    ("ds_write2_b32 v10, v1, v2 offset1:1; ds_read2_b32 v[4:5], v10 offset0:1", [1, 2], 2),
    (FILLED + "ds_cmpst_b32 v10, v2, v1; ds_cmpst_rtn_b32 v4, v10, v2, v3", [7, 5, 9], 7),
    (FILLED + "ds_dec_u32 v10, v1; ds_wrxchg_rtn_b32 v4, v10, v3", [7, 0], 7),
    (FILLED + "ds_max_i64 v10, v[4:5]; ds_read_b32 v4, v10", [0, 1, 2], 1),
    (FILLED + "ds_pk_add_f16 v10, v1; ds_read_b32 v4, v10", [(1, 2), (10, 20)], (11, 22)),
    (FILLED + "ds_add_rtn_u32 v4, v1, v3", [0, 100, 2], 100 + 2 * LANE),
    (STORED + "global_load_sbyte_d16 v4, v10, s[4:5]", [0, 0x80], 0xFF80),
    (STORED + "global_atomic_umin v10, v1, s[4:5]; global_atomic_swap v4, v10, v1, s[4:5] sc0", [3, -1], 3),
    (STORED + BUFFER + "buffer_atomic_cmpswap v[2:3], v10, s[24:27], 0 offen; " + RELOAD, [0, 5, 6], 5),
    (STORED + BUFFER + "buffer_atomic_add v4, v10, s[24:27], 0 offen sc0", [0, 5], np.where(LANE < 9, 5, 0)),
    (STORED + "global_atomic_cmpswap_x2 v10, v[0:3], s[4:5]; " + RELOAD, [0, 5, 6], LANE),
    (STORED + COPIED + "v_lshlrev_b32 v1, 2, v0; ds_read_b32 v4, v1 offset:68", [0, 1, 2], 2),
]


@pytest.mark.parametrize(("code", "inputs", "expected"), VECTOR + MEMORY)
def test_vector_and_memory(code, inputs, expected):
    check(outcome(code, *inputs)[0], expected)


@pytest.mark.parametrize(("code", "expected"), ACROSS_LANES)
def test_across_lanes(code, expected):
    check(outcome(code)[0], expected)


@pytest.mark.parametrize(("code", "inputs", "expected", "scc"), SCALAR)
def test_scalar(code, inputs, expected, scc):
    reported = "; s_cselect_b32 s21, 1, 0; s_mov_b64 exec, -1; v_mov_b32 v4, s20; v_mov_b32 v5, s21"
    assert outcome(code + reported, *inputs)[:, 0].tolist() == [bits(expected), scc]


def test_gfx942_has_its_own_fp8():
    check(outcome("v_cvt_f32_fp8 v4, v1", 0x40, chip="gfx942")[0], 1.0)
    check(outcome("v_cvt_f32_fp8 v4, v1", 0x80, chip="gfx942")[0], NAN)
    check(outcome("v_cvt_pk_fp8_f32 v4, v1, v2", 240.0, 448.0, chip="gfx942")[0], 0xAAAA807F)


def test_mad_rounds_twice_and_flushes():
    check(outcome("v_mad_f32 v4, v1, v1, -1.0", 1 + 2.0**-13, chip="gfx906")[0], 2.0**-12)
    check(outcome("v_mad_f32 v4, v1, 1.0, v1", TINY, chip="gfx906")[0], 0.0)


def test_preloaded_arguments_skip_the_trap_of_older_compilers():
    body = "s_trap 2\n.fill 63, 4, 0xbf800000\nv_mov_b32 v1, 9\nglobal_store_dword v0, v1, s[2:3]"
    out = np.zeros(1, np.int32)
    run(assembled(body, user_sgpr_kernarg_preload_length=2), "k", out, block=1)
    assert out[0] == 9


def test_an_f64_reciprocal_needs_refining():
    result = outcome("v_cvt_f64_i32 v[4:5], 3; v_rcp_f64 v[4:5], v[4:5]").T.copy().view(np.float64)
    assert 2.0**-30 < abs(result[0, 0] * 3 - 1) < 2.0**-23


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("v_mfma_i32_4x4x4_16b_i8 a[0:3], v1, v2, a[0:3]", "`v_mfma_i32_4x4x4_16b_i8` is not modelled"),
        ("v_mfma_f32_4x4x1_16b_f32 a[0:3], v1, v2, a[0:3] cbsz:1", "the modifier `cbsz:1`"),
        ("s_branch over\n.long 0x7e000200\nover:", "`.long` is not modelled"),
        ("v_add_f32_e64 v1, v2, v3 mul:2", "the modifier `mul:2` in `v_add_f32_e64`"),
        ("global_load_dword v1, v[2:3], off tfe", "the modifier `tfe`"),
        ("ds_write_b32 v1, v2 gds", "the modifier `gds`"),
        ("v_and_b32_e64 v1, v2, v3 clamp", "the modifier `clamp`"),
        ("v_mov_b32_dpp v1, v2 row_share:1", "the modifier `row_share:1`"),
        ("v_add_u32 v1, -v2, v3", "the operand `-v2`"),
        ("v_mov_b32 v1, ttmp3", "the operand `ttmp3`"),
        ("v_add_f64 v[0:1], v2, v[4:5]", "the operand `v2`"),
        ("s_mov_b32 s1, v2", "the operand `v2`"),
        ("v_add_f32 v1, v2", "a form with 2 operands"),
        ("s_getreg_b32 s1, hwreg(HW_REG_HW_ID)", "HW_REG_HW_ID"),
        ("s_add_u32 s0, s0, printf@rel32@lo+4", "the external symbol `printf`"),
        ("v_mov_b32 v72, 0", "v72 is beyond the registers of `k`"),
    ],
)
def test_what_is_not_modelled_is_refused_with_its_line(code, problem):
    with pytest.raises(KgenError, match=re.escape(problem)) as caught:
        run(assembled("s_nop 0\n" + code), "k", np.zeros(1))
    assert caught.value.place.line == 2 + (".long" in code)


def complaints(text, chip):
    command = [tool("llvm-mc-22"), "-triple=amdgcn-amd-amdhsa", f"-mcpu={chip}"]
    return subprocess.run(command, input=text, capture_output=True, text=True).stderr


def test_the_assembler_accepts_these_cases():
    lines = [line for code, *_ in VECTOR + ACROSS_LANES + SCALAR + MEMORY for line in code.split("; ")]
    assert complaints(assembly("\n".join(lines)).partition("\n.amdgcn_target")[0], "gfx950") == ""


def test_the_table_holds_only_real_instructions():
    outcome("s_nop 0")  # The first launch fills the table.
    names = sorted({*OPERATIONS, *DECODERS})
    unknown = set(names)
    for chip in ("gfx906", "gfx90a", "gfx950"):
        pattern = r":(\d+):1: error: (?:invalid instruction|instruction not supported)"
        unknown &= {names[int(line) - 1] for line in re.findall(pattern, complaints("\n".join(names), chip))}
    assert {DECODERS[name].__module__ for name in unknown} == {"kgen.emulator.amdgpu.gfx938"}
