"""How many planted faults validation catches: `python -m benchmarks.mutation REFERENCES [--each N] [--seed S]`.

From every kernel of three specs, on both schedules and for both vendors, it takes N mutants of each kind of fault.
"""

import argparse
from collections import Counter
from pathlib import Path

from kgen.parallel import in_processes
from tests.mutation.faults import FAULTS
from tests.mutation.mutants import sample, subjects
from tests.mutation.survivors import Finding, examine, explanation

CAUGHT = "caught"
OUTCOMES = (CAUGHT, *(finding.name.lower() for finding in Finding))


def judge(job: tuple[int, Path, int, str]) -> list[tuple[str, str, str, str]]:
    """For each mutant of one kernel: its fault, its listing's kind, its outcome, and why it survived."""
    index, references, each, seed = job
    subject, rows = subjects(references)[index], []
    for mutant in sample(subject, each, seed):
        outcome, why = CAUGHT, ""
        if not mutant.is_caught():
            finding = examine(mutant)
            outcome, why = finding.name.lower(), f"{mutant}\n    {explanation(mutant, finding)}"
        rows.append((mutant.fault, f"{subject.target.name} {subject.schedule}", outcome, why))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("references", type=Path, help="the folder of supplied listings")
    parser.add_argument("--each", type=int, default=3)
    parser.add_argument("--seed", default="benchmark")
    arguments = parser.parse_args()

    count = len(subjects(arguments.references))
    jobs = [(index, arguments.references, arguments.each, arguments.seed) for index in range(count)]
    rows = sorted(row for _, some in in_processes(judge, jobs) for row in some)
    print("\n".join(why for *_, why in rows if why), end="\n\n")
    print(f"{'':16}{'mutants':>8}{'rate':>8}", *(f"{outcome:>17}" for outcome in OUTCOMES))
    for group in (*FAULTS, *sorted({row[1] for row in rows}), "all"):
        counts = Counter(row[2] for row in rows if group in ("all", *row[:2]))
        rate = counts[CAUGHT] / max(counts.total(), 1)
        print(f"{group:16}{counts.total():8}{rate:8.1%}", *(f"{counts[outcome]:17}" for outcome in OUTCOMES))


if __name__ == "__main__":
    main()
