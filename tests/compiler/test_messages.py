"""Each mistake's message, beside the input that makes it. `pytest --update` rewrites the messages."""

import re
from pathlib import Path

import pytest

from kgen import compiler
from kgen.errors import KgenError
from kgen.kinds import SCHEDULES
from kgen.lang.llvm import compile_module
from kgen.lang.lower import lower
from kgen.lang.render import Templates
from kgen.spec.own_template import TemplateFolders
from kgen.spec.read import read_spec
from kgen.targets import TARGETS
from tests.support import ROOT

FOLDER = Path(__file__).parent / "filetests"
CASE = re.compile(r"^=== (?P<title>.*?)\n(?P<input>.*?)^--- error\n(?P<message>.*?)\n*(?=^=== |\Z)", re.M | re.S)
# Most cases need only say how they differ from this.
USUAL = '[kernel.k]\ninputs = { x = "f32[rows, cols]", w = "f32[cols]" }\noutputs = { y = "f32[rows, cols]" }\n'


def compile_spec(text):
    Path("spec.toml").write_text(text.replace("<usual>\n", USUAL))
    spec = read_spec(Path("spec.toml"))
    for schedule in SCHEDULES:
        if spec.scheduled(schedule):
            compiler.compile_spec(spec, schedule, TARGETS["sm_80"])


def compile_template(text):
    main, _, included = text.partition("--- included.j2\n")
    Path("main.j2").write_text(main)
    Path("included.j2").write_text(included)
    target = TARGETS["gfx942" if "{# amd #}" in text else "sm_80"]
    compile_module(
        [lower(Templates(TemplateFolders(Path(), Path())).render("main.j2", {"target": target}), "main", target)],
        target,
    )


COMPILERS = {"spec_errors.txt": compile_spec, "template_errors.txt": compile_template}


@pytest.mark.parametrize(
    ("file", "title"),
    [(file, case["title"]) for file in COMPILERS for case in CASE.finditer((FOLDER / file).read_text())],
)
def test_message(file, title, tmp_path, monkeypatch, request):
    text = (FOLDER / file).read_text()
    (case,) = (case for case in CASE.finditer(text) if case["title"] == title)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(KgenError) as raised:
        COMPILERS[file](case["input"])
    message = re.sub(rf"{re.escape(str(ROOT))}/(\S+):\d+", r"\1", str(raised.value))
    if request.config.getoption("--update"):
        (FOLDER / file).write_text(f"{text[: case.start('message')]}{message}\n\n{text[case.end() :]}")
    else:
        assert message == case["message"]
