"""`kgen build --header` and `--binary`, and the example programs, as a user runs them."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from kgen import output
from kgen.compiler import plan
from kgen.listing.read import read_listing
from kgen.manifest import Manifest, schedule
from kgen.ship.header import header
from kgen.spec.read import read_spec
from kgen.targets import TARGETS
from tests.hosts.harness import STRICT, Host, cuda_home, expected, includes, run, shared_library
from tests.support import ROOT, kgen, tool

# Its names are C's keywords and macros, and the header's own.
NAME = "2.- b"
SPEC = """\
targets = ["sm_80", "gfx942"]

[kernel.load]
inputs = { errno = "f32[int]", call = "f16", NULL = "f64", stream = "bf16", kgen_min = "i32" }
outputs = { workspace = "f32[int]" }
compute = "workspace = f32(errno * call + NULL) * stream + kgen_min"
drop_in = { entry = "old$load", params = ["call", "workspace", "stream", "kgen_min", "int", "errno", "NULL"] }

[kernel.run_load]
inputs = { arg_module = "f32[4]", module = "f32" }
outputs = { linux = "f32[4]" }
compute = "linux = arg_module * module"
"""
BOTH = ("--header", "--binary")


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def build(folder, *options, **environment):
    tools = [str(Path(tool(name)).parent) for name in ("ptxas", "llvm-mc-22", "ld.lld-22")]
    return kgen("build", f"{NAME}.toml", *options, cwd=folder, **{"PATH": os.pathsep.join(tools)} | environment)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    (folder / f"{NAME}.toml").write_text(SPEC)
    result = build(folder, *BOTH)
    assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture
def project(built, tmp_path):
    return Path(shutil.copytree(built, tmp_path / "project"))


@pytest.fixture
def tuned(project):
    return project / "out" / NAME / "tuned"


@pytest.mark.parametrize("compiler", ["gcc -std=c99", "g++ -std=c++11 -xc++", "clang-22 -std=c23", "clang-22 -xc++"])
def test_headers_compile_together_and_twice(tuned, compiler, tmp_path):
    headers = [shutil.copy(path, tmp_path / f"{index}.h") for index, path in enumerate(tuned.parent.glob("*/*.h"))]
    lines = [f'#include "{path}"\n' for path in ["errno.h", *headers, *headers]]
    names = "(void)kgen_2_b_sm_80_run_load; (void)kgen_2_b_drop_in_gfx942_workspace_load;"
    (tmp_path / "main.c").write_text("".join(lines) + f"int main(void) {{ {names} return 0; }}\n")
    run(*compiler.split(), *STRICT, *includes("sm_80"), *includes("gfx942"), "-fsyntax-only", tmp_path / "main.c")


@pytest.mark.parametrize("folder", ["tuned", "drop-in"])
@pytest.mark.parametrize(("target", "embedded"), [("sm_80", ".ptx"), ("gfx942", ".hsaco")])
def test_the_driver_gets_the_code_and_the_parameters_where_it_reads_them(tuned, folder, target, embedded):
    stem = tuned.parent / folder / target
    manifest = msgspec.json.decode(stem.with_suffix(".json").read_bytes(), type=Manifest)
    host, code = Host(manifest, stem.with_suffix(".h")), stem.with_suffix(embedded).read_bytes() + b"\0"
    assert ctypes.string_at(host.variable("code", ctypes.c_void_p), len(code)) == code

    values = {"errno": 4096, "call": 1.5, "NULL": 0.1, "stream": -3.0, "kgen_min": -9, "workspace": 8192, "int": 100}
    planned = schedule(manifest.kernels["load"], values)
    message, launches = host.run("load", values)
    assert (message, launches) == (None, expected(planned, values)[1])
    (launch,) = planned.launches
    declared = read_listing(stem.with_suffix(TARGETS[target].suffix)).kernels[launch.entry].parameters
    for parameter, argument in zip(declared, launch.arguments, strict=True):
        alone = expected(replace(planned, launches=[replace(launch, arguments=[argument])]), values)[1][0][-1]
        assert launches[0][-1][parameter.offset : parameter.offset + parameter.size] == alone


def test_a_file_s_name_stays_in_its_comment(tuned):
    manifest = msgspec.json.decode((tuned / "sm_80.json").read_bytes(), type=Manifest)
    text = header(msgspec.structs.replace(manifest, spec="a\n#error \\\r\u00e9??/.toml"), None)
    assert text.isascii() and not re.search(r"^#error|\\$|\?\?|\r", text, re.M)


def test_the_same_bytes_in_another_folder_are_not_rewritten(project, tuned):
    assert {path.suffix for path in tuned.iterdir()} == {".ptx", ".s", ".json", ".h", ".cubin", ".hsaco"}
    assert all((tuned / name).read_bytes().startswith(b"\x7fELF") for name in ("sm_80.cubin", "gfx942.hsaco"))
    (tuned / "sm_80.h").write_bytes((tuned / "sm_80.h").read_bytes().replace(b"\n", b"\r\n"))
    result = build(project, *BOTH, PYTHONHASHSEED="7")
    assert (result.returncode, result.stdout) == (0, "16 files in out are up to date\n")


def test_a_binary_s_line_endings_are_its_content(tmp_path):
    (path := tmp_path / "sm_80.cubin").write_bytes(b"\r\n")
    assert not output.changes({path: b"\r\n"}, []) and output.changes({path: b"\n"}, [])


def test_check_sees_them_and_a_build_mends_them(built, project, tuned):
    (tuned / "sm_80.h").write_text((tuned / "sm_80.h").read_text() + "// Edited\n")
    (tuned / "sm_80.cubin").write_bytes(b"?" + (tuned / "sm_80.cubin").read_bytes())
    (tuned / "gfx942.hsaco").unlink()
    result = build(project, *BOTH, "--check")
    assert result.returncode == 1
    found = re.findall(r"^(\w+): .*/(.*)$", result.stdout, re.M)
    assert sorted(found) == [("missing", "gfx942.hsaco"), ("stale", "sm_80.cubin"), ("stale", "sm_80.h")]
    assert build(project, *BOTH).returncode == 0 and contents(project) == contents(built)


def test_a_plain_build_removes_them_but_not_a_user_s_own(project, tuned):
    for name in ("sm_80.h", "gfx942.hsaco"):
        (tuned / name).write_text("mine")
    before = contents(project)
    result = build(project, *BOTH)
    assert (result.returncode, contents(project)) == (2, before) and "kgen did not write this file" in result.stderr
    result = build(project)
    assert "tuned/gfx942.h (made only with `--header`)" in result.stdout
    assert "tuned/sm_80.cubin (made only with `--binary`)" in result.stdout
    assert {name for name in contents(tuned) if name.endswith((".h", ".cubin", ".hsaco"))} == {
        "sm_80.h",
        "gfx942.hsaco",
    }


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--binary --target sm_80", "needs `ptxas`.*install a CUDA toolkit"),
        ("--header --target gfx942", "needs `llvm-mc`.*apt install llvm-22 lld-22"),
        ("--binary --target gfx938", "no public assembler knows gfx938"),
    ],
)
def test_a_missing_tool_is_named(built, project, options, said):
    result = build(project, *options.split(), PATH="")
    assert result.returncode == 2 and re.search(said, result.stderr, re.S)
    assert contents(project) == contents(built)


def test_an_assembler_s_refusal_is_passed_on(built, project, tmp_path):
    (tmp_path / "ptxas").write_text("#!/bin/sh\necho 'too old' >&2\nexit 1\n")
    (tmp_path / "ptxas").chmod(0o755)
    result = build(project, "--binary", "--target", "sm_80", PATH=str(tmp_path))
    assert result.returncode == 2 and "too old" in result.stderr and contents(project) == contents(built)


def test_headers_that_need_no_tools(project, tuned):
    assert build(project, "--header", "--target", "sm_80", "--target", "gfx938", PATH="").returncode == 0
    text = (tuned / "gfx938.h").read_text()
    assert "gfx938_load_from(" in text and "gfx938_load(" not in text


@pytest.mark.parametrize(("language", "needs", "lines"), [("c", "cc", 3), ("rust", "cargo", 1)])
def test_an_example_builds_as_documented_and_sees_that_the_mock_computes_nothing(language, needs, lines, tmp_path):
    tool(needs)
    shutil.copytree(
        ROOT / "examples" / language, tmp_path / "examples" / language, ignore=shutil.ignore_patterns("target")
    )
    (stubs := tmp_path / "cuda/lib64/stubs").mkdir(parents=True)
    (tmp_path / "cuda/include").symlink_to(cuda_home() / "include")
    shared_library(stubs / "libcuda.so", "sm_75")
    commands = re.search(rf"```sh\n(cd examples/{language}\n.*?)```", (ROOT / "docs/hosts.md").read_text(), re.S)[1]
    script = f'kgen() {{ "{sys.executable}" -m kgen "$@"; }}\n{commands}'
    paths = {"CUDA_HOME": tmp_path / "cuda", "LD_LIBRARY_PATH": stubs, "PYTHONPATH": ROOT}
    result = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | paths, capture_output=True, text=True
    )
    assert (result.returncode, len(re.findall(r": [1-9]\d* wrong", result.stdout))) == (1, lines), result.stderr


def test_the_manual_s_first_example_compiles(tmp_path):
    (kernel,) = [kernel for kernel in read_spec(ROOT / "specs/transformer.toml").kernels if kernel.name == "rms_norm"]
    kernels = {kernel.name: plan(kernel, "tuned", TARGETS["sm_90a"]).manifest}
    (folder := tmp_path / "out/transformer/tuned").mkdir(parents=True)
    (folder / "sm_90a.h").write_text(header(Manifest("kgen", 1, "transformer.toml", "tuned", "sm_90a", kernels), b"."))
    include, body = re.search(r"```c\n(.*?)\n(.*?)```", (ROOT / "docs/hosts.md").read_text(), re.S).groups()
    given = "CUstream stream, float *x, float *weight, float *y, int rows, int cols, void *workspace"
    (tmp_path / "main.c").write_text(f"{include}\nvoid example({given}) {{{body}}}\n")
    run("gcc", "-std=c99", *STRICT, *includes("sm_90a"), "-fsyntax-only", tmp_path / "main.c")
