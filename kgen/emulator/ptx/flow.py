"""A function's basic blocks, the registers that are live between them, and the order in which they run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from kgen.emulator.ptx.actions import Decoded, Exit, Jump, Return
from kgen.listing.model import Label


@dataclass(eq=False)
class Block:
    body: list[Decoded] = field(default_factory=list)
    targets: list["Block"] = field(default_factory=list)  # Of the jump that ends it.
    next: "Block | None" = None  # Where the threads go that do not jump or leave.
    live_in: set[str] = field(default_factory=set)
    live_out: set[str] = field(default_factory=set)
    loop: list["Block"] = field(default_factory=list)  # Only in a latch: the blocks of its loop.

    @property
    def successors(self) -> list["Block"]:
        return [*self.targets, self.next] if self.next else self.targets


def basic_blocks(statements: list[Decoded | Label]) -> list[Block]:
    """The blocks that can be reached, the entry first. The last statement must not fall through."""
    blocks = [Block()]
    labelled: dict[str, Block] = {}
    for statement in statements:
        if isinstance(statement, Label):
            blocks.append(labelled.setdefault(statement.name, Block()))
            continue
        blocks[-1].body.append(statement)
        if _ends_block(statement):
            blocks.append(Block())
    for block, following in pairwise(blocks):
        last = block.body[-1] if block.body else None
        if not last or last.guard or not _ends_block(last):
            block.next = following
        if last and last.actions and isinstance(jump := last.actions[-1], Jump):
            block.targets = [labelled[label] for label in jump.labels]
            if not last.guard and not jump.index:
                last.actions, block.next, block.targets = [], block.targets[0], []
    return _joined(list(reach([blocks[0]])))


def _ends_block(statement: Decoded) -> bool:
    return bool(statement.actions) and isinstance(statement.actions[-1], Jump | Exit | Return)


def reach(starts: list[Block], avoiding: Block | None = None) -> Iterator[Block]:
    queue = [block for block in dict.fromkeys(starts) if block is not avoiding]
    seen = {avoiding, *queue}
    for block in queue:
        yield block
        for successor in block.successors:
            if successor not in seen:
                seen.add(successor)
                queue.append(successor)


def _joined(blocks: list[Block]) -> list[Block]:
    """Join each run of blocks that has one way in and one way on."""
    entries = dict.fromkeys(blocks, 0)
    for block in blocks:
        for successor in block.successors:
            entries[successor] += 1
    for block in blocks:
        while block in entries and (tail := block.next) and entries[tail] == 1:
            if block.body and _ends_block(block.body[-1]):
                break
            block.body += tail.body
            block.targets, block.next = tail.targets, tail.next
            del entries[tail]
    return list(entries)


def find_live_registers(blocks: list[Block]) -> None:
    written: dict[Block, set[str]] = {block: set() for block in blocks}
    for block in blocks:
        block.live_in, block.live_out = set(), set()
        for statement in block.body:
            block.live_in |= statement.reads - written[block]
            written[block] |= statement.writes
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            live = set().union(*(successor.live_in for successor in block.successors))
            if len(live) > len(block.live_out):
                block.live_out, changed = live, True
                block.live_in |= live - written[block]


def in_running_order(blocks: list[Block]) -> list[Block]:
    """The blocks in an order such that always running the earliest makes threads meet as soon as they can.

    Each block follows all that lead to it, and a loop stays together. Its back edges are led through a new
    block at its end, the latch, so that all threads finish a turn before any starts the next.
    """
    ordered = []
    for component in _components(blocks):
        header = component[0]
        if len(component) == 1 and header not in header.successors:
            ordered.append(header)
            continue
        latch = Block(next=header, loop=component)
        for block in component:
            block.targets = [latch if target is header else target for target in block.targets]
            block.next = latch if block.next is header else block.next
        ordered += [*in_running_order(component), latch]
    return ordered


def _components(blocks: list[Block]) -> Iterator[list[Block]]:
    """Kosaraju's strongly connected components, in topological order, each starting with its way in."""
    predecessors: dict[Block, list[Block]] = {block: [] for block in blocks}
    for block in blocks:
        for successor in block.successors:
            if successor in predecessors:
                predecessors[successor].append(block)
    unassigned = set(blocks)
    for root in reversed(_postorder(blocks[0], blocks)):
        if root in unassigned:
            unassigned.remove(root)
            component = [root]
            for block in component:
                for predecessor in predecessors[block]:
                    if predecessor in unassigned:
                        unassigned.remove(predecessor)
                        component.append(predecessor)
            yield component


def _postorder(root: Block, within: Iterable[Block]) -> list[Block]:
    unseen = set(within) - {root}
    order, stack = [], [(root, iter(root.successors))]
    while stack:
        if successor := next((each for each in stack[-1][1] if each in unseen), None):
            unseen.remove(successor)
            stack.append((successor, iter(successor.successors)))
        else:
            order.append(stack.pop()[0])
    return order
