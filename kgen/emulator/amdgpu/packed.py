"""VOP3P: one operation on both halves of its operands, and the multiply-add of mixed precision."""

from dataclasses import replace
from functools import partial

import numpy as np

from kgen.emulator import floats
from kgen.emulator.amdgpu import bits
from kgen.emulator.amdgpu.chips import Unmodelled
from kgen.emulator.amdgpu.decoder import (
    TYPES,
    Decoder,
    Registers,
    as_bits,
    constant_bits,
    parse_registers,
    register_reader,
    then,
)
from kgen.emulator.amdgpu.floating import nearest_only
from kgen.emulator.amdgpu.forms import (
    HIGH,
    LOW,
    Operand,
    bind_operands,
    computation,
    read_source,
    with_signs,
    write_part,
)
from kgen.emulator.amdgpu.table import DECODERS, OPERATIONS, Operation, decodes
from kgen.emulator.amdgpu.waves import Reader, Step, Waves
from kgen.emulator.words import join_words

_PACKED = (
    "add_f16 mul_f16 fma_f16 min_f16 max_f16 add_f32 mul_f32 fma_f32 "
    "add_i16 add_u16 sub_i16 sub_u16 mul_lo_u16 mad_i16 mad_u16 min_i16 min_u16 max_i16 max_u16 "
    "lshlrev_b16 lshrrev_b16 ashrrev_i16"
)


def _half(decoder: Decoder, source: Operand, high: int) -> Reader:
    """Of a register for 16-bit types, or else of a pair. The other register of a pair need not be ready."""
    text, kind = source
    if TYPES[kind].itemsize == 2:
        return read_source(decoder, source, HIGH if high else LOW)
    if (pair := parse_registers(text)) is None:
        value = constant_bits(text, kind)
        extension = -1 if text.startswith("-") and "." not in text else 0
        return decoder.source(str(extension if high else value), kind)
    if pair.count != 2:
        raise Unmodelled(f"the operand `{text}`")
    register = Registers(pair.first + high, 1)
    decoder.used |= register.bits
    return register_reader(register, TYPES[kind])


def _decode_packed(operation: Operation, decoder: Decoder) -> Step:
    [(destination, kind)], sources = bind_operands(decoder, operation)
    compute = computation(decoder, operation, clamp=decoder.flag("clamp"))

    def readers(selection: str, usual: int, negation: str) -> list[Reader]:
        highs = decoder.numbers(selection, len(sources), usual)
        negations = decoder.numbers(negation, len(sources))
        if any(negations) and kind[0] != "f":
            raise Unmodelled(f"`{negation}` on integers")
        return [
            with_signs(decoder, _half(decoder, source, high), source[1], absolute=False, negated=bool(negated))
            for source, high, negated in zip(sources, highs, negations, strict=True)
        ]

    halves = readers("op_sel", 0, "neg_lo"), readers("op_sel_hi", 1, "neg_hi")
    dtype = TYPES[kind]
    join, whole = (bits.join_halves, "u32") if dtype.itemsize == 2 else (join_words, "u64")
    write = decoder.destination(destination, whole, vector=True)

    def step(waves: Waves) -> None:
        write(waves, join(*(as_bits(compute(*[read(waves) for read in half]), dtype) for half in halves)))

    return step


for _name in _PACKED.split():
    DECODERS[f"v_pk_{_name}"] = partial(_decode_packed, OPERATIONS[f"v_{_name}"])
for _name, _like, _last in (
    ("fmac_f16", "v_fma_f16", "f16@0"),
    ("minimum3_f16", "v_minimum3_f32", "f16"),
    ("maximum3_f16", "v_maximum3_f32", "f16"),
):
    _operation = replace(OPERATIONS[_like], results=("f16",), sources=("f16", "f16", _last))
    DECODERS[f"v_pk_{_name}"] = partial(_decode_packed, _operation)


@decodes("v_pk_mov_b32")
def _move_pair(decoder: Decoder) -> Step:
    destination, *sources = decoder.operands(3)
    highs = decoder.numbers("op_sel", 2)
    decoder.setting("op_sel_hi")  # It has no effect here.
    low, high = (_half(decoder, (text, "u32"), half) for text, half in zip(sources, highs, strict=True))
    write = decoder.destination(destination, "u64", vector=True)
    return lambda waves: write(waves, join_words(low(waves), high(waves)))


@decodes("v_fma_mix_f32 v_fma_mixlo_f16 v_fma_mixhi_f16")
def _mixed_fma(decoder: Decoder) -> Step:
    """`op_sel_hi` marks the sources that are f16, and `op_sel` chooses their halves."""
    destination, *sources = decoder.operands(4)
    widen = partial(np.asarray, dtype=floats.F32)
    readers = [
        then(read_source(decoder, (text, "f16"), HIGH if high else LOW), widen)
        if narrow
        else read_source(decoder, (text, "f32"))
        for text, narrow, high in zip(
            sources, decoder.numbers("op_sel_hi", 3), decoder.numbers("op_sel", 3), strict=True
        )
    ]
    operation: Operation = OPERATIONS["v_fma_f32"]
    if decoder.opcode.endswith("f32"):
        write = decoder.destination(destination, "f32", vector=True)
    else:
        operation = replace(operation, results=("f16",), compute=nearest_only(floats.F16, operation.function(decoder)))
        write = write_part(decoder, (destination, "f16"), HIGH if "hi" in decoder.opcode else LOW, "UNUSED_PRESERVE")
    compute = computation(decoder, operation, clamp=decoder.flag("clamp"))
    return lambda waves: write(waves, compute(*[read(waves) for read in readers]))
