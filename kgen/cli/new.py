"""`kgen new`."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from kgen.errors import KgenError, Place

Starter = Literal["elementwise", "reduction", "gates", "packed_gemm", "attention", "template"]


def new(
    path: Annotated[Path, typer.Argument(metavar="NAME", help="The kernel's name, or the path of its spec.")],
    kind: Annotated[
        Starter, typer.Option(help="`template` gives a kernel with a template of its own.")
    ] = "elementwise",
) -> None:
    """Start a working spec."""
    from kgen.lang.render import starters
    from kgen.spec.signature import name_problem

    name = path.name.removesuffix(".toml")
    if problem := name_problem(name):
        raise KgenError(problem[0], remedy=problem[1])
    files = {path.with_name(name + suffix): text.replace("NAME", name) for suffix, text in starters(kind).items()}
    for file in files:
        if file.exists():
            raise KgenError("this file is already there", Place(str(file)), "choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        file.write_text(text, newline="\n")
        print("wrote", file)
    print("check it with: kgen validate", shlex.quote(str(path.with_name(f"{name}.toml"))))
