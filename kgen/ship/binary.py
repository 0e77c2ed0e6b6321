"""Turns a listing into machine code, with the vendor's tools."""

import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from kgen.errors import KgenError, Place
from kgen.output import BINARY_MARK
from kgen.targets import Target

_LLVM = 22  # The version that wrote the listing. Debian and Ubuntu put it in their programs' names.
_LINES_SHOWN = 6


@dataclass(frozen=True)
class _Toolchain:
    suffix: str
    commands: tuple[str, ...]  # Together they turn the file `listing` into the file `binary`.
    remedy: str


_TOOLCHAINS = {
    "nvidia": _Toolchain(
        ".cubin",
        ("ptxas --gpu-name={target} listing -o binary",),
        "install a CUDA toolkit that knows {target} (12.9 knows every target), and put its `bin` on PATH",
    ),
    "amd": _Toolchain(
        ".hsaco",
        (
            "llvm-mc -triple=amdgcn-amd-amdhsa -mcpu={target} -filetype=obj listing -o object",
            "ld.lld -shared object -o binary",
        ),
        f"install LLVM {_LLVM} and its linker: `apt install llvm-{_LLVM} lld-{_LLVM}`",
    ),
}


def suffix(target: Target) -> str:
    return _TOOLCHAINS[target.vendor].suffix


def has_assembler(target: Target) -> bool:
    return not target.base


def commands(target: Target) -> list[list[str]]:
    """Raises `KgenError`, saying what to install, unless every program is there."""
    if not has_assembler(target):
        remedy = "choose the other targets with `--target`, and give this one's listing to its vendor's tools"
        raise KgenError(f"no public assembler knows {target.name}", remedy=remedy)
    toolchain, found = _TOOLCHAINS[target.vendor], []
    for command in toolchain.commands:
        program, *arguments = command.format(target=target.name).split()
        if not (path := shutil.which(f"{program}-{_LLVM}") or shutil.which(program)):
            problem = f"machine code for {target.name} needs `{program}`, which is not on PATH"
            raise KgenError(problem, remedy=toolchain.remedy.format(target=target.name))
        found.append([str(Path(path).absolute()), *arguments])
    return found


def assemble(assembly: str, target: Target, place: Place) -> bytes:
    # The files' names are fixed and relative, so that none can make the result differ.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "listing").write_bytes(assembly.encode())
        for command in commands(target):
            result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
            if result.returncode:
                said = "".join(f"\n    {line}" for line in result.stderr.splitlines()[:_LINES_SHOWN])
                remedy = _TOOLCHAINS[target.vendor].remedy.format(target=target.name)
                raise KgenError(f"{command[0]} refused the listing for {target.name}:{said}", place, remedy)
        return Path(folder, "binary").read_bytes() + BINARY_MARK
