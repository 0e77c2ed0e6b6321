"""Runs statements, turning control flow that depends on run-time values into branches."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kgen.errors import Mistake, suggest
from kgen.lang import convert, memory, operators
from kgen.lang.builtins import Range, items_of
from kgen.lang.expressions import Expressions
from kgen.lang.ir import Builder
from kgen.lang.render import Source
from kgen.lang.scope import Carried, Function, Join, Scope, Unsettled
from kgen.lang.values import Value, expect, is_literal

MAX_CALL_DEPTH = 40
MAX_STATEMENTS = 1_000_000


@dataclass
class _Loop:
    next_round: Join
    done: Join


@dataclass
class _Call:
    returned: Join
    loops: list[_Loop] = field(default_factory=list)


class Interpreter(Expressions):
    def __init__(self, code: Builder, source: Source, scope: Scope) -> None:
        super().__init__(code, source, scope)
        self._calls: list[_Call] = []
        self._statements_run = 0

    def run(self, statements: list[ast.stmt]) -> None:
        for node in statements:
            if self.code.block is None:
                return
            self.code.place = self.source.lines[node.lineno - 1]
            self._statements_run += 1
            try:
                if self._statements_run > MAX_STATEMENTS:
                    raise Mistake(f"compiling has run {MAX_STATEMENTS:,} statements", "unroll less")
                if (method := self.handlers.get(type(node))) is None:
                    raise Mistake("the kernel language does not have this kind of statement")
                method(self, node)
            except Mistake as mistake:
                raise self.error(mistake, node) from None

    def inline(self, function: Function, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if len(self._calls) > MAX_CALL_DEPTH:
            raise Mistake(f"calls nest more than {MAX_CALL_DEPTH} deep", "recursion must end at compile time")
        caller, self.scope = self.scope, Scope(function.scope, _bind(function, arguments, keywords))
        self._calls.append(call := _Call(Join(self.code)))
        body = function.node.body
        if isinstance(body, list):
            # A last `return` needs no jump, which spares most functions a block.
            last = body[-1].value if isinstance(body[-1], ast.Return) else None
            self.run(body[:-1] if last else body)
        else:
            last = body
        result = self.evaluate(last) if last and self.code.block else None
        if call.returned.paths:
            call.returned.arrive({"": result})
            result = call.returned.enter()[""]
        self._calls.pop()
        self.scope = caller
        if isinstance(result, Unsettled):
            raise Mistake(f"the result {result.reason}")
        return result

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name():
                self.scope.variables[target.id] = value
            case ast.Tuple(targets) | ast.List(targets):
                items = items_of(self.code, value)
                if len(items) != len(targets):
                    raise Mistake(f"cannot unpack {len(items)} values into {len(targets)} names")
                for member, item in zip(targets, items, strict=True):
                    self.assign(member, item)
            case ast.Subscript(array, index):
                pointer = expect(self.evaluate(array), Value, "a pointer or an array")
                memory.store(self.code, memory.element_at(self.code, pointer, self.evaluate(index)), value)
            case _:
                raise Mistake("cannot assign to this")

    def _Assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        self.assign(node.target, self.evaluate(ast.copy_location(ast.BinOp(node.target, node.op, node.value), node)))

    def _Expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Assert(self, node: ast.Assert) -> None:
        if not expect(self.evaluate(node.test), bool, "a condition known at compile time"):
            raise Mistake(str(self.evaluate(node.msg)) if node.msg else "this assertion does not hold")

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise Mistake("the only decorator is `@kernel(threads=...)`, at the top level")
        self.scope.variables[node.name] = self._Lambda(node)

    def _Return(self, node: ast.Return) -> None:
        if not self._calls:
            raise Mistake("`return` is outside a function")
        self._calls[-1].returned.arrive({"": node.value and self.evaluate(node.value)})

    def _If(self, node: ast.If) -> None:
        condition = operators.truth(self.evaluate(node.test))
        if isinstance(condition, bool):
            self.run(node.body if condition else node.orelse)
            return
        before = self.scope.variables

        def arm(statements: list[ast.stmt]) -> dict[str, Any]:
            self.scope.variables = dict(before)
            self.run(statements)
            return self.scope.variables

        self.scope.variables = self.fork(condition, lambda: arm(node.body), lambda: arm(node.orelse))

    def _loops(self) -> list[_Loop]:
        if not self._calls:
            raise Mistake("a loop belongs in a function")
        return self._calls[-1].loops

    def _innermost(self) -> _Loop:
        if not self._loops():
            raise Mistake("this is outside a loop")
        return self._loops()[-1]

    def _Break(self, node: ast.Break) -> None:
        self._innermost().done.arrive(self.scope.variables)

    def _Continue(self, node: ast.Continue) -> None:
        self._innermost().next_round.arrive(self.scope.variables)

    def _round(self, node: ast.For | ast.While, done: Join) -> None:
        """Run a loop's body once."""
        if node.orelse:
            raise Mistake("a loop cannot have an `else`")
        self._loops().append(loop := _Loop(Join(self.code), done))
        self.run(node.body)
        self._loops().pop()
        self._rejoin(loop.next_round)

    def _rejoin(self, join: Join) -> None:
        if join.paths:
            join.arrive(self.scope.variables)
            self.scope.variables = join.enter()

    def _For(self, node: ast.For) -> None:
        sequence = self.evaluate(node.iter)
        if isinstance(sequence, Range):
            self._counted_loop(node, sequence)
            return
        done = Join(self.code)
        for item in items_of(self.code, sequence):
            if self.code.block is not None:
                self.assign(node.target, item)
                self._round(node, done)
        self._rejoin(done)

    def _counted_loop(self, node: ast.For, bounds: Range) -> None:
        start, stop, step = convert.unify(self.code, bounds.start, bounds.stop, bounds.step)
        if not start.number.is_integer or start.number.width > 1 or bounds.step == 0:
            raise Mistake("`range` takes integers, and a step that is not 0")
        before_end = ast.Gt if is_literal(bounds.step) and bounds.step < 0 else ast.Lt
        counter = self.code.fresh("counter ")  # With a space, no variable can have its name.
        self.scope.variables[counter] = start

        def begin_round() -> None:
            position = self.scope.variables[counter]
            self.assign(node.target, position)
            self.scope.variables[counter] = operators.binary(self.code, ast.Add, position, step)

        self._loop(
            node,
            [counter, *_assigned_names(node.body)],
            lambda: operators.binary(self.code, before_end, self.scope.variables[counter], stop),
            begin_round,
        )

    def _While(self, node: ast.While) -> None:
        self._loop(node, _assigned_names(node.body), lambda: self.evaluate(node.test), lambda: None)

    def _loop(
        self,
        node: ast.For | ast.While,
        changed: list[str],
        test: Callable[[], Any],
        begin_round: Callable[[], None],
    ) -> None:
        code, variables = self.code, self.scope.variables
        head, body, done = code.fresh("loop"), code.fresh("body"), Join(code)
        entry = code.jump(head)
        code.start(head)
        carried = [
            Carried(code, name, variables[name], entry) for name in changed if _can_be_carried(variables.get(name))
        ]
        variables.update({name: Unsettled("changes in this loop") for name in changed if name in variables})
        variables.update({variable.name: variable.value for variable in carried})

        condition = convert.as_value(operators.truth(test()))
        done.paths.append((code.branch(condition, body, done.label), dict(self.scope.variables)))
        code.start(body)
        begin_round()
        self._round(node, done)
        if code.block is not None:
            latch = code.jump(head)
            for variable in carried:
                variable.feed(latch, self.scope.variables[variable.name])
        self.scope.variables = done.enter()


