"""Reads `compute` into the graph. Python parses it, and never runs it."""

import ast
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

from kgen.dtypes import ELEMENT_TYPES, compute_type
from kgen.errors import KgenError, Mistake, suggest
from kgen.shapes import Dim, Poly, read_poly
from kgen.spec import arithmetic, indexing
from kgen.spec.arithmetic import apply, as_type
from kgen.spec.graph import Array, Element, Integer, Node, Parameter, Store, load, named
from kgen.spec.operations import CONSTANTS, FUNCTIONS, OPERATORS, REDUCTIONS
from kgen.spec.signature import Signature, name_problem
from kgen.spec.source import At

MAX_DEPTH = 200
MAX_CHARACTERS = 50_000
CALLABLE = (*FUNCTIONS, *REDUCTIONS, *ELEMENT_TYPES, "index", "size", "split", "concat")


class Text:
    """The statements of one `compute` string."""

    def __init__(self, text: str, at: At) -> None:
        if len(text) > MAX_CHARACTERS:
            raise at.error(f"`compute` may have at most {MAX_CHARACTERS:,} characters", "split the kernel")
        self.at = at
        # No statement has a body, so indentation means nothing.
        self.lines = [line.strip() for line in text.split("\n")]
        try:
            with warnings.catch_warnings(action="ignore"):
                self.statements = ast.parse("\n".join(self.lines)).body
        except SyntaxError as error:
            line, column = min(error.lineno or 1, len(self.lines)), max((error.offset or 1) - 1, 0)
            problem = f"cannot read `compute`: {error.msg.partition(' on line')[0]}"
            remedy = "write assignments in Python's syntax, such as `y = x * 2`"
            raise at.error_in_text(problem, remedy, self.lines, line, (column, column + 1)) from None
        except (ValueError, RecursionError, MemoryError):
            raise at.error("cannot read `compute`", "it nests too deeply, or holds a NUL character") from None

    def error(self, mistake: Mistake, node: ast.expr | ast.stmt) -> KgenError:
        line = self.lines[node.lineno - 1].encode()
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        span = (len(line[: node.col_offset].decode()), len(line[:end].decode()))
        return self.at.error_in_text(mistake.problem, mistake.remedy, self.lines, node.lineno, span)


@dataclass(frozen=True)
class Statement:
    node: ast.stmt
    text: Text


@dataclass(frozen=True)
class Computation:
    signature: Signature
    stores: tuple[Store, ...]
    requirements: tuple[indexing.Requirement, ...]


