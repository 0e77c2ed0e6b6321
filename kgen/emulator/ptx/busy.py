"""Finds uses of the registers of a `wgmma` that has not been waited for.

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


def watch(blocks: list[Block], scope: Scope) -> None:
    statements = [statement for block in blocks for statement in block.body]
    products = [each for each in statements if each.instruction.opcode.startswith("wgmma.mma_async")]
    if not products:
        return
    factors = {name for each in products for name in _factor_registers(each)}
    accumulators = _with_copies({name for each in products for name in each.writes}, statements)
    scope.registers |= dict.fromkeys([*_shadows(_FILLED, accumulators), *_shadows(_READ, factors)], S32)
    for statement in statements:
        reads, writes = statement.reads & accumulators, statement.writes & accumulators
        checked, marked = _shadows(_FILLED, reads | writes), []
        steps: list[Step] = []
        if statement.instruction.opcode.startswith("wgmma.mma_async"):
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
