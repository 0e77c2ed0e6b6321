"""Compare two listings."""

import re
from collections.abc import Sequence
from dataclasses import replace

from kgen.diff.align import Row, hunks
from kgen.diff.amdgpu import Amdgpu
from kgen.diff.code import Code, Dialect, Flattener, only_renamed
from kgen.diff.facts import changes
from kgen.diff.interface import interface_changes
from kgen.diff.levels import Verdict
from kgen.diff.ptx import Ptx
from kgen.diff.report import FileDiff, KernelDiff, Outcome, RunBoth
from kgen.listing.demangle import spellings
from kgen.listing.mix import instruction_mix
from kgen.listing.model import Kernel, Listing
from kgen.patterns import is_chosen
from kgen.terminal import notes_of

# Directives that reserve registers or memory, or bound the block.
_RESOURCE_DIRECTIVE = re.compile(
    r".*(?:next_free_|accum_offset|segment_fixed_size|spill_count|reqd_workgroup_size|maxnreg|ntid|ncta)"
)


def compare(
    a: Listing | None, b: Listing | None, kernels: Sequence[str] = (), run_both: RunBoth | None = None
) -> FileDiff:
    """What changed from `a` to `b`, either of which may be absent.

    `kernels` narrows it to those with one of these names or glob patterns, mangled or not.
    `run_both` is asked about each kernel that has the same interface on both sides.
    """
    old, new = (listing.kernels if listing else {} for listing in (a, b))
    sides = (_Side(a, b), _Side(b, a)) if a and b else None
    diffs = []
    for name in {**old, **new}:
        if kernels and not is_chosen(spellings(name), kernels):
            continue
        if sides and name in old and name in new:
            diffs.append(_with_outcome(_compare_kernel(name, *sides), *sides, run_both))
        elif name in old:
            diffs.append(KernelDiff(name, Verdict.REMOVED, (len(old[name].instructions), None)))
        else:
            diffs.append(KernelDiff(name, Verdict.ADDED, (None, len(new[name].instructions))))

    rest: list[list[Row]] = []
    if not sides:
        verdict = Verdict.REMOVED if a else Verdict.ADDED
    elif kernels:
        verdict = Verdict.IDENTICAL
    else:
        verdict, rest = _compare_rest(*sides)
    return FileDiff(
        a.source if a else None,
        b.source if b else None,
        max([verdict, *(diff.verdict for diff in diffs)]),
        diffs,
        hunks=rest,
        notes=[note for listing in (a, b) if listing for note in notes_of(listing)],
    )


class _Side:
    def __init__(self, listing: Listing, other: Listing) -> None:
        self.listing = listing
        self.dialect: Dialect = Ptx(listing) if listing.vendor == "nvidia" else Amdgpu(listing)
        self.text = [line.rstrip() for line in listing.text.split("\n")]
        # A listing that was all on one line is numbered by its tidy form.
        self._numbered = self.text if "\n" in listing.text.strip() else listing.tidy.split("\n")
        self._unused = dict.fromkeys([*listing.functions, *(variable.name for variable in listing.variables)])
        self._flattened: set[str] = set()
        # Kernels talk to each other through global variables, so these are paired once for the whole file:
        # by name, and the remainder in order.
        self._identities = {}
        theirs = {variable.name for variable in other.variables}
        renamed = 0
        for variable in listing.variables:
            if variable.space != "shared":
                keeps_name = variable.name in theirs or ".extern" in self.dialect.linkage.get(variable.name, "")
                renamed += not keeps_name
                self._identities[variable.name] = variable.name if keeps_name else f"variable {renamed}"

    def code(self, name: str) -> Code:
        code = self._flattener().flatten(self.listing.kernels[name])
        self._flattened.add(name)
        for symbol in (*code.variables, *(function.name for function in code.functions)):
            self._unused.pop(symbol, None)
        return code

    def rest(self) -> Code:
        """The functions and variables that no kernel uses."""
        for name in self.listing.kernels.keys() - self._flattened:
            self.code(name)
        return self._flattener().flatten(None, self._unused)

    def written(self, code: Code) -> list[list[str]]:
        """The code as it stands in the file, with its comments and layout."""
        spans = [(each.line - 1, each.body[-1].line if each.body else each.line) for each in code.functions]
        return [[line.text for line in code.lines], *(self._numbered[start:end] for start, end in spans)]

    def directives(self, kernel: Kernel) -> dict[str, str]:
        return {**self.dialect.settings, **self.dialect.directives(kernel)}

    def _flattener(self) -> Flattener:
        return Flattener(self.listing, self.dialect, self._identities)


def _compare_kernel(name: str, a: _Side, b: _Side) -> KernelDiff:
    old, new = a.listing.kernels[name], b.listing.kernels[name]
    old_code, new_code = a.code(name), b.code(name)
    interface = interface_changes(old, new)
    resources = changes(_resources(old), _resources(new), missing=0)
    resources += changes(_block_limit(old), _block_limit(new))
    if a.listing.vendor == b.listing.vendor:
        directives = changes(a.directives(old), b.directives(new))
    else:
        directives = changes({"target": a.listing.target}, {"target": b.listing.target})
    registers = changes(_registers(a, old), _registers(b, new), missing=0)
    same_code = only_renamed(old_code, new_code)

    if interface:
        verdict = Verdict.INTERFACE
    elif (
        resources
        or any(not change.what.startswith("virtual") for change in registers)
        or any(_RESOURCE_DIRECTIVE.match(change.what) for change in directives)
    ):
        verdict = Verdict.RESOURCES
    elif directives or not same_code:
        verdict = Verdict.CODE
    elif old.parameters != new.parameters or a.written(old_code) != b.written(new_code):
        verdict = Verdict.RENAMED
    else:
        verdict = Verdict.IDENTICAL
    return KernelDiff(
        name,
        verdict,
        (len(old.instructions), len(new.instructions)),
        interface,
        registers + resources,
        directives,
        mix=() if same_code else changes(instruction_mix(old), instruction_mix(new), missing=0),
        hunks=() if same_code else hunks(old_code, new_code),
    )


def _registers(side: _Side, kernel: Kernel) -> dict[str, int]:
    """PTX's are not yet a resource: `ptxas` allocates the real ones."""
    form = "virtual {} registers" if side.listing.vendor == "nvidia" else "{}s"
    return {form.format(kind): count for kind, count in kernel.resources.registers.items()}


def _resources(kernel: Kernel) -> dict[str, int]:
    used = kernel.resources
    return {
        "shared memory bytes": used.shared_bytes,
        "scratch bytes": used.scratch_bytes,
        "spills": used.spills,
    }


def _block_limit(kernel: Kernel) -> dict[str, int]:
    return {"largest block": kernel.max_threads} if kernel.max_threads else {}


def _with_outcome(diff: KernelDiff, a: _Side, b: _Side, run_both: RunBoth | None) -> KernelDiff:
    if not run_both:
        return diff
    if not diff.same_interface:
        return replace(diff, outcome=Outcome("not run", "the interfaces differ"))
    return replace(diff, outcome=run_both(diff.name, a.listing, b.listing))


def _compare_rest(a: _Side, b: _Side) -> tuple[Verdict, list[list[Row]]]:
    old, new = a.rest(), b.rest()
    if not only_renamed(old, new):
        return Verdict.CODE, hunks(old, new)
    if a.dialect.settings != b.dialect.settings:
        return Verdict.CODE, []
    same_text = list(filter(None, a.text)) == list(filter(None, b.text))
    return Verdict.IDENTICAL if same_text else Verdict.RENAMED, []
