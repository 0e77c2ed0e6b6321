"""Specs as people save and mistype them."""

import pytest

from kgen.compiler import compile_spec
from kgen.errors import KgenError
from kgen.spec.read import read_spec
from tests.support import ROOT, kgen

HEAD = 'targets = ["sm_90"]\n[kernel.k]\ninputs = { x = "f32[n]" }\noutputs = { y = "f32[n]" }\n'
CLEAN = HEAD + 'compute = """\na = f32(x) * 2\ny = a + 1\n"""\n'
SAVED = {
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "byte-order mark": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(" ", "\t").replace("\n", "\t\n"),
    "non-ASCII comments": "# Größe\n" + CLEAN.replace("* 2", "* 2  # 二倍 →"),
    "indented": CLEAN.replace("\n", "\n    "),
}
TOO_MUCH = {
    "at most 4 MB": CLEAN + "#" * 5_000_000,
    "at most 1,000 kernels": "".join(f"[kernel.k{number}]\n" for number in range(1001)),
    "at most 50,000 characters": CLEAN.replace("y = a", "a += x\n" * 10_000 + "y = a"),
    "200 operations deep": CLEAN.replace("y = a", "a += x\n" * 300 + "y = a"),
    "nested parentheses": CLEAN.replace("a + 1", "(" * 5000 + "a" + ")" * 5000),
    "nests too deeply": "a" + ".a" * 100_000 + " = 1",
}


def compiled(text, folder):
    folder.mkdir()
    (folder / "my spec.toml").write_bytes(text.encode())
    spec = read_spec(folder / "my spec.toml")
    return compile_spec(spec, "tuned", spec.targets[0])


@pytest.mark.parametrize("form", SAVED)
def test_a_spec_gives_what_a_clean_one_does(form, tmp_path):
    assert compiled(SAVED[form], tmp_path / "as saved") == compiled(CLEAN, tmp_path / "clean")


@pytest.mark.parametrize(("word", "after"), [("f32", "["), ("f32", "("), ("sm_90", "")])
def test_capitals_get_the_right_spelling(word, after, spec_file):
    with pytest.raises(KgenError, match=f"did you mean `{word}`"):
        read_spec(spec_file(CLEAN.replace(word + after, word.upper() + after)))


@pytest.mark.parametrize("limit", TOO_MUCH)
def test_a_spec_past_a_limit_is_refused(limit, spec_file):
    with pytest.raises(KgenError, match=limit):
        read_spec(spec_file(TOO_MUCH[limit]))


def test_a_terminal_that_is_not_utf_8(tmp_path):
    listing = tmp_path / "a → b.ptx"
    listing.write_bytes((ROOT / "tests/checker/samples/sample.ptx").read_bytes())
    assert "a \\u2192 b.ptx" in kgen("inspect", listing, PYTHONIOENCODING="cp1252").stdout
    assert "a → b.ptx" in kgen("diff", listing, listing, "--format", "html", PYTHONIOENCODING="cp1252").stdout
