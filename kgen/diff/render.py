"""A report as text for a terminal, Markdown for a pull request, JSON, or a web page."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import typer

from kgen.diff.align import Row
from kgen.diff.code import Line
from kgen.diff.facts import Change
from kgen.diff.levels import Format, Verdict
from kgen.diff.report import FileDiff, KernelDiff, Report
from kgen.listing.demangle import demangle, short_name
from kgen.terminal import printable

# GitHub refuses a comment of more than 65,536 characters.
MARKDOWN_BUDGET = 60_000
_MARKDOWN_LINES_PER_KERNEL = 200
_OUTSIDE = "outside the kernels"
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def render(report: Report, format: Format = "text", *, colour: bool = False) -> str:
    """The whole report, ending in a line break."""
    match format:
        case "text":
            lines = list(_text(report))
            return "".join(
                (typer.style(printable(line), fg=ink) if colour and ink else printable(line)) + "\n"
                for line, ink in lines
            )
        case "markdown":
            return _markdown(report)
        case "json":
            return json.dumps(_json(report), indent=2) + "\n"
        case "html":
            return _html(report)


def _table(report: Report, file: FileDiff) -> list[list[str]]:
    """A heading, and then a row for each kernel. The name comes last, as it may be very long."""
    rows = [_cells(report, kernel) for kernel in file.kernels]
    columns = ["interface", "results"] if report.leads_with_results else ["verdict", "results"]
    columns = [column for column in columns if any(row[column] for row in rows)] + ["instructions", "kernel"]
    return [columns, *([row[column] for column in columns] for row in rows)] if rows else []


def _cells(report: Report, kernel: KernelDiff) -> dict[str, str]:
    results: str = kernel.outcome.status if kernel.outcome else ""
    if report.leads_with_results and not results:
        results = "same code" if kernel.same_results else "not run"
    counts = dict.fromkeys(count for count in kernel.instructions if count is not None)
    return {
        "verdict": str(kernel.verdict),
        "interface": "same" if kernel.same_interface else str(kernel.verdict).removeprefix("interface "),
        "results": "same results" if results == "same" else results,
        "instructions": " -> ".join(map(str, counts)),
        "kernel": short_name(kernel.name),
    }


def _facts(kernel: KernelDiff) -> list[str]:
    facts = [str(kernel.outcome)] if kernel.outcome and kernel.outcome.status != "same" else []
    facts += map(str, kernel.changes)
    if kernel.mix:
        steps = {change.what: int(change.new or 0) - int(change.old or 0) for change in kernel.mix}
        ranked = sorted(steps, key=lambda operation: -abs(steps[operation]))
        facts.append("mix: " + ", ".join(f"{operation} {steps[operation]:+}" for operation in ranked))
    return facts


def _sections(file: FileDiff) -> Iterator[tuple[str, list[str], Sequence[list[Row]]]]:
    """A title, facts and hunks, for each part of the file that has something to show."""
    for kernel in file.kernels:
        if (facts := _facts(kernel)) or kernel.hunks:
            yield f"{short_name(kernel.name)}: {kernel.verdict}", facts, kernel.hunks
    if file.changes or file.hunks:
        yield _OUTSIDE if file.hunks else "manifest", list(map(str, file.changes)), file.hunks


def _unified(hunks: Sequence[list[Row]]) -> Iterator[str]:
    """Each line has a sign, its number on each side, and its text."""

    def spell(sign: str, old: Line | None, new: Line | None) -> str:
        numbers = " ".join(f"{(line and line.number) or '':>5}" for line in (old, new))
        shown = new or old
        assert shown
        return f"{sign}{numbers}  {shown.text}"

    for hunk in hunks:
        yield "@@"
        for same, group in groupby(hunk, lambda row: row.same):
            rows = list(group)
            if same:
                yield from (spell(" ", row.old, row.new) for row in rows)
            else:
                yield from (spell("-", row.old, None) for row in rows if row.old)
                yield from (spell("+", None, row.new) for row in rows if row.new)


def _shown(report: Report) -> list[FileDiff]:
    """Among several files, those with nothing to tell are left to the summary."""
    return [
        file
        for file in report.files
        if len(report.files) == 1 or file.verdict > Verdict.IDENTICAL or any(kernel.outcome for kernel in file.kernels)
    ]


def _passes(report: Report, kernel: KernelDiff) -> bool:
    return not Report([FileDiff(None, None, kernel.verdict, [kernel])], report.fail_on).failed


def _text(report: Report) -> Iterator[tuple[str, str | None]]:
    """Lines, each with its colour."""
    for file in _shown(report):
        yield file.title if report.leads_with_results else f"{file.title}: {file.verdict}", "blue"
        table = _table(report, file)
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        inks = [None, *("green" if _passes(report, kernel) else "red" for kernel in file.kernels)]
        for row, ink in zip(table, inks, strict=False):
            yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip(), ink
        yield "", None
    for file in _shown(report):
        for title, facts, hunks in _sections(file):
            yield title if len(report.files) == 1 else f"{file.new or file.old}, {title}", "yellow"
            yield from ((f"  {fact}", None) for fact in facts)
            if not report.leads_with_results:
                yield from ((line, _COLOURS.get(line[0])) for line in _unified(hunks))
            yield "", None
    if report.cause:
        yield report.cause, "yellow"
    yield report.summary, "red" if report.failed else "green"


def _markdown(report: Report) -> str:
    blocks = [_code_span(report.cause)] if report.cause else []
    for file in _shown(report):
        heading = f"#### {_code_span(file.title)}" + ("" if report.leads_with_results else f": {file.verdict}")
        rows = _table(report, file)
        for row in rows[1:]:
            row[-1] = _code_span(row[-1]).replace("|", "\\|")
        rows[1:1] = [["---"] * len(row) for row in rows[:1]]
        blocks.append("\n".join([heading, "", *(f"| {' | '.join(row)} |" for row in rows)]).rstrip())
    for file in _shown(report):
        for title, facts, hunks in _sections(file):
            lines = [f"# {fact}" for fact in facts] + ([] if report.leads_with_results else [*_unified(hunks)])
            if (extra := len(lines) - _MARKDOWN_LINES_PER_KERNEL) > 0:
                lines[-extra:] = [f"# and {extra} more lines"]
            body = "\n".join(map(printable, lines))
            fence = _backticks(body, 3)
            where = "" if len(report.files) == 1 else f"{file.new or file.old}, "
            blocks.append(f"{_code_span(where + title)}\n\n{fence}diff\n{body}\n{fence}")
    kept, room = [f"### kgen diff: {report.summary}"], MARKDOWN_BUDGET
    for index, block in enumerate(blocks):
        if (room := room - len(block) - 2) < 0:
            kept.append(f"{len(blocks) - index} more sections do not fit here. `--format html` shows them all.")
            break
        kept.append(block)
    return "\n\n".join(kept) + "\n"


def _backticks(text: str, least: int) -> str:
    """A run of backticks that nothing in the text can close."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code_span(text: str) -> str:
    ticks, space = _backticks(text, 1), " " * ("`" in text)
    return f"{ticks}{space}{printable(text)}{space}{ticks}"


