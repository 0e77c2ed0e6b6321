"""Finds uses of the registers of a `wgmma` that has not been waited for.

Each such register gets a shadow, which holds the number of the group that it waits for. A `mov` of an accumulator
is no use of it: compilers write many, which ptxas removes, so the shadow moves along.
"""

from collections.abc import Iterable

import numpy as np

from kgen.emulator.ptx.datatypes import S32
from kgen.emulator.ptx.decoder import Scope
from kgen.emulator.ptx.flow import Block, find_live_registers
from kgen.emulator.ptx.instructions.warpgroup import Products
from kgen.emulator.ptx.products import accumulators_in, factor_registers, is_copy, is_product
from kgen.emulator.ptx.threads import Step, Threads

# No register of a listing has a blank in its name. A shadow starts as -1, like any register.
_FILLED, _READ = "filled ", "read "


def watch(blocks: list[Block], scope: Scope) -> None:
    if not (accumulators := accumulators_in(blocks)):
        return
    statements = [statement for block in blocks for statement in block.body]
    factors = {name for each in statements if is_product(each) for name in factor_registers(each)}
    scope.registers |= dict.fromkeys([*_shadows(_FILLED, accumulators), *_shadows(_READ, factors)], S32)
    for statement in statements:
        reads, writes = statement.reads & accumulators, statement.writes & accumulators
        checked, marked = _shadows(_FILLED, reads | writes), []
        steps: list[Step] = []
        if is_product(statement):
            checked = _shadows(_FILLED, factor_registers(statement) & accumulators)
            marked = [*_shadows(_FILLED, writes), *_shadows(_READ, factor_registers(statement))]
            steps.append(_mark(marked))
        elif is_copy(statement) and reads:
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
