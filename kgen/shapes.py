"""Sizes, strides and subscripts, as polynomials in numbers that are known only at launch."""

import ast
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

MAX_DEGREE = 16
MAX_TERMS = 64
_REMEMBERED = 4096  # Results of each operation. A planner repeats the same few for every variant.


@dataclass(frozen=True)
class Dim:
    """A dimension. As a variable of a polynomial, it is the position along that dimension."""

    name: str
    size: "Poly"

    def __str__(self) -> str:
        return self.name


Variable = str | Dim  # A name stands for a size, or for an i32 input.
Monomial = tuple[Variable, ...]


def _order(monomial: Monomial) -> list[tuple[bool, str]]:
    return [(isinstance(variable, str), str(variable)) for variable in monomial]


@dataclass(frozen=True)
class Poly:
    terms: tuple[tuple[Monomial, int], ...] = ()

    @staticmethod
    def of(value: "Poly | Variable | int") -> "Poly":
        if isinstance(value, Poly):
            return value
        if isinstance(value, int):
            return Poly((((), value),) if value else ())
        return Poly((((value,), 1),))

    @staticmethod
    @lru_cache(_REMEMBERED)
    def _collect(terms: tuple[tuple[Monomial, int], ...]) -> "Poly":
        totals: dict[Monomial, int] = {}
        for monomial, factor in terms:
            key = tuple(sorted(monomial, key=lambda variable: _order((variable,)))) if len(monomial) > 1 else monomial
            totals[key] = totals.get(key, 0) + factor
        kept = [(monomial, factor) for monomial, factor in totals.items() if factor]
        return Poly(tuple(sorted(kept, key=lambda term: (-len(term[0]), _order(term[0])))))

    def __add__(self, other: "Poly | int") -> "Poly":
        return Poly._collect(self.terms + Poly.of(other).terms)

    def __mul__(self, other: "Poly | int") -> "Poly":
        return Poly._collect(tuple((a + b, m * n) for a, m in self.terms for b, n in Poly.of(other).terms))

    def __sub__(self, other: "Poly | int") -> "Poly":
        return self + Poly.of(other) * -1

    def __str__(self) -> str:
        return self.format(str, times="*")

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(dict.fromkeys(variable for monomial, _ in self.terms for variable in monomial))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(variable for variable in self.variables if isinstance(variable, str))

    @property
    def dims(self) -> tuple[Dim, ...]:
        return tuple(variable for variable in self.variables if isinstance(variable, Dim))

    @property
    def constant(self) -> int | None:
        return None if self.variables else sum(factor for _, factor in self.terms)

    @property
    def common_factor(self) -> int:
        return math.gcd(*(factor for _, factor in self.terms))

    def exact_part(self, parts: int) -> "Poly":
        return Poly(tuple((monomial, factor // parts) for monomial, factor in self.terms))

    def divided_by(self, divisor: "Poly") -> "Poly | None":
        """The exact quotient, where both are single terms."""
        if len(self.terms) != 1 or len(divisor.terms) != 1:
            return None
        ((monomial, factor),), ((other, other_factor),) = self.terms, divisor.terms
        if factor % other_factor or Counter(other) - Counter(monomial):
            return None
        return product([factor // other_factor, *(Counter(monomial) - Counter(other)).elements()])

    @lru_cache(_REMEMBERED)  # noqa: B019 - a polynomial is a small value.
    def slope(self, variable: Variable) -> "Poly":
        """How much it grows for each step of `variable`."""
        moving = Poly(tuple(term for term in self.terms if variable in term[0]))
        return moving.substitute({variable: Poly.of(variable) + 1}) - moving if moving.terms else moving

    def substitute(self, values: Mapping[Variable, "Poly"] | Mapping[Dim, "Poly"] | Mapping[str, "Poly"]) -> "Poly":
        known: dict[Variable, Poly] = dict(values.items())
        terms = (
            product([factor, *(known.get(variable, variable) for variable in monomial)])
            for monomial, factor in self.terms
        )
        return sum(terms, Poly())

    def evaluate(self, values: Mapping[str, int]) -> int:
        return sum(factor * math.prod(values[str(name)] for name in monomial) for monomial, factor in self.terms)

    def format(self, spell: Callable[[Variable], str], times: str = " * ") -> str:
        text = ""
        for monomial, factor in self.terms:
            parts = [str(abs(factor))] * (abs(factor) != 1 or not monomial) + [spell(v) for v in monomial]
            sign = (" - " if factor < 0 else " + ") if text else "-" * (factor < 0)
            text += sign + times.join(parts)
        return text or "0"


def product(factors: Iterable[Poly | Variable | int]) -> Poly:
    return reduce(Poly.__mul__, map(Poly.of, factors), Poly.of(1))


def volume(dims: Iterable[Dim]) -> Poly:
    return product(dim.size for dim in dims)


def read_poly(node: ast.expr, leaf: Callable[[ast.expr], Poly]) -> Poly:
    """Integers joined by `+`, `-` and `*`. `leaf` reads any other part, or refuses it."""
    match node:
        case ast.Constant(int(value)) if not isinstance(value, bool) and value < 1 << 62:
            return Poly.of(value)
        case ast.UnaryOp(ast.USub(), operand):
            return read_poly(operand, leaf) * -1
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() as op, right):
            a, b = read_poly(left, leaf), read_poly(right, leaf)
            result = a + b if isinstance(op, ast.Add) else a - b if isinstance(op, ast.Sub) else a * b
            if len(result.terms) <= MAX_TERMS and all(len(monomial) <= MAX_DEGREE for monomial, _ in result.terms):
                return result
    return leaf(node)


@dataclass(frozen=True)
class Solution:
    """`name` is `(value - rest) / slope`, where `value` is that of the polynomial numbered `source`."""

    name: str
    source: int
    slope: Poly
    rest: Poly


def solve(polys: Sequence[Poly], known: Iterable[str] = ()) -> list[Solution]:
    """How to work out names from the values of `polys`, each from those before it, the plainest first."""
    solutions: list[Solution] = []
    settled = set(known)
    while True:
        candidates = []
        for source, poly in enumerate(polys):
            unknown = [name for name in poly.names if name not in settled]
            if len(unknown) == 1 and unknown[0] not in (slope := poly.slope(unknown[0])).names:
                candidates.append(Solution(unknown[0], source, slope, poly.substitute({unknown[0]: Poly()})))
        if not candidates:
            return solutions
        solutions.append(min(candidates, key=lambda solution: len(solution.slope.names)))
        settled.add(solutions[-1].name)
