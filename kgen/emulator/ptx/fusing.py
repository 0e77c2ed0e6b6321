"""The multiply-adds that ptxas makes of a `mul` and an `add` or `sub` that have no rounding modifier."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from kgen.emulator.ptx.actions import Decoded
from kgen.emulator.ptx.datatypes import FLOATS, TYPES
from kgen.emulator.ptx.decoder import Scope, decode
from kgen.emulator.ptx.flow import Block
from kgen.listing.model import Instruction

# By opcode: the type, and the modifiers that a product and its sum must share.
_PRODUCTS = {f"mul{ftz}.{type_}": (type_, ftz) for type_ in FLOATS.split() for ftz in ("", ".ftz")}
_SUMS = {
    f"{mnemonic}{ftz}{sat}.{type_}": (type_, ftz)
    for type_, ftz in _PRODUCTS.values()
    for mnemonic in ("add", "sub")
    for sat in ("", ".sat")
}


@dataclass(eq=False)
class _Product:
    index: int  # In the block.
    form: tuple[str, str]
    fusible: bool = True


class _Term(NamedTuple):
    product: _Product
    negated: bool


def fuse(block: Block, scope: Scope) -> None:
    """Rewrite each sum that fuses as an `fma`, of copies of the factors that are made beside the `mul`."""
    rewritten: dict[int, list[Instruction]] = {}
    for index, terms in _sums_of_products(block).items():
        for position, term in enumerate(terms):
            if term and term.product.fusible:
                multiply = block.body[term.product.index].instruction
                factors = [f"{name} of product {term.product.index}.{term.product.form[0]}" for name in "ab"]
                type_ = TYPES[term.product.form[0]]
                scope.registers |= dict.fromkeys([*factors, f"-a.{type_.name}", f"-c.{type_.name}"], type_)
                rewritten[term.product.index] = [
                    replace(multiply, opcode=f"mov.{type_.raw.name}", operands=operands)
                    for operands in zip(factors, multiply.operands[1:], strict=True)
                ] + [multiply]
                rewritten[index] = _as_fma(block.body[index].instruction, position, term, factors)
                break
    if rewritten:
        block.body = [
            statement
            for index, old in enumerate(block.body)
            for statement in (
                [decode(new, scope) for new in rewritten[index]] if index in rewritten else [old]
            )
        ]


def _sums_of_products(block: Block) -> dict[int, list[_Term | None]]:
    """For each sum, the product that each operand holds. A product that has another use is not fusible."""
    held: dict[str, _Term] = {}
    sums = {}
    for index, statement in enumerate(block.body):
        instruction = statement.instruction
        if not held and instruction.opcode not in _PRODUCTS:
            continue
        absorbed: set[str] = set()
        result = None
        if form := _SUMS.get(instruction.opcode):
            operands = instruction.operands[1:]
            absorbed = {name for name in operands if name in held and held[name].product.form == form}
            sums[index] = [held[name] if name in absorbed else None for name in operands]
        elif not instruction.guard:
            if form := _PRODUCTS.get(instruction.opcode):
                result = _Term(_Product(index, form), False)
            elif result := _passed_on(statement, held):
                absorbed = statement.reads
        for name in statement.reads - absorbed:
            if name in held:
                held[name].product.fusible = False
        for name in statement.writes:
            held.pop(name, None)
        if result:
            held[instruction.operands[0]] = result
    for name in held.keys() & block.live_out:
        held[name].product.fusible = False
    return sums


def _passed_on(statement: Decoded, held: dict[str, _Term]) -> _Term | None:
    """The product that a `mov` or a `neg` hands to its destination."""
    mnemonic, *_, type_ = statement.instruction.opcode.split(".") * 2
    operands = statement.instruction.operands
    if mnemonic not in ("mov", "neg") or operands[0] not in statement.writes or operands[1] not in held:
        return None
    term = held[operands[1]]
    if mnemonic == "mov":
        return term
    return _Term(term.product, not term.negated) if type_ == term.product.form[0] else None


def _as_fma(total: Instruction, position: int, term: _Term, factors: list[str]) -> list[Instruction]:
    mnemonic, _, suffixes = total.opcode.partition(".")
    type_ = term.product.form[0]
    operands = {"a": factors[0], "b": factors[1], "c": total.operands[2 - position]}
    is_difference = mnemonic == "sub"
    negated = {"a": term.negated != (is_difference and position == 1), "c": is_difference and position == 0}
    steps = []
    for name in "ac":
        if negated[name]:
            steps.append(Instruction(f"neg.{type_}", (f"-{name}.{type_}", operands[name]), total.line))
            operands[name] = f"-{name}.{type_}"
    return [
        *steps,
        replace(total, opcode=f"fma.rn.{suffixes}", operands=(total.operands[0], *operands.values())),
    ]
