"""Probes of `cp.async.bulk.tensor`. Each gives the shared memory of every block, and then the tensor."""

import math
from dataclasses import dataclass

import numpy as np

from kgen.case import Buffer, Case, Pointer, Step, TensorMap
from kgen.listing.ptx import read_ptx
from kgen.tiling import Tiling
from tests.ptx.collective import MEET, init, wait
from tests.ptx.seeded import digest, random_bits

SHARED_BYTES, TENSOR_BYTES, THREADS, BLOCKS = 8192, 32768, 128, 2
KERNEL = f""".version 8.4
.target sm_90
.address_size 64
.visible .entry probe(.param .u64 out_at, .param .align 64 .b8 map_at[128]) .reqnctapercluster {BLOCKS} {{
.reg .b32 t, b, s, m, r<8>; .reg .b64 map, out, policy; .reg .pred p<4>, first, leader;
.shared .align 1024 .b8 tile[{SHARED_BYTES}]; .shared .align 8 .b64 barrier;
mov.u32 t, %tid.x; mov.u32 b, %ctaid.x; mov.u32 s, tile; mov.u32 m, barrier;
setp.eq.u32 first, t, 0; setp.eq.and.u32 leader, b, 0, first;
mov.u64 map, map_at; cvta.param.u64 map, map; prefetch.tensormap [map];
createpolicy.fractional.L2::evict_first.b64 policy, 1.0;
mul.lo.u32 r0, t, 4;
fill: add.u32 r1, r0, s; mul.lo.u32 r2, r0, 0x9E3779B1; st.shared.b32 [r1], r2;
add.u32 r0, r0, {4 * THREADS}; setp.lt.u32 p0, r0, {SHARED_BYTES}; @p0 bra fill;
{init(1)} {MEET}
BODY
ld.param.u64 out, [out_at]; mad.wide.u32 out, b, {SHARED_BYTES}, out; mad.wide.u32 out, t, 4, out; mul.lo.u32 r0, t, 4;
dump: add.u32 r1, r0, s; ld.shared.b32 r2, [r1]; st.global.b32 [out], r2; add.u64 out, out, {4 * THREADS};
add.u32 r0, r0, {4 * THREADS}; setp.lt.u32 p0, r0, {SHARED_BYTES}; @p0 bra dump;
{MEET}
}}
"""


@dataclass(frozen=True)
class BoxProbe:
    name: str
    body: str
    tiling: Tiling
    results = ("b32",)

    @property
    def ptx(self):
        return KERNEL.replace("BODY", self.body)

    def fingerprint(self):
        return digest(self.ptx.encode(), repr(self.tiling).encode())

    def case(self, overlaps=False):
        tensor = random_bits("tensor", TENSOR_BYTES // 4).astype(np.uint32)
        buffers = {"out": Buffer(np.zeros(BLOCKS * SHARED_BYTES // 4, np.uint32)), "tensor": Buffer(tensor)}
        arguments = Pointer("out"), TensorMap(Pointer("tensor", 48), self.tiling)
        return Case(buffers, (Step("probe", (BLOCKS, 1, 1), (THREADS, 1, 1), arguments, overlaps=overlaps),))

    def run(self, device):
        return np.concatenate([*self.case().run(read_ptx(self.ptx, "test.ptx"), device).values()])[None]


def box(corner):
    return f"[map, {{{', '.join(map(str, corner))}}}]"


def load(tiling, corner, at=0, issuer="first", form="", more=""):
    opcode = f"cp.async.bulk.tensor.{len(corner)}d.shared::cluster.global.mbarrier::complete_tx::bytes{form}"
    return f"""@first mbarrier.arrive.expect_tx.shared.b64 _, [m], {math.prod(tiling.box) * tiling.itemsize};
        @{issuer} {opcode} [s+{at}], {box(corner)}, [m]{more}; {wait("m", 0)}"""


def store(corner, at=0):
    return f"""@leader cp.async.bulk.tensor.{len(corner)}d.global.shared::cta.tile.bulk_group {box(corner)}, [s+{at}];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"""


# Each with corners that put the box inside the tensor, and over its far edges.
TILINGS = {
    "rank 1": (Tiling("f32", (100,), (), (64,)), [8], [80]),
    "rank 2": (Tiling("f16", (104, 30), (256,), (24, 7), promotion=128), [8, 3], [96, 27]),
    "ragged rows": (Tiling("u8", (37, 9), (48,), (32, 4)), [0, 1], [16, 7]),
    "swizzle 32": (Tiling("f64", (10, 40), (96,), (4, 19), 32), [2, 5], [8, 30]),
    "swizzle 64": (Tiling("u8", (144, 20, 5), (160, 3200), (64, 11, 2), 64, 256), [64, 2, 1], [96, 15, 4]),
    "swizzle 128": (Tiling("u8", (128, 16, 3, 4), (384, 128, 6144), (128, 9, 2, 2), 128), [0, 1, 1, 2], [16, 9, 2, 3]),
    "rank 5": (
        Tiling("bf16", (16, 3, 4, 5, 6), (32, 96, 384, 1920), (8, 2, 3, 2, 3)),
        [8, 1, 0, 2, 1],
        [8, 2, 3, 4, 5],
    ),
}


def boxes():
    for name, (tiling, inside, over) in TILINGS.items():
        before, outside = [-16 // tiling.itemsize, *[-1] * len(inside[1:])], [*inside[:-1], 1 << 20]
        for where, corner in {"inside": inside, "over": over, "before": before, "outside": outside}.items():
            yield BoxProbe(f"box load, {name}, {where}", load(tiling, corner), tiling)
            if where != "before":
                yield BoxProbe(f"box store, {name}, {where}", store(corner), tiling)
        if tiling.swizzle:
            yield BoxProbe(f"box load, {name}, shifted", load(tiling, inside, at=384), tiling)
            yield BoxProbe(f"box store, {name}, shifted", store(inside, at=384), tiling)
    tiling, inside, over = TILINGS["swizzle 128"]
    prefetch = f"@first cp.async.bulk.prefetch.tensor.4d.L2.global.L2::cache_hint {box(over)}, policy;"
    yield BoxProbe("box with hints", prefetch + load(tiling, inside, form=".L2::cache_hint", more=", policy"), tiling)
    multicast = load(tiling, over, 1024, "leader", ".multicast::cluster.L2::cache_hint", ", 3, policy")
    yield BoxProbe("box multicast", multicast, tiling)
