"""Probes of the matrix and asynchronous instructions, which whole warps, blocks and clusters execute together."""

import itertools
import re
from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np

from kgen.case import Buffer, Case, Pointer, Step
from kgen.listing.ptx import read_ptx
from tests.ptx.probes import FLOATS, expand
from tests.ptx.seeded import digest, random_bits, uniform

THREADS = 128
TILE_BYTES = 16384
# The body starts on line 16. `source` is the block's part of the tiles' data, and `s` and `m` are shared addresses.
KERNEL = """.version 8.7
.target sm_90a
.address_size 64
.visible .entry probe(.param .u64 inputs, .param .u64 tiles, .param .u64 outputs) .maxnreg 128 {directives} {{
.reg .b32 t, b, s, m, i<12>, o<128>, r<8>; .reg .b64 in, source, out, a<4>; .reg .pred p<4>, first;
.shared .align 1024 .b8 tile[16384]; .shared .align 8 .b64 barriers[8];
mov.u32 t, %tid.x; mov.u32 b, %ctaid.x; mov.u32 s, tile; mov.u32 m, barriers; setp.eq.u32 first, t, 0;
mad.lo.u32 r0, b, {threads}, t;
ld.param.u64 in, [inputs]; mad.wide.u32 in, r0, 48, in;
ld.param.u64 out, [outputs]; mad.wide.u32 out, r0, {output_bytes}, out;
ld.param.u64 source, [tiles]; mad.wide.u32 source, b, 16384, source;
ld.global.v4.b32 {{i0, i1, i2, i3}}, [in];
ld.global.v4.b32 {{i4, i5, i6, i7}}, [in+16];
ld.global.v4.b32 {{i8, i9, i10, i11}}, [in+32];

{body}
{stores}
}}
"""


