"""Two small listings, and edits to them."""

from pathlib import Path

from kgen.diff.compare import compare
from kgen.listing.read import parse_listing

SAMPLES = Path(__file__).parent / "samples"
PTX = (SAMPLES / "sample.ptx").read_text()
AMD = (SAMPLES / "sample.s").read_text()


def edited(text, *replacements):
    """Each two arguments are some text and what replaces it everywhere."""
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def diff(old, new, **options):
    return compare(parse_listing(old, "old"), parse_listing(new, "new"), **options)


def changed_lines(kernel):
    rows = [row for hunk in kernel.hunks for row in hunk if not row.same]
    return [f"-{row.old.text}" for row in rows if row.old] + [f"+{row.new.text}" for row in rows if row.new]
