"""The command line. Commands import what they need when they run, so that `kgen --help` is quick."""

import sys

import typer

from kgen.errors import KgenError

app = typer.Typer(
    help="Compile kernel specs to PTX and AMDGPU assembly, and check the result without a GPU.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    try:
        app(prog_name="kgen")
    except (KgenError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
