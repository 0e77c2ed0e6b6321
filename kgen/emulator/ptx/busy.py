"""Finds uses of the registers of a `wgmma` that has not been waited for, and a `wgmma` that lacks its fence.

Each such register gets a shadow, which holds the number of the group that it waits for. A `mov` of an accumulator
is no use of it: compilers write many, which ptxas removes, so the shadow moves along.
"""

from collections.abc import Iterable

import numpy as np

from kgen.emulator.ptx.actions import Decoded
from kgen.emulator.ptx.datatypes import S32
from kgen.emulator.ptx.decoder import Scope
from kgen.emulator.ptx.flow import Block, find_live_registers
from kgen.emulator.ptx.instructions.warpgroup import Products
from kgen.emulator.ptx.threads import Step, Threads

# No register of a listing has a blank in its name. A shadow starts as -1, like any register.
_FILLED, _READ = "filled ", "read "
_START = "the start"


def watch(blocks: list[Block], scope: Scope) -> None:
    statements = [statement for block in blocks for statement in block.body]
    products = [each for each in statements if _is_product(each)]
    if not products:
        return
    for block, written in _unfenced_on_entry(blocks).items():
        for statement in block.body:
            if _is_product(statement):
                _require_fence(statement, written)
            _follow_writes(statement, written)
    factors = {name for each in products for name in _factor_registers(each)}
    accumulators = _with_copies({name for each in products for name in each.writes}, statements)
    scope.registers |= dict.fromkeys([*_shadows(_FILLED, accumulators), *_shadows(_READ, factors)], S32)
    for statement in statements:
        reads, writes = statement.reads & accumulators, statement.writes & accumulators
        checked, marked = _shadows(_FILLED, reads | writes), []
        steps: list[Step] = []
        if _is_product(statement):
            checked = _shadows(_FILLED, _factor_registers(statement) & accumulators)
            marked = [*_shadows(_FILLED, writes), *_shadows(_READ, _factor_registers(statement))]
            steps.append(_mark(marked))
        elif _is_copy(statement) and reads:
            checked, marked = [], _shadows(_FILLED, writes)
            steps.append(_move(_FILLED + statement.instruction.operands[1], marked))
        if checked := checked + _shadows(_READ, statement.writes & factors):
            steps.insert(0, _check(checked, statement.instruction.line))
        if steps:
            statement.actions = [*steps, *statement.actions]
            statement.reads = {*statement.reads, *checked, *marked, *_shadows(_FILLED, reads)}
            statement.writes = {*statement.writes, *marked}
    find_live_registers(blocks)


def _is_product(statement: Decoded) -> bool:
    return statement.instruction.opcode.startswith("wgmma.mma_async")


def _unfenced_on_entry(blocks: list[Block]) -> dict[Block, dict[str, int]]:
    """The registers that some path to each block has written since its last `wgmma.fence`, with the lines that do."""
    found: dict[Block, dict[str, int]] = {block: {} for block in blocks}
    found[blocks[0]][_START], queue = 0, dict.fromkeys(reversed(blocks))
    while queue:
        block, _ = queue.popitem()
        written = dict(found[block])
        for statement in block.body:
            _follow_writes(statement, written)
        for successor in block.successors:
            if new := (written.keys() - found[successor].keys()) & (successor.live_in | {_START}):
                found[successor] |= {name: written[name] for name in new}
                queue[successor] = None
    return found


def _follow_writes(statement: Decoded, written: dict[str, int]) -> None:
    """A copy of a constant, or of a register that the fence covers, is covered too: compilers put them anywhere."""
    instruction = statement.instruction
    is_copy = _is_copy(statement)
    if instruction.opcode.startswith("wgmma.fence") and not statement.guard:
        written.clear()
    elif is_copy and instruction.operands[1] in written:
        written[instruction.operands[0]] = written[instruction.operands[1]]
    elif not is_copy and not _is_product(statement):
        written |= dict.fromkeys(statement.writes, instruction.line)
    elif not statement.guard:
        for name in statement.writes:
            written.pop(name, None)


def _require_fence(product: Decoded, written: dict[str, int]) -> None:
    if unfenced := sorted((product.writes | _factor_registers(product)) & written.keys()):
        since = f"the write of `{unfenced[0]}` at line {written[unfenced[0]]}"
    elif _START in written:
        since = "the function's start"
    else:
        return
    problem, line = f"no `wgmma.fence` comes between this `wgmma` and {since}", product.instruction.line

    def step(threads: Threads) -> None:
        raise threads.batch.finding("wait", problem, line, threads.party.ids[0])

    product.actions = [step, *product.actions]


def _shadows(kind: str, names: Iterable[str]) -> list[str]:
    return [kind + name for name in sorted(names)]


def _factor_registers(product: Decoded) -> set[str]:
    operand = product.instruction.operands[1]
    return product.reads & {*operand[1:-1].split(",")} if operand[0] == "{" else set()


def _is_copy(statement: Decoded) -> bool:
    instruction = statement.instruction
    return instruction.opcode.startswith("mov.") and all(operand[0] != "{" for operand in instruction.operands)


def _with_copies(names: set[str], statements: list[Decoded]) -> set[str]:
    copies = [each.instruction.operands for each in statements if _is_copy(each)]
    while new := {destination for destination, source in copies if source in names} - names:
        names |= new
    return names


def _mark(shadows: list[str]) -> Step:
    def step(threads: Threads) -> None:
        groups = threads.batch.state(Products).committed[threads.party.ids]
        threads.update(dict.fromkeys(shadows, groups))

    return step


def _move(source: str, destinations: list[str]) -> Step:
    return lambda threads: threads.update(dict.fromkeys(destinations, threads[source]))


def _check(shadows: list[str], line: int) -> Step:
    def step(threads: Threads) -> None:
        products = threads.batch.state(Products)
        if not products.flights:
            return
        completed = products.completed[threads.party.ids]
        for shadow in shadows:
            if (is_busy := threads[shadow].view(np.int32) >= completed).any():
                kind, name = shadow.split()
                problem = f"`{name}` is still being {kind} by a `wgmma` that has not been waited for"
                raise threads.batch.finding("wait", problem, line, threads.party.ids[is_busy.argmax()])

    return step
