"""`kgen build`."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kgen.cli.diff import show
from kgen.cli.options import Specs, Targets, open_specs
from kgen.errors import KgenError

if TYPE_CHECKING:
    from kgen.output import Change


def build(
    specs: Specs,
    targets: Targets = None,
    folder: Annotated[Path, typer.Option("--output", "-o", help="Where to write.")] = Path("out"),
    check: Annotated[bool, typer.Option("--check", help="Write nothing, and exit 1 if the folder is stale.")] = False,
    header: Annotated[bool, typer.Option("--header", help="Also write a C header that launches the kernels.")] = False,
    binary: Annotated[bool, typer.Option("--binary", help="Also assemble to .cubin and .hsaco.")] = False,
    emit: Annotated[
        Literal["plan", "source", "ir", "assembly"] | None, typer.Option(help="Print this stage, and write nothing.")
    ] = None,
) -> None:
    """Compile specs to assembly, with a manifest beside each listing."""
    from kgen import cache, output
    from kgen.build import Extras, plan_changes, units_of
    from kgen.emit import emitted
    from kgen.targets import find_target

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that writing is undone.
    chosen = [find_target(name) for name in targets or ()]
    if emit:
        if check or header or binary:
            raise KgenError("`--emit` only prints", remedy="leave out `--check`, `--header` and `--binary`")
        for unit in units_of(open_specs(specs), chosen):
            print(*emitted(unit, emit), sep="\n")
        return
    if check:
        cache.disable()  # A check believes nothing that an earlier run left.
    files, changes = plan_changes(open_specs(specs), chosen, folder, Extras(header, binary))
    if check and changes:
        _show_staleness(changes)
        raise typer.Exit(1)
    output.apply(changes)
    for change in changes:
        print("removed" if change.new is None else "wrote", _described(change))
    print(f"{len(files)} files in {folder} are up to date")


def _described(change: "Change") -> str:
    if change.new is not None or change.is_of_listing:
        return str(change.path)
    return f"{change.path} (made only with `{'--header' if change.path.suffix == '.h' else '--binary'}`)"


def _show_staleness(changes: "list[Change]") -> None:
    from kgen.diff.files import compare_texts
    from kgen.diff.report import Report

    diffs = []
    for change in (change for change in changes if change.is_of_listing):
        old, new = (None if side is None else side.decode(errors="replace") for side in (change.old, change.new))
        try:
            diffs.append(compare_texts(str(change.path), old, new))
        except KgenError as error:
            print(f"{change.path} is damaged: {error.problem}")
    if diffs:
        show(Report(diffs))
    for change in changes:
        state = "missing" if change.old is None else "no longer made" if change.new is None else "stale"
        print(f"{state}: {_described(change)}")
    print("run the same command without `--check` to bring the folder up to date")
