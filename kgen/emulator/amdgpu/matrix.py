"""The matrix instructions (MFMA), with the layouts of AMD's manuals and its matrix instruction calculator.

An instruction adds A[m, k] times B[k, n] to C[m, n], for each of one or more blocks. It ignores EXEC and MODE.
"""

import re
from collections.abc import Callable
from functools import cache

import numpy as np

from kgen.emulator import floats
from kgen.emulator.amdgpu.chips import Chip, Type, Unmodelled
from kgen.emulator.amdgpu.decoder import Decoder, parse_registers
from kgen.emulator.amdgpu.lanes import WAVE
from kgen.emulator.amdgpu.table import decodes
from kgen.emulator.amdgpu.waves import Reader, Step, Waves
from kgen.emulator.floats import BF16, F16, F32
from kgen.emulator.storage import Array

_HALF_SHAPES = "32x32x4_2b 16x16x4_4b 4x4x4_16b 32x32x8 16x16x16"
# Shapes by the operands' types, as gfx942 and gfx950 spell them.
_FORMS = {
    "f32": "32x32x1_2b 16x16x1_4b 4x4x1_16b 32x32x2 16x16x4",
    "f16": f"{_HALF_SHAPES} 32x32x16 16x16x32",
    "bf16": f"{_HALF_SHAPES} 32x32x16 16x16x32",
    **{f"{a}_{b}": "32x32x16 16x16x32" for a in ("fp8", "bf8") for b in ("fp8", "bf8")},
}
# gfx90a's names leave the number of blocks out.
_OLDER_FORMS = {
    "f32": "32x32x1 16x16x1 4x4x1 32x32x2 16x16x4",
    "f16": "32x32x4 16x16x4 4x4x4 32x32x8 16x16x16",
    "bf16_1k": "32x32x4 16x16x4 4x4x4 32x32x8 16x16x16",
    "bf16": "32x32x2 16x16x2 4x4x2 32x32x4 16x16x8",
}
_NAMES = [
    f"v_mfma_f32_{shape}{joint}{types}"
    for forms, joint in ((_FORMS, "_"), (_OLDER_FORMS, ""))
    for types, shapes in forms.items()
    for shape in shapes.split()
]
_SHAPE = re.compile(r"(\d+)x\d+x(\d+)(?:_\d+b)?_?(\w+)")
_ROWS_TOGETHER = 4  # A lane holds this many neighbouring rows of C, in neighbouring registers.


@decodes(" ".join(_NAMES))
def _mfma(decoder: Decoder) -> Step:
    return decode_multiply(decoder, _result_registers)


def decode_multiply(decoder: Decoder, to_registers: Callable[[Array], Array]) -> Step:
    """`to_registers` lays products of shape (waves, blocks, m, n) out as (registers, waves, 64)."""
    shape = _SHAPE.search(decoder.opcode)
    assert shape
    side, depth = int(shape[1]), int(shape[2])
    names = shape[3].removesuffix("_e64").removesuffix("_1k").split("_")
    result, a, b, c = decoder.operands(4)
    # The size of the result tells the number of blocks, under every name.
    count = given.count if (given := parse_registers(result)) else 0
    blocks, rest = divmod(count * WAVE, side * side)
    if rest or not blocks or depth * side * blocks % WAVE:
        raise Unmodelled(f"the operand `{result}`")
    rows = decoder.registers(result, count, vector=True).rows
    read_a = _factor(decoder, a, _element(decoder.chip, names[0]), (blocks, side, depth))
    read_b = _factor(decoder, b, _element(decoder.chip, names[-1]), (blocks, side, depth))
    read_c = _addend(decoder, c, count)
    flushes = decoder.chip.matrix_flushes and names[0] != "f32"

    def step(waves: Waves) -> None:
        products = to_registers(read_a(waves) @ read_b(waves).swapaxes(2, 3))
        if flushes:
            waves.typed["f32"][rows] = floats.flush((products + floats.flush(read_c(waves))).astype(F32))
        else:
            waves.typed["f32"][rows] = products + read_c(waves)

    return step


def _element(chip: Chip, name: str) -> tuple[Type, bool]:
    """An operand's type, and whether its subnormals read as zero."""
    if name not in ("fp8", "bf8"):
        return {"f32": F32, "f16": F16, "bf16": BF16}[name], chip.matrix_flushes and name != "f32"
    if chip.fp8 is None:
        raise Unmodelled(f"fp8 on {chip.name}")
    return chip.fp8[name == "bf8"], False


@cache
def _widening(dtype: Type, flushes: bool) -> Callable[[Array], Array]:
    """From words to the float64 values of the elements packed in them."""
    if dtype == F32:
        return lambda words: words.view(F32).astype(np.float64)
    bits = np.dtype(f"u{dtype.itemsize}")
    values = np.arange(1 << 8 * dtype.itemsize).astype(bits).view(dtype)
    with np.errstate(invalid="ignore"):
        table = (floats.flush(values) if flushes else values).astype(np.float64)
    return lambda words: table.take(words.view(bits))


def _factor(decoder: Decoder, text: str, element: tuple[Type, bool], shape: tuple[int, int, int]) -> Reader:
    """A, or B transposed, as (waves, blocks, side, depth). Lanes count rows, then blocks, then runs of k."""
    blocks, side, depth = shape
    run = blocks * side * depth // WAVE
    rows = decoder.registers(text, run * element[0].itemsize // 4, vector=True).rows
    widen = _widening(*element)

    def read(waves: Waves) -> Array:
        words = waves.v[rows].reshape(rows.stop - rows.start, len(waves.ids), -1, blocks, side)
        return widen(np.ascontiguousarray(words.transpose(1, 3, 4, 2, 0))).reshape(-1, *shape)

    return read


def _addend(decoder: Decoder, text: str, count: int) -> Reader:
    if not parse_registers(text):
        return decoder.source(text, "f32")
    rows = decoder.registers(text, count, vector=True).rows
    return lambda waves: waves.typed["f32"][rows]


def _result_registers(products: Array) -> Array:
    """Each four rows take one lane for each column. When the lanes run out, the next four registers start."""
    waves, side = len(products), products.shape[-1]
    grouped = products.reshape(waves, -1, WAVE // side, _ROWS_TOGETHER, side)
    return grouped.transpose(1, 3, 0, 2, 4).reshape(-1, waves, WAVE)
