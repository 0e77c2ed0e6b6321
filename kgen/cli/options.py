"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Specs = Annotated[list[Path], typer.Argument(metavar="SPEC...", help="Spec files, or folders of them.")]
Targets = Annotated[
    list[str] | None,
    typer.Option("--target", help="Use this target in place of the spec's. May be repeated."),
]
Kernels = Annotated[
    list[str] | None, typer.Option("--kernel", help="Only kernels with this name or glob. May be repeated.")
]
Failures = Annotated[Path, typer.Option(help="Where to save the inputs on which a check fails.")]
FAILURES = Path("kgen-failures")
References = Annotated[
    Path | None, typer.Option(envvar="KGEN_REFERENCES", help="The folder that holds the supplied listings.")
]
