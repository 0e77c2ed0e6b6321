"""Arithmetic in float64 that also tracks how far a correct kernel, in its own types, may be from each value."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgen.dtypes import DTYPES, float_info, is_float
from kgen.emulator import floats
from kgen.spec.operations import OPERATIONS

Values = NDArray[Any]


@dataclass(frozen=True)
class Bounded:
    value: Values  # float64 for every float type.
    error: Values  # Infinite where rounding could lead anywhere, as when it decides a comparison's sign.

    @staticmethod
    def exact(value: Any) -> "Bounded":
        value = np.asarray(value)
        return Bounded(value if value.dtype.kind in "biu" else value.astype(np.float64), np.zeros(()))

    def admits(self, found: Values) -> NDArray[np.bool_]:
        return np.asarray(_distance(found.astype(np.float64), self.value) <= self.error)

    def widened(self, more: Any) -> "Bounded":
        return Bounded(self.value, self.error + more)


def _distance(a: Values, b: Values) -> Values:
    """Any NaN equals any NaN, and is infinitely far from every number."""
    gap = np.asarray(np.abs(np.subtract(a, b, dtype=np.float64)))
    if not (is_unclear := np.isnan(gap)).any():
        return gap
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.where(is_unclear, np.inf, gap))


def ulp(values: Values, dtype: str) -> Values:
    """The spacing of `dtype` at each value."""
    info = float_info(dtype)
    _, exponent = np.frexp(np.maximum(np.abs(values), float(info.smallest_normal)))
    return np.where(np.isfinite(values), np.ldexp(float(info.eps), exponent - 1), 0)


def _through(function: Callable[..., Any], operands: Sequence[Bounded]) -> Bounded:
    """Errors pass through a function as far as it moves between the ends of their ranges."""
    value = np.asarray(function(*(operand.value for operand in operands)))
    error: Any = np.zeros(())
    ends = [(o.value - o.error, o.value + o.error) if o.error.any() else (o.value,) for o in operands]
    if any(len(end) > 1 for end in ends):
        for corner in itertools.product(*ends):
            error = np.maximum(error, _distance(function(*corner), value))
    return _unknown_where(Bounded(value, error), *(np.isinf(operand.error) for operand in operands))


def _unknown_where(result: Bounded, *conditions: Any) -> Bounded:
    error = result.error
    for condition in conditions:
        error = np.where(condition, np.inf, error)
    return Bounded(result.value, error)


def _rounded(result: Bounded, dtype: str, ulps: float) -> Bounded:
    if dtype == "f64":
        ulps *= 2  # The answer is rounded too.
    size = np.abs(result.value)
    error = result.error + ulps * ulp(size + result.error, dtype)
    largest = float(float_info(dtype).max)
    overflows = np.isfinite(size) & (size - error > largest)
    may_overflow = np.isfinite(size) & (size + error > largest)
    value = np.where(overflows, result.value * np.inf, result.value)
    return Bounded(value, np.where(overflows, 0, np.where(may_overflow, np.inf, error)))


def apply(name: str, operands: list[Bounded], dtype: str, ulps: float) -> Bounded:
    operation = OPERATIONS[name]
    if name == "where":
        condition, then, otherwise = operands
        value = np.where(condition.value, then.value, otherwise.value)
        either = _distance(then.value, otherwise.value) + then.error + otherwise.error
        return Bounded(value, np.where(condition.error, either, np.where(condition.value, then.error, otherwise.error)))
    if operation.typing == "compare":
        a, b = operands
        slack = a.error + b.error
        close = (slack > 0) & ~(_distance(a.value, b.value) > slack)
        return Bounded(operation.exact(a.value, b.value), np.where(close, np.inf, 0))
    if not is_float(dtype):
        exact = Bounded.exact(operation.exact(*(operand.value for operand in operands)))
        return _unknown_where(exact, *(operand.error > 0 for operand in operands))

    if dtype == "f64" and name in ("fma", "gelu", "gelu_tanh"):  # NumPy rounds on the way, and these magnify it.
        operands = [operand.widened(2 * ulp(operand.value, dtype)) for operand in operands]
    result = _through(operation.exact, operands)
    first, last = operands[0], operands[-1]
    if name in ("sin", "cos"):
        result = Bounded(result.value, np.where(first.error > 0.5, first.error, result.error))
    elif name in ("divide", "floor_divide", "remainder", "power"):
        pole = first if name == "power" else last
        result = _unknown_where(result, (pole.error > 0) & (pole.error >= np.abs(pole.value)))
    if name == "remainder":  # It is periodic, so its ends can agree when its middle does not.
        wraps = _through(np.floor_divide, operands).error > 0
        result = _unknown_where(result, wraps)
    rounded = _rounded(result, dtype, ulps)
    if name == "multiply":  # A product that fuses does not overflow by itself.
        return _unknown_where(rounded, np.isinf(rounded.value) & np.isfinite(first.value) & np.isfinite(last.value))
    return rounded


def cast(operand: Bounded, to: str) -> Bounded:
    if to == "bool":
        return apply("not_equal", [operand, Bounded.exact(0)], to, 0)
    if is_float(to):
        return _through(
            lambda x: floats.convert(np.atleast_1d(x * 1), DTYPES[to]).astype(np.float64).reshape(x.shape),
            [operand],
        )
    if operand.value.dtype.kind == "f":
        return _through(lambda x: floats.to_integer(np.atleast_1d(x), DTYPES[to]).reshape(x.shape), [operand])
    return Bounded(operand.value.astype(DTYPES[to]), operand.error)


def fold(name: str, operand: Bounded, axes: tuple[int, ...], dtype: str, serial: bool) -> Bounded:
    """`operand` is broadcast already. The reduced axes stay, with size one."""
    values, errors = operand.value, np.broadcast_to(operand.error, operand.value.shape)
    count = int(np.prod([values.shape[axis] for axis in axes]))
    worst = errors.max(axes, keepdims=True, initial=0)
    if name in ("max", "min"):
        limits = (-np.inf, np.inf) if is_float(dtype) else (np.iinfo(values.dtype).min, np.iinfo(values.dtype).max)
        extreme, start = (np.max, limits[0]) if name == "max" else (np.min, limits[1])
        return Bounded(extreme(values, axes, keepdims=True, initial=start), worst)
    if not is_float(dtype):
        return Bounded(values.sum(axes, values.dtype, keepdims=True), np.where(worst > 0, np.inf, 0))

    info = float_info(dtype)
    # One running sum rounds its first term `count` times. Sums of partial sums, as tuned kernels take, far fewer.
    roundings = count if serial else min(count, 8 + count**0.5)
    relative = roundings * float(info.eps) / 2 * (2 if dtype == "f64" else 1)
    sizes = np.where(np.isfinite(values), np.abs(values), 0)
    if name == "sum":
        magnitude = sizes.sum(axes, keepdims=True)
        total = Bounded(values.sum(axes, keepdims=True), errors.sum(axes, keepdims=True) + relative * magnitude)
        return _unknown_where(total, magnitude > float(info.max))
    deviations = values - values.sum(axes, keepdims=True) / np.float64(count)
    deviations -= deviations.sum(axes, keepdims=True) / np.float64(count)
    variance = (deviations**2).sum(axes, keepdims=True) / np.float64(count)
    largest = sizes.max(axes, keepdims=True, initial=0)
    # The roundings of a batch's own squares count too, and in second order so does that of the centre.
    error = (relative + 32 * float(info.eps)) * variance + 2 * np.sqrt(variance) * worst + worst**2
    error += float(info.eps) * (relative * largest) ** 2 * 16 + 4 * float(info.smallest_subnormal)
    result = Bounded(variance, np.where(np.isnan(error), 0, error))
    return _unknown_where(result, np.isinf(worst), 4 * count * largest**2 > float(info.max))
