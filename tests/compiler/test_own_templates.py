"""A template author's first hour: `kgen new`, the tutorial, overriding a built-in, and plain assembly."""

import re
import shutil

import numpy as np
import pytest

import kgen as package
from kgen.build import units_of
from kgen.emit import emitted
from kgen.spec.read import read_specs
from kgen.targets import TARGETS
from tests.support import ROOT, kgen

X = np.arange(35, dtype=np.float32).reshape(5, 7)
SPEC = 'templates = "mine"\n[kernel.k]\ninputs = { x = "f32[n]" }\noutputs = { y = "f32[n]" }\ncompute = "y = exp(x)"\n'


@pytest.mark.parametrize("kind", ["elementwise", "reduction", "gates", "packed_gemm", "attention", "template"])
def test_a_new_spec_is_valid(tmp_path, kind):
    assert kgen("new", "my specs/first", "--kind", kind, cwd=tmp_path).returncode == 0
    result = kgen("validate", "my specs/first.toml", "--target", "sm_80", cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr


def test_new_overwrites_nothing(tmp_path):
    (tmp_path / "first.j2").write_text("mine")
    assert kgen("new", "first", "--kind", "template", cwd=tmp_path).returncode == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.fixture
def examples(tmp_path):
    """Copies the examples, with one change to a template or a spec, and returns a function that loads one."""

    def load(name, file="", old="", new="", target="sm_90a"):
        shutil.copytree(ROOT / "examples/templates", tmp_path / "templates", dirs_exist_ok=True)
        shutil.copy(ROOT / f"examples/{name}.toml", tmp_path)
        if file:
            assert old in (tmp_path / file).read_text()
            (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new, 1))
        return getattr(package.load(tmp_path / f"{name}.toml", target=target), name)

    return load


def test_the_tutorial(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    (tmp_path / "templates").mkdir()
    for path, language in (("transpose.toml", "toml"), ("templates/transpose.j2", "jinja")):
        text = re.search(rf"```{language}\n(.*?)```", page, re.S)[1]
        assert text == (ROOT / "examples" / path).read_text()
        (tmp_path / path).write_text(text)
    assert kgen("validate", "transpose.toml", cwd=tmp_path).returncode == 0
    np.testing.assert_array_equal(package.load(tmp_path / "transpose.toml", target="gfx942").transpose(X), X.T)

    template = tmp_path / "templates/transpose.j2"
    template.write_text(template.read_text().replace("    barrier()\n", ""))
    result = kgen("validate", "transpose.toml", "--target", "sm_90a", cwd=tmp_path)
    assert result.returncode == 1 and re.search("race|uninitialised", result.stdout)


def test_plain_assembly_is_validated():
    result = kgen("validate", "examples/saxpy.toml")
    assert result.returncode == 0 and "2 of 2 checks passed" in result.stdout


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("templates/saxpy.ptx.j2", "ld.param.f32 %a, [a];", "ld.param.f32 %a, [a;", r"saxpy\.ptx\.j2:24: "),
        ("templates/saxpy.ptx.j2", ".param .f32 a, ", "", r"saxpy\.ptx\.j2:5: the kernel's parameters"),
        ("templates/saxpy.ptx.j2", "{{ name }}", "saxpy", r"name the kernel `\{\{ name \}\}`"),
        ("templates/saxpy.ptx.j2", "{{ target.name }}", "sm_80", "this is for sm_80, not sm_90a"),
        ("saxpy.toml", '"templates/saxpy.ptx.j2", ', "", "no template here is for sm_90a"),
        ("saxpy.toml", "templates/saxpy.s.j2", "../saxpy.s.j2", "cannot name a template"),
        ("saxpy.toml", "cdiv(n, threads)", "cdiv(n, thread)", "did you mean `threads`"),
        ("saxpy.toml", "cdiv(n, threads)", "n.__class__", "is not a launch formula"),
        ("saxpy.toml", "cdiv(n, threads)", "n // (n - 7)", "divides by zero"),
        ("saxpy.toml", "n < 1073741824", "n % 2 == 0", "n % 2 == 0 is required"),
    ],
)
def test_mistakes_with_plain_assembly(examples, file, old, new, message):
    with pytest.raises(package.KgenError, match=message):
        examples("saxpy", file, old, new)(X[0], X[1].copy(), 2.0)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{% include "./transpose.toml" %}', "there is no template"),
        ('{% include "./../secret.j2" %}', "there is no template"),
        ('{{ "a" * 10**10 }}', "too large"),
        ("{{ 9**(9**9) }}", "too large"),
        ("{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", "more than"),
        ('{% for i in range(99999) %}{{ "a" * 999 }}{% endfor %}', "renders more than"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion"),
        ("{{ plan.parameters.x.__init__.__globals__ }}", "unsafe"),
    ],
)
def test_the_sandbox(examples, line, message):
    with pytest.raises(package.KgenError, match=rf"(?s)transpose\.j2.*{message}"):
        examples("transpose", "templates/transpose.j2", "PITCH = ", f"{line}\nPITCH = ")(X)


def test_a_folder_s_template_extends_a_built_in_one(tmp_path, spec_file):
    (tmp_path / "mine").mkdir()
    for factor in (2, 3):  # Loading again reads the template again.
        (tmp_path / "mine/elementwise.j2").write_text(
            '{% extends "kgen/elementwise.j2" %}\n'
            f"{{% block library %}}\nexp = lambda x: {factor} * x\n{{% endblock %}}"
        )
        np.testing.assert_array_equal(package.load(spec_file(SPEC), target="sm_80").k(X[0]), factor * X[0])
    assert kgen("validate", spec_file(SPEC), "--target", "sm_80", cwd=tmp_path).returncode == 1


@pytest.mark.parametrize(
    ("stage", "shown"),
    [
        ("plan", '"template": "./templates/transpose.j2"'),
        ("source", "def transpose__own(x: Const[f32], y: Ptr[f32], rows: i64, cols: i64):"),
        ("ir", "define ptx_kernel void @transpose__own("),
        ("assembly", ".visible .entry transpose__own("),
    ],
)
def test_each_stage_can_be_printed(stage, shown):
    (unit,) = units_of(read_specs([ROOT / "examples/transpose.toml"]), [TARGETS["sm_80"]])
    text = "\n".join(emitted(unit, stage))
    assert shown in text and "def exp(" not in text
