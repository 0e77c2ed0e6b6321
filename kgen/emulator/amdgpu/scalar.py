"""Scalar arithmetic."""

import operator
from functools import partial

import numpy as np

from kgen.emulator.amdgpu import bits
from kgen.emulator.amdgpu.table import Compute, define
from kgen.emulator.storage import Array
from kgen.emulator.words import reverse

_LOGIC: dict[str, Compute] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
    "andn2": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
}
_EXEC_LOGIC: dict[str, Compute] = {**_LOGIC, "andn1": lambda a, b: ~a & b, "orn1": lambda a, b: ~a | b}


def _tested(compute: Compute) -> Compute:
    """SCC says whether the result is not zero."""
    return lambda *sources: (result := compute(*sources), result != 0)


def _overflowing(compute: Compute) -> Compute:
    """SCC says whether the result does not fit."""
    return lambda a, b: (exact := compute(a.astype(np.int64), b), exact != exact.astype(a.dtype))


def _choose(prefers_first: Compute, a: Array, b: Array) -> tuple[Array, Array]:
    first = prefers_first(a, b)
    return np.where(first, a, b), first


def _save_exec(logic: Compute, a: Array, old: Array) -> tuple[Array, Array, Array]:
    new = logic(a, old)
    return old, new, new != 0


def _write_exec(logic: Compute, a: Array, old: Array) -> tuple[Array, Array, Array]:
    new = logic(a, old)
    return new, new, new != 0


def _shift_and_add(count: int, a: Array, b: Array) -> tuple[Array, Array]:
    total = (a.astype(np.uint64) << count) + b
    return total, total >> 32 != 0


def _define_sized(size: int) -> None:
    b, u, i = f"b{size}", f"u{size}", f"i{size}"
    define(f"s_mov_{b}", f"{u} = {u}", bits.same)
    define(f"s_cmov_{b}", f"{u} = {u} {u}@0 scc", lambda a, old, scc: np.where(scc, a, old))
    define(f"s_cselect_{b}", f"{u} = {u} {u} scc", lambda a, b, scc: np.where(scc, a, b))
    define(f"s_not_{b}", f"{u} scc = {u}", _tested(operator.invert))
    for name, logic in _LOGIC.items():
        define(f"s_{name}_{b}", f"{u} scc = {u} {u}", _tested(logic))
    define(f"s_lshl_{b}", f"{u} scc = {u} u32", _tested(bits.shift_left))
    define(f"s_lshr_{b}", f"{u} scc = {u} u32", _tested(bits.shift_right))
    define(f"s_ashr_{i}", f"{i} scc = {i} u32", _tested(bits.shift_right))
    for t in (u, i):
        define(f"s_bfe_{t}", f"{t} scc = {t} u32", _tested(lambda a, b: bits.field(a, b, b >> 16 & 127)))
    define(f"s_bfm_{b}", f"{u} = u32 u32", partial(bits.field_mask, f"uint{size}"))
    define(f"s_brev_{b}", f"{u} = {u}", reverse)
    define(f"s_bcnt0_i32_{b}", f"u32 scc = {u}", _tested(lambda a: np.bitwise_count(~a)))
    define(f"s_bcnt1_i32_{b}", f"u32 scc = {u}", _tested(np.bitwise_count))
    define(f"s_ff0_i32_{b}", f"i32 = {u}", lambda a: bits.lowest_one(~a))
    define(f"s_ff1_i32_{b}", f"i32 = {u}", bits.lowest_one)
    define(f"s_flbit_i32_{b}", f"i32 = {u}", bits.leading_zeros)
    define(f"s_bitset0_{b}", f"{u} = u32 {u}@0", lambda position, old: old & ~bits.single_bit(old, position))
    define(f"s_bitset1_{b}", f"{u} = u32 {u}@0", lambda position, old: old | bits.single_bit(old, position))
    define(f"s_bitcmp0_{b}", f"scc = {u} u32", lambda a, position: a & bits.single_bit(a, position) == 0)
    define(f"s_bitcmp1_{b}", f"scc = {u} u32", lambda a, position: a & bits.single_bit(a, position) != 0)


_define_sized(32)
_define_sized(64)

for _name, _logic in _EXEC_LOGIC.items():
    define(f"s_{_name}_saveexec_b64", "u64 exec scc = u64 exec", partial(_save_exec, _logic))
for _name in ("andn1", "andn2"):
    define(f"s_{_name}_wrexec_b64", "u64 exec scc = u64 exec", partial(_write_exec, _EXEC_LOGIC[_name]))

for _name, _compare in bits.COMPARISONS.items():
    _spelling = "lg" if _name == "ne" else _name
    for _sign in "iu":
        define(f"s_cmp_{_spelling}_{_sign}32", f"scc = {_sign}32 {_sign}32", _compare)
        define(f"s_cmpk_{_spelling}_{_sign}32", f"scc = {_sign}32 {_sign}16", _compare)
define("s_cmp_eq_u64", "scc = u64 u64", operator.eq)
define("s_cmp_lg_u64", "scc = u64 u64", operator.ne)

for _t in ("i32", "u32"):
    define(f"s_min_{_t}", f"{_t} scc = {_t} {_t}", partial(_choose, operator.lt))
    define(f"s_max_{_t}", f"{_t} scc = {_t} {_t}", partial(_choose, operator.ge))
    define(f"s_mul_hi_{_t}", f"{_t} = {_t} {_t}", bits.multiply_high)
for _count in (1, 2, 3, 4):
    define(f"s_lshl{_count}_add_u32", "u32 scc = u32 u32", partial(_shift_and_add, _count))

define("s_add_u32", "u32 scc = u32 u32", bits.add_with_carry)
define("s_addc_u32", "u32 scc = u32 u32 scc", bits.add_with_carry)
define("s_sub_u32", "u32 scc = u32 u32", bits.subtract_with_borrow)
define("s_subb_u32", "u32 scc = u32 u32 scc", bits.subtract_with_borrow)
define("s_add_i32", "i32 scc = i32 i32", _overflowing(operator.add))
define("s_addk_i32", "i32 scc = i32@0 i16", _overflowing(operator.add))
define("s_sub_i32", "i32 scc = i32 i32", _overflowing(operator.sub))
define("s_mul_i32", "u32 = u32 u32", operator.mul)
define("s_mulk_i32", "i32 = i32@0 i16", operator.mul)
define("s_movk_i32 s_sext_i32_i16", "i32 = i16", bits.same)
define("s_cmovk_i32", "i32 = i16 i32@0 scc", lambda a, old, scc: np.where(scc, a, old))
define("s_sext_i32_i8", "i32 = u32", lambda a: a.astype(np.int8))
define("s_abs_i32", "i32 scc = i32", _tested(np.abs))
define("s_absdiff_i32", "i32 scc = i32 i32", _tested(lambda a, b: np.abs(a - b)))
define("s_flbit_i32", "i32 = i32", bits.leading_sign_bits)
define("s_flbit_i32_i64", "i32 = i64", bits.leading_sign_bits)
define("s_pack_ll_b32_b16", "u32 = u32 u32", lambda a, b: a & 0xFFFF | b << 16)
define("s_pack_lh_b32_b16", "u32 = u32 u32", lambda a, b: a & 0xFFFF | b & 0xFFFF0000)
define("s_pack_hh_b32_b16", "u32 = u32 u32", lambda a, b: a >> 16 | b & 0xFFFF0000)
