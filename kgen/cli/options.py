"""Arguments that several commands share, and how they are read."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from kgen.spec.model import Spec

Specs = Annotated[list[Path], typer.Argument(metavar="SPEC...", help="Spec files, or folders of them.")]
Targets = Annotated[
    list[str] | None,
    typer.Option("--target", help="Use this target in place of the spec's. May be repeated."),
]
Kernels = Annotated[
    list[str] | None, typer.Option("--kernel", help="Only kernels with this name or glob. May be repeated.")
]
Sizes = Annotated[
    list[str] | None,
    typer.Option("--size", metavar="NAME=N,...", help="One case, such as rows=8,cols=4096. May be repeated."),
]
Failures = Annotated[Path, typer.Option(help="Where to save the inputs on which a check fails.")]
FAILURES = Path("kgen-failures")
References = Annotated[
    Path | None, typer.Option(envvar="KGEN_REFERENCES", help="The folder that holds the supplied listings.")
]


def open_specs(paths: list[Path]) -> "list[Spec]":
    """Reads them, and says which winners of their tuning are not used."""
    from kgen.plan.tuned import unused_winners
    from kgen.spec.read import read_specs
    from kgen.terminal import say_once

    specs = read_specs(paths)
    say_once(note for spec in specs for note in unused_winners(spec))
    return specs
