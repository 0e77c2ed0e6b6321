"""The disk cache: it saves compiling, and nothing that happens to it changes a result."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kgen import cache, compiler
from kgen.lang import llvm
from kgen.spec.read import read_spec
from kgen.targets import TARGETS
from tests.support import ROOT, kgen

SPEC = """\
targets = ["sm_80"]
templates = "."
[kernel.scale]
inputs = { x = "f32[n]" }
outputs = { y = "f32[n]" }
compute = "y = exp(x) * 3"
"""
KEY, OTHER_KEY = cache.key_of(["one"]), cache.key_of(["other"])
posix_only = pytest.mark.skipif(os.name != "posix", reason="Windows has no modes")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("KGEN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiled(spec_file, monkeypatch):
    """Compiles a spec, and also says whether that took LLVM."""
    asked = []

    def counted(*arguments):
        asked.append(arguments)
        return llvm.compile_module(*arguments)

    def compiled(text=SPEC, target="sm_80"):
        asked.clear()
        return compiler.compile_spec(read_spec(spec_file(text)), "tuned", TARGETS[target]), bool(asked)

    monkeypatch.setattr(compiler, "compile_module", counted)
    return compiled


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_second_compilation_gives_the_same_without_llvm(compiled):
    first, took_llvm = compiled()
    assert took_llvm and first.manifest.llvm and compiled() == (first, False)


@pytest.mark.parametrize(
    ("text", "target"),
    [
        (SPEC.replace("* 3", "* 4"), "sm_80"),
        (SPEC.replace("scale", "other"), "sm_80"),
        (SPEC + "schedule = { threads = 64 }", "sm_80"),
        (SPEC, "sm_86"),
    ],
    ids=["compute", "name", "schedule", "target"],
)
def test_another_kernel_is_compiled_anew(compiled, text, target):
    first, _ = compiled()
    assert compiled(text, target)[0].assembly.partition("\n")[2] != first.assembly.partition("\n")[2]


def test_an_edited_template_is_compiled_anew(compiled, tmp_path):
    (tmp_path / "elementwise.j2").write_text(
        '{% extends "kgen/elementwise.j2" %}{% block library %}\n{% include "./exp.j2" %}\n{% endblock %}'
    )
    for factor, bits in ("2", "0f40000000"), ("8", "0f41000000"):
        (tmp_path / "exp.j2").write_text(f"def exp(x):\n    return x + {factor}")
        assert bits in compiled()[0].assembly


def test_another_llvm_compiles_anew(compiled, monkeypatch):
    compiled()
    monkeypatch.setattr(compiler, "llvm_identity", lambda: "a later one")
    assert compiled()[1]


def test_another_kgen_has_other_keys(tmp_path):
    def key():
        command = [sys.executable, "-c", "from kgen import cache; print(cache.key_of(['one']), end='')"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    shutil.copytree(ROOT / "kgen", tmp_path / "kgen", ignore=shutil.ignore_patterns("__pycache__"))
    assert key() == KEY
    with (tmp_path / "kgen/lang/llvm_worker.py").open("a") as file:
        file.write("\n")
    assert key() != KEY


def test_parts_of_a_key_do_not_run_together():
    assert cache.key_of(["ab", "c"]) != cache.key_of(["a", "bc"])


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:20], lambda b: b[:-1], lambda b: b + b"\0", lambda b: bytes(len(b))]
)
def test_a_damaged_entry_is_replaced(compiled, folder, damage):
    first, _ = compiled()
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiled(), compiled()] == [(first, True), (first, False)]


def test_an_entry_under_another_s_name_is_a_miss(folder):
    cache.write(KEY, b"one")
    cache.write(OTHER_KEY, b"other")
    shutil.copy(next(folder.rglob(KEY)), next(folder.rglob(OTHER_KEY)))
    assert (cache.read(KEY), cache.read(OTHER_KEY)) == (b"one", None)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_takes_no_writes_is_still_read(folder, monkeypatch, code):
    def refuse(*arguments):
        raise OSError(code, os.strerror(code))

    cache.write(KEY, b"one")
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(Path, "replace", refuse)
    cache.write(OTHER_KEY, b"other")
    assert (cache.read(KEY), cache.read(OTHER_KEY), len(entries(folder))) == (b"one", None, 1)


def test_a_file_in_the_folder_s_place(compiled, folder):
    folder.write_text("mine")
    assert compiled() == compiled() and folder.read_text() == "mine"


def test_what_was_used_longest_ago_makes_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "_SHELVES", 1)
    monkeypatch.setattr(cache, "MAX_BYTES", 35_000)
    keys = [cache.key_of([name]) for name in "abcde"]
    for age, key in enumerate(keys[:3]):
        cache.write(key, os.urandom(10_000))
        os.utime(entry := next(folder.rglob(key)), (age, age))
    (mine := entry.with_name("notes.txt")).write_bytes(bytes(50_000))
    cache.read(keys[0])
    cache.write(keys[3], os.urandom(10_000))
    cache.write(keys[4], os.urandom(40_000))
    assert {path.name for path in entries(folder)} == {keys[0], keys[2], keys[3], mine.name}


def test_many_processes_at_once(folder):
    script = """if True:
        from kgen import cache
        cache._SHELVES, cache.MAX_BYTES, hits = 1, 4 * 4096, 0
        for turn in range(200):
            key, content = cache.key_of([str(turn % 6)]), bytes([turn % 6]) * 100_000
            cache.write(key, content)
            assert (found := cache.read(key)) in (None, content)
            hits += bool(found)
        assert hits
    """
    processes = [subprocess.Popen([sys.executable, "-c", script], cwd=ROOT) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert len(entries(folder)) <= 4 + len(processes)


@posix_only
def test_it_is_private(folder, monkeypatch):
    cache.write(KEY, b"one")
    assert not any(path.stat().st_mode & 0o077 for path in folder.rglob("*"))
    (folder / "kernels").chmod(0o777)
    assert cache.read(KEY) is None
    (folder / "kernels").chmod(0o700)
    assert cache.read(KEY) == b"one"
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert cache.read(KEY) is None


@posix_only
@pytest.mark.parametrize(
    ("variables", "found"),
    [
        ({}, ["home/.cache/kgen/kernels"]),
        ({"XDG_CACHE_HOME": "~/xdg"}, ["home/xdg/kgen/kernels"]),
        ({"KGEN_CACHE": "here"}, ["here/kernels"]),
        ({"KGEN_CACHE": "off"}, []),
    ],
)
def test_where_it_is(tmp_path, monkeypatch, variables, found):
    monkeypatch.chdir(tmp_path)
    for name, value in ({"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": "", "KGEN_CACHE": ""} | variables).items():
        monkeypatch.setenv(name, value)
    cache.write(KEY, b"one")
    assert [entry.parent.parent.relative_to(tmp_path).as_posix() for entry in entries(tmp_path)] == found


def test_check_does_not_believe_it(spec_file, folder, tmp_path):
    build = ("build", spec_file(SPEC), "-o", tmp_path / "out")
    assert kgen(*build).returncode == 0
    (entry,) = entries(folder)
    cache.write(entry.name, cache.read(entry.name).replace(b"0f40400000", b"0f40800000"))
    assert "wrote" in kgen(*build).stdout
    assert kgen(*build, "--check").returncode == 1
