"""Every operation that `compute` can use. This table feeds type checking, lowering, validation and the docs."""

import ast
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

# How operands are typed. "number": brought to one type, which the result has. "float": the same, with integers
# made f32. "compare": brought to one type, giving a bool. "bits": integers or bools. "choice": a condition first.
Typing = Literal["number", "float", "compare", "bits", "choice"]


@dataclass(frozen=True)
class Operation:
    arity: int
    typing: Typing
    exact: Callable[..., Any]  # On float64 or integer arrays.
    ulp: float = 0  # The most that a float result may be off.
    infix: str = ""  # Its operator in the kernel language. Without one, it is the library's function of this name.
    variants: Mapping[str, float] = field(default_factory=dict)  # Other implementations, for drop-ins, with their ulp.


_erf = np.vectorize(math.erf, otypes=[np.float64])
_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def _sigmoid(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _gelu_tanh(x: Any) -> Any:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative x.
    return x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


FUNCTIONS = {
    "where": Operation(3, "choice", np.where),
    "abs": Operation(1, "number", np.abs),
    "maximum": Operation(2, "number", np.maximum),
    "minimum": Operation(2, "number", np.minimum),
    "fmax": Operation(2, "number", np.fmax),
    "fmin": Operation(2, "number", np.fmin),
    "floor": Operation(1, "float", np.floor),
    "ceil": Operation(1, "float", np.ceil),
    "rint": Operation(1, "float", np.rint),
    "fma": Operation(3, "float", lambda a, b, c: a * b + c, ulp=0.5),
    "sqrt": Operation(1, "float", np.sqrt, ulp=0.5),
    "rsqrt": Operation(1, "float", lambda x: 1 / np.sqrt(x), ulp=2),
    "exp": Operation(1, "float", np.exp, ulp=3, variants={"cuda8": 3, "cuda12": 3}),
    "expm1": Operation(1, "float", np.expm1, ulp=3),
    "log": Operation(1, "float", np.log, ulp=2),
    "log1p": Operation(1, "float", np.log1p, ulp=2),
    "power": Operation(2, "float", np.power, ulp=3),
    "sin": Operation(1, "float", np.sin, ulp=2),
    "cos": Operation(1, "float", np.cos, ulp=2),
    "tanh": Operation(1, "float", np.tanh, ulp=3, variants={"cuda12": 3}),
    "erf": Operation(1, "float", _erf, ulp=2),
    "sigmoid": Operation(1, "float", _sigmoid, ulp=4, variants={"cuda12": 4}),
    "silu": Operation(1, "float", lambda x: x * _sigmoid(x), ulp=5, variants={"cuda12": 5}),
    "gelu": Operation(1, "float", lambda x: x / 2 * _erfc(-x / math.sqrt(2)), ulp=6),
    "gelu_tanh": Operation(1, "float", _gelu_tanh, ulp=5),
}

OPERATORS: dict[type[ast.AST], tuple[str, Operation]] = {
    ast.Add: ("add", Operation(2, "number", np.add, ulp=0.5, infix="+")),
    ast.Sub: ("subtract", Operation(2, "number", np.subtract, ulp=0.5, infix="-")),
    ast.Mult: ("multiply", Operation(2, "number", np.multiply, ulp=0.5, infix="*")),
    ast.Div: ("divide", Operation(2, "float", np.divide, ulp=0.5, infix="/")),
    ast.FloorDiv: ("floor_divide", Operation(2, "number", np.floor_divide, ulp=2)),
    ast.Mod: ("remainder", Operation(2, "number", np.remainder, ulp=0.5)),
    ast.USub: ("negative", Operation(1, "number", np.negative, infix="-")),
    ast.BitAnd: ("bitwise_and", Operation(2, "bits", np.bitwise_and, infix="&")),
    ast.BitOr: ("bitwise_or", Operation(2, "bits", np.bitwise_or, infix="|")),
    ast.BitXor: ("bitwise_xor", Operation(2, "bits", np.bitwise_xor, infix="^")),
    ast.Invert: ("invert", Operation(1, "bits", np.invert, infix="~")),
    ast.LShift: ("left_shift", Operation(2, "bits", np.left_shift)),
    ast.RShift: ("right_shift", Operation(2, "bits", np.right_shift)),
    ast.Eq: ("equal", Operation(2, "compare", np.equal, infix="==")),
    ast.NotEq: ("not_equal", Operation(2, "compare", np.not_equal, infix="!=")),
    ast.Lt: ("less", Operation(2, "compare", np.less, infix="<")),
    ast.LtE: ("less_equal", Operation(2, "compare", np.less_equal, infix="<=")),
    ast.Gt: ("greater", Operation(2, "compare", np.greater, infix=">")),
    ast.GtE: ("greater_equal", Operation(2, "compare", np.greater_equal, infix=">=")),
}

OPERATIONS = FUNCTIONS | dict(OPERATORS.values())
REDUCTIONS = ("sum", "mean", "max", "min", "var")
CONSTANTS = {"inf": math.inf, "nan": math.nan, "pi": math.pi}
