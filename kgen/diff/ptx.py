"""PTX's names and directives, for comparison. Its registers are virtual, so any of them may be renamed."""

import re
from collections.abc import Iterable, Mapping

from kgen.diff.code import Name, Piece
from kgen.listing.model import Kernel, Listing, Variable
from kgen.listing.ptx import PtxKernel
from kgen.listing.ptx_declarations import PtxVariable
from kgen.listing.ptx_syntax import NAME

# A directive outside any function, with the parameters that follow it on lines of their own.
_OUTER_DIRECTIVE = re.compile(r"^\..*(?:(?<=\()(?:\n\t.*)+)?", re.MULTILINE)
_SETTINGS = (".version", ".target", ".address_size", ".pragma", ".alias")
_LINKAGE = re.compile(r"\.(?:visible|weak|extern|common|managed)\b")
_POINTER_PROMISE = re.compile(r"\.ptr\b(?:\s*\.align\s+\d+|\s*\.\w+)*")
_PARENTHESES = re.compile(r"\([^()]*\)")


class Ptx:
    word = NAME
    terminator = ";"
    reads_only = re.compile(r"(?:st|red|bra|brx|bar|barrier|call|cp|prefetch|stmatrix)\b")

    def __init__(self, listing: Listing) -> None:
        self.settings: dict[str, str] = {}
        self.linkage: dict[str, str] = {}
        self._promises: dict[str, dict[str, str]] = {}
        for directive in _OUTER_DIRECTIVE.findall(listing.tidy):
            keyword, _, value = directive.partition(" ")
            if keyword in _SETTINGS:
                self.settings[keyword] = f"{self.settings.get(keyword, '')} {value}".strip()
            elif symbol := NAME.search(_PARENTHESES.sub(" ", directive)):
                self.linkage[symbol[0]] = " ".join(_LINKAGE.findall(directive))
                self._promises[symbol[0]] = {
                    f"parameter {position} attributes": promise[0]
                    for position, parameter in enumerate(directive.split("\n"))
                    if (promise := _POINTER_PROMISE.search(parameter))
                }

    def register(self, word: str, function: Kernel) -> Piece | None:
        assert isinstance(function, PtxKernel)
        kind = function.registers.get(word)
        return ("§", (Name(kind, word, function.name),)) if kind else None

    def fixed(self, functions: list[Kernel], names: set[Name]) -> Iterable[Name]:
        return ()

    def positional(self, function: Kernel) -> Mapping[str, str]:
        assert isinstance(function, PtxKernel)
        return {
            parameter.name: f"{role} {position}: {parameter.size} bytes at {parameter.offset}"
            for role, parameters in (("result", function.results), ("parameter", function.parameters))
            for position, parameter in enumerate(parameters, 1)
        }

    def directives(self, function: Kernel) -> Mapping[str, str]:
        linkage = {"linkage": self.linkage.get(function.name) or "none"}
        return {**function.directives, **linkage, **self._promises.get(function.name, {})}

    def addresses(self, variable: Variable) -> list[tuple[str, str]]:
        assert isinstance(variable, PtxVariable)
        return [
            (
                f"at {held.offset}, {held.size} bytes from byte {held.first_byte} of the "
                f"{'generic ' * held.generic}address",
                f"{held.symbol}{held.addend:+}",
            )
            for held in variable.references
        ]
