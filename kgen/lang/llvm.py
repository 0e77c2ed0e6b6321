"""Has LLVM turn kernels into assembly, in worker processes, and traces its failures back to a template."""

import atexit
import hashlib
import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path

import llvmlite
from msgspec import Struct

from kgen.errors import KgenError, Place
from kgen.lang.ir import KernelIR
from kgen.targets import Target

_AMD_MODULE_FLAGS = '!llvm.module.flags = !{!0}\n!0 = !{i32 1, !"amdhsa_code_object_version", i32 500}'


class Assembly(Struct, frozen=True):
    text: str
    llvm: str = ""  # The release that wrote it, if LLVM did.
    ir: str = ""  # A digest of what LLVM was given.


class _Failure(Exception):
    """What LLVM said before it ended."""


class _Worker:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process.
        command = [sys.executable, "-P", str(Path(__file__).with_name("llvm_worker.py"))]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)

    def ask(self, requests: Iterable[tuple[str, ...]]) -> tuple[str, str]:
        """The assembly, and LLVM's release."""
        assert self._process.stdin and self._process.stdout
        try:
            for request in requests:
                pickle.dump(request, self._process.stdin)
                self._process.stdin.flush()
            assembly, release = pickle.load(self._process.stdout)
            return assembly, release
        except (EOFError, BrokenPipeError):
            status = self._process.wait()
            self._log.seek(0)
            raise _Failure(self._log.read().decode(errors="replace") or f"it ended with status {status}") from None

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process, self._log:
            self._process.kill()


_idle: list[_Worker] = []


@atexit.register
def _close_idle_workers() -> None:
    while _idle:
        _idle.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # A forked child must not talk down its parent's pipes.


def warm_up() -> None:
    """Start a worker, which then loads LLVM while this process gets its request ready."""
    if not _idle:
        _idle.append(_Worker())


def _ask(requests: Iterable[tuple[str, ...]]) -> tuple[str, str]:
    try:
        worker = _idle.pop()
    except IndexError:
        worker = _Worker()
    try:
        answer = worker.ask(requests)
    except BaseException:
        worker.close()
        raise
    _idle.append(worker)
    return answer


@cache
def llvm_identity() -> str:
    """Tells one build of LLVM from another without loading it."""
    libraries = sorted(Path(llvmlite.__file__).parent.glob("binding/*llvmlite*"))
    return repr([llvmlite.__version__, *(file.stat().st_size for file in libraries)])


def module_text(kernel: KernelIR, target: Target) -> str:
    return f"{kernel.text}\n{_AMD_MODULE_FLAGS * (target.vendor == 'amd')}"


def compile_module(kernels: Iterable[KernelIR], target: Target) -> Assembly:
    """LLVM works on each kernel while `kernels` makes the next."""
    sent: list[KernelIR] = []
    digest = hashlib.sha256()

    def requests() -> Iterator[tuple[str, ...]]:
        for kernel in kernels:
            sent.append(kernel)
            digest.update((ir := module_text(kernel, target)).encode())
            yield ir, *_machine(target, kernel.ptx)
        yield "", *_machine(target, max(kernel.ptx for kernel in sent))

    first = next(others := requests())  # Most mistakes show in the first kernel, and then no worker is lost to them.
    try:
        text, release = _ask(chain([first], others))
    except _Failure as failure:
        raise _explain(str(failure), sent, target) from None
    if target.name == "gfx938":
        from kgen.lang import gfx938  # Slow to import, and no other target needs it.

        text = gfx938.finish(text, {kernel.name: kernel.threads for kernel in sent})
    return Assembly(text, release, digest.hexdigest()[:16])


def _machine(target: Target, ptx: int) -> tuple[str, str, str]:
    """LLVM's triple, processor and features."""
    if target.vendor == "nvidia":
        return "nvptx64-nvidia-cuda", target.name, f"+ptx{ptx}"
    # The mixed-precision instructions turn a product of -0 into +0. gfx938 has packed f32, but LLVM would write that
    # with modifiers and scalar operands, which the vendor never does.
    return "amdgcn-amd-amdhsa", target.base or target.name, "-fma-mix-insts" + ",+sramecc" * (target.name == "gfx938")


def _explain(log: str, kernels: Sequence[KernelIR], target: Target) -> KgenError:
    if len(kernels) > 1:
        for kernel in kernels:
            compile_module([kernel], target)  # The kernel at fault raises its own error.
    lines = [line for line in log.splitlines() if line.strip() and line != "LLVM IR parsing error"]
    reason = re.sub(r"^.*?(error|ERROR): ", "", lines[0])
    return KgenError(f"LLVM cannot compile this for {target.name}: {reason}", _culprit(log, kernels[0]))


def _culprit(log: str, kernel: KernelIR) -> Place:
    """The line that LLVM gives, or else the first to hold what its message names."""
    if position := re.search(r"<string>:(\d+):", log):
        return kernel.places[min(int(position[1]), len(kernel.places)) - 1]
    clues = [
        *(f"{register} =" for register in re.findall(r"(%v\d+) =", log)),
        *(f"@{name}" for name in re.findall(r"llvm(?:\.\w+)+", log)),
        *(f"@llvm.{name}(" for name in re.findall(r"\bf([a-z]+\d*)\b", log)),  # A selection node, such as `fsin`.
        *(name for name in re.findall(r"constraint '(.+)'", log) for name in (f"={name}", f",{name},", f'"{name},')),
        *([" asm "] if re.search("asm|constraint", log) else []),
        "define ",
    ]
    lines = list(zip(kernel.text.split("\n"), kernel.places, strict=True))
    return next(place for clue in clues for line, place in lines if clue in line)
