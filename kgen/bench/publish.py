"""Prints a report, and writes its files."""

from pathlib import Path

from kgen.bench.chart import chart
from kgen.bench.report import LEGEND, WORD_COLUMNS, Report, as_json, markdown, table
from kgen.errors import KgenError, Place
from kgen.jsontext import json_text
from kgen.output import replace_file


def prepare(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        remedy = "name another with `-o`"
        raise KgenError(f"cannot make this folder: {error.strerror}", Place(str(folder)), remedy) from None


def show(report: Report) -> None:
    """Plainly, so that a narrow terminal cuts no figure short."""
    rows = table(report)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.ljust if name in WORD_COLUMNS else str.rjust for name in rows[0]]
    print(report.setting, LEGEND, "", sep="\n")
    for row in rows:
        print("  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)).rstrip())
    print("", *report.remarks(), sep="\n")


def write(report: Report, folder: Path) -> list[Path]:
    texts = {"bench.md": markdown(report), "bench.json": json_text(as_json(report)), "bench.svg": chart(report)}
    for name, text in texts.items():
        replace_file(folder / name, text.encode())
    return [folder / name for name in texts]
