"""`kgen inspect`."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from kgen.listing.model import Kernel, Listing
from kgen.terminal import notes_of, printable, say_once

_LABEL_WIDTH = 16
_LINE_WIDTH = 110


def inspect(
    listing: Annotated[Path, typer.Argument(help="PTX or AMDGPU assembly, whatever its extension.")],
    format: Annotated[Literal["text", "json"], typer.Option(help="How to write the summary.")] = "text",
    tidy: Annotated[
        bool, typer.Option("--tidy", help="Print the listing instead, in a form that an assembler accepts.")
    ] = False,
) -> None:
    """Show each kernel's name, parameters, registers, shared memory and instruction mix."""
    from kgen.listing.read import read_listing

    read = read_listing(listing)
    say_once(notes_of(read))
    if tidy:
        typer.echo(read.tidy, nl=False)
    elif format == "json":
        typer.echo(json.dumps(_summary(read), indent=2))
    else:
        typer.echo("\n".join(map(printable, _text(_summary(read)))))


def _summary(listing: Listing) -> dict[str, Any]:
    return {
        "source": listing.source,
        "vendor": listing.vendor,
        "target": listing.target,
        "kernels": [_describe(kernel) for kernel in listing.kernels.values()],
        "functions": [_describe(function) for function in listing.functions.values()],
        "notes": listing.notes,
    }


def _describe(kernel: Kernel) -> dict[str, Any]:
    from kgen.listing.demangle import demangle
    from kgen.listing.mix import instruction_mix

    return {
        "name": kernel.name,
        "demangled": demangle(kernel.name),
        "line": kernel.line,
        "parameters": [asdict(parameter) for parameter in kernel.parameters],
        **asdict(kernel.resources),
        "max_threads": kernel.max_threads,
        "instructions": len(kernel.instructions),
        "mix": instruction_mix(kernel),
    }


def _text(summary: dict[str, Any]) -> Iterator[str]:
    kernels = summary["kernels"]
    yield f"{summary['source']}: {summary['target']}, {len(kernels)} kernel{'s' * (len(kernels) != 1)}"
    for kind in ("kernel", "function"):
        for kernel in summary[f"{kind}s"]:
            yield from ("", f"{kind} {kernel['demangled']}")
            if kernel["name"] != kernel["demangled"]:
                yield "  symbol".ljust(_LABEL_WIDTH) + kernel["name"]
            for label, value in _fields(kernel, virtual=summary["vendor"] == "nvidia").items():
                yield from textwrap.wrap(
                    value,
                    _LINE_WIDTH,
                    initial_indent=f"  {label}".ljust(_LABEL_WIDTH),
                    subsequent_indent=" " * _LABEL_WIDTH,
                )


def _fields(kernel: dict[str, Any], *, virtual: bool) -> dict[str, str]:
    """Empty ones are not shown."""
    parameters = [
        parameter["type"] + (f" ({parameter['size']} bytes)" if parameter["type"] == "by_value" else "")
        for parameter in kernel["parameters"]
    ]
    registers = ", ".join(f"{count} {kind}" for kind, count in kernel["registers"].items())
    return {
        "parameters": ", ".join(parameters) or "none",
        "registers": f"{registers} (virtual)" if virtual and registers else registers or "none",
        "shared memory": f"{kernel['shared_bytes']} bytes (static)",
        "scratch": f"{kernel['scratch_bytes']} bytes" if kernel["scratch_bytes"] else "",
        "spills": str(kernel["spills"] or ""),
        "largest block": str(kernel["max_threads"] or ""),
        "instructions": str(kernel["instructions"]),
        "mix": ", ".join(f"{operation}:{count}" for operation, count in kernel["mix"].items()),
    }
