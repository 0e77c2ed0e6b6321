"""Branches, calls and exits."""

from kgen.emulator.ptx.actions import Action, Call, Exit, Jump, Return
from kgen.emulator.ptx.datatypes import BYTE, U32, U64
from kgen.emulator.ptx.decoder import Decoder, instruction
from kgen.emulator.ptx.instructions.spaces import Local
from kgen.emulator.ptx.threads import Reader, Step, Threads, Writer
from kgen.listing.model import Label


@instruction("bra")
def branch(op: Decoder) -> Action:
    op.take("uni")
    return Jump(op.operands(1))


@instruction("brx")
def branch_through_table(op: Decoder) -> Action:
    op.need("idx")
    op.take("uni")
    index, table = op.operands(2)
    labels, defined = op.elements(table), {each.name for each in op.scope.function.body if isinstance(each, Label)}
    if table[0] != "{" or not defined.issuperset(labels):
        raise op.error(f"`{table}` is not a list of labels")
    return Jump(labels, op.source(index, U32))


@instruction("ret exit")
def leave(op: Decoder) -> Action:
    op.take("uni")
    function = op.scope.function
    if op.mnemonic == "exit" or function is op.scope.symbols.kernel:
        return Exit()
    return Return([bytes_source(op, result.name) for result in function.results])


@instruction("trap")
def trap(op: Decoder, problem: str = "the kernel executed `trap`") -> Step:
    line = op.line

    def step(threads: Threads) -> None:
        raise threads.batch.finding("trap", problem, line, threads.party.ids[0])

    return step


@instruction("call")
def call(op: Decoder) -> Action:
    op.take("uni")
    operands = list(op.operands(1, 4))
    results = op.elements(operands.pop(0)) if operands[0][0] == "(" and len(operands) > 1 else []
    callee, *rest = operands
    arguments = op.elements(rest[0]) if rest and rest[0][0] == "(" else []
    if callee == "__assertfail":
        return trap(op, "an assertion failed")
    if callee not in op.scope.names and callee not in op.scope.registers:
        raise op.unmodelled(f"the external function `{callee}`")
    return Call(
        op.source(callee, U64),
        [bytes_source(op, argument) for argument in arguments],
        [bytes_target(op, result) for result in results],
    )


def bytes_source(op: Decoder, operand: str) -> Reader:
    """Reads an argument or a result: a `.param` variable, a register or a constant."""
    if operand not in op.scope.registers and (symbol := op.scope.names.get(operand)):
        frame = Local(op.line, align=1)
        return lambda threads: frame.load(threads.party, threads[operand], BYTE, symbol.size)
    read = op.source(operand, op.scope.registers.get(operand, U64).raw)
    return lambda threads: read(threads)[:, None].view(BYTE)


def bytes_target(op: Decoder, operand: str) -> Writer:
    if operand not in op.scope.registers and (symbol := op.scope.names.get(operand)):
        frame = Local(op.line, align=1)
        return lambda threads, data: frame.store(threads.party, threads[operand], data[:, : symbol.size])
    type_ = op.scope.registers.get(operand, U64).raw
    write = op.target(operand, type_)
    return lambda threads, data: write(threads, data[:, : type_.size].view(type_.dtype)[:, 0])
