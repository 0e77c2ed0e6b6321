"""`kgen diff`."""

import gc
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kgen.cli.options import FAILURES, Failures
from kgen.diff.levels import FailOn, Format

if TYPE_CHECKING:
    from kgen.diff.report import Report, RunBoth


def diff(
    a: Annotated[Path, typer.Argument(metavar="A", help="The old listing, or a folder of listings.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="The new one.")],
    format: Annotated[Format, typer.Option(help="How to write the report.")] = "text",
    kernel: Annotated[
        list[str] | None, typer.Option(help="Compare only kernels with this name or glob. May be repeated.")
    ] = None,
    fail_on: Annotated[FailOn, typer.Option(help="The least change that exits with status 1.")] = "code",
    spec: Annotated[Path | None, typer.Option(help="Also run both sides, launched as this spec says.")] = None,
    failures: Failures = FAILURES,
) -> None:
    """Compare two listings, or two folders of them, kernel by kernel."""
    from kgen.diff.files import compare_paths
    from kgen.diff.report import Report

    gc.set_threshold(200_000)  # A long listing is millions of tuples, and collecting them doubles the time.
    report = Report(compare_paths(a, b, kernel or (), _run_both(spec, failures) if spec else None), fail_on)
    show(report, format)
    raise typer.Exit(int(report.failed))


def _run_both(spec: Path, failures: Path) -> "RunBoth":
    from kgen.check.same_results import SameResults
    from kgen.compiler import plan
    from kgen.spec.read import read_spec

    return SameResults(read_spec(spec), lambda *planned: plan(*planned).manifest, failures)


def show(report: "Report", format: Format = "text") -> None:
    """Print the readers' notes to standard error, and the report to standard output."""
    from kgen.diff.render import render
    from kgen.terminal import say_once

    say_once(note for file in report.files for note in file.notes)
    colour = bool(os.environ.get("FORCE_COLOR") or sys.stdout.isatty()) and not os.environ.get("NO_COLOR")
    text = render(report, format, colour=colour)
    # A document is UTF-8, whatever the terminal's encoding.
    typer.echo(text if format == "text" else text.encode(errors="backslashreplace"), nl=False, color=True)
