"""Finishes LLVM's gfx906 text as a gfx938 listing, in the forms that the vendor's own compiler writes."""

import re
from collections.abc import Iterator, Mapping

from kgen.listing.amdgpu import read_amdgpu
from kgen.listing.amdgpu_hazards import REACH, Flow, Hazard
from kgen.listing.amdgpu_text import METADATA_END, METADATA_START, statements
from kgen.listing.model import Instruction, Kernel, Label

TARGET_ID = "amdgcn-amd-amdhsa--gfx938:sramecc+"

# The fewest wait states that the vendor's code leaves between two instructions: (first, second, register file).
# It has no other pair within `REACH`, so any other pair is kept that far apart.
_LEAST_DISTANCES: dict[str, dict[tuple[str, str, str], int]] = {
    "read after write": {
        ("SALU", "tile load", "s"): 1,
        ("SALU", "tile read", "m0"): 1,
        ("VALU", "mmac", "v"): 2,
        ("VALU", "narrowing", "v"): 0,
        ("VALU", "tile read", "v"): 2,
        ("VALU", "transcendental", "v"): 1,
        ("mmac", "VALU", "v"): 3,
        ("mmac", "mmac", "v"): 0,
        ("narrowing", "VALU", "v"): 3,
        ("narrowing", "memory", "v"): 0,
        ("narrowing", "narrowing", "v"): 1,
    },
    "write after read": {
        ("VALU", "mmac", "v"): 4,
        ("VALU", "narrowing", "v"): 0,
        ("VALU", "tile read", "v"): 0,
        ("memory", "narrowing", "v"): 2,
        ("memory", "tile read", "v"): 7,
        ("mmac", "VALU", "v"): 0,
        ("mmac", "memory", "v"): 3,
        ("mmac", "mmac", "v"): 0,
        ("mmac", "tile read", "v"): 0,
        ("narrowing", "SALU", "exec"): 5,
        ("narrowing", "VALU", "v"): 0,
        ("narrowing", "memory", "v"): 5,
        ("narrowing", "narrowing", "v"): 0,
        ("tile load", "SALU", "s"): 0,
        ("tile load", "VALU", "s"): 0,
        ("tile read", "tile read", "v"): 1,
    },
    "write after write": {
        ("VALU", "mmac", "v"): 2,
        ("VALU", "narrowing", "v"): 0,
        ("VALU", "tile read", "v"): 1,
        ("mmac", "mmac", "v"): 0,
        ("narrowing", "VALU", "v"): 2,
        ("narrowing", "memory", "v"): 6,
    },
}
_VENDOR_DIRECTIVES = {
    "bf16_overflow": 0,
    "bf8_overflow": 1,
    "fp8_overflow": 1,
    "bf16_denorm_mode": 3,
    "load_store_out_of_order": 0,
    "matrix_excp": 0,
}
# The vendor writes none of these. Its assembler, from LLVM 17, lacks the first, and the functions that `.set` calls.
_LEFT_OUT = (".amdhsa_code_object_version", ".set", ".amdhsa_reserve_vcc")
_ARGUMENT_NAME = re.compile(r"( {6}[ -] )\.name:")
_METADATA_BEFORE = {
    ".group_segment_fixed_size": [".fp64_status: 0"],
    ".max_flat_workgroup_size": [".language: OpenCL C", ".language_version:", "  - 2", "  - 0"],
}


def finish(assembly: str, threads: Mapping[str, int]) -> str:
    """`threads` is each kernel's largest block, which may be more than LLVM was told."""
    kernels = read_amdgpu(assembly, "LLVM's text").kernels
    code = {line: text for kernel in kernels.values() for line, text in _padded(kernel)}
    sizes = (threads[name] for name in kernels)
    rows, lines = statements(assembly), []
    for number, statement in rows:
        word, *rest = statement.split()
        if word == ".amdgcn_target":
            lines.append(f'\t{word} "{TARGET_ID}"')
        elif word == ".globl" and rest[0] in kernels:
            lines += [f"\t.protected\t{rest[0]}", f"\t{statement}"]
        elif word == ".amdhsa_kernel":
            lines += [f"\t{statement}", *_descriptor(kernels[rest[0]], rows)]
        elif word == METADATA_START:
            lines += [f"\t{word}", *_metadata(_without_argument_names(rows), sizes), f"\t{METADATA_END}"]
        elif word not in _LEFT_OUT:
            lines.append(statement if word.endswith(":") else f"\t{code.get(number, statement)}")
    return "\n".join(lines) + "\n"


def _padded(kernel: Kernel) -> Iterator[tuple[int, str]]:
    """Each instruction's line, and its text after the padding that it needs."""
    flow = Flow([each if isinstance(each, Label) else _interleaved(each) for each in kernel.body])
    for at, instruction in enumerate(flow.instructions):
        shortfalls = [_least_distance(each.hazard) - each.distance for each in flow.dependences(at)]
        flow.padding[at] = padding = max([0, *shortfalls])
        yield instruction.line, f"s_nop {padding - 1}\n\t" * bool(padding) + _spell(instruction)


def _least_distance(hazard: Hazard) -> int:
    return _LEAST_DISTANCES[hazard.relation].get((hazard.first, hazard.second, hazard.file), REACH)


def _interleaved(instruction: Instruction) -> Instruction:
    """LLVM can allocate only a range of registers, so `v[8:15], v0 half:1` stands for `v[9:11:13:15], v0`."""
    if instruction.modifiers not in (("half:0",), ("half:1",)):
        return instruction
    destination, *others = instruction.operands
    first, last = map(int, re.findall(r"\d+", destination))
    numbers = range(first + (instruction.modifiers == ("half:1",)), last + 1, 2)
    return Instruction(instruction.opcode, (f"v[{':'.join(map(str, numbers))}]", *others), instruction.line)


def _spell(instruction: Instruction) -> str:
    between = " " if instruction.opcode.startswith("matrix_load") else ", "
    return " ".join(filter(None, [instruction.opcode, between.join(instruction.operands), *instruction.modifiers]))


def _descriptor(kernel: Kernel, rows: Iterator[tuple[int, str]]) -> Iterator[str]:
    for _, statement in rows:
        name = statement.split()[0]
        if name == ".end_amdhsa_kernel":
            yield f"\t{name}"
            return
        if name not in _LEFT_OUT:
            yield f"\t\t{name} {kernel.directives[name]}"
        if name == ".amdhsa_fp16_overflow":
            yield from (f"\t\t.amdhsa_{own} {value}" for own, value in _VENDOR_DIRECTIVES.items())


def _without_argument_names(rows: Iterator[tuple[int, str]]) -> Iterator[str]:
    """The metadata's lines, up to its end."""
    for _, line in rows:
        if line == METADATA_END:
            return
        if not (name := _ARGUMENT_NAME.match(line)):
            yield line
        elif "-" in name[1]:  # It was the argument's first key, so the next one takes the dash.
            yield name[1] + next(rows)[1].lstrip()


def _metadata(lines: Iterator[str], sizes: Iterator[int]) -> Iterator[str]:
    for line in lines:
        key = line.lstrip().partition(":")[0]
        indent = line[: line.index(key)]
        yield from (indent + added for added in _METADATA_BEFORE.get(key, ()))
        if key == ".max_flat_workgroup_size":
            yield f"{indent}{key}: {next(sizes)}"
        else:
            yield f"{key}: '{TARGET_ID}'" if key == "amdhsa.target" else line
