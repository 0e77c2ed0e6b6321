"""Findings of the matrix and asynchronous instructions. Each is one edit away from a kernel that is clean."""

from dataclasses import replace

import pytest

from kgen.emulator.device import Emulator
from kgen.errors import Finding, KgenError
from tests.ptx.boxes import boxes
from tests.ptx.collective import (
    CLUSTER,
    FAMILIES,
    FILL,
    FREE,
    MEET,
    MINE,
    READ_BACK,
    KernelProbe,
    descriptor,
    init,
    vector,
    wait,
)

COPY = "cp.async.cg.shared.global [r0], [a0], 16;"
PRODUCT = f"wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {vector('o', 4)}, {vector('i', 4)}, a2, 1, 1, 1, 0;"
COMMIT, WAIT = "wgmma.commit_group.sync.aligned;", "wgmma.wait_group.sync.aligned 0;"
FENCE = "wgmma.fence.sync.aligned;"
START = f"{FILL} {descriptor('a2')} {FENCE} {PRODUCT} {COMMIT}"
CLEAN = {probe.name: probe for family in (*FAMILIES, boxes) for probe in family()} | {
    name: KernelProbe(name, body, 4, blocks=2)
    for name, body in {
        "copy twice": f"{MINE} {COPY} cp.async.wait_all; {COPY} cp.async.wait_all;",
        "product": f"{START} {PRODUCT} {COMMIT} mov.b32 r2, o0; /* early */ {WAIT} add.u32 o0, r2, i0;",
        "two products": f"""{START} {PRODUCT.replace(vector("o", 4), vector("o", 4, 4))} {COMMIT}
            wgmma.wait_group.sync.aligned 1; add.u32 r2, o0, 1; {WAIT}""",
        "product in a loop": f"""{START} {WAIT} mov.u32 r2, 0; turn: {FENCE} /* first */ mov.b32 r3, o0; mov.b32 o0, r3;
            {PRODUCT} {COMMIT} {WAIT} mul.f32 r3, o1, 0f3F000000; mov.b32 o1, r3;
            add.u32 r2, r2, 1; setp.lt.u32 p0, r2, 3; @p0 bra turn;""",
        "product read": f"{START} {WAIT} not.b32 r3, o2; {FENCE} /* again */ not.b32 r4, o1; {PRODUCT} {COMMIT} {WAIT}",
        "one waiter": f"""{init(1)} bar.sync 0; {MINE} @first mbarrier.arrive.expect_tx.shared.b64 _, [m], 2048;
            @first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [s], [source], 2048, [m];
            setp.ge.u32 p0, t, 32; @p0 bra on; {wait("m", 0)} on: bar.sync 1; ld.shared.b32 o0, [r0];""",
    }.items()
}
# Each block reads its neighbour's memory, and then tells it by an mbarrier that it may go.
HANDSHAKE = f"""{init(128)} {MINE} st.shared.b32 [r0], t; {MEET} mov.u32 r2, %cluster_ctarank; xor.b32 r2, r2, 1;
    mapa.shared::cluster.u32 r3, r0, r2; mapa.shared::cluster.u32 r4, m, r2; ld.shared::cluster.b32 o0, [r3];
    mbarrier.arrive.release.cluster.shared::cluster.b64 _, [r4]; /* late */ {wait("m", 0)}"""
CLEAN["handshake"] = KernelProbe("handshake", HANDSHAKE, 1, directives=CLUSTER, blocks=2)
BOX_LOAD, BOX_STORE = "box load, swizzle 64, over", "box store, rank 2, inside"
MMA = "mma.m16n8k16.row.col.f32.f16.f16.f32"
LOAD = "ldmatrix.sync.aligned.m8n8.x4.shared.b16"
FULL_WAIT = wait("r5", "r4")

