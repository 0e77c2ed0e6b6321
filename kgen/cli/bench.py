"""`kgen bench`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from kgen.cli.options import Kernels, References, Sizes, Specs, open_specs


def bench(
    specs: Specs,
    sizes: Sizes = None,
    kernels: Kernels = None,
    references: References = None,
    pytorch: Annotated[bool, typer.Option(help="Also time eager and torch.compile, if PyTorch is installed.")] = True,
    drop_in: Annotated[bool, typer.Option("--drop-in", help="Time the drop-ins, not the tuned kernels.")] = False,
    unaligned: Annotated[bool, typer.Option("--unaligned", help="Start inputs one element off alignment.")] = False,
    folder: Annotated[Path, typer.Option("--output", "-o", help="Where to write.")] = Path("kgen-bench"),
) -> None:
    """Check kernels at real sizes on a GPU, and time them beside PyTorch and the supplied kernels."""
    from kgen.bench import card as cards
    from kgen.bench import measure
    from kgen.bench.cases import cases_of
    from kgen.terminal import say_once
    from kgen.validate import chosen_kernels

    schedule = "drop-in" if drop_in else "tuned"
    chosen = chosen_kernels(open_specs(specs), kernels or ())
    cases = [replace(case, unaligned=unaligned) for case in cases_of(chosen, sizes or (), schedule)]
    supplied = measure.supplied_listings(chosen, references)
    card = cards.open_card("bench")
    peers, version = measure.pytorch_peers() if pytorch else ({}, "")
    if pytorch and not peers:
        say_once(["eager and torch.compile are left out, for want of a PyTorch that can use the GPU"])
    report = measure.Bench(card, peers, version, supplied, schedule).run(cases, folder)
    raise typer.Exit(any(case.failure for case in report.cases))
