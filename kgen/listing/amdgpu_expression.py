"""The assembler's integer expressions, as descriptors, `.set` and data directives use them."""

import operator
import re
from collections.abc import Callable
from functools import reduce

from kgen.listing.model import align_up

SYMBOL = r'(?:[A-Za-z_.$][\w.$]*|"[^"]+")'
_TOKEN = re.compile(rf"\d\w*|{SYMBOL}(?:@\w+)*|<<|>>|[<>=!]=|&&|\|\||\S")


def _divide(left: int, right: int) -> int:
    quotient = abs(left) // abs(right)
    return quotient if (left < 0) == (right < 0) else -quotient


def _greatest(*values: int) -> int:
    return max(values)


def _union(*values: int) -> int:
    return reduce(operator.or_, values)


# GNU precedence: unlike in C, the bitwise operators bind tighter than a sum, and a true comparison is -1.
_BINARY: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "||": (1, lambda a, b: int(bool(a or b))),
    "&&": (2, lambda a, b: int(bool(a and b))),
    "==": (3, lambda a, b: -(a == b)),
    "!=": (3, lambda a, b: -(a != b)),
    "<": (3, lambda a, b: -(a < b)),
    "<=": (3, lambda a, b: -(a <= b)),
    ">": (3, lambda a, b: -(a > b)),
    ">=": (3, lambda a, b: -(a >= b)),
    "+": (4, operator.add),
    "-": (4, operator.sub),
    "|": (5, operator.or_),
    "^": (5, operator.xor),
    "&": (5, operator.and_),
    "*": (6, operator.mul),
    "/": (6, _divide),
    "%": (6, lambda a, b: a - b * _divide(a, b)),
    "<<": (6, lambda a, b: a << (b & 63)),
    ">>": (6, lambda a, b: (a % 2**64) >> (b & 63)),
}
_UNARY: dict[str, Callable[[int], int]] = {
    "-": operator.neg,
    "+": operator.pos,
    "~": operator.invert,
    "!": lambda a: int(not a),
}
_FUNCTIONS: dict[str, Callable[..., int]] = {
    "max": _greatest,
    "or": _union,
    "alignto": align_up,
    # This one depends on the chip too, but a descriptor only adds it to take it away again.
    "extrasgprs": lambda vcc, flat_scratch, xnack: 6 if flat_scratch else 4 if xnack else 2 if vcc else 0,
    "totalnumvgprs": lambda agprs, vgprs: align_up(vgprs, 4) + agprs if agprs else vgprs,
}


def evaluate(text: str, value_of: Callable[[str], int]) -> int:
    """The value of `text`, with `value_of` giving that of each symbol. Raises `ValueError` if it has none."""
    tokens = ["", *reversed(_TOKEN.findall(text))]

    def expect(token: str) -> None:
        if tokens.pop() != token:
            raise ValueError(f"`{text}` is not an expression")

    def term() -> int:
        token = tokens.pop()
        if token in _UNARY:
            return _UNARY[token](term())
        if token == "(":
            value = binary(1)
            expect(")")
            return value
        if token in _FUNCTIONS and tokens[-1] == "(":
            arguments: list[int] = []
            while tokens[-1] == ("," if arguments else "("):
                tokens.pop()
                arguments.append(binary(1))
            expect(")")
            return _FUNCTIONS[token](*arguments)
        if token[:1].isdigit():
            return int(token, 8 if token.isdigit() and token[0] == "0" else 0)
        if not re.match(SYMBOL, token):
            raise ValueError(f"`{text}` is not an expression")
        return value_of(token)

    def binary(least_precedence: int) -> int:
        value = term()
        while tokens[-1] in _BINARY and _BINARY[tokens[-1]][0] >= least_precedence:
            precedence, apply = _BINARY[tokens.pop()]
            value = apply(value, binary(precedence + 1))
        return value

    try:
        result = binary(1)
    except (ZeroDivisionError, TypeError, RecursionError):
        raise ValueError(f"`{text}` has no value") from None
    expect("")
    return result