# The clean kernel, a piece of it, what takes that piece's place, and the finding's kind and words.
FAULTS = {
    "read before the wait": ("cp.async groups", "wait_group 1", "wait_group 2", "wait", "asynchronous write at line"),
    "the last group": ("cp.async groups", "wait_group 0", "wait_group 1", "wait", "before any wait"),
    "no commit": ("copy twice", "wait_all; cp", "wait_group 0; cp", "wait", "write of 16 bytes"),
    "no barrier after the wait": ("cp.async groups", "bar.sync 0;", "", "race", "write by thread"),
    "barrier before the wait": (
        "cp.async groups",
        "cp.async.wait_group 1; bar.sync 0;",
        "bar.sync 0; cp.async.wait_group 1;",
        "race",
        "write by thread",
    ),
    "copy from past a buffer": ("copy twice", "[a0]", "[a0+16384]", "out of bounds", "`tiles`"),
    "misaligned source": ("copy twice", "[a0]", "[a0+8]", "misaligned", "`tiles`"),
    "source larger than the copy": ("copy twice", "], 16;", "], 16, t;", "out of bounds", "source of 127"),
    "half a warp": (MMA, "mma.sync", "setp.lt.u32 p0, t, 16; @p0 mma.sync", "barrier", "32 threads of its warp"),
    "misaligned row": (LOAD, "[r1]", "[r1+8]", "misaligned", "multiple of 16"),
    "matrix with no barrier": (LOAD, "bar.sync 0;", "", "race", "write by thread"),
    "half a warpgroup": ("product", COMMIT, f"setp.lt.u32 p0, t, 64; @p0 {COMMIT}", "barrier", "warpgroup"),
    "accumulator read": ("product", "/* early */", "add.u32 r3, o1, 1;", "wait", "`o1` is still being filled"),
    "accumulator's copy read": ("product", "/* early */", "add.u32 r3, r2, 1;", "wait", "`r2` is still being filled"),
    "accumulator fused": ("product", "/* early */", "mul.f32 r3, o1, t; add.f32 r3, r3, t;", "wait", "`o1`"),
    "accumulator written": ("product", "/* early */", "mov.b32 o2, 0;", "wait", "`o2` is still being filled"),
    "factor written": ("product", "/* early */", "mov.b32 i1, 0;", "wait", "`i1` is still being read"),
    "tile written": ("product", "/* early */", "st.shared.b32 [r0], t;", "wait", "asynchronous read at line"),
    "product not committed": ("product", COMMIT, "", "wait", "`o0`"),
    "the later product": ("two products", "r2, o0, 1", "r2, o4, 1", "wait", "`o4`"),
    "no proxy fence": ("product", "fence.proxy.async;", "", "race", "no `fence.proxy.async`"),
    "tile with no barrier": ("product", "bar.sync 0;", "", "race", "write by thread"),
    "tile past the end": ("product", "add.u32 r1, s, 0", "add.u32 r1, s, 16384", "out of bounds", "shared memory"),
    "uneven descriptors": ("product", "add.u32 r1, s, 0", "add.u32 r1, s, t", "barrier", "different matrix"),
    "no wait for a bulk load": ("bulk load", wait("m", 0), "bar.sync 0;", "wait", "asynchronous write"),
    "wrong parity": ("bulk load", "[m], 0;", "[m], 1;", "barrier", "an mbarrier's phase"),
    "only others waited": ("one waiter", "bar.sync 1;", "", "race", "asynchronous write"),
    "too many bytes expected": ("bulk load", "[m], 2048", "[m], 2064", "barrier", "an mbarrier's phase"),
    "too few bytes expected": ("bulk load", "[m], 2048", "[m], 2000", "wait", "asynchronous write"),
    "odd size": ("bulk load", "48, [m]", "40, [m]", "misaligned", "bulk copy of 40 bytes"),
    "initialisation not ordered": ("bulk load", "bar.sync 0;", "", "race", "write by thread 0"),
    "no mbarrier there": ("bulk load", "init.shared.b64 [m+0]", "init.shared.b64 [m+8]", "uninitialised", "offset"),
    "no count": ("bulk load", "[m+0], 1", "[m+0], 0", "barrier", "needs a count"),
    "too many arrivals": ("bulk load by each thread", "[m+0], 128", "[m+0], 100", "barrier", "more arrivals"),
    "too few arrivals": ("mbarrier with a state", "[m+0], 128", "[m+0], 129", "barrier", "an mbarrier's phase"),
    "write after the arrival": (
        "mbarrier with a state",
        "again:",
        "st.shared.b32 [r0], t; again:",
        "race",
        "write by thread",
    ),
    "bulk store's source reused": (
        "bulk store",
        "cp.async.bulk.wait_group 0;",
        "bar.sync 0; st.shared.b32 [r0+4096], t;",
        "wait",
        "asynchronous read",
    ),
    "stage not awaited": ("pipeline", FULL_WAIT, "", "uninitialised", "read of 16 bytes"),
    "stage refilled at once": ("pipeline", wait("r5+16", "r4"), "", "wait", "asynchronous write"),
    "stage freed before its wait": ("pipeline", WAIT, "", "wait", "asynchronous read"),
    "stage freed by one block alone": ("pipeline", "[m+16], 2", "[m+16], 1", "barrier", "an mbarrier's phase"),
    "stage freed early": ("pipeline", f"{WAIT}\n{FREE}", f"{FREE} {WAIT}", "race", "asynchronous read"),
    "arrival after the owner's exit": ("pipeline", f"done: {MEET}", "done:", "race", "that block's exit"),
    "stage freed only at home": (
        "pipeline",
        FREE,
        "setp.lt.u32 p1, t, 2; @p1 mbarrier.arrive.shared.b64 _, [r5+16];",
        "race",
        "no barrier between it and the asynchronous",
    ),
    "no first fence": ("product", FENCE, "", "wait", "no `wgmma.fence` comes between"),
    "no fence in the loop": ("product in a loop", f"{FENCE} /* first */", "", "wait", "the write of `r3`"),
    "no fence after a read": ("product read", f"{FENCE} /* again */", "", "wait", "the read of `o1`"),
    "factor after the fence": ("product in a loop", "/* first */", "not.b32 i2, i2;", "wait", "the write of `i2`"),
    "the writer's fence after the barrier": (
        "product",
        "fence.proxy.async; bar.sync 0;",
        "setp.lt.u32 p0, t, 32; @!p0 fence.proxy.async; bar.sync 0; @p0 fence.proxy.async;",
        "race",
        "no `fence.proxy.async`",
    ),
    "visit after the handshake": (
        "handshake",
        "/* late */",
        "ld.shared::cluster.b32 o0, [r3];",
        "race",
        "block's exit",
    ),
    "exit with no handshake": ("handshake", wait("m", 0), "", "race", "that block's exit"),
    "visit before the start": ("handshake", MEET, "bar.sync 0;", "race", "that it has started"),
    "exit while sending": ("bulk copy to another block", f"[r1]; {MEET}", "[r1];", "race", "that block's exit"),
    "exit while receiving": ("st.async.b32", f"{wait('m', 0)} {READ_BACK}", MEET, "wait", "exits with no wait"),
    "exit while storing": ("bulk store", "cp.async.bulk.wait_group 0;", "", "wait", "exits with no wait"),
    "no wait for a box": (BOX_LOAD, wait("m", 0), "bar.sync 0;", "wait", "asynchronous write"),
    "only the inside of a box expected": (BOX_LOAD, "[m], 1408", "[m], 240", "barrier", "an mbarrier's phase"),
    "no wait for a peer's box": ("box multicast", wait("m", 0), MEET, "wait", "asynchronous write"),
    "box off 128 bytes": (BOX_LOAD, "[s+0]", "[s+64]", "misaligned", "multiple of 128"),
    "box off 16 bytes": (BOX_LOAD, "{96,", "{97,", "misaligned", "at byte 97"),
    "box past shared memory": (BOX_LOAD, "[s+0]", "[s+7680]", "out of bounds", "shared memory"),
    "no tensor map": (BOX_LOAD, "@first cp", "cvta.shared.u64 map, tile; @first cp", "uninitialised", "no tensor map"),
    "box stored before the tensor": (BOX_STORE, "{8, 3}", "{8, -1}", "out of bounds", "cannot be stored"),
    "box stored with no fence": (BOX_STORE, "@leader", "@first st.shared.b32 [s], t; @leader", "race", "fence.proxy"),
    "remote store not awaited": ("st.async.b32", wait("m", 0), MEET, "wait", "asynchronous write"),
}


