"""What a run measured, as a table and as JSON."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from kgen.terminal import printable

FORMAT = 1
LEGEND = "Times are microseconds a call. In brackets is a peer's time over kgen's, so above 1 kgen is ahead."
WORD_COLUMNS = ("Kernel", "Sizes")


@dataclass
class Measurement:
    """Times are microseconds a call."""

    spec: str
    kernel: str
    sizes: dict[str, int]
    bytes: int
    operations: int
    floor: float  # The time that the card's ceilings allow.
    unaligned: bool = False
    variants: list[str] = field(default_factory=list)
    microseconds: float | None = None  # When each call waits for the one ahead, as the peers' do.
    overlapped: float | None = None
    peers: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    failure: str = ""

    @property
    def state(self) -> str:
        """Of one that has no time."""
        return "FAILED" if self.failure else "not run"

    @property
    def shape(self) -> str:
        return " x ".join(map(str, self.sizes.values())) + ", unaligned" * self.unaligned


@dataclass
class Report:
    card: str
    target: str
    schedule: str
    pytorch: str = ""
    copy_rate: float = 0  # Bytes a microsecond.
    matrix_rates: dict[str, float] = field(default_factory=dict)  # Operations a microsecond, by type.
    cases: list[Measurement] = field(default_factory=list)

    @property
    def peers(self) -> list[str]:
        return list(dict.fromkeys(name for case in self.cases for name in case.peers))

    def name_of(self, case: Measurement) -> str:
        """With its spec's, if another spec here has a kernel of that name."""
        shared = any(other.kernel == case.kernel and other.spec != case.spec for other in self.cases)
        return f"{case.spec}.{case.kernel}" if shared else case.kernel

    @property
    def setting(self) -> str:
        ceilings = [f"{self.copy_rate / 1e3:,.0f} GB/s copying"]
        ceilings += [f"{rate / 1e6:,.0f} TFLOP/s in {element}" for element, rate in self.matrix_rates.items()]
        pytorch = f", PyTorch {self.pytorch}" if self.pytorch else ""
        return printable(f"{self.card}{pytorch}. Ceilings in this run: {', '.join(ceilings)}.")

    def remarks(self) -> Iterator[str]:
        kernels: dict[str, dict[str, None]] = {}
        for case in (case for case in self.cases if case.sizes):
            kernels.setdefault(" x ".join(case.sizes), {})[self.name_of(case)] = None
        for sizes, names in kernels.items():
            yield printable(f"Sizes of {', '.join(names)}: {sizes}")
        for case in self.cases:
            for remark in [f"FAILED: {case.failure}"] * bool(case.failure) + case.notes:
                yield printable(f"{self.name_of(case)}{case.shape and ', '}{case.shape}: {remark}")


def spelled(microseconds: float | None) -> str:
    return "" if microseconds is None else f"{microseconds:,.{2 if microseconds < 10 else int(microseconds < 1000)}f}"


def table(report: Report) -> list[list[str]]:
    """The heading, and a row for each case. Columns that no case fills are left out."""
    rows = []
    for case in report.cases:
        row = {"Kernel": printable(report.name_of(case)), "Sizes": case.shape}
        if time := case.microseconds:
            row |= {"kgen": spelled(time), "Overlapped": spelled(case.overlapped)}
            row |= {"GB/s": f"{case.bytes / time / 1e3:,.0f}", "Of ceiling": f"{case.floor / time:.0%}"}
            row |= {"TFLOP/s": f"{case.operations / time / 1e6:,.1f}" if case.operations else ""}
            row |= {name: f"{spelled(peer)} ({peer / time:,.2f})" for name, peer in case.peers.items()}
        else:
            row["kgen"] = case.state
        rows.append(row)
    order = ("Kernel", "Sizes", "kgen", "Overlapped", "GB/s", "TFLOP/s", "Of ceiling", *report.peers)
    heading = [name for name in order if any(row.get(name) for row in rows)]
    return [heading, *([row.get(name, "") for name in heading] for row in rows)]


def markdown(report: Report) -> str:
    def text(words: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", words)

    heading, *rows = table(report)
    rule = ["---" if name in WORD_COLUMNS else "--:" for name in heading]
    lines = [f"| {' | '.join(map(text, row))} |" for row in (heading, rule, *rows)]
    remarks = [f"- {text(remark)}" for remark in report.remarks()]
    return "\n".join([text(report.setting), LEGEND, "", *lines, *([""] if remarks else []), *remarks]) + "\n"


def as_json(report: Report) -> dict[str, Any]:
    def rounded(value: float | None) -> float | None:
        return None if value is None else float(f"{value:.5g}")

    def of_case(case: Measurement) -> dict[str, Any]:
        time = case.microseconds
        return vars(case) | {
            "floor": rounded(case.floor),
            "microseconds": rounded(time),
            "overlapped": rounded(case.overlapped),
            "peers": {name: rounded(peer) for name, peer in case.peers.items()},
            "share": rounded(time and case.floor / time),
        }

    return {
        "format": FORMAT,
        **{name: getattr(report, name) for name in ("card", "target", "schedule", "pytorch")},
        "copy_gb_per_s": rounded(report.copy_rate / 1e3),
        "matrix_tflop_per_s": {element: rounded(rate / 1e6) for element, rate in report.matrix_rates.items()},
        "cases": list(map(of_case, report.cases)),
    }
