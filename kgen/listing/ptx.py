"""Reads PTX, as nvcc, LLVM and Triton write it, into a `Listing`.

Nested `{ }` scopes are flattened: a name declared in a kernel's third scope gets the suffix `$$3`.
The table of a `brx.idx` or a `call` becomes its last operand, `{L1,L2}`.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from kgen.listing.model import CUT_SHORT, Instruction, Kernel, Label, Listing, Parameter, Resources, Variable
from kgen.listing.ptx_declarations import (
    Declaration,
    Signature,
    lay_out,
    make_variable,
    pack_parameters,
    read_declarations,
    read_signature,
)
from kgen.listing.ptx_syntax import (
    NAME,
    Malformed,
    Source,
    Statement,
    canonical,
    integer,
    split_instruction,
)

# `.vf32` is a research simulator's variable-precision float.
_TYPE_ALIASES = {"vf32": "f32"}
_BRANCHES = ("bra", "bra.uni")
_LONGEST_NUMBER = 10  # Of a register, in digits.
_WORD_AND_REST = re.compile(r"(\.\w*) ?(.*)")
_PROTOTYPE_OR_ALIAS = re.compile(r"(?:\.(?:visible|weak|extern)\s*)*\.(?:entry|func|alias)\b")


@dataclass(frozen=True)
class PtxKernel(Kernel):
    registers: Mapping[str, str] = field(default_factory=dict)  # The type of each one that the body uses.
    results: tuple[Parameter, ...] = ()  # What a device function returns.
    symbols: frozenset[str] = frozenset()  # The names it uses from outside: variables, functions, `%tid`.


def read_ptx(text: str, source: str) -> Listing:
    return _Module(Source(text, source)).read()


def reachable(kernel: Kernel, functions: Mapping[str, Kernel]) -> list[PtxKernel]:
    """The kernel, and then every function that it names, directly or not."""
    assert isinstance(kernel, PtxKernel)
    found, seen = [kernel], {kernel.name}
    for caller in found:
        for name in sorted(caller.symbols - seen):
            if isinstance(callee := functions.get(name), PtxKernel):
                seen.add(name)
                found.append(callee)
    return found


def variables_used(
    kernel: Kernel, functions: Mapping[str, Kernel], module: Mapping[str, Variable]
) -> dict[tuple[str, str], Variable]:
    """What the kernel and its callees declare or name, by owner ("" for the module) and name."""
    owners = reachable(kernel, functions)
    named = sorted({name for owner in owners for name in owner.symbols if name in module})
    declared = {(owner.name, variable.name): variable for owner in owners for variable in owner.variables}
    return declared | {("", name): module[name] for name in named}


class _Scope:
    def __init__(self, parent: "_Scope | None", suffix: str) -> None:
        self.parent = parent
        self.suffix = suffix
        self.names: dict[str, str | None] = {}  # A register's type, or None for any other name.
        self.numbered: dict[str, Declaration] = {}  # `%r<9>`, under "%r".
        self.branch_tables: dict[str, str] = {}
        self.resolved: dict[str, str] = {}  # Operands recur, so each is resolved once.

    def declares(self, name: str) -> bool:
        if name in self.names:
            return True
        for end in range(max(len(name.rstrip("0123456789")), len(name) - _LONGEST_NUMBER), len(name)):
            family = self.numbered.get(name[:end])
            if family and int(name[end:]) < (family.numbered or 0):
                self.names[name] = _register_type(family)
                return True
        return False

    def owner(self, name: str) -> "_Scope | None":
        scope: _Scope | None = self
        while scope and not scope.declares(name):
            scope = scope.parent
        return scope


def _register_type(declared: Declaration) -> str:
    return declared.type if declared.lanes == 1 else f"v{declared.lanes}.{declared.type}"


class _Function:
    """A function being read. Operands are resolved at its end, since a label may follow its use."""

    def __init__(self, signature: Signature, line: int) -> None:
        self.signature = signature
        self.line = line
        self.directives = dict(signature.directives)
        self.scope = _Scope(None, "")
        self.depth = self.scopes_opened = 0
        self.body: list[Label | tuple[_Scope, int, str, str, list[str]]] = []
        self.pragmas: dict[int, list[str]] = {}  # By position in the body.
        self.variables: list[Variable] = []
        self.registers: dict[str, str] = {}
        self.symbols: set[str] = set()
        for declared in (*signature.results, *signature.parameters):
            self.scope.names[declared.name] = None
            if declared.space == "reg":
                self.registers[declared.name] = _register_type(declared)

    def open_scope(self) -> None:
        if self.depth:
            self.scopes_opened += 1
            self.scope = _Scope(self.scope, f"$${self.scopes_opened}")
        self.depth += 1

    def close_scope(self) -> None:
        self.scope = self.scope.parent or self.scope
        self.depth -= 1

    def add_label(self, name: str, line: int) -> None:
        if name in self.scope.names:
            raise Malformed(f"`{name}` is defined twice")
        self.scope.names[name] = None
        self.body.append(Label(name + self.scope.suffix, line))

    def add_directive(self, text: str) -> None:
        word, rest = _WORD_AND_REST.findall(text)[0]
        if word == ".pragma":
            self.pragmas.setdefault(len(self.body), []).append(rest)
        elif word == ".callprototype":
            number = sum(key.startswith(word) for key in self.directives) + 1
            self.directives[f"{word} {number}"] = "".join(NAME.sub("_", rest).split())
        elif word in (".branchtargets", ".calltargets"):
            if not self.body or not isinstance(table := self.body.pop(), Label):
                raise Malformed(f"`{word}` has no label")
            name = table.name.removesuffix(self.scope.suffix)
            self.scope.branch_tables[name] = "{" + "".join(rest.split()) + "}"
        else:
            for declared in read_declarations(text):
                self.declare(declared)

    def declare(self, declared: Declaration) -> None:
        if declared.space != "reg":
            self.scope.names[declared.name] = None
            self.variables.append(make_variable(declared, declared.name + self.scope.suffix))
        elif declared.numbered is None:
            self.scope.names[declared.name] = _register_type(declared)
        else:
            self.scope.numbered[declared.name] = declared

    def resolve(self, scope: _Scope, operand: str) -> str:
        def rename(match: re.Match[str]) -> str:
            name = match[0]
            owner = scope.owner(name)
            if not owner:
                self.symbols.add(name)
                return name
            if name in owner.branch_tables:
                return self.resolve(owner, owner.branch_tables.pop(name))
            if type_ := owner.names[name]:
                self.registers[name + owner.suffix] = type_
            return name + owner.suffix

        if operand not in scope.resolved:
            scope.resolved[operand] = NAME.sub(rename, operand)
        return scope.resolved[operand]

    def statements(self, source: Source) -> Iterator[Instruction | Label]:
        labels = {statement.name for statement in self.body if isinstance(statement, Label)}
        for statement in self.body:
            if isinstance(statement, Label):
                yield statement
                continue
            scope, line, guard, opcode, written = statement
            operands = tuple([self.resolve(scope, operand) for operand in written])
            if opcode in _BRANCHES and (len(operands) != 1 or operands[0] not in labels):
                raise source.error(f"`{self.signature.name}` has no label `{','.join(written)}`", line)
            yield Instruction(opcode, operands, line, guard and self.resolve(scope, guard))

    def placed_pragmas(self, body: tuple[Instruction | Label, ...]) -> Iterator[tuple[str, str]]:
        """Each with its place, told in a way that no renaming, unused label or edit to other blocks changes."""
        targets = {each.operands[0] for each in body if isinstance(each, Instruction) and each.opcode in _BRANCHES}
        labels = instructions = 0
        places: dict[str, list[str]] = {}
        for position, statement in enumerate((*body, None)):
            if position in self.pragmas:
                place = f".pragma {instructions} instructions after branch target {labels}"
                places.setdefault(place, []).extend(self.pragmas[position])
            if isinstance(statement, Instruction):
                instructions += 1
            elif statement and statement.name in targets:
                labels, instructions = labels + 1, 0
        return ((place, ",".join(pragmas)) for place, pragmas in places.items())

    def finish(self, source: Source) -> PtxKernel:
        body = tuple(self.statements(source))
        limit = self.directives.get(".reqntid") or self.directives.get(".maxntid")
        return PtxKernel(
            name=self.signature.name,
            parameters=pack_parameters(self.signature.parameters),
            body=body,
            resources=Resources(dict(sorted(Counter(self.registers.values()).items()))),
            line=self.line,
            variables=tuple(self.variables),
            max_threads=math.prod(map(integer, limit.split(","))) if limit else None,
            directives=self.directives | dict(self.placed_pragmas(body) if self.pragmas else ()),
            registers=self.registers,
            results=pack_parameters(self.signature.results),
            symbols=frozenset(self.symbols),
        )


class _Module:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.target = ""
        self.kernels: dict[str, Kernel] = {}
        self.functions: dict[str, Kernel] = {}
        self.variables: dict[str, Variable] = {}
        self.function: _Function | None = None
        self.tidy: list[str] = []
        self.debug_directives = 0
        self.opcodes: dict[str, str] = {}
        self.aliased: Counter[str] = Counter()
        self.operands: dict[str, str] = {}

    def read(self) -> Listing:
        line = self.source.first_line
        for statement in self.source.statements():
            line = statement.line
            try:
                if statement.kind == "debug":
                    self.debug_directives += 1
                elif self.function:
                    self.read_inside(self.function, statement)
                else:
                    self.read_outside(statement)
            except Malformed as malformed:
                raise self.source.error(str(malformed), line) from None
        if self.function:
            raise self.source.error(f"the text ends inside `{self.function.signature.name}`", line, CUT_SHORT)
        if not self.target:
            raise self.source.error("there is no `.target` directive", self.source.first_line)
        if not self.kernels and not self.functions:
            raise self.source.error("the text ends before any kernel", line, CUT_SHORT)
        return Listing(
            source=self.source.name,
            vendor="nvidia",
            target=self.target,
            kernels={name: self.with_memory(kernel) for name, kernel in self.kernels.items()},
            tidy="\n".join(self.tidy) + "\n",
            functions={name: self.with_memory(function) for name, function in self.functions.items()},
            variables=tuple(self.variables.values()),
            notes=tuple(self.notes()),
        )

    def read_outside(self, statement: Statement) -> None:
        kind, text = statement.kind, " ".join(statement.text.split())
        if kind == "setting":
            word, *values = re.split(r"[ ,]+", text)
            if word == ".target":
                self.target = values[0]
            # With `debug`, ptxas would demand the sections that are set aside.
            self.tidy.append(f"{word} {', '.join(value for value in values if value != 'debug')}")
        elif kind == "signature":
            signature = read_signature(text)
            if signature.name in self.kernels or signature.name in self.functions:
                raise Malformed(f"`{signature.name}` is defined twice")
            self.function = _Function(signature, statement.line)
            self.tidy += ["", _one_parameter_a_line(text)]
        elif kind == "directive":
            if not text.startswith(".pragma") and not _PROTOTYPE_OR_ALIAS.match(text):
                for declared in read_declarations(text):
                    self.variables[declared.name] = make_variable(declared, declared.name)
            self.tidy.append(f"{text};")
        else:
            raise Malformed("this stands outside any kernel")

    def read_inside(self, function: _Function, statement: Statement) -> None:
        kind, text, line = statement
        indent = "\t" * min(function.depth, 8)
        if kind == "instruction":
            guard, opcode, written = split_instruction(text)
            opcode = self.without_aliases(opcode)
            operands = [self.operands.get(operand) or self.spell(operand) for operand in written]
            function.body.append((function.scope, line, guard, opcode, operands))
            predicated = f"@{guard} {opcode}" if guard else opcode
            self.tidy.append(f"{indent}{predicated} {', '.join(operands)}".rstrip() + ";")
        elif kind == "label":
            function.add_label(text, line)
            self.tidy.append(f"{text}:")
        elif kind == "directive":
            text = " ".join(text.split())
            function.add_directive(text)
            self.tidy.append(f"{indent}{text};")
        elif kind == "open":
            function.open_scope()
            self.tidy.append(indent + "{")
        elif kind == "close":
            function.close_scope()
            self.tidy.append(indent[1:] + "}")
            if not function.depth:
                table = self.kernels if function.signature.is_entry else self.functions
                table[function.signature.name] = function.finish(self.source)
                self.function = None
        else:
            raise Malformed(f"`{function.signature.name}` lacks its closing `}}` before this")

    def spell(self, operand: str) -> str:
        self.operands[operand] = canonical(operand)
        return self.operands[operand]

    def without_aliases(self, opcode: str) -> str:
        if opcode not in self.opcodes:
            self.opcodes[opcode] = ".".join(_TYPE_ALIASES.get(word, word) for word in opcode.split("."))
        if self.opcodes[opcode] != opcode:
            self.aliased.update(_TYPE_ALIASES.keys() & opcode.split("."))
        return self.opcodes[opcode]

    def with_memory(self, kernel: Kernel) -> Kernel:
        """Count the shared and local memory that the kernel and its callees declare or use."""
        variables = variables_used(kernel, self.functions, self.variables).values()
        shared, local = (
            lay_out(variable for variable in variables if variable.space == space and variable.size)[1]
            for space in ("shared", "local")
        )
        return replace(kernel, resources=replace(kernel.resources, shared_bytes=shared, scratch_bytes=local))

    def notes(self) -> Iterator[str]:
        if self.source.has_page_header:
            lines = self.source.first_line - 1
            yield f"set aside the {lines} lines before `.version` (a page header or line numbers)"
        for alias, count in self.aliased.items():
            yield f"read `.{alias}` as `.{_TYPE_ALIASES[alias]}` in {count} instructions"
        if self.debug_directives:
            yield "set aside debug information (`.file`, `.loc`, `.section`)"


def _one_parameter_a_line(signature: str) -> str:
    head, opening, rest = signature.rpartition("(")
    parameters, _, directives = rest.partition(")")
    if not opening or not parameters.strip():
        return signature
    lines = ",\n".join(f"\t{parameter.strip()}" for parameter in parameters.split(","))
    return f"{head.rstrip()}(\n{lines}\n){directives}"
