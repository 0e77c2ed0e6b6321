"""The registers of a function's `wgmma` instructions, for the checks in `busy` and `unfenced`."""

from kgen.emulator.ptx.actions import Decoded
from kgen.emulator.ptx.flow import Block


def is_product(statement: Decoded) -> bool:
    return statement.instruction.opcode.startswith("wgmma.mma_async")


def is_copy(statement: Decoded) -> bool:
    instruction = statement.instruction
    return instruction.opcode.startswith("mov.") and all(operand[0] != "{" for operand in instruction.operands)


def factor_registers(product: Decoded) -> set[str]:
    operand = product.instruction.operands[1]
    return product.reads & {*operand[1:-1].split(",")} if operand[0] == "{" else set()


def accumulators_in(blocks: list[Block]) -> set[str]:
    """With their copies."""
    statements = [statement for block in blocks for statement in block.body]
    names = {name for each in statements if is_product(each) for name in each.writes}
    copies = [each.instruction.operands for each in statements if is_copy(each)] if names else []
    while new := {destination for destination, source in copies if source in names} - names:
        names |= new
    return names
