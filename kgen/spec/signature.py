"""A kernel's inputs, outputs and dimensions."""

import ast
import itertools
import keyword
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kgen.dtypes import ELEMENT_TYPES, NUMPY_NAMES, is_float
from kgen.errors import suggest
from kgen.shapes import Dim, Poly, read_poly
from kgen.spec.graph import Array, Scalar
from kgen.spec.source import At

MAX_ARGUMENTS = 128  # They must fit the 4 KB of a kernel's parameters.
MAX_RANK = 12
MAX_TYPE_CHOICES = 64

_NONE: Mapping[str, str] = {}
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,127}")
_DECLARATION = re.compile(r"\s*(?P<dtype>\w+)\s*(?:\[(?P<shape>[^\[\]]*)\]|=(?P<default>.+))?\s*", re.DOTALL)
_OTHER_SPELLINGS = {NUMPY_NAMES[name]: name for name in ELEMENT_TYPES} | {
    "half": "f16",
    "float": "f32",
    "double": "f64",
    "int": "i32",
}


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, Array | Scalar]
    outputs: dict[str, Array]
    dims: dict[str, Dim]  # By the name that `compute` calls each.
    sizes: tuple[str, ...]  # The names that a launch binds.

    @property
    def arrays(self) -> dict[str, Array]:
        return {name: value for name, value in self.inputs.items() if isinstance(value, Array)} | self.outputs

    @property
    def scalars(self) -> dict[str, Scalar]:
        return {name: value for name, value in self.inputs.items() if isinstance(value, Scalar)}


def name_problem(name: str) -> tuple[str, str] | None:
    """Names reach assembly, file names and Python, so they are plain identifiers."""
    if not _NAME.fullmatch(name):
        return (
            f"{name!r} is not a valid name",
            "use up to 128 letters, digits and `_`, starting with a letter",
        )
    if keyword.iskeyword(name):
        return f"`{name}` is a Python keyword", f"call it `{name}_` or something else"
    return None


def check_name(name: str, at: At) -> None:
    if problem := name_problem(name):
        raise at.error(*problem, words=name)


def check_type(dtype: str, at: At, allowed: Collection[str]) -> None:
    if dtype not in allowed:
        usual = _OTHER_SPELLINGS.get(dtype.lower())
        remedy = f"did you mean `{usual}`?" if usual in allowed else suggest(dtype.lower(), allowed)
        raise at.error(f"unknown type `{dtype}`", remedy, words=dtype)


def type_choices(
    variables: Mapping[str, Sequence[str]], at: At, has_drop_in: bool, allowed: Collection[str] = tuple(ELEMENT_TYPES)
) -> list[dict[str, str]]:
    """Each way to give the variables of a `types` table a type."""
    for variable, dtypes in variables.items():
        check_name(variable, at / variable)
        for index, dtype in enumerate(dtypes):
            check_type(dtype, at / variable / index, allowed)
    choices = list(itertools.islice(itertools.product(*variables.values()), MAX_TYPE_CHOICES + 1))
    if len(choices) > MAX_TYPE_CHOICES:
        raise at.error(f"`types` gives more than {MAX_TYPE_CHOICES} kernels", "list fewer")
    if len(choices) > 1 and has_drop_in:
        raise at.error("a kernel with a `drop_in` table has one type", "put the other types in another kernel")
    return [dict(zip(variables, choice, strict=True)) for choice in choices]


def read_size(text: str, at: At) -> Poly:
    """A size such as `4*hidden`."""
    remedy = "write a name, an integer, or a multiple such as `4*hidden`"
    refusal = f"cannot read the dimension `{text.strip()}`"

    def leaf(node: ast.expr) -> Poly:
        if not isinstance(node, ast.Name):
            raise at.error(refusal, remedy, words=text.strip())
        check_name(node.id, at)
        return Poly.of(node.id)

    try:
        size = read_poly(ast.parse(" ".join(text.split()), mode="eval").body, leaf)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        if keyword.iskeyword(text.strip()):
            check_name(text.strip(), at)
        raise at.error(refusal, remedy, words=text.strip()) from None
    if not any(factor > 0 for _, factor in size.terms):
        raise at.error(f"the dimension `{text.strip()}` is never positive", remedy, words=text.strip())
    return size


