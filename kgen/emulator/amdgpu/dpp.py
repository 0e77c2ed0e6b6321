"""DPP: an instruction's first source comes from another lane."""

from collections.abc import Callable

import numpy as np

from kgen.emulator.amdgpu.chips import Unmodelled
from kgen.emulator.amdgpu.decoder import Decoder, integer
from kgen.emulator.amdgpu.lanes import WAVE
from kgen.emulator.amdgpu.table import Compute
from kgen.emulator.amdgpu.waves import Reader, Step, Waves, Writer
from kgen.emulator.storage import Array

_LANE = np.arange(WAVE)
_ROW, _COLUMN = _LANE & ~15, _LANE & 15  # A row's first lane, and the place in the row.
_NONE = -1

# From a control's number to each lane's source lane.
_CONTROLS: dict[str, Callable[[int], Array]] = {
    "row_shl": lambda n: np.where(n + _COLUMN < 16, _LANE + n, _NONE),
    "row_shr": lambda n: np.where(n <= _COLUMN, _LANE - n, _NONE),
    "row_ror": lambda n: _ROW + (_COLUMN - n) % 16,
    "wave_shl": lambda n: np.where(n + _LANE < WAVE, _LANE + n, _NONE),
    "wave_shr": lambda n: np.where(n <= _LANE, _LANE - n, _NONE),
    "wave_rol": lambda n: (_LANE + n) % WAVE,
    "wave_ror": lambda n: (_LANE - n) % WAVE,
    "row_bcast": lambda n: np.where(n < _LANE, (_LANE & ~n) - 1, _NONE),
    "row_newbcast": lambda n: _ROW + n % 16,
}
_MIRRORS = {"row_mirror": 15, "row_half_mirror": 7}


def quad_permutation(choices: list[int]) -> Array:
    return np.asarray((_LANE & ~3) + np.array(choices)[_LANE & 3] % 4)


def _source_lanes(decoder: Decoder) -> Array:
    for name, flipped in _MIRRORS.items():
        if decoder.flag(name):
            return _LANE ^ flipped
    for name, control in _CONTROLS.items():
        if text := decoder.setting(name):
            return control(integer(text) % WAVE)
    if -1 not in (choices := decoder.numbers("quad_perm", 4, -1)):
        return quad_permutation(choices)
    decoder.finish()
    raise Unmodelled("DPP with no control")


def across_lanes(decoder: Decoder, compute: Compute, readers: list[Reader], write: Writer) -> Step:
    """A lane whose source is missing or inactive reads zero with `bound_ctrl`, and otherwise sits out."""
    rows, banks = decoder.number("row_mask", 15), decoder.number("bank_mask", 15)
    chosen = (rows >> _LANE // 16 & banks >> _COLUMN // 4 & 1).astype(np.bool_)
    reads_zero = bool(decoder.setting("bound_ctrl"))  # The old spelling, `bound_ctrl:0`, means the same.
    origins = _source_lanes(decoder)
    exists = origins != _NONE

    def step(waves: Waves) -> None:
        enabled, all_enabled = waves.enabled, waves.all_enabled
        found = exists if all_enabled else exists & enabled[:, origins]
        first, *others = (read(waves) for read in readers)
        if first.shape != enabled.shape:
            raise Unmodelled("DPP on a scalar")
        result = compute(np.where(found, first[:, origins], first.dtype.type(0)), *others)
        waves.enabled, waves.all_enabled = enabled & (chosen if reads_zero else chosen & found), False
        write(waves, result)
        waves.enabled, waves.all_enabled = enabled, all_enabled

    return step
