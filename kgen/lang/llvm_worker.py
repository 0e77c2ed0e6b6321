"""The process that LLVM runs in. LLVM ends its process on an error, so it may not share kgen's.

It reads pickled requests from standard input until its parent goes away. One with a kernel's IR has it optimised, while
the parent lowers the next. One with none has those kernels joined, and is answered on standard output with assembly.
It imports nothing of kgen, so that it starts quickly.
"""

import pickle
import signal
import sys
from contextlib import suppress
from functools import cache
from typing import Any

import llvmlite.binding as llvm


@cache
def _machine(triple: str, cpu: str, features: str) -> Any:
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, reloc="pic")


def _optimised(ir: str, machine: Any, context: Any) -> Any:
    # Templates say what is unrolled and what is a vector.
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_unrolling = options.loop_interleaving = False
    options.loop_vectorization = options.slp_vectorization = False
    header = f'target datalayout = "{machine.target_data}" target triple = "{machine.triple}" '  # Keeps line numbers.
    module = llvm.parse_assembly(header + ir, context)
    module.verify()
    with llvm.create_pass_builder(machine, options) as builder:
        passes = builder.getModulePassManager()
        passes.run(module, builder)
        # Closing it would free nothing, since llvmlite's classes inherit in the wrong order: 0.2 MB for each kernel.
        llvm.NewPassManager._dispose(passes)
        passes.detach()
    return module


def _joined(modules: list[Any]) -> Any:
    """By halves, since each link goes through all that is there already."""
    if len(modules) == 1:
        return modules[0]
    first = _joined(modules[: len(modules) // 2])
    first.link_in(_joined(modules[len(modules) // 2 :]))
    return first


def _compile(context: Any) -> str:
    modules: list[Any] = []
    while True:
        ir, *target = pickle.load(sys.stdin.buffer)
        if not ir:
            with _joined(modules) as module:
                return str(_machine(*target).emit_assembly(module))
        modules.append(_optimised(ir, _machine(*target), context))


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    with suppress(EOFError):
        while True:
            context = llvm.create_context()
            pickle.dump((_compile(context), "{}.{}".format(*llvm.llvm_version_info)), sys.stdout.buffer)
            sys.stdout.buffer.flush()
            context.close()


if __name__ == "__main__":
    try:
        _serve()
    except RuntimeError as error:  # From the parser or the verifier.
        sys.exit(str(error))