def _json(report: Report) -> dict[str, Any]:
    def changes(found: Sequence[Change]) -> list[dict[str, Any]]:
        return [change._asdict() for change in found]

    def side(line: Line | None) -> dict[str, Any] | None:
        return {"line": line.number, "text": line.text} if line else None

    def hunks(found: Sequence[list[Row]]) -> list[list[dict[str, Any]]]:
        return [[{"same": row.same, "old": side(row.old), "new": side(row.new)} for row in rows] for rows in found]

    def kernel(file: FileDiff, diff: KernelDiff) -> dict[str, Any]:
        ran = diff.outcome
        return {
            "file": file.new or file.old,
            "name": diff.name,
            "demangled": demangle(diff.name),
            "verdict": str(diff.verdict),
            "same_interface": diff.same_interface,
            "results": ran and {"status": ran.status, "detail": ran.detail, "case": ran.case and str(ran.case)},
            "instructions": dict(zip(("old", "new"), diff.instructions, strict=True)),
            **{part: changes(getattr(diff, part)) for part in ("interface", "resources", "directives", "mix")},
            "hunks": hunks(diff.hunks),
        }

    return {
        "version": 1,
        "verdict": str(report.verdict),
        "failed": report.failed,
        "summary": report.summary,
        "cause": report.cause,
        "kernels": [kernel(file, diff) for file in report.files for diff in file.kernels],
        "files": [
            {
                "old": file.old,
                "new": file.new,
                "verdict": str(file.verdict),
                "changes": changes(file.changes),
                "hunks": hunks(file.hunks),
            }
            for file in report.files
        ],
    }


def _html(report: Report) -> str:
    import jinja2  # Only this format pays for loading it.

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    page = environment.from_string(Path(__file__).with_name("page.html.j2").read_text(encoding="utf-8"))
    return page.render(
        report=report, files=_shown(report), table=_table, sections=_sections, passes=_passes, words=_words
    )


def _words(line: Line, other: Line | None) -> list[tuple[str, bool]]:
    """The line's words, each with whether it stands out from the line that it is set against."""
    mine, theirs = (re.split(r"([\s,;]+)", each.text) if each else [] for each in (line, other))
    if len(mine) != len(theirs):
        return [(line.text, False)]
    return [(word, word != rival) for word, rival in zip(mine, theirs, strict=True)]