def edited(name, piece, replacement):
    probe = CLEAN[name]
    assert piece in probe.body
    return replace(probe, body=probe.body.replace(piece, replacement))


@pytest.mark.parametrize("fault", FAULTS)
def test_one_edit_makes_a_finding(fault):
    name, piece, replacement, kind, words = FAULTS[fault]
    CLEAN[name].run(Emulator())
    with pytest.raises(Finding) as caught:
        edited(name, piece, replacement).run(Emulator())
    assert (caught.value.kind, words in caught.value.message) == (kind, True), caught.value.message


def test_a_finding_names_the_line_of_each_side():
    with pytest.raises(Finding) as caught:
        KernelProbe("", f"{MINE}\n{COPY}\nld.shared.b32 o0, [r0];", 1).run(Emulator())
    assert caught.value.message.endswith("write at line 17\n  in probe, at test.ptx line 18, thread 0 of block 0")


def test_a_wait_that_fails_need_not_be_repeated():
    body = f"{init(1)} bar.sync 0; mbarrier.try_wait.parity.shared.b64 p0, [m], 0; selp.u32 o0, 1, 7, p0;"
    assert (KernelProbe("", body, 1).run(Emulator()) == 7).all()


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 o0, i0, i1, i2;", "`.m8n8k4`"),
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.bf16.f32 o0, i0, i1, i2;", "the types"),
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 o0, i0, i1, i2;", "wrong number of elements"),
        (PRODUCT.replace("1, 1, 0", "2, 1, 0"), "scales must be"),
        (PRODUCT.replace("mma_async", "mma_async.sp"), "`.sp`"),
        ("cp.async.cg.shared.global [r0], [a0], 8;", "cannot be of 8 bytes"),
        ("cp.async.bulk.prefetch.tensor.3d.L2.global.im2col [a0, {t, t, t}], {0};", "does not model"),
        ("setmaxnreg.inc.sync.aligned.u32 100;", "multiple of 8"),
    ],
)
def test_other_forms_are_refused(statement, named):
    with pytest.raises(KgenError) as caught:
        KernelProbe("", statement, 1).run(Emulator())
    assert named in caught.value.problem
