"""A report as an SVG: each case's share of the ceiling, and its peers' times on a logarithmic scale."""

import math

from kgen.bench.rendering import rendered
from kgen.bench.report import Measurement, Report, spelled
from kgen.terminal import printable

_MOST_DOUBLINGS = 4  # A peer that is slower still stands at the edge, with its ratio.
_CHARACTER_WIDTH = 7
_LONGEST_LABEL = 60
_SCALE_WIDTH = 380


def chart(report: Report) -> str:
    ratios = [ratio for case in report.cases for ratio in _ratios(case).values()]
    low = math.floor(math.log2(min([0.5, *ratios])))
    high = min(_MOST_DOUBLINGS, math.ceil(math.log2(max([2, *ratios]))))

    def along(ratio: float) -> float:
        return round((min(math.log2(ratio), high) - low) / (high - low) * _SCALE_WIDTH, 1)

    series = report.peers + ["overlapped"] * any(case.overlapped for case in report.cases)
    rows = []
    for case in report.cases:
        label = printable(f"{report.name_of(case)}  {case.shape}")
        beyond = [f"{ratio:,.0f}" for ratio in _ratios(case).values() if ratio > 2**high]
        rows.append(
            {
                "label": label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…",
                "time": spelled(case.microseconds) or case.state,
                "share": case.microseconds and case.floor / case.microseconds,
                "marks": [(name, along(ratio), ratio) for name, ratio in _ratios(case).items()],
                "beyond": "; ".join(beyond),
            }
        )
    return rendered(
        "chart.svg.j2",
        setting=report.setting,
        rows=rows,
        series=series,
        label_width=_CHARACTER_WIDTH * max([12, *(len(str(row["label"])) for row in rows)]),
        scale_width=_SCALE_WIDTH,
        ticks=[(f"{2.0**power:g}", along(2.0**power)) for power in range(low, high + 1)],
    )


def _ratios(case: Measurement) -> dict[str, float]:
    times = case.peers | ({"overlapped": case.overlapped} if case.overlapped else {})
    return {name: time / case.microseconds for name, time in times.items()} if case.microseconds else {}
