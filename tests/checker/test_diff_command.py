import json
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from kgen.diff.files import compare_paths, compare_texts
from kgen.diff.levels import Verdict
from kgen.diff.render import MARKDOWN_BUDGET, render
from kgen.diff.report import Outcome, Report
from kgen.errors import KgenError
from tests.checker.listings import AMD, PTX, diff, edited
from tests.support import kgen

FORMATS = ["text", "markdown", "json", "html"]
CHANGED = edited(PTX, "\tbar.sync 0;\n", "")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_the_text_report(tmp_path):
    write(tmp_path, {"a.ptx": PTX, "b.ptx": CHANGED})
    result = kgen("diff", "a.ptx", "b.ptx", cwd=tmp_path)
    assert result.returncode == 1
    assert result.stdout.split("\n") == [
        "a.ptx -> b.ptx: code changed",
        "  verdict       instructions  kernel",
        "  identical     16            scale",
        "  code changed  16 -> 15      reverse",
        "",
        "reverse: code changed",
        "  mix: bar -1",
        "@@",
        "    66    66  mov.u32 %r3, tile;",
        "    67    67  mad.lo.s32 %r4, %r1, 4, %r3;",
        "    68    68  st.shared.u32 [%r4], %r2;",
        "-   69        bar.sync 0;",
        "    70    69  mad.lo.s32 %r5, %r1, -4, %r3;",
        "    71    70  ld.shared.u32 %r6, [%r5+124];",
        "    72    71  ld.const.u32 %r7, [table+4];",
        "",
        "2 kernels: 1 code changed, 1 identical",
        "",
    ]


@pytest.mark.parametrize(
    "arguments, status",
    [
        (["renamed.ptx"], 0),
        (["renamed.ptx", "--fail-on", "renamed"], 1),
        (["b.ptx", "--fail-on", "resources"], 0),
        (["b.ptx", "--kernel", "scale"], 0),
        (["b.ptx", "--kernel", "rev*"], 1),
        (["b.ptx", "--kernel", "revrese"], 2),
        (["empty.ptx"], 2),
        (["absent.ptx"], 2),
        (["."], 2),
    ],
)
def test_exit_status(tmp_path, arguments, status):
    write(tmp_path, {"a.ptx": PTX, "b.ptx": CHANGED, "renamed.ptx": edited(PTX, "tile", "t"), "empty.ptx": ""})
    result = kgen("diff", "a.ptx", *arguments, cwd=tmp_path)
    assert (result.returncode, result.stderr.startswith("error: ")) == (status, status == 2)


def test_folders_pair_listings_and_manifests_by_path(tmp_path):
    shared = {"same.txt": AMD, "notes.md": PTX, "unrelated.json": "{", "deep/k.ptx": PTX}
    write(tmp_path / "a", {**shared, "gone.s": AMD, "deep/k.json": '{"k": [{"block": [64, 1]}]}'})
    write(tmp_path / "b", {**shared, "new.s": AMD, "deep/k.json": '{"k": [{"block": [128, 1]}]}'})
    files = {Path(file.new or file.old).name: file for file in compare_paths(tmp_path / "a", tmp_path / "b")}
    assert {name: str(file.verdict) for name, file in files.items()} == {
        "k.ptx": "identical",
        "k.json": "code changed",
        "gone.s": "removed",
        "new.s": "added",
        "same.txt": "identical",
    }
    assert list(map(str, files["k.json"].changes)) == ["k[0].block: [64, 1] -> [128, 1]"]


@pytest.mark.parametrize(
    "files, problem",
    [({"k.ptx": ""}, "empty"), ({"k.md": PTX}, "holds a listing"), ({"k.s": AMD, "k.json": ""}, "not JSON")],
)
def test_unreadable_folders_are_never_alike(tmp_path, files, problem):
    write(tmp_path, files)
    with pytest.raises(KgenError, match=problem):
        compare_paths(tmp_path, tmp_path)


def test_texts_in_memory():
    assert compare_texts("k.ptx", PTX, CHANGED).verdict == Verdict.CODE
    assert compare_texts("k.ptx", PTX, None).verdict == Verdict.REMOVED
    assert compare_texts("k.json", "{}", "{ }").verdict == Verdict.RENAMED


@pytest.mark.parametrize(
    "outcome, failed",
    [
        (Outcome("same"), False),
        (Outcome("differs"), True),
        (Outcome("not run", "no input"), True),
        (None, True),
    ],
)
def test_only_results_that_were_seen_to_match_pass(outcome, failed):
    result = diff(PTX, CHANGED, run_both=lambda entry, a, b: outcome if entry == "reverse" else None)
    assert Report([result], "results").failed == failed


def test_a_changed_interface_is_not_run():
    result = diff(AMD, edited(AMD, ".offset: 12", ".offset: 16"), run_both=lambda *_: Outcome("same"))
    assert result.kernels[0].outcome.status == "not run"
    assert Report([result], "results").failed


@pytest.mark.parametrize("fail_on", ["interface", "results"])
@pytest.mark.parametrize("format", FORMATS)
def test_every_format_shows_the_outcome(format, fail_on):
    outcome = Outcome("differs", "y[3] is 1, not 2", Path("saved.toml"))
    report = Report([diff(PTX, CHANGED, run_both=lambda *_: outcome)], fail_on)
    assert report.failed
    assert all(words in render(report, format) for words in ("y[3] is 1, not 2", "saved.toml"))


def tags(page):
    found, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.add(tag)
    parser.feed(page)
    return found


def test_listing_text_stays_text():
    markup = "```|<img>`*x*\x1b\u202e"
    text = edited(AMD, "\ts_endpgm", f"\ts_mov_b32 s9, {markup}\n\ts_endpgm")
    report = Report([compare_texts(f"{markup}\n# k.s", AMD, text), compare_texts("k.s", AMD, None)])
    shown = {format: render(report, format) for format in FORMATS}
    assert not any(control in page for page in shown.values() for control in "\x1b\u202e")
    for page in (shown["html"], MarkdownIt().enable("table").render(shown["markdown"])):
        assert "&lt;img&gt;" in page
        assert not tags(page) & {"img", "em", "script", "link"}
    assert markup in json.loads(shown["json"])["kernels"][0]["file"]


def test_markdown_fits_a_pull_request():
    long = edited(AMD, "\ts_endpgm", "\ts_nop 0\n" * 1000 + "\ts_endpgm")
    page = render(Report([diff(AMD, long)] * 30), "markdown")
    assert MARKDOWN_BUDGET / 2 < len(page) < 65_536
    assert "more lines" in page and "more sections" in page
