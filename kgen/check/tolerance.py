"""How many ulp a drop-in is from the old kernel, so that a failure can say what its table would have to allow."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from kgen.check.bounds import Values, ulp
from kgen.check.trials import Trial
from kgen.check.verdict import Failure, same_bits
from kgen.dtypes import float_info, is_float

_BEYOND_ROUNDING = 1 / 16  # Of a value. A larger difference is a mistake, and no `ulp` is suggested for it.


class NearMiss(Failure):
    """A difference, with the `ulp` that would allow it as the table stands and with `fast_math`, or infinity."""

    def __init__(self, failure: Failure, as_it_stands: float, with_fast_math: float) -> None:
        super().__init__(failure.verdict.detail)
        self.verdict, self.as_it_stands, self.with_fast_math = failure.verdict, as_it_stands, with_fast_math


def ulps_apart(ours: Values, theirs: Values, dtype: str, allowance: Values | None) -> Values:
    """For each element, the least `ulp` at which the two agree. Without an allowance, 0 is for the same bits only."""
    with np.errstate(all="ignore"):
        a, b = ours.astype(np.float64), theirs.astype(np.float64)
        gap = np.where(a == b, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
        steps = np.ceil((gap - (0 if allowance is None else allowance)) / ulp(b, dtype)) if is_float(dtype) else np.inf
        apart = np.where(same_bits(ours, theirs), 0, np.maximum(steps, 1))
        return apart if allowance is None else np.where(gap <= allowance, 0, apart)


def worth_allowing(apart: Values, dtype: str) -> float:
    """The largest of `ulps_apart`, or infinity if that is no matter of rounding."""
    most = float(apart.max(initial=0))
    return (
        most if not most or (is_float(dtype) and most * float(float_info(dtype).eps) <= _BEYOND_ROUNDING) else math.inf
    )


def try_each(trials: Iterable[Trial], check: Callable[[Trial], None]) -> int:
    """Count the trials. Near misses wait for the end, so that the `ulp` that is suggested covers them all."""
    count, misses = 0, []
    for trial in trials:
        count += 1
        try:
            check(trial)
        except NearMiss as miss:
            misses.append(miss)
    if not misses:
        return count
    worst = max(misses, key=lambda miss: miss.as_it_stands)
    with_fast_math = max(miss.with_fast_math for miss in misses)
    remedies = [f"`ulp = {worst.as_it_stands:.0f}`"] if worst.as_it_stands < math.inf else []
    if with_fast_math < worst.as_it_stands:
        remedies.append(f"`fast_math = true` and `ulp = {with_fast_math:.0f}`, if the old kernel was compiled that way")
    worst.verdict = replace(worst.verdict, detail=f"{worst.verdict.detail}; it would take {', or '.join(remedies)}")
    raise worst
