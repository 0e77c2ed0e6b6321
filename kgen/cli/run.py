"""`kgen run`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from kgen.errors import KgenError, Place

# Register the command with these, or a negative number is taken for an option.
CONTEXT_SETTINGS = {"ignore_unknown_options": True}


def run(
    listing: Annotated[Path, typer.Argument(help="PTX or AMDGPU assembly, whatever its extension.")],
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="ENTRY ARG...", help="The kernel, then a number or .npy file a parameter."),
    ] = None,
    grid: Annotated[str | None, typer.Option(metavar="X[,Y,Z]", help="Blocks in the grid.")] = None,
    block: Annotated[str | None, typer.Option(metavar="X[,Y,Z]", help="Threads in a block.")] = None,
    shared: Annotated[int, typer.Option(metavar="BYTES", help="Dynamic shared memory for a block.")] = 0,
    case: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Take buffers and launches from this case file.")
    ] = None,
    device: Annotated[Literal["cpu", "cuda"], typer.Option(help="The emulator, or an NVIDIA GPU.")] = "cpu",
    step_limit: Annotated[
        int | None, typer.Option(min=1, help="Instructions that a thread may execute.  [default: 1000000]")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Write every buffer here at the end.")
    ] = None,
) -> None:
    """Run one kernel of any listing, or a case file, and report what a sanitizer would."""
    from kgen.casefile import load_case
    from kgen.commandcase import case_from_words, checked_case
    from kgen.devices import open_device
    from kgen.listing.read import read_listing
    from kgen.terminal import notes_of, printable, say_once
    from kgen.values import save_array

    words = words or []
    if unknown := [word for word in (str(listing), *words) if word.startswith("--")]:
        raise KgenError(f"there is no option {unknown[0]}", None, "`kgen run --help` lists them")
    if output and output.exists() and not output.is_dir():
        raise KgenError("the output folder is a file", Place(str(output)))
    read = read_listing(listing)
    say_once(notes_of(read))
    if case and not (words or grid or block or shared):
        job = load_case(case)
    elif words and grid and block and not case:
        job, notes = case_from_words(read, words[0], words[1:], grid, block, shared)
        say_once(notes)
    else:
        raise KgenError("give either ENTRY, its arguments, --grid and --block, or else --case alone")

    results = checked_case(read, job).run(read, open_device(device, step_limit))

    if not output:
        typer.echo("ran to the end with no findings; -o DIR writes the buffers")
        return
    output.mkdir(parents=True, exist_ok=True)
    for name, array in results.items():
        path = output / (f"{name}.npy" if case else name)
        save_array(path, array)
        changed = array.tobytes() != job.buffers[name].array.tobytes()
        typer.echo(printable(f"{path}: {'changed' if changed else 'unchanged'}"))
