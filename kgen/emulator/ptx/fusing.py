"""The multiply-adds that ptxas makes of a `mul` and an `add` or `sub` that have no rounding modifier."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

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
_NEGATIONS = {"neg.f16", "neg.f16x2", "neg.f32", "neg.f64"}  # A bf16 is negated by an fma.
# When it fuses, ptxas has already expanded these into code with a branch, which ends the basic block.
_BRANCHES = re.compile(r"call|membar|fence|(div|rcp|sqrt)\.r|(div|rem)\.(s|u64)|rsqrt\.approx\.f64")
_BRANCHES_IF_GUARDED = re.compile(rf"{_BRANCHES.pattern}|(ld|st|atom|red|shfl|bar)\.")


@dataclass(eq=False)
class _Product:
    index: int  # In the block.
    form: tuple[str, str]
    uses: int = 0
    is_needed_rounded: bool = False


class _Term(NamedTuple):
    product: _Product
    negated: bool
    position: int = 0  # Among the sources of a sum.


def fuse(block: Block, scope: Scope) -> None:
    """Rewrite each sum that fuses as an `fma`, of copies of the factors that are made beside the `mul`."""
    rewritten: dict[int, list[Instruction]] = {}
    for index, chosen in _choices(_sums_of_products(block)).items():
        origin, type_ = chosen.product.index, TYPES[chosen.product.form[0]]
        multiply = block.body[origin].instruction
        # No register of a listing has a blank in its name.
        factors = [f"{name} {origin} {type_.name}" for name in "ab"]
        scope.registers |= dict.fromkeys([*factors, f"-a {type_.name}", f"-c {type_.name}"], type_)
        rewritten[origin] = [
            replace(multiply, opcode=f"mov.{type_.raw.name}", operands=operands)
            for operands in zip(factors, multiply.operands[1:], strict=True)
        ] + [multiply]
        rewritten[index] = _as_fma(block.body[index].instruction, chosen, factors, type_.name)
    for index in sorted(rewritten, reverse=True):
        block.body[index : index + 1] = [decode(instruction, scope) for instruction in rewritten[index]]


def _choices(sums: dict[int, list[_Term]]) -> dict[int, _Term]:
    """The product that each sum absorbs. Products with one use go first; a loser must be computed anyway."""
    choices = {}
    for most_uses in (1, math.inf):
        for index, terms in sums.items():
            fusible = [term for term in terms if not term.product.is_needed_rounded and term.product.uses <= most_uses]
            if fusible and index not in choices:
                choices[index] = min(fusible, key=lambda term: term.product.uses)
                for term in terms:
                    term.product.is_needed_rounded |= term is not choices[index]
    return choices


def _sums_of_products(block: Block) -> dict[int, list[_Term]]:
    """The products that each sum could absorb. Those with any other use are marked."""
    sums: dict[int, list[_Term]] = defaultdict(list)
    held: dict[str, _Term] = {}  # By register.
    last_branch = -1
    for index, statement in enumerate(block.body):
        opcode, operands, guard = attrgetter("opcode", "operands", "guard")(statement.instruction)
        if not held and opcode not in _PRODUCTS:
            continue
        result, other_uses = None, statement.reads & held.keys()
        if opcode in _PRODUCTS and not guard:
            result = _Term(_Product(index, _PRODUCTS[opcode]), negated=False)
        elif opcode in _SUMS:
            for position, name in enumerate(operands[1:]):
                term = held.get(name)
                if term and term.product.form == _SUMS[opcode] and term.product.index > last_branch:
                    term.product.is_needed_rounded |= any(term.product is each.product for each in sums[index])
                    sums[index].append(term._replace(position=position))
                    term.product.uses += 1
                    other_uses -= {name} - statement.writes if guard else {name}
        elif other_uses and not guard and operands[0] in statement.writes and operands[-1] in held:
            term = held[operands[-1]]
            if opcode.startswith("mov.") or opcode in _NEGATIONS:
                result, other_uses = _Term(term.product, term.negated != (opcode in _NEGATIONS)), set()
        if (_BRANCHES_IF_GUARDED if guard else _BRANCHES).match(opcode):
            last_branch = index
        for name in other_uses:
            held[name].product.is_needed_rounded = True
        for name in statement.writes:
            held.pop(name, None)
        if result:
            held[operands[0]] = result
    for name in held.keys() & block.live_out:
        held[name].product.is_needed_rounded = True
    return sums


def _as_fma(total: Instruction, term: _Term, factors: list[str], type_: str) -> list[Instruction]:
    mnemonic, _, suffixes = total.opcode.partition(".")
    subtracted = term.position if mnemonic == "sub" else None
    sources = {"a": factors[0], "b": factors[1], "c": total.operands[2 - term.position]}
    steps = []
    for name, is_negated in (("a", term.negated != (subtracted == 1)), ("c", subtracted == 0)):
        if is_negated:
            steps.append(Instruction(f"neg.{type_}", (f"-{name} {type_}", sources[name]), total.line))
            sources[name] = f"-{name} {type_}"
    return [
        *steps,
        replace(total, opcode=f"fma.rn.{suffixes}", operands=(total.operands[0], *sources.values())),
    ]
