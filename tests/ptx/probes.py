"""One-instruction kernels: each thread loads operands, executes the instruction, and stores results."""

import itertools
import re
from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np

from kgen.case import Buffer, Case, Pointer, Step
from kgen.listing.ptx import read_ptx
from tests.ptx.seeded import digest, random_bits, uniform

BLOCK = 128
FLOATS = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
# Beside PTX's types, an operand can be a shift or bit position, or an angle within a turn of zero.
STAND_INS = {"count": "u32", "angle": "f32", "tf32": "f32", "u8": "u16", "s8": "s16", "b8": "b16"}


def expand(pattern):
    """`a<,.x>.<b,c>` gives a.b, a.c, a.x.b and a.x.c."""
    parts = [part.split(",") if index % 2 else [part] for index, part in enumerate(re.split("[<>]", pattern))]
    return ["".join(choice) for choice in itertools.product(*parts)]


def element(kind):
    return STAND_INS.get(kind, kind).removesuffix("x2")


def bits_of(kind):
    width = 8 if element(kind) in ("e4m3", "e5m2") else int(re.sub(r"\D", "", element(kind)) or 32)
    return width * (2 if kind.endswith("x2") else 1)


@dataclass(frozen=True)
class Probe:
    """`body` reads `a`, `b`, `c` and `d`, and writes `x` and `y`. It may use the 8 bytes at `[cell]`."""

    name: str
    body: str
    results: tuple[str, ...]
    sources: tuple[str, ...]
    threads: int = 2048

    @property
    def ptx(self):
        declarations, loads, stores = [], [], []
        for index, (name, kind) in enumerate(zip("abcd", self.sources, strict=False)):
            address = f"[inputs+{8 * index * self.threads}]"
            declarations.append(declare(name, kind))
            loads.append(
                f"ld.global.u32 word, {address}; setp.ne.u32 {name}, word, 0;"
                if kind == "pred"
                else f"ld.global.b{bits_of(kind)} {name}, {address};"
            )
        for index, (name, kind) in enumerate(zip("xy", self.results, strict=False)):
            address = f"[outputs+{8 * index * self.threads}]"
            declarations.append(declare(name, kind))
            stores.append(
                f"selp.u32 word, 1, 0, {name}; st.global.u32 {address}, word;"
                if kind == "pred"
                else f"st.global.b{bits_of(kind)} {address}, {name};"
            )
        return KERNEL.format(lines="\n".join([*declarations, *loads, "{", self.body, "}", *stores]))

    def inputs(self):
        return np.stack([operands(kind, index, self.threads) for index, kind in enumerate(self.sources)])

    def fingerprint(self):
        return digest(self.ptx.encode(), self.inputs().data)

    def run(self, device):
        """The bits of each result for each thread, of shape (results, threads)."""
        buffers = {
            "inputs": Buffer(self.inputs()),
            "outputs": Buffer(np.zeros((len(self.results), self.threads), np.uint64)),
        }
        step = Step("probe", (self.threads // BLOCK, 1, 1), (BLOCK, 1, 1), tuple(map(Pointer, buffers)))
        return Case(buffers, (step,)).run(read_ptx(self.ptx, self.name), device)["outputs"]


KERNEL = """.version 8.4
.target sm_90
.address_size 64
.visible .entry probe(.param .u64 inputs_at, .param .u64 outputs_at) {{
.reg .b64 inputs, outputs, offset, cell;
.reg .b32 word, thread;
.shared .align 8 .b8 cells[1024];
mov.u32 thread, %tid.x;
mov.u32 word, %ctaid.x;
mad.lo.u32 word, word, 128, thread;
mul.wide.u32 offset, word, 8;
ld.param.u64 inputs, [inputs_at];
ld.param.u64 outputs, [outputs_at];
add.u64 inputs, inputs, offset;
add.u64 outputs, outputs, offset;
mov.u64 cell, cells;
mad.wide.u32 cell, thread, 8, cell;
{lines}
ret;
}}
"""


def declare(name, kind):
    return f".reg .pred {name};" if kind == "pred" else f".reg .b{bits_of(kind)} {name};"


@cache
def operands(kind, position, count):
    """Bits for the operand at `position`: first special values in every pairing, then random ones."""
    seed = f"{kind} {position}"
    if kind.endswith("x2"):
        lane = element(kind)
        low = operands(lane, position, count) & (1 << bits_of(lane)) - 1
        return low | np.roll(low, count // 3) << bits_of(lane)
    noise = random_bits(seed, count)
    if kind == "pred":  # The first two blocks are unanimous.
        return np.concatenate([np.arange(2, dtype=np.uint64).repeat(BLOCK), noise[2 * BLOCK :] & 1])
    if kind == "count":
        return np.where(noise >> 61, noise % 70, np.where(noise >> 60, noise % 300, noise))
    if kind == "angle":
        return as_bits(uniform(seed, count, -2 * np.pi, 2 * np.pi))
    special, ordinary = (float_values if element(kind) in FLOATS else integer_values)(kind, seed, count)
    values = np.where(random_bits(f"mix {seed}", count) % 3, ordinary, noise)
    index = np.arange(min(len(special) ** 2, count // 2))
    picks = index // len(special) if position == 1 else index if position == 0 else noise[index]
    values[index] = special[picks % len(special)]
    return values


def as_bits(values):
    return values.view(f"u{values.itemsize}").astype(np.uint64)


def float_values(kind, seed, count):
    dtype = FLOATS[element(kind)]
    form = ml_dtypes.finfo(dtype)
    tiny, epsilon = float(form.smallest_normal), float(form.eps)
    magnitudes = [0, 1, np.inf, np.nan, form.max, tiny, form.smallest_subnormal, tiny * (1 - epsilon)]
    magnitudes += [0.5, 1.5, 2.5, 1 - epsilon / 2, 1 + epsilon, epsilon / 2, 65520, 2.0**31]
    # Few significant bits make ties, cancellation and exact results common.
    shape = random_bits(f"shape {seed}", count).astype(np.int64) >> 8
    grain = 2.0 ** np.where(shape & 1, 52, (shape >> 1) % 26)
    exponents = np.where(shape >> 8 & 3, (shape >> 10) % 5 - 2, (shape >> 10) % 96 - 30)
    ordinary = np.ldexp(np.rint(uniform(seed, count, -2, 2, np.float64) * grain) / grain, exponents)
    with np.errstate(all="ignore"):
        special = np.array([sign * float(value) for value in magnitudes for sign in (1, -1)]).astype(dtype)
        special_bits, sign = as_bits(special), 1 << 8 * special.itemsize - 1
        special_bits[6:8] = special_bits[6] & sign - 1, special_bits[6] | sign  # Hosts differ in NaN's sign.
        return special_bits, as_bits(ordinary.astype(dtype))


def integer_values(kind, seed, count):
    top = 1 << bits_of(kind) - 1
    special = [0, 1, 2, 3, 127, 128, 255, top - 1, top, top + 1, -1, -2, -128, -129, 2**24 + 1, 2**23]
    shortened = random_bits(f"short {seed}", count).view(np.int64) >> 64 - bits_of(kind)
    shortened >>= (random_bits(f"length {seed}", count) % bits_of(kind)).view(np.int64)
    return np.array([value % 2**64 for value in special], np.uint64), shortened.view(np.uint64)


def probes(pattern, signature, body=None, name=None, threads=2048):
    """A probe for each opcode that `pattern` expands to.

    `signature` is "results = sources". There, T is the opcode's last type, D the one before it, and W twice
    as wide as T. In `body`, OP is the opcode, BITS the width of T, and T the same.
    """
    for opcode in expand(pattern):
        *_, before, last = ["", *opcode.split(".")]
        meaning = {"T": last, "D": before, "W": last[0] + str(2 * bits_of(last))}
        results, sources = (tuple(meaning.get(kind, kind) for kind in side.split()) for side in signature.split("="))
        usual = f"OP {'|'.join('xy'[: len(results)])}, {', '.join('abcd'[: len(sources)])};"
        words = {"OP": opcode, "BITS": str(bits_of(last)), "T": last}
        text = re.sub(r"OP|BITS|\bT\b", lambda word, words=words: words[word[0]], body or usual)
        yield Probe(f"{opcode} {name}" if name else opcode, text, results, sources, threads)
