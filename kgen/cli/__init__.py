"""The command line. Commands import what they need when they run, so that `kgen --help` is quick."""

import atexit
import gc
import io
import sys

import typer

from kgen.cli import bench, build, diff, inspect, new, run, schema, specs, tune, validate
from kgen.errors import Finding, KgenError

app = typer.Typer(
    help="Compile kernel specs to PTX and AMDGPU assembly, and check the result without a GPU.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(new.new)
app.command()(build.build)
app.command()(validate.validate)
app.command()(bench.bench)
app.command()(tune.tune)
app.command()(diff.diff)
app.command(context_settings=run.CONTEXT_SETTINGS)(run.run)
app.command()(inspect.inspect)
app.command()(schema.schema)
app.command()(specs.specs)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A path may hold what the locale cannot spell.
    atexit.register(gc.freeze)  # Collecting what is about to vanish would add a tenth of a second to a build.
    try:
        app(prog_name="kgen")
    except (KgenError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except Finding as finding:
        print(finding, file=sys.stderr)
        sys.exit(1)
