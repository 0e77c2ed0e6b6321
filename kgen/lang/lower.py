"""Turns the one kernel in a rendered template into an LLVM function."""

import ast
from dataclasses import dataclass
from typing import Any

from kgen.early_start import WAIT
from kgen.errors import KgenError, Mistake, Place
from kgen.lang import machine, memory
from kgen.lang.builtins import BUILTINS, builtin, count_of, one_of
from kgen.lang.expressions import PointerMaker
from kgen.lang.ir import Builder, KernelIR
from kgen.lang.render import Source
from kgen.lang.scope import Function, Scope
from kgen.lang.statements import Interpreter
from kgen.lang.values import ADDRESS_SPACES, NUMBERS, Number, Pointer, Value, expect
from kgen.targets import MAX_THREADS, Target
from kgen.tiling import MAP_ALIGNMENT, MAP_BYTES

__all__ = ["TYPES", "lower", "machine", "memory"]  # Importing the last two fills the table of built-ins.


@dataclass(frozen=True)
class _ByValue:
    size: int
    align: int


TYPES = {**NUMBERS, "Ptr": PointerMaker(read_only=False), "Const": PointerMaker(read_only=True)}
TYPES["TensorMap"] = _ByValue(MAP_BYTES, MAP_ALIGNMENT)


@dataclass(frozen=True)
class _Options:
    threads: int = MAX_THREADS  # The largest block.
    cluster: int = 1  # Blocks along x that run together.
    blocks: int | None = None  # How many such blocks an NVIDIA processor must have registers for.


def lower(source: Source, entry: str, target: Target) -> KernelIR:
    """The kernel is exported as `entry`, whatever the template calls it."""
    definitions, kernel = _parse(source)
    place = source.lines[kernel.lineno - 1]
    code = Builder(entry, target, place)
    interpreter = Interpreter(code, source, Scope(Scope(variables=TYPES | BUILTINS)))
    try:
        interpreter.run(definitions)
        options = _options(interpreter, kernel, target)
        parameters = [_parameter(interpreter, f"%p{index}", node) for index, node in enumerate(kernel.args.args)]
        values = [value for value, _ in parameters]
        if interpreter.inline(Function(kernel, interpreter.scope, {}), values, {}) is not None:
            raise Mistake("a kernel cannot return a value", "store it through a pointer")
    except Mistake as mistake:
        raise KgenError(mistake.problem, place, mistake.remedy) from None
    except RecursionError:
        raise KgenError("this code nests too deeply", code.place, "name some of its parts") from None
    # ptxas moves loads on the read-only path above the wait for earlier kernels, which may still be writing.
    has_constants = not code.mentions(WAIT)
    declarations = [_declaration(value, attributes, has_constants) for value, attributes in parameters]
    return code.finish(_header(entry, declarations, options, target), place, options.threads)


def _parse(source: Source) -> tuple[list[ast.stmt], ast.FunctionDef]:
    statements = source.parse()
    kernels = [node for node in statements if isinstance(node, ast.FunctionDef) and node.decorator_list]
    if len(kernels) != 1:
        place = source.place(kernels[1]) if kernels else Place(source.lines[-1].file)
        raise KgenError("a template must define exactly one kernel", place, "mark it `@kernel(threads=...)`")
    return [node for node in statements if node is not kernels[0]], kernels[0]


def _options(interpreter: Interpreter, kernel: ast.FunctionDef, target: Target) -> _Options:
    decorator = kernel.decorator_list[-1]
    try:
        match kernel.decorator_list:
            case [ast.Call(ast.Name("kernel"), [], keywords)]:
                known = _Options.__dataclass_fields__
                given = {one_of(item.arg, known): interpreter.evaluate(item.value) for item in keywords}
            case _:
                raise Mistake("the only decorator is `@kernel(threads=...)`")
        options = _Options(**{name: count_of(value) for name, value in given.items() if value is not None})
        if options.threads > MAX_THREADS:
            raise Mistake(f"a block has at most {MAX_THREADS} threads")
        if options.cluster > target.max_cluster:
            raise Mistake(f"{target.name} cannot run clusters of {options.cluster} blocks")
    except Mistake as mistake:
        raise interpreter.error(mistake, decorator) from None
    return options


@builtin
def Struct(code: Builder, size: Any, align: Any = 8) -> _ByValue:
    """The type of a parameter that is passed by value. Inside the kernel it is a `Const[u8]` to its bytes."""
    return _ByValue(count_of(size), count_of(align))


def _parameter(interpreter: Interpreter, name: str, node: ast.arg) -> tuple[Value, str]:
    """Its value, and the attributes that pass it by value, if it needs any."""
    if node.annotation is None:
        raise Mistake(f"the parameter `{node.arg}` has no type", f"write it as in `{node.arg}: Ptr[f32]`")
    type = expect(interpreter.evaluate(node.annotation), Number | Pointer | _ByValue, "a type")
    attributes = ""
    if isinstance(type, _ByValue):
        layout = f"([{type.size} x i8]) align {type.align} "
        if interpreter.code.target.vendor == "nvidia":
            space, attributes = 0, f'byval{layout}"nvvm.grid_constant" '
        else:
            space, attributes = ADDRESS_SPACES["constant"], f"byref{layout}"
        type = Pointer(NUMBERS["u8"], space, read_only=True)
    return Value(type, name), attributes


def _declaration(value: Value, attributes: str, has_constants: bool) -> str:
    if has_constants and not attributes and isinstance(value.type, Pointer) and value.type.read_only:
        attributes = "noalias readonly "  # With these, loads take NVIDIA's read-only path and AMD's scalar one.
    return f"{value.type.llvm} {attributes}noundef {value.name}"


def _header(entry: str, declarations: list[str], options: _Options, target: Target) -> str:
    if target.vendor == "nvidia":
        convention = "ptx_kernel"
        attributes = {"nvvm.maxntid": str(options.threads)}
        if options.cluster > 1:
            attributes["nvvm.cluster_dim"] = f"{options.cluster},1,1"
        if options.blocks:
            attributes["nvvm.minctasm"] = str(options.blocks)
    else:
        convention = "amdgpu_kernel"
        attributes = {
            "amdgpu-flat-work-group-size": f"1,{target.declared_threads(options.threads)}",
            "uniform-work-group-size": "true",
        }
    written = " ".join(f'"{name}"="{value}"' for name, value in attributes.items())
    return f"define {convention} void @{entry}({', '.join(declarations)}) nounwind {written}"
