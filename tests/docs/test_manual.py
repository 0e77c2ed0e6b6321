"""Runs the manual's examples. The end of docs/cli.md says which are left out."""

import ast
import builtins
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import jsonschema
import pytest
import typer
from markdown_it import MarkdownIt

from kgen import jsonschemas
from kgen.cli import app
from kgen.compiler import compile_spec
from kgen.kinds import SCHEDULES
from kgen.spec.read import read_spec
from kgen.targets import TARGETS
from tests.support import ROOT, tool

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TESTED_APART = ("ci.md", "tutorial.md")  # Below, and with the templates' tests.
COMMANDS = typer.main.get_command(app).commands
LEFT_OUT = re.compile(r"\b[A-Z]{2,}\b|\[|--device cuda|^kgen (bench|tune) |--binary|(build|validate) specs( |$)")


def blocks(page):
    """Each fenced block's language and text, with the paragraph before it."""
    paragraph = ""
    for token in MarkdownIt().parse(page.read_text(encoding="utf-8")):
        if token.type == "fence":
            yield token.info, token.content, paragraph
        paragraph = token.content if token.type == "inline" else paragraph if token.type != "fence" else ""


def shell(line, folder, **environment):
    script = f'kgen() {{ {shlex.quote(sys.executable)} -m kgen "$@"; }}; {line}'
    inherited = {name: value for name, value in os.environ.items() if name != "KGEN_REFERENCES"}
    environment = inherited | {"PYTHONPATH": str(ROOT)} | environment
    return subprocess.run([tool("bash"), "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)


def check_options(line):
    command = COMMANDS[line.split()[1]]
    known = {"--help", *(name for parameter in command.params for name in parameter.opts)}
    assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", line)) <= known, line


def has_its_files(line, folder):
    read = [word for word in shlex.split(line.partition(">")[0]) if re.fullmatch(r"[\w/.-]+\.(toml|ptx|s|npy)", word)]
    for word in read:
        assert (folder / word).exists() or not word.startswith(("specs/", "examples/")), line
    return line.startswith("kgen new") or all((folder / word).exists() for word in read)


def run_commands(text, folder):
    """Returns all that they printed."""
    printed = ""
    for written in text.replace("\\\n", "").splitlines():
        line, _, comment = (part.strip() for part in written.removeprefix("$ ").partition(" #"))
        if line.startswith("cd "):
            folder /= line.removeprefix("cd ")
        elif line.startswith("nvcc "):
            subprocess.run([tool("nvcc"), *line.split()[1:]], cwd=folder, check=True)
        elif line.startswith("kgen "):
            check_options(line)
            if not LEFT_OUT.search(line) and has_its_files(line, folder):
                result = shell(line, folder)
                status = re.match(r"Exits with (\d)", comment)
                assert result.returncode == (int(status[1]) if status else 0), line + result.stdout + result.stderr
                printed += result.stdout + result.stderr
    return printed


def is_whole_program(text):
    if not re.search("^(import|from) kgen", text, re.M) or re.search("^(import|from) (torch|cupy)", text, re.M):
        return False
    used, defined = set(), set(dir(builtins))
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                used.add(name)
            case ast.Name(id=name) | ast.arg(arg=name) | ast.FunctionDef(name=name):
                defined.add(name)
            case ast.alias():
                defined.add((node.asname or node.name).partition(".")[0])
    return used <= defined


def check_spec(text, path):
    content = tomllib.loads(text)
    if "kernel" in content:
        jsonschema.validate(content, jsonschemas.of_specs())
        path.write_text(text, encoding="utf-8")
        spec, target = read_spec(path), TARGETS["sm_80"]
        for schedule in SCHEDULES:
            if spec.scheduled(schedule, target):
                assert ".entry" in compile_spec(spec, schedule, target).assembly


def follow(page, folder):
    for name in ("specs", "examples"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("out", "target"))
    printed, specs = "", []
    for language, text, before in blocks(page):
        if saved := re.search(r"(Save this as|Add this to) `(.+)`:$", before):
            (folder / saved[2]).parent.mkdir(exist_ok=True)
            with (folder / saved[2]).open("w" if saved[1].startswith("Save") else "a", encoding="utf-8") as file:
                file.write(text)
        if language == "toml":
            specs.append(text)
        elif language == "json":
            json.loads(text)
        elif language in ("sh", "console", ""):
            printed += run_commands(text, folder)
        elif language == "python" and is_whole_program(text):
            subprocess.run(
                [sys.executable, "-c", text], cwd=folder, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True
            )
    for text in specs:  # Last, since a spec may come before its template.
        check_spec(text, folder / "example.toml")
    return printed


@pytest.mark.parametrize("page", [page for page in PAGES if page.name not in TESTED_APART], ids=lambda page: page.name)
def test_a_page(page, tmp_path):
    follow(page, tmp_path)


@pytest.mark.parametrize(
    "block",
    [
        "sh\nkgen build specs --no-such-option",
        "sh\nkgen build specs/no-such-spec.toml",
        "sh\nkgen inspect specs/rnn.toml",
        "toml\n[kernel.k]\ncomput = 'y = x'",
        "python\nimport kgen\nkgen.no_such_function()",
    ],
)
def test_a_wrong_example_is_caught(block, tmp_path):
    (tmp_path / "page.md").write_text(f"```{block}\n```\n")
    with pytest.raises((AssertionError, jsonschema.ValidationError, subprocess.CalledProcessError)):
        follow(tmp_path / "page.md", tmp_path)


def test_every_command_is_on_the_command_line_page():
    page = (ROOT / "docs/cli.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `kgen (\w+)", page, re.M)) == set(COMMANDS)


def test_adopting_a_file(tmp_path):
    printed = follow(ROOT / "docs/ci.md", tmp_path)
    assert 0 < int(re.search(r"it would take `fast_math = true` and `ulp = (\d+)`", printed)[1]) <= 64
    assert "1 of 1 kernel with the same interface and results" in printed

    spec = tmp_path / "swiglu.toml"
    pin = re.search(r"`(reference.sha256 = .*?)`", printed)[1]
    spec.write_text(spec.read_text().replace('reference.path = "swiglu.ptx"', pin))
    assert shell("kgen validate swiglu.toml --quick --record --references .", tmp_path).returncode == 0
    (tmp_path / "swiglu.ptx").unlink()
    assert "1 of 1 supplied kernels regenerated" in shell("kgen validate swiglu.toml --quick", tmp_path).stdout
    spec.write_text(spec.read_text().replace("* up", "* up * 1.001"))
    assert shell("kgen validate swiglu.toml --quick", tmp_path).returncode == 1


def test_the_workflow_and_the_hooks(tmp_path):
    page = (ROOT / "docs/ci.md").read_text(encoding="utf-8")
    hooks = (ROOT / ".pre-commit-hooks.yaml").read_text()
    assert set(re.findall(r"id: (\S+)", page)) == set(re.findall(r"id: (\S+)", hooks))
    for entry in re.findall("entry: (.*)", hooks):
        check_options(entry)

    repository, summary = tmp_path / "repository", tmp_path / "summary"
    (repository / "specs").mkdir(parents=True)
    commit = "git init -q; git add -A; git -c user.name=a -c user.email=a@example.com commit -qm change"
    for number in (1, 2):
        kernel = f'[kernel.k]\noutputs = {{ y = "f32" }}\ncompute = "y = {number}.0"\n'
        (repository / "specs/k.toml").write_text(f'targets = ["sm_80"]\n{kernel}')
        assert shell(f"kgen build specs; {commit}", repository).returncode == 0
    for step in re.findall("- run: (?!pip)(.*)", page):
        result = shell(step, repository, RUNNER_TEMP=str(tmp_path), GITHUB_STEP_SUMMARY=str(summary))
        assert result.returncode == 0, result.stderr
    assert "code changed" in summary.read_text()