class SignatureReader:
    def __init__(
        self,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
        at: At,
        dims: Mapping[str, str] = _NONE,
        types: Mapping[str, str] = _NONE,
        same: Mapping[str, str] = _NONE,
        allowed: Collection[str] = tuple(ELEMENT_TYPES),
    ) -> None:
        """`types` gives each type variable's type, and `same` the dimensions that stand for others."""
        self._inputs, self._outputs, self._at = inputs, outputs, at
        self._written_dims, self._types, self._allowed = dims, types, allowed
        self._same = {name: Poly.of(other) for name, other in same.items()}
        self._second_names: dict[str, Poly] = {}
        self._dims: dict[str, Dim] = {}

    def read(self) -> Signature:
        at = self._at
        if len(self._inputs) + len(self._outputs) > MAX_ARGUMENTS:
            raise at.error(f"a kernel may have at most {MAX_ARGUMENTS} inputs and outputs", "split it")
        for name, text in self._written_dims.items():
            check_name(name, at / "dims" / name)
            self._second_names[name] = self._dim(read_size(text, at / "dims" / name)).size
            self._dim(Poly.of(name))
        outputs = {name: self._output(name, text) for name, text in self._outputs.items()}
        inputs = {name: self._input(name, text, outputs.get(name)) for name, text in self._inputs.items()}

        arrays = [value for value in (inputs | outputs).values() if isinstance(value, Array)]
        sizes = tuple(dict.fromkeys(name for array in arrays for dim in array.shape for name in dim.size.names))
        for name, size in self._second_names.items():
            if unknown := [other for other in size.names if other not in sizes]:
                problem = f"no array has the dimension `{unknown[0]}`"
                raise (at / "dims" / name).error(problem, suggest(unknown[0], sizes), words=unknown[0])
        for name in (*sizes, *self._same):
            self._dims[name] = self._dim(Poly.of(name))
        for section, declared in (("inputs", inputs), ("outputs", outputs)):
            for name in declared:
                if name in self._dims:
                    remedy = "rename one; `compute` can use a dimension as its size without declaring it"
                    raise (at / section / name).error(f"`{name}` is the name of a dimension too", remedy)
        return Signature(inputs, outputs, self._dims, sizes)

    def _output(self, name: str, text: Any) -> Array:
        declared = self._declaration(name, text, self._at / "outputs" / name)
        if isinstance(declared, Array):
            return declared
        if declared.default is not None:
            raise (self._at / "outputs" / name).error("an output cannot have a default", "remove it")
        return Array(name, declared.dtype, ())

    def _input(self, name: str, text: Any, output: Array | None) -> Array | Scalar:
        declared = self._declaration(name, text, self._at / "inputs" / name)
        if output is None:
            return declared
        if declared not in (output, Scalar(name, output.dtype) if not output.shape else None):
            problem = f"`{name}` is updated in place, but its two declarations differ"
            raise (self._at / "outputs" / name).error(problem, f'declare it as in `inputs`: "{text}"')
        return output

    def _declaration(self, name: str, text: Any, at: At) -> Array | Scalar:
        check_name(name, at)
        parts = _DECLARATION.fullmatch(text) if isinstance(text, str) else None
        if parts is None:
            remedy = 'write it as in "f32[rows, cols]", "f32" or "f32 = 1e-6"'
            raise at.error(f"cannot read the type of `{name}`", remedy, words=str(text))
        dtype = self._types.get(parts["dtype"], parts["dtype"])
        check_type(dtype, at, self._allowed)
        if parts["shape"] is None:
            return Scalar(name, dtype, self._default(parts["default"].strip(), dtype, at) if parts["default"] else None)
        written = parts["shape"].strip().removesuffix(",").split(",") if parts["shape"].strip() else []
        if len(written) > MAX_RANK:
            raise at.error(f"an array may have at most {MAX_RANK} dimensions", "merge some")
        return Array(name, dtype, self._shape([self._dim(read_size(size, at)) for size in written], at))

    def _dim(self, written: Poly) -> Dim:
        written = written.substitute(self._same)
        return self._dims.setdefault(str(written), Dim(str(written), written.substitute(self._second_names)))

    def _shape(self, dims: list[Dim], at: At) -> tuple[Dim, ...]:
        """A literal that stands twice names two dimensions. They match only another such pair."""
        counts, seen = Counter(dims), Counter[Dim]()
        shape = []
        for dim in dims:
            seen[dim] += 1
            if counts[dim] > 1 and dim.size.constant is None:
                remedy = f'give the second a name of its own: `dims = {{ other = "{dim}" }}`'
                raise at.error(f"the dimension `{dim}` stands twice", remedy)
            shape.append(dim if counts[dim] == 1 else Dim(f"{dim} ({seen[dim]} of {counts[dim]})", dim.size))
        return tuple(shape)

    @staticmethod
    def _default(text: str, dtype: str, at: At) -> int | float:
        try:
            value = float(text) if is_float(dtype) else int(text)
        except ValueError:
            value = None
        if value is None or (isinstance(value, int) and not -(1 << 31) <= value < 1 << 31):
            example = "1e-6" if is_float(dtype) else "0"
            raise at.error(f"`{text}` is not a value of {dtype}", f"write a number such as {example}", words=text)
        return value