def _can_be_carried(value: Any) -> bool:
    return all(map(_can_be_carried, value)) if isinstance(value, tuple) else isinstance(value, Value | int | float)


def _assigned_names(statements: list[ast.stmt]) -> list[str]:
    names: dict[str, None] = {}
    pending: list[ast.AST] = list(statements)
    while pending:
        match pending.pop(0):
            case ast.Name(name, ast.Store()) | ast.FunctionDef(name):
                names[name] = None
            case ast.ListComp() | ast.Lambda():
                pass
            case node:
                pending += ast.iter_child_nodes(node)
    return list(names)


def _bind(function: Function, arguments: list[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    parameters = function.node.args
    names = [parameter.arg for parameter in parameters.args]
    bound = dict(zip(names, arguments, strict=False))
    if len(arguments) == len(names) and not (keywords or parameters.vararg):
        return bound
    if parameters.vararg:
        bound[parameters.vararg.arg] = tuple(arguments[len(names) :])
    elif len(arguments) > len(names):
        raise Mistake(f"expected at most {len(names)} arguments, found {len(arguments)}")
    for name in keywords:
        if name not in names or name in bound:
            raise Mistake(f"unexpected argument `{name}`", suggest(name, set(names) - set(bound)))
    bound = function.defaults | bound | keywords
    if missing := [name for name in names if name not in bound]:
        raise Mistake(f"missing argument `{missing[0]}`")
    return bound