class ComputeReader:
    def __init__(self, signature: Signature, may_reduce: bool) -> None:
        self.signature = signature
        self.may_reduce = may_reduce
        self.requirements: list[indexing.Requirement] = []
        self._assigned: dict[str, Node | None] = {}  # `None` for the output of a `concat`.
        self._writes: dict[str, tuple[Statement, list[tuple[Element, Node]]]] = {}

    def read(self, statements: list[Statement], at: At) -> Computation:
        for self._statement in statements:
            with self._blaming(self._statement.node):
                self._run(self._statement.node)
        stores = []
        for name in self.signature.outputs:
            if name not in self._writes:
                unused = suggest(name, self._assigned)
                remedy = f"add `{name} = ...` to `compute`" + (f", or {unused}" if unused.endswith("?") else "")
                raise (at / "outputs" / name).error(f"the output `{name}` is never assigned", remedy)
            self._statement, parts = self._writes[name]
            with self._blaming(self._statement.node):
                stores += [_store(element, value) for element, value in parts]
        return Computation(self.signature, tuple(stores), tuple(dict.fromkeys(self.requirements)))

    @contextmanager
    def _blaming(self, node: ast.expr | ast.stmt) -> Iterator[None]:
        try:
            yield
        except Mistake as mistake:
            raise self._statement.text.error(mistake, node) from None
        except RecursionError:
            if isinstance(node, ast.expr):
                raise
            raise self._statement.text.error(_too_deep(), node) from None

    def _run(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([ast.Tuple(targets)], ast.Call(ast.Name("split")) as call):
                self._assign(targets, self._split(call, len(targets)))
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
                self._assign(targets, [self._value(value) for value in values])
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name("concat")) as call):
                self._concat(name, call)
            case ast.Assign(targets, value):
                self._assign(targets, [self._value(value)] * len(targets))
            case ast.AugAssign(target, op, value):
                self._assign([target], [self._value(ast.copy_location(ast.BinOp(target, op, value), statement))])
            case _:
                raise Mistake("`compute` holds only assignments", "write `name = ...`; to choose, use `where`")

    def _assign(self, targets: list[ast.expr], values: list[Node]) -> None:
        for target, value in zip(targets, values, strict=True):
            with self._blaming(target):
                if not isinstance(target, ast.Name):
                    raise Mistake("only a name can be assigned", "for parts of an array, use `split` and `concat`")
                if target.id in self.signature.dims:
                    raise Mistake(f"`{target.id}` is a dimension", "assign to another name")
                if problem := name_problem(target.id.lstrip("_") or "unused"):
                    raise Mistake(*problem)
            self._assigned[target.id] = value = named(target.id, value)
            if output := self.signature.outputs.get(target.id):
                self._writes[target.id] = (self._statement, [(output.whole, value)])

    def _split(self, call: ast.Call, parts: int) -> list[Node]:
        with self._blaming(call):
            match call.args:
                case [value] | [value, ast.Constant()] if all(_is(count, parts) for count in call.args[1:]):
                    return indexing.split(self._value(value), parts, self._along(call))
            raise Mistake(f"`split` takes one value, here for {parts} names", "to name the dimension, add `along=`")

    def _concat(self, name: str, call: ast.Call) -> None:
        with self._blaming(call):
            if name not in self.signature.outputs or len(call.args) < 2:
                raise Mistake("`concat` joins two or more values into an output", "assign it to an output")
            elements = indexing.parts_of(self.signature.outputs[name], len(call.args), self._along(call))
        self._writes[name] = (self._statement, list(zip(elements, map(self._value, call.args), strict=True)))
        self._assigned[name] = None

    def _along(self, call: ast.Call) -> Dim | None:
        match call.keywords:
            case []:
                return None
            case [ast.keyword("along", dim)]:
                return self._dim(dim)
        raise Mistake("the only keyword here is `along=`")

    def _value(self, node: ast.expr) -> Node:
        with self._blaming(node):
            value = self._expression(node)
            if value.depth > MAX_DEPTH:
                raise _too_deep()
            return value

    def _expression(self, node: ast.expr) -> Node:
        match node:
            case ast.Constant(int(value) | float(value)):
                return arithmetic.literal(value)
            case ast.Name(name):
                return self._name(name)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._value(operand)
            case ast.UnaryOp(ast.Not(), operand):
                return apply("invert", as_type(self._value(operand), "bool"))
            case ast.UnaryOp(op, operand):
                return apply(_operation(op), self._value(operand))
            case ast.BinOp(left, ast.Pow(), right):
                return arithmetic.power(self._value(left), self._value(right))
            case ast.BinOp(left, op, right):
                return apply(_operation(op), self._value(left), self._value(right))
            case ast.BoolOp(op, operands):
                join = "bitwise_and" if isinstance(op, ast.And) else "bitwise_or"
                return _join(join, [as_type(self._value(operand), "bool") for operand in operands])
            case ast.Compare(first, ops, others):
                values = [named("compared", self._value(operand)) for operand in (first, *others)]
                return _join("bitwise_and", list(map(apply, map(_operation, ops), values, values[1:])))
            case ast.IfExp(condition, then, otherwise):
                return apply("where", *map(self._value, (condition, then, otherwise)))
            case ast.Subscript(ast.Name(name), subscripts):
                written = subscripts.elts if isinstance(subscripts, ast.Tuple) else [subscripts]
                return self._subscript(name, written, ast.unparse(node))
            case ast.Call(ast.Name(name), arguments, keywords):
                return self._call(name, arguments, keywords, node.func)
            case ast.Call(ast.Attribute(_, name)) | ast.Attribute(_, name):
                remedy = f"write plain `{name}`" if name in (*CALLABLE, *CONSTANTS) else suggest(name, CALLABLE)
                raise Mistake("`compute` has no modules or methods", remedy)
        raise Mistake("`compute` cannot hold this", "it has numbers, names, operators, calls and subscripts")

    def _name(self, name: str) -> Node:
        signature = self.signature
        if name in self._assigned:
            if (value := self._assigned[name]) is None:
                raise Mistake(f"`{name}` was joined by `concat`, and cannot be read again", "use its parts")
            return value
        if declared := signature.inputs.get(name):
            if isinstance(declared, Array):
                return load(declared.whole)
            return Parameter(compute_type(declared.dtype), (), name)
        if name in signature.dims:
            return Integer("int", (), signature.dims[name].size)
        if name in signature.outputs:
            raise Mistake(f"`{name}` is read before it is assigned", "to update it in place, list it in `inputs` too")
        if name in CONSTANTS:
            return arithmetic.literal(CONSTANTS[name])
        raise Mistake(f"unknown name `{name}`", suggest(name, {*self._assigned, *signature.inputs, *signature.sizes}))

    def _call(self, name: str, arguments: list[ast.expr], keywords: list[ast.keyword], callee: ast.expr) -> Node:
        if name not in CALLABLE:
            with self._blaming(callee):
                raise Mistake(f"unknown function `{name}`", suggest(name, CALLABLE))
        if name in ("split", "concat"):
            example = "a, b = split(x)" if name == "split" else "output = concat(a, b)"
            raise Mistake(f"`{name}` makes a statement of its own", f"write it as in `{example}`")
        if name in REDUCTIONS:
            if keywords or len(arguments) < 2:
                raise Mistake(f"`{name}` takes a value and then dimensions", f"write it as in `{name}(x, cols)`")
            return self._reduce(name, self._value(arguments[0]), arguments[1:])
        arity = FUNCTIONS[name].arity if name in FUNCTIONS else 1
        if keywords or len(arguments) != arity:
            raise Mistake(f"`{name}` takes {arity} argument{'s' * (arity > 1)}", "give them by position")
        if name == "index":
            dim = self._dim(arguments[0])
            return Integer("i64", (), Poly.of(0 if dim.size.constant == 1 else dim))
        if name == "size":
            return Integer("int", (), self._dim(arguments[0]).size)
        values = [self._value(argument) for argument in arguments]
        return apply(name, *values) if name in FUNCTIONS else arithmetic.cast(values[0], name)

    def _reduce(self, name: str, value: Node, written: list[ast.expr]) -> Node:
        if not self.may_reduce:
            raise Mistake(f"`{name}` is a reduction, but the kernel is elementwise", 'set `kind = "reduction"`')
        pairwise = f"; to compare two values, use `{name}imum`" if name in ("max", "min") else ""
        over: list[Dim] = []
        for node in written[0].elts if len(written) == 1 and isinstance(written[0], ast.Tuple) else written:
            dim = self._dim(node, pairwise)
            with self._blaming(node):
                if dim in over:
                    raise Mistake(f"`{dim}` is reduced twice", "name it once")
                if dim not in value.dims:
                    remedy = f"its dimensions are [{', '.join(map(str, value.dims))}]{pairwise}"
                    raise Mistake(f"the value has no dimension `{dim}` to reduce", remedy)
            over.append(dim)
        return arithmetic.reduce(name, value, tuple(over))

    def _dim(self, node: ast.expr, hint: str = "") -> Dim:
        dims = self.signature.dims

        def unknown() -> Mistake:
            return Mistake(f"`{ast.unparse(node)}` is not a dimension", suggest(ast.unparse(node), dims) + hint)

        def leaf(part: ast.expr) -> Poly:
            if not isinstance(part, ast.Name) or part.id not in dims:
                raise unknown()
            return Poly.of(part.id)

        with self._blaming(node):
            written = read_poly(node, leaf)
            if str(written) in dims:
                return dims[str(written)]
            # A part of a split has a size that no array need have.
            if any(dim.size.exact_part(parts) == written for dim in dims.values() for parts in _divisors(dim)):
                return Dim(str(written), written)
            raise unknown()

    def _subscript(self, name: str, written: list[ast.expr], text: str) -> Node:
        array = self.signature.inputs.get(name)
        if name in self._assigned or not isinstance(array, Array):
            self._name(name)
            raise Mistake("only an input array takes subscripts", "put them on the inputs that it comes from")
        if len(written) != len(array.shape):
            raise Mistake(f"`{name}` is {array}", f"give it {len(array.shape)} subscripts; `:` keeps a dimension")
        subscripts = [
            kept if ast.unparse(node) == ":" else read_poly(node, self._position)
            for node, kept in zip(written, array.whole.subscripts, strict=True)
        ]
        element = Element(array, tuple(subscripts))
        self.requirements += indexing.bounds(element, text, self.signature.sizes)
        return load(element)

    def _position(self, node: ast.expr) -> Poly:
        """In a subscript, a dimension's name is the position along it."""
        if isinstance(node, ast.Name) and node.id in self.signature.dims:
            node = ast.copy_location(ast.Call(ast.Name("index"), [node], []), node)
        match self._value(node) if isinstance(node, ast.Name | ast.Call) else None:
            case Integer(value=value):
                return value
            case Parameter("i32", name=name):
                return Poly.of(name)
        with self._blaming(node):
            remedy = "use dimensions, `size(dim)`, integers and i32 inputs, with `+`, `-` and `*`"
            raise Mistake("this subscript cannot be checked before launch", remedy)


def _is(node: ast.expr, value: int) -> bool:
    return isinstance(node, ast.Constant) and node.value == value


def _divisors(dim: Dim) -> list[int]:
    factor = dim.size.common_factor
    return [parts for parts in range(2, min(factor, 64) + 1) if factor % parts == 0]


def _too_deep() -> Mistake:
    return Mistake(f"this value is more than {MAX_DEPTH} operations deep", "split the kernel")


def _operation(op: ast.AST) -> str:
    if type(op) not in OPERATORS:
        raise Mistake("`compute` does not have this operator", "for a matrix product, write `sum(a * b, k)`")
    return OPERATORS[type(op)][0]


def _join(operation: str, conditions: list[Node]) -> Node:
    return reduce(lambda a, b: apply(operation, a, b), conditions)


def _store(element: Element, value: Node) -> Store:
    output = element.array
    if leftover := [dim for dim in value.dims if dim not in element.dims]:
        raise Mistake(
            f"the value has the dimension `{leftover[0]}`, which `{output.name}` ({output}) lacks",
            f"reduce over it, or declare `{output.name}` with it; dimensions match by name",
        )
    return Store(element, arithmetic.for_storing(value, output.dtype))
