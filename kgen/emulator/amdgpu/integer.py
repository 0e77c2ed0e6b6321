"""Vector integer arithmetic, logic and moves."""

import operator
from functools import partial, reduce

import numpy as np

from kgen.emulator.amdgpu import bits
from kgen.emulator.amdgpu.decoder import Decoder
from kgen.emulator.amdgpu.lanes import LANE
from kgen.emulator.amdgpu.table import Compute, Configured, define
from kgen.emulator.storage import Array
from kgen.emulator.words import join_words, reverse, truth_table

_LANES_BELOW = (np.uint64(1) << LANE) - np.uint64(1)


def define_comparison(name: str, sources: str, compare: Compute) -> None:
    define(f"v_cmp_{name}", f"mask = {sources}", compare)
    define(f"v_cmpx_{name}", f"mask active = {sources}", lambda a, b: (compare(a, b),) * 2)


def swapped(compute: Compute) -> Compute:
    return lambda a, b, *rest, **options: compute(b, a, *rest, **options)


def _multiply24(dtype: str, a: Array, b: Array) -> Array:
    return np.asarray((a.astype(dtype) << 8 >> 8).astype(np.int64) * (b.astype(dtype) << 8 >> 8))


def _multiply_add_wide(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """The second result is bit 64 of the sum."""
    product = a.astype(c.dtype) * b
    total, carry = bits.add_with_carry(product.view(np.uint64), c.view(np.uint64))
    return total, carry if c.dtype.kind == "u" else carry ^ (product < 0) ^ (c < 0)


def _median(a: Array, b: Array, c: Array) -> Array:
    return np.asarray(np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c)))


def _permute_bytes(high: Array, low: Array, selectors: Array) -> Array:
    """Selectors 0 to 7 take a byte, 8 to 11 the sign of a 16-bit half, 12 zeros, and the rest ones."""
    both = join_words(low, high)

    def chosen(selector: Array) -> Array:
        byte = both >> 8 * (selector & 7) & 0xFF
        if selector.max() < 8:
            return np.asarray(byte)
        sign = (both >> 16 * (selector & 3) + 15 & 1) * 0xFF
        return np.where(selector < 8, byte, np.where(selector < 12, sign, (selector > 12) * np.uint64(0xFF)))

    return np.asarray(reduce(operator.or_, (chosen(selectors >> at & 0xFF) << at for at in (0, 8, 16, 24))))


def _truth_table(decoder: Decoder) -> Compute:
    return truth_table(decoder.number("bitop3"))


def _parts(word: Array, width: int, dtype: str) -> list[Array]:
    return [(word.astype(dtype) << 32 - width - at >> 32 - width).astype(np.int64) for at in range(0, 32, width)]


def _dot(width: int, dtype: str, a: Array, b: Array, c: Array) -> Array:
    return sum(map(operator.mul, _parts(a, width, dtype), _parts(b, width, dtype)), c)


def _absolute_differences(width: int, a: Array, b: Array, c: Array) -> Array:
    return sum(map(np.abs, map(operator.sub, _parts(a, width, "uint32"), _parts(b, width, "uint32"))), c)


def _pack_saturated(dtype: str, a: Array, b: Array) -> Array:
    limits = np.iinfo(dtype)
    low, high = (x.astype(np.int64).clip(limits.min, limits.max) % 2**limits.bits for x in (a, b))
    return np.asarray(low | high << limits.bits)


def _define_typed(t: str) -> None:
    for name, compare in bits.COMPARISONS.items():
        define_comparison(f"{name}_{t}", f"{t} {t}", compare)
    shift = f"{t} = {'u16' if t.endswith('16') else 'u32'} {t}"
    if t[0] == "u":
        define(f"v_lshlrev_b{t[1:]}", shift, swapped(bits.shift_left))
    define(f"v_lshrrev_b{t[1:]}" if t[0] == "u" else f"v_ashrrev_{t}", shift, swapped(bits.shift_right))
    if t.endswith("64"):
        return
    two, three = f"{t} = {t} {t}", f"{t} = {t} {t} {t}"
    define(f"v_add_{t}", two, operator.add, saturates=True, keeps_half=t == "i16")
    define(f"v_sub_{t}", two, operator.sub, saturates=True, keeps_half=t == "i16")
    define(f"v_min_{t}", two, np.minimum)
    define(f"v_max_{t}", two, np.maximum)
    define(f"v_min3_{t}", three, lambda a, b, c: np.minimum(np.minimum(a, b), c), keeps_half=True)
    define(f"v_max3_{t}", three, lambda a, b, c: np.maximum(np.maximum(a, b), c), keeps_half=True)
    define(f"v_med3_{t}", three, _median, keeps_half=True)


