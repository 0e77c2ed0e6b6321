"""`kgen tune`."""

import math
from collections.abc import Callable
from time import monotonic
from typing import Annotated

import typer

from kgen.cli.options import Kernels, Sizes, Specs, open_specs
from kgen.errors import KgenError


def tune(
    specs: Specs,
    sizes: Sizes = None,
    kernels: Kernels = None,
    seconds: Annotated[float, typer.Option(help="How long to search, for all cases together.")] = 60,
) -> None:
    """Search for faster schedules at your sizes on a GPU, and save them beside each spec."""
    from kgen.bench import card as cards
    from kgen.bench.cases import cases_of, check_cases
    from kgen.check.verdict import Failure
    from kgen.spec.tuning import tuning_path
    from kgen.tune.candidates import blank_winner
    from kgen.tune.save import check_writable, save
    from kgen.tune.search import search
    from kgen.validate import chosen_kernels

    if not 0 < seconds < math.inf:
        raise KgenError(f"`--seconds` is {seconds:g}", remedy="give a time above 0")
    cases = cases_of(chosen_kernels(open_specs(specs), kernels or ()), sizes or (), sweeps=False)
    for path in dict.fromkeys(case.spec.path for case in cases):
        check_writable(path)
    card = cards.open_card("tune")
    check_cases(cases, card)

    end, failed = monotonic() + seconds, False
    for done, case in enumerate(cases):
        # What one case leaves of its time goes to the rest.
        share = (end - monotonic()) / (len(cases) - done)
        if share <= 0:
            print(f"{case}: not tuned, since the time is up")
            continue
        try:
            outcome = search(card, case, _alarm(share))
        except Failure as failure:
            print(f"{case}: FAILED, and not tuned: {failure}")
            failed = True
            continue
        changed = save(case.spec.path, blank_winner(case, card.target), outcome.winner)
        saved = [f"updated {tuning_path(case.spec.path)}"] * changed
        print(f"{case}: " + "\n  ".join([*outcome.lines(), *saved]), flush=True)
    raise typer.Exit(failed)


def _alarm(seconds: float) -> Callable[[], bool]:
    end = monotonic() + seconds
    return lambda: monotonic() > end
