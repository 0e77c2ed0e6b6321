"""Finds a `wgmma` that some path reaches with no `wgmma.fence` since other instructions used its registers.

Compilers move copies, constants and reads across a fence as they please, so those count only where no fence has come
since the value was computed or waited for.
"""

from collections.abc import Set

from kgen.emulator.ptx.actions import Decoded
from kgen.emulator.ptx.flow import Block
from kgen.emulator.ptx.products import accumulators_in, factor_registers, is_copy, is_product
from kgen.emulator.ptx.threads import Threads

# Since the last fence: each register that has been used, with how and where; and these two events.
Unfenced = dict[str, str]
_START, _WAIT = "the start", "a wait"


def require_fences(blocks: list[Block]) -> None:
    if not (accumulators := accumulators_in(blocks)):
        return
    for block, used in _on_entry(blocks, accumulators).items():
        for statement in block.body:
            if is_product(statement):
                _require_fence(statement, used)
            _follow(statement, used, accumulators)


def _on_entry(blocks: list[Block], accumulators: Set[str]) -> dict[Block, Unfenced]:
    found: dict[Block, Unfenced] = {block: {} for block in blocks}
    found[blocks[0]][_START], queue = "the function's start", dict.fromkeys(reversed(blocks))
    while queue:
        block, _ = queue.popitem()
        used = dict(found[block])
        for statement in block.body:
            _follow(statement, used, accumulators)
        for successor in block.successors:
            if new := (used.keys() - found[successor].keys()) & (successor.live_in | {_START, _WAIT}):
                found[successor] |= {name: used[name] for name in new}
                queue[successor] = None
    return found


def _follow(statement: Decoded, used: Unfenced, accumulators: Set[str]) -> None:
    instruction = statement.instruction
    if instruction.opcode.startswith("wgmma.fence") and not statement.guard:
        used.clear()
    elif instruction.opcode.startswith("wgmma.wait_group"):
        used[_WAIT] = ""
    elif is_copy(statement) and instruction.operands[1] in used:
        used[instruction.operands[0]] = used[instruction.operands[1]]
    elif is_copy(statement) or is_product(statement):
        for name in () if statement.guard else statement.writes:
            used.pop(name, None)
    else:
        for name in statement.reads & accumulators if _WAIT in used else ():
            used[name] = f"the read of `{name}` at line {instruction.line}"
        for name in statement.writes:
            used[name] = f"the write of `{name}` at line {instruction.line}"


def _require_fence(product: Decoded, used: Unfenced) -> None:
    if not (unfenced := sorted({*product.writes, *factor_registers(product), _START} & used.keys())):
        return
    problem, line = f"no `wgmma.fence` comes between this `wgmma` and {used[unfenced[0]]}", product.instruction.line

    def step(threads: Threads) -> None:
        raise threads.batch.finding("wait", problem, line, threads.party.ids[0])

    product.actions = [step, *product.actions]