def _define_signed_or_not(sign: str, dtype: str) -> None:
    half, word, wide = f"{sign}16", f"{sign}32", f"{sign}64"
    two, three = f"{word} = {word} {word}", f"{word} = {word} {word} {word}"
    times24 = partial(_multiply24, dtype)
    define(f"v_mul_hi_{word}", two, bits.multiply_high)
    define(f"v_mul_{word}_{sign}24", two, times24, saturates=True)
    define(f"v_mul_hi_{word}_{sign}24", two, lambda a, b: times24(a, b) >> 32)
    define(f"v_mad_{word}_{sign}24", three, lambda a, b, c: times24(a, b) + c, saturates=True)
    halves = f"{half} = {half} {half} {half}"
    define(f"v_mad_{half}", halves, lambda a, b, c: a * b + c, saturates=True, keeps_half=True)
    define(f"v_mad_legacy_{half}", halves, lambda a, b, c: a * b + c, saturates=True)
    widening = f"{word} = {half} {half} {word}"
    define(f"v_mad_{word}_{half}", widening, lambda a, b, c: a.astype(c.dtype) * b + c, saturates=True)
    define(f"v_mad_{wide}_{word}", f"{wide} mask = {word} {word} {wide}", _multiply_add_wide)
    define(f"v_bfe_{word}", f"{word} = {word} u32 u32", lambda a, at, width: bits.field(a, at, width & 31))
    define(f"v_cvt_pk_{half}_{word}", f"u32 = {word} {word}", partial(_pack_saturated, dtype[:-2] + "16"))
    pack_bytes = partial(_pack_saturated, dtype[:-2] + "8")
    define(
        f"v_ashr_pk_{sign}8_i32",
        "u16 = i32 i32 u32",
        lambda a, b, count: pack_bytes(bits.shift_right(a, count), bits.shift_right(b, count)),
        keeps_half=True,
    )
    for width in (16, 8, 4):
        dot = partial(_dot, width, dtype)
        define(f"v_dot{32 // width}_{word}_{sign}{width}", three, dot, saturates=True)
        if sign == "i":
            define(f"v_dot{32 // width}c_i32_i{width}", f"{two} i32@0", dot)


for _t in ("u16", "i16", "u32", "i32", "u64", "i64"):
    _define_typed(_t)
_define_signed_or_not("u", "uint32")
_define_signed_or_not("i", "int32")

_ONE, _TWO, _THREE = "u32 = u32", "u32 = u32 u32", "u32 = u32 u32 u32"
define("v_mov_b32 v_accvgpr_read_b32 v_accvgpr_write_b32 v_accvgpr_mov_b32", _ONE, bits.same)
define("v_mov_b64", "u64 = u64", bits.same)
define("v_swap_b32", "u32 u32 = u32@0 u32@1", lambda a, b: (b, a.copy()))
define("v_cndmask_b32", "u32 = b32 b32 mask", lambda a, b, mask: np.where(mask, b, a))

define("v_add_co_u32", "u32 mask = u32 u32", bits.add_with_carry)
define("v_addc_co_u32", "u32 mask = u32 u32 mask", bits.add_with_carry)
define("v_sub_co_u32", "u32 mask = u32 u32", bits.subtract_with_borrow)
define("v_subb_co_u32", "u32 mask = u32 u32 mask", bits.subtract_with_borrow)
define("v_subrev_co_u32", "u32 mask = u32 u32", swapped(bits.subtract_with_borrow))
define("v_subbrev_co_u32", "u32 mask = u32 u32 mask", swapped(bits.subtract_with_borrow))
define("v_subrev_u16", "u16 = u16 u16", swapped(operator.sub), saturates=True)
define("v_subrev_u32", _TWO, swapped(operator.sub), saturates=True)
define("v_mul_lo_u16", "u16 = u16 u16", operator.mul)
define("v_mul_lo_u32", _TWO, operator.mul)
define("v_add3_u32", _THREE, lambda a, b, c: a + b + c)
define("v_xad_u32", _THREE, lambda a, b, c: (a ^ b) + c)
define("v_lshl_add_u32", _THREE, lambda a, b, c: bits.shift_left(a, b) + c)
define("v_add_lshl_u32", _THREE, lambda a, b, c: bits.shift_left(a + b, c))
define("v_lshl_add_u64", "u64 = u64 u32 u64", lambda a, b, c: (a << (b & 7).astype(np.uint64)) + c)
for _width in (8, 16, 32):
    define(f"v_sad_u{_width}", _THREE, partial(_absolute_differences, _width), saturates=True)
define("v_sat_pk_u8_i16", _ONE, lambda a: _pack_saturated("uint8", *_parts(a, 16, "int32")))

define("v_not_b32", _ONE, operator.invert)
define("v_and_b32", _TWO, operator.and_)
define("v_or_b32", _TWO, operator.or_)
define("v_xor_b32", _TWO, operator.xor)
define("v_xnor_b32", _TWO, lambda a, b: ~(a ^ b))
define("v_or3_b32", _THREE, lambda a, b, c: a | b | c)
define("v_and_or_b32", _THREE, lambda a, b, c: a & b | c)
define("v_lshl_or_b32", _THREE, lambda a, b, c: bits.shift_left(a, b) | c)
define("v_bitop3_b32", _THREE, Configured(_truth_table))
define("v_bitop3_b16", "u16 = u16 u16 u16", Configured(_truth_table), keeps_half=True)
define("v_bfi_b32", _THREE, lambda mask, a, b: mask & a | ~mask & b)
define("v_bfm_b32", _TWO, partial(bits.field_mask, "uint32"))
define("v_alignbit_b32", _THREE, lambda high, low, count: join_words(low, high) >> (count & 31))
define("v_alignbyte_b32", _THREE, lambda high, low, count: join_words(low, high) >> 8 * (count & 3))
define("v_perm_b32", _THREE, _permute_bytes)
define("v_bfrev_b32", _ONE, reverse)
define("v_ffbh_u32", _ONE, bits.leading_zeros)
define("v_ffbh_i32", "i32 = i32", bits.leading_sign_bits)
define("v_ffbl_b32", _ONE, bits.lowest_one)
define("v_bcnt_u32_b32", _TWO, lambda a, b: np.bitwise_count(a) + b)
define("v_mbcnt_lo_u32_b32", _TWO, lambda a, b: np.bitwise_count(a & _LANES_BELOW) + b)
define("v_mbcnt_hi_u32_b32", _TWO, lambda a, b: np.bitwise_count(a & _LANES_BELOW >> 32) + b)
