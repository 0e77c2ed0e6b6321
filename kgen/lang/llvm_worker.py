"""The process that LLVM runs in. LLVM ends its process on an error, so it may not share kgen's.

It reads pickled requests from standard input and answers on standard output, until its parent goes away.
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


def _compile(ir: str, triple: str, cpu: str, features: str) -> str:
    machine = _machine(triple, cpu, features)
    # Templates say what is unrolled and what is a vector.
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_unrolling = options.loop_interleaving = False
    options.loop_vectorization = options.slp_vectorization = False
    header = f'target datalayout = "{machine.target_data}" target triple = "{triple}" '  # Keeps line numbers.
    with llvm.create_context() as context, llvm.parse_assembly(header + ir, context) as module:
        module.verify()
        with llvm.create_pass_builder(machine, options) as builder, builder.getModulePassManager() as passes:
            passes.run(module, builder)
        return str(machine.emit_assembly(module))


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    with suppress(EOFError):
        while True:
            request = pickle.load(sys.stdin.buffer)
            pickle.dump((_compile(*request), "{}.{}".format(*llvm.llvm_version_info)), sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    try:
        _serve()
    except RuntimeError as error:  # From the parser or the verifier.
        sys.exit(str(error))
