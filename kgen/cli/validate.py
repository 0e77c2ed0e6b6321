"""`kgen validate`."""

from typing import Annotated, Literal

import typer

from kgen.cli.options import FAILURES, Failures, Kernels, References, Specs, Targets, open_specs
from kgen.errors import KgenError


def validate(
    specs: Specs,
    targets: Targets = None,
    kernels: Kernels = None,
    references: References = None,
    device: Annotated[Literal["cpu", "cuda"], typer.Option(help="The emulators, or a GPU.")] = "cpu",
    quick: Annotated[bool, typer.Option("--quick", help="Only the drop-ins, on their supplied file's target.")] = False,
    record: Annotated[bool, typer.Option("--record", help="First rewrite each spec's record of its file.")] = False,
    failures: Failures = FAILURES,
) -> None:
    """Run the generated assembly against the float64 answer and against the supplied kernels."""
    from kgen import validate as validation
    from kgen.check.supplied import open_supplied, unpinned
    from kgen.cli import validate_report as report
    from kgen.targets import find_target
    from kgen.terminal import say_once

    chosen = [find_target(name) for name in targets or ()]
    if quick and chosen:
        raise KgenError("`--quick` uses each supplied file's own target", remedy="leave out `--target` or `--quick`")
    whole = open_specs(specs)
    for spec in whole if record else ():
        if spec.reference and spec.reference.sha256:
            print("wrote", validation.write_record(spec, references))
        elif spec.reference:
            raise unpinned(spec)
    wanted = validation.chosen_kernels(whole, kernels or ())
    supplied = {spec.path: open_supplied(spec, references) for spec in wanted if spec.scheduled("drop-in")}
    say_once(report.notes(wanted, supplied))
    left_out: list[str] = []
    if device == "cuda":
        wanted, left_out = validation.runnable_on_gpu(wanted, chosen)
        say_once(f"{name} was not run: this GPU cannot, and the emulator can" for name in left_out)

    if quick:
        jobs = []
        for spec in wanted:
            if (source := supplied.get(spec.path)) and source.target in left_out:
                continue
            if source:
                jobs.append(validation.quick_job(spec, source, device, references))
            elif spec.reference and spec.scheduled("drop-in"):
                raise KgenError(f"{spec.path} has neither its supplied file nor a record", remedy="pass `--references`")
        if not jobs:
            raise KgenError("these specs replace no supplied kernel", remedy="leave out `--quick`")
    else:
        jobs = validation.plan_jobs(wanted, chosen, device, references)
    outcomes = report.with_progress(validation.run_jobs(jobs), jobs)
    report.show(outcomes, wanted, failures, quick)
    raise typer.Exit(any(outcome.verdict.status != "passed" for outcome in outcomes))