@dataclass(frozen=True)
class KernelProbe:
    """`body` reads `i0` to `i11`, whose types are `kinds` in fours, and writes `outputs` registers from `o0`."""

    name: str
    body: str
    outputs: int
    kinds: tuple[str, str, str] = ("b32", "b32", "b32")
    directives: str = ""
    threads: int = THREADS
    blocks: int = 8
    results = ("b32",)

    @property
    def ptx(self):
        stores = " ".join(f"st.global.b32 [out+{4 * index}], o{index};" for index in range(self.outputs))
        return KERNEL.format(**vars(self), stores=stores, output_bytes=4 * self.outputs)

    def buffers(self):
        """The tiles have the type of `i4`."""
        parts = [words(kind, f"part {index}", self.blocks, 4 * self.threads) for index, kind in enumerate(self.kinds)]
        return {
            "inputs": np.concatenate([part.reshape(-1, 4) for part in parts], axis=1),
            "tiles": words(self.kinds[1], "tiles", self.blocks, TILE_BYTES // 4),
            "outputs": np.zeros((1, self.blocks * self.threads * self.outputs), np.uint32),
        }

    def fingerprint(self):
        return digest(self.ptx.encode(), *(array.data for array in self.buffers().values()))

    def run(self, device):
        buffers = {name: Buffer(array) for name, array in self.buffers().items()}
        step = Step("probe", (self.blocks, 1, 1), (self.threads, 1, 1), tuple(map(Pointer, buffers)))
        return Case(buffers, (step,)).run(read_ptx(self.ptx, "test.ptx"), device)["outputs"]


@cache
def words(kind, seed, blocks, count):
    """`count` words for each block. Floats have a different range in each of eight blocks."""
    dtype = FLOATS.get(kind.replace("tf32", "f32"))
    if not dtype:
        return random_bits(seed, blocks * count).astype(np.uint32).reshape(blocks, count)
    form = ml_dtypes.finfo(dtype)
    size = count * 32 // form.bits
    values, noise = uniform(seed, size, -2, 2, np.float64), (random_bits(f"noise {seed}", size) >> 8).astype(np.int64)
    is_accumulator = kind == "f32"  # Its extremes are those of products.
    lowest, highest = (form.minexp // 2 - 7, form.maxexp // 2) if form.maxexp > 16 else (form.minexp, form.maxexp // 2)
    rows = [
        values,
        np.ldexp(values, noise % 13 - 7),
        np.ldexp(values, noise % 8 - 9 + (form.minexp - 3 if is_accumulator else lowest + 4)),
        np.ldexp(values, (form.maxexp - 2 if is_accumulator else highest - 1) - noise % 3),
        np.where(noise % 8, np.copysign(0, values), np.ldexp(values, (noise >> 3) % 30 - 24)),
        np.where(noise % 256 < 3, np.array([np.inf, -np.inf, np.nan])[noise % 256 % 3], np.rint(values)),
        np.ldexp(values, noise % (form.maxexp - form.minexp + 2) + form.minexp - 4),
        np.full(size, -0.0) if is_accumulator or seed == "part 0" else np.abs(values),
    ]
    with np.errstate(all="ignore"):
        wide = np.stack(rows)[np.arange(blocks) % len(rows)]
        # Versions of ml_dtypes differ in whether they round by way of f32.
        narrow = (wide if kind == "f16" else wide.astype(np.float32)).astype(dtype)
        bits = narrow.view(f"u{narrow.itemsize}")
        bits[narrow != narrow] = (1 << form.bits - 1) - 1  # Hosts differ in NaN's sign.
    return bits.view(np.uint32)


def vector(name, count, start=0):
    return "{" + ", ".join(f"{name}{index}" for index in range(start, start + count)) + "}"


def size_of(kind):
    return 1 if kind in ("e4m3", "e5m2") else int(re.sub(r"\D", "", kind)) // 8


FILL = (
    "mad.wide.u32 a0, t, 16, source; mad.lo.u32 r0, t, 16, s;"
    + "".join(
        f" ld.global.v4.b32 {vector('r', 4, 4)}, [a0+{at}]; st.shared.v4.b32 [r0+{at}], {vector('r', 4, 4)};"
        for at in range(0, TILE_BYTES, 16 * THREADS)
    )
    + " fence.proxy.async; bar.sync 0;"
)
# A different row of 16 bytes for each thread.
SCATTERED = "mul.lo.u32 r1, t, 37; and.b32 r1, r1, 127; mad.lo.u32 r1, r1, 16, s;"
READ_BACK = f"{SCATTERED} ld.shared.v4.b32 {vector('o', 4)}, [r1];"


def matrix():
    forms = [
        "m16n8k<8,16>.row.col.<f32.f16.f16.f32,f16.f16.f16.f16,f32.bf16.bf16.f32>",
        "m16n8k<4,8>.row.col.f32.tf32.tf32.f32",
        "m16n8k32.row.col.f32.<e4m3,e5m2>.<e4m3,e5m2>.f32",
        "m16n8k32.row.col.f16.<e4m3,e5m2>.e4m3.f16",
        "m16n8k<16,32>.row.col<,.satfinite>.s32.<s8,u8>.<s8,u8>.s32",
    ]
    for form in itertools.chain(*map(expand, forms)):
        shape, *_, d, a, b, _ = form.split(".")
        count, outputs = int(shape.partition("k")[2]) * size_of(a) // 16, size_of(d)
        operands = vector("o", outputs), vector("i", 2 * count), vector("i", count, 4), vector("i", outputs, 8)
        near_the_limits = "or.b32 i8, i8, 0x7FFF0000; and.b32 i9, i9, 0x8000FFFF;" * (d == "s32")
        body = f"{near_the_limits} mma.sync.aligned.{form} {', '.join(operands)};"
        yield KernelProbe(f"mma.{form}", body, outputs, (a, b, d))
    for count, transposes in itertools.product((1, 2, 4), ("", ".trans")):
        form = f"sync.aligned.m8n8.x{count}{transposes}.shared.b16"
        yield KernelProbe(f"ldmatrix.{form}", f"{FILL} {SCATTERED} ldmatrix.{form} {vector('o', count)}, [r1];", count)
        store = f"mad.lo.u32 r2, t, 16, s; stmatrix.{form} [r2], {vector('i', count)}; bar.sync 0;"
        yield KernelProbe(f"stmatrix.{form}", f"{FILL} {store} {READ_BACK}", 4)
    yield KernelProbe("movmatrix", "movmatrix.sync.aligned.m8n8.trans.b16 o0, i0;", 1)


def descriptor(register, start=0, leading=128, stride=256, swizzle=0, base_offset=0):
    fields = leading >> 4 << 16 | stride >> 4 << 32 | base_offset << 49 | [0, 128, 64, 32].index(swizzle) << 62
    return (
        f"add.u32 r1, s, {start}; bfe.u32 r1, r1, 4, 14; cvt.u64.u32 {register}, r1;"
        f" or.b64 {register}, {register}, {fields:#x};"
    )


def product(name, types="f32.f16.f16", n=16, a=None, b=None, keeps=1, signs="1, 1", transposes=(0, 0), blocks=8):
    """`a` and `b` are the fields of descriptors. Without `a`, A is in registers."""
    *_, d, left, right = types.split(".")
    outputs = n * size_of(d) // 8
    options = [f", {signs}"] * (d != "s32") + [f", {each}" for each in transposes[a is None :]] * (size_of(left) == 2)
    body = f"""{FILL} {descriptor("a1", **a or {})} {descriptor("a2", **b or {})} setp.ne.u32 p0, {keeps}, 0;
        {" ".join(f"mov.b32 o{index}, i{8 + index % 4};" for index in range(outputs))}
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n{n}k{32 // size_of(left)}.{types}
            {vector("o", outputs)}, {vector("i", 4) if a is None else "a1"}, a2, p0{"".join(options)};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
    return KernelProbe(f"wgmma.{types} {name}", body, outputs, (left, right, d), blocks=blocks)


def warpgroup():
    kinds = "<f32.f16.f16,f16.f16.f16,f32.bf16.bf16,f32.tf32.tf32>", "<f32,f16>.<e4m3,e5m2>.<e4m3,e5m2>"
    for types in itertools.chain(*map(expand, [*kinds, "<,satfinite.>s32.<s8.s8,u8.u8>"])):
        yield product("from registers", types)
    for types in ("f32.e4m3.e4m3", "f32.tf32.tf32", "s32.s8.s8"):
        yield product("from memory", types, a={"start": 4096, "stride": 1024, "swizzle": 128}, blocks=2)
    for n in (8, 24, 128):
        yield product(f"n={n}", n=n, blocks=1)
    yield product("overwriting", keeps=0)
    # With no accumulator, tiny products set the alignment.
    for types in ("f32.bf16.bf16", "f32.tf32.tf32", "f16.f16.f16"):
        yield product("overwriting with tiny products", types, n=128, keeps=0, blocks=3)
    for signs in ("-1, 1", "1, -1", "-1, -1"):
        yield product(f"signs {signs}", signs=signs)
    for swizzle, transposes in itertools.product((0, 32, 64, 128), ((0, 0), (1, 1), (0, 1))):
        layout = {"swizzle": swizzle, "leading": 2048, "stride": 1024}
        a, b = layout | {"start": 2048}, layout | {"start": 32 * (swizzle > 32)}
        yield product(f"swizzle {swizzle} {transposes}", n=80, a=a, b=b, transposes=transposes, blocks=1)
    for swizzle, transposed, base_offset in itertools.product((32, 64, 128), (0, 1), (0, 3)):
        b = {"swizzle": swizzle, "leading": 2048, "stride": 1024, "start": 384, "base_offset": base_offset}
        name = f"swizzle {swizzle}, transposed {transposed}, off the pattern with base {base_offset}"
        yield product(name, b=b, transposes=(0, transposed), blocks=1)


MINE = "mad.wide.u32 a0, t, 16, source; mad.lo.u32 r0, t, 16, s;"
CLUSTER = ".reqnctapercluster 2"
MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
BULK_LOAD = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"


def init(*counts):
    steps = (f"@first mbarrier.init.shared.b64 [m+{8 * index}], {count};" for index, count in enumerate(counts))
    return " ".join(steps) + " fence.mbarrier_init.release.cluster; fence.proxy.async;"


def wait(address, parity):
    return f"{{ again: mbarrier.try_wait.parity.shared.b64 p3, [{address}], {parity}; @!p3 bra again; }}"


FREE = """setp.lt.u32 p1, t, 2; @p1 mapa.shared::cluster.u32 r5, r5, t;
@p1 mbarrier.arrive.release.cluster.shared::cluster.b64 _, [r5+16];"""
# A warp feeds two stages, by multicast, to a warpgroup in each block of a cluster. Each block loads half of a stage.
PIPELINE = f"""{init(1, 1, 2, 2)} {MEET} {" ".join(f"mov.b32 o{index}, 0;" for index in range(8))}
mov.u32 r2, 0; mov.u32 r7, %cluster_ctarank; setp.ge.u32 p0, t, 128; @p0 bra producer;
setmaxnreg.inc.sync.aligned.u32 160;
consume: and.b32 r3, r2, 1; bfe.u32 r4, r2, 1, 1; mad.lo.u32 r5, r3, 8, m;
{wait("r5", "r4")}
{descriptor("a2")} mad.wide.u32 a2, r3, 32, a2; wgmma.fence.sync.aligned;
wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {vector("o", 8)}, {vector("i", 4)}, a2, 1, 1, 1, 0;
wgmma.commit_group.sync.aligned;
wgmma.wait_group.sync.aligned 0;
{FREE}
add.u32 r2, r2, 1; setp.lt.u32 p1, r2, 7; @p1 bra consume; bra done;
producer: setmaxnreg.dec.sync.aligned.u32 40; setp.ge.u32 p1, t, 160; @p1 bra done; elect.sync _|p1, -1; @!p1 bra done;
produce: and.b32 r3, r2, 1; bfe.u32 r4, r2, 1, 1; xor.b32 r4, r4, 1; mad.lo.u32 r5, r3, 8, m;
{wait("r5+16", "r4")}
mbarrier.arrive.expect_tx.shared.b64 _, [r5], 512;
mad.lo.u32 r6, r3, 512, s; mad.lo.u32 r6, r7, 256, r6; mad.wide.u32 a0, r2, 256, source;
{BULK_LOAD}.multicast::cluster [r6], [a0], 256, [r5], 3;
add.u32 r2, r2, 1; setp.lt.u32 p1, r2, 7; @p1 bra produce;
done: {MEET}"""


def asynchronous():
    for form, width in (("ca", 4), ("ca", 8), ("ca", 16), ("cg.L2::128B", 16)):
        copy = f"cp.async.{form.replace('.', '.shared.global.') if '.' in form else form + '.shared.global'}"
        sizes = f"rem.u32 r2, t, {width + 1}; setp.lt.u32 p0, i0, i1;"
        for size in ("", ", r2", ", p0"):
            body = f"{FILL} {sizes} {copy} [r0], [a0+4096], {width}{size}; cp.async.wait_all; bar.sync 0; {READ_BACK}"
            yield KernelProbe(f"{copy} {width}{size}", body, 4, blocks=1)
    copy = "cp.async.cg.shared.global [r0+{0}], [a0+{0}], 16;".format
    bodies = {
        "cp.async groups": f"""{MINE} {copy(0)} cp.async.commit_group; {copy(2048)} cp.async.commit_group;
            cp.async.wait_group 1; bar.sync 0; {READ_BACK} cp.async.wait_group 0; ld.shared.b32 o0, [r0+2048];""",
        "cp.async.mbarrier.arrive.noinc": f"""{init(128)} bar.sync 0; {MINE} {copy(0)}
            cp.async.mbarrier.arrive.noinc.shared.b64 [m]; {wait("m", 0)} {READ_BACK}""",
        "cp.async.mbarrier.arrive": f"""{init(128)} bar.sync 0; {MINE} {copy(0)}
            cp.async.mbarrier.arrive.shared.b64 [m]; mbarrier.arrive.shared.b64 _, [m]; {wait("m", 0)} {READ_BACK}""",
        "mbarrier with a state": f"""{init(128)} bar.sync 0; {MINE} st.shared.v4.b32 [r0], {vector("i", 4)};
            cvt.u64.u32 a2, m; cvta.shared.u64 a2, a2; mbarrier.arrive.b64 a1, [a2];
            again: mbarrier.test_wait.b64 p0, [a2], a1; @!p0 bra again; {READ_BACK}
            bar.sync 0; @first mbarrier.inval.b64 [a2];""",
        "bulk load": f"""{init(1)} bar.sync 0; @first mbarrier.arrive.expect_tx.shared.b64 _, [m], 2048;
            @first {BULK_LOAD} [s], [source+64], 2000, [m]; @first {BULK_LOAD} [s+2000], [source], 48, [m];
            @first cp.async.bulk.prefetch.L2.global [source], 256; {wait("m", 0)} {READ_BACK}""",
        "bulk load by each thread": f"""{init(128)} bar.sync 0; {MINE} mbarrier.arrive.expect_tx.shared.b64 _, [m], 16;
            {BULK_LOAD} [r0], [a0+32], 16, [m]; {wait("m", 0)} {READ_BACK}""",
        "bulk store": f"""{FILL} @first cp.async.bulk.global.shared::cta.bulk_group [source], [s+4096], 2048;
            cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; bar.sync 0;
            ld.volatile.global.v4.b32 {vector("o", 4)}, [a0];""",
    }
    for name, body in bodies.items():
        yield KernelProbe(name, body, 4, blocks=2)
    signals = [
        "arrive.shared.b64 _, [m]",
        "expect_tx.relaxed.cta.shared.b64 [m], 64",
        "arrive.shared.b64 _, [m], 2",
        "complete_tx.relaxed.cta.shared.b64 [m], 48",
        "complete_tx.relaxed.cta.shared.b64 [m], 16",
        "arrive_drop.shared.b64 _, [m]",
        "arrive.shared.b64 _, [m], 2",
        "arrive.noComplete.shared.b64 a0, [m], 1",
        "arrive.shared.b64 _, [m]",
    ]
    phases = "".join(
        f"@first mbarrier.{signal}; bar.sync 0; mbarrier.test_wait.parity.shared.b64 p0, [m], 0;"
        f" selp.u32 o{index}, 1, 0, p0; bar.sync 0;\n"
        for index, signal in enumerate(signals)
    )
    yield KernelProbe("mbarrier phases", init(3) + phases, len(signals), blocks=1)
    to_neighbour = f"""{FILL} {init(1)} {MEET} mov.u32 r2, %cluster_ctarank; xor.b32 r2, r2, 1;
        mapa.shared::cluster.u32 r3, s, r2; mapa.shared::cluster.u32 r4, m, r2;
        @first mbarrier.arrive.expect_tx.shared.b64 _, [m], 2048;
        @first {BULK_LOAD.replace("global", "shared::cta")} [r3], [s+4096], 2048, [r4];
        {wait("m", 0)} {READ_BACK} {MEET}"""
    yield KernelProbe("bulk copy to another block", to_neighbour, 4, directives=CLUSTER, blocks=4)
    for form, values, size in (("b32", "i0", 4), ("v4.b32", vector("i", 4), 16)):
        body = f"""{FILL} {init(1)} {MEET} mov.u32 r2, %cluster_ctarank; xor.b32 r2, r2, 1;
            mapa.shared::cluster.u32 r3, r0, r2; mapa.shared::cluster.u32 r4, m, r2;
            st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.{form} [r3], {values}, [r4];
            @first mbarrier.arrive.expect_tx.shared.b64 _, [m], {THREADS * size};
            {wait("m", 0)} {READ_BACK}"""
        yield KernelProbe(f"st.async.{form}", body, 4, directives=CLUSTER, blocks=4)
    yield KernelProbe("pipeline", PIPELINE, 8, ("f16", "f16", "f32"), CLUSTER, threads=256, blocks=4)


FAMILIES = (matrix, warpgroup, asynchronous)
