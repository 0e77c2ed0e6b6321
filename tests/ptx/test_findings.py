"""Each kind of misbehaviour is reported with its kernel, line and thread; what is not modelled is refused."""

import pytest

from kgen.emulator.device import Emulator
from kgen.errors import Finding, KgenError
from tests.ptx.kernels import run

CLUSTER = {"blocks": 2, "directives": ".reqnctapercluster 2"}
MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
FILL_AND_MAP = "st.shared.u32 [slot], t; xor.b32 r2, b, 1; mapa.shared::cluster.u32 r3, slot, r2;"
VISIT = "ld.shared::cluster.u32 r4, [r3];"

# Each body's second line, which is line 11, is the one at fault.
FINDINGS = {
    "read past a buffer": ("out of bounds", 63, "\nld.global.u32 r1, [out+4];"),
    "write before a buffer": ("out of bounds", 0, "\nst.global.u32 [out+-4], t;"),
    "guarded write": ("out of bounds", 62, "setp.gt.u32 p0, t, 50;\n@p0 st.global.u32 [out+8], t;"),
    "atomic": ("out of bounds", 63, "\natom.global.add.u32 r1, [out+4], 1;"),
    "null pointer": ("out of bounds", 9, "setp.eq.u32 p0, t, 9; selp.b64 a0, 0, out, p0;\nld.u32 r1, [a0];"),
    "past shared memory": ("out of bounds", 6, "\nst.shared.u32 [slot+1000], t;"),
    "past local memory": ("out of bounds", 4, ".local .b32 own[4];\nst.local.u32 [slot], t;"),
    "past the parameters": ("out of bounds", 0, "\nld.param.u32 r1, [y+8];"),
    "shared pointer in a global access": (
        "out of bounds",
        0,
        "cvta.shared.u64 a0, s;\nld.global.u32 r1, [a0];",
    ),
    "past a branch table": ("out of bounds", 63, "table: .branchtargets on;\nbrx.idx t, table; on:"),
    "misaligned vector": ("misaligned", 1, "setp.lt.u32 p0, t, 9;\n@p0 ld.global.v2.u32 {r1, r2}, [out];"),
    "misaligned pair": ("misaligned", 0, "setp.lt.u32 p0, t, 9;\n@p0 red.global.add.noftz.f16x2 [out+2], t;"),
    "misaligned shared": ("misaligned", 0, "\nst.shared.u32 [slot+2], t;"),
    "unwritten shared": (
        "uninitialised",
        63,
        "st.shared.u32 [slot], t; bar.sync 0;\nld.shared.u32 r1, [slot+4];",
    ),
    "read after write": ("race", 1, "st.shared.u32 [slot], t;\nld.shared.u32 r1, [s];"),
    "write after read": (
        "race",
        0,
        "st.shared.u32 [slot], t; bar.sync 0; ld.shared.u32 r1, [s];\nst.shared.u32 [slot], r1;",
    ),
    "lanes write different values": ("race", 0, "\nst.shared.u32 [s], t;"),
    "warps write the same value": ("race", 0, "\nst.shared.u32 [s], 5;"),
    "a warp barrier between warps": (
        "race",
        32,
        "st.shared.u32 [slot], t; bar.warp.sync -1;\nld.shared.u32 r1, [s];",
    ),
    "a named barrier of one warp": (
        "race",
        32,
        "st.shared.u32 [slot], t; shr.u32 r1, t, 5; bar.sync r1, 32;\nld.shared.u32 r1, [s];",
    ),
    "skipped barrier": (
        "barrier",
        16,
        "setp.ge.u32 p0, t, 16; @p0 bra on;\nbar.sync 0;\non: st.global.u32 [out], t;",
    ),
    "guarded barrier": ("barrier", 32, "setp.lt.u32 p0, t, 32;\n@p0 bar.sync 0;\nst.global.u32 [out], t;"),
    "barrier in an uneven loop": (
        "barrier",
        0,
        "mov.u32 r1, t; again:\nbar.sync 0;\nsetp.ne.u32 p0, r1, 0; shr.u32 r1, r1, 1; @p0 bra again;"
        "st.global.u32 [out], t;",
    ),
    "too few for a named barrier": ("barrier", 0, "\nbar.sync 1, 96;"),
    "not in its own mask": ("barrier", 16, "\nshfl.sync.idx.b32 r1, t, 0, 31, 0xFFFF;"),
    "waits without arriving": ("barrier", 0, "\nbarrier.cluster.wait;"),
    "endless loop": ("step limit", 5, "setp.eq.u32 p0, t, 5; @!p0 ret;\nagain: bra again;"),
    "endless polling": (
        "step limit",
        0,
        "\nagain: ld.volatile.u32 r1, [out]; setp.eq.u32 p0, r1, 0; @p0 bra again;",
    ),
    "trap": ("trap", 7, "setp.eq.u32 p0, t, 7;\n@p0 trap;"),
}
CLUSTER_FINDINGS = {
    "only a block barrier": ("race", f"{FILL_AND_MAP} bar.sync 0;\n{VISIT}\n{MEET}"),
    "a relaxed arrival": (
        "race",
        f"{FILL_AND_MAP} barrier.cluster.arrive.relaxed; barrier.cluster.wait;\n{VISIT}\n{MEET}",
    ),
    "a write after the arrival": (
        "race",
        f"barrier.cluster.arrive; {FILL_AND_MAP} barrier.cluster.wait;\n{VISIT}\n{MEET}",
    ),
    "the owner may have exited": ("race", f"{FILL_AND_MAP} {MEET}\n{VISIT}"),
    "no such block": ("out of bounds", f"mapa.shared::cluster.u32 r3, slot, 2;\n{VISIT}"),
}


def finding_of(body, **options):
    with pytest.raises(Finding) as caught:
        run(body, Emulator(step_limit=2000), **options)
    return caught.value


@pytest.mark.parametrize("name", FINDINGS)
def test_finding_names_kernel_line_and_thread(name):
    kind, thread, body = FINDINGS[name]
    finding = finding_of(body)
    assert finding.kind == kind
    assert finding.message.endswith(f"in k, at test.ptx line 11, thread {thread} of block 0")


@pytest.mark.parametrize("name", CLUSTER_FINDINGS)
def test_finding_in_a_cluster(name):
    kind, body = CLUSTER_FINDINGS[name]
    finding = finding_of(body, **CLUSTER)
    assert finding.kind == kind
    assert "line 11, thread" in finding.message


@pytest.mark.parametrize(
    ("first", "second"),
    [("bar.sync 0", "bar.sync 0"), ("barrier.sync 0", "barrier.sync 1"), ("bar.sync 0", "bar.warp.sync -1")],
)
def test_threads_that_wait_in_different_places(first, second):
    finding = finding_of(f"setp.lt.u32 p0, t, 16; @p0 bra other;\n{first}; ret;\nother: {second};")
    assert finding.kind == "barrier"
    assert "line 11" in finding.message
    assert "line 12" in finding.message


def test_a_finding_names_the_block_in_a_later_batch():
    finding = finding_of("ld.global.u32 r1, [out+4];", blocks=500)
    assert finding.message.endswith("thread 63 of block 499")


def test_endless_recursion():
    finding = finding_of("call forever;", module=".func forever() { call forever; ret; }")
    assert "calls nested" in finding.message


def test_lanes_may_store_one_value_to_one_place():
    body = """
        shr.u32 r1, t, 5; mov.u32 r2, s; mad.lo.u32 r2, r1, 4, r2; st.shared.u32 [r2], r1; bar.sync 0;
        ld.shared.u32 r1, [s+4]; st.global.u32 [out], r1;
    """
    assert (run(body) == 1).all()


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("vadd4.u32.u32.u32 r1, t, t, t;", "`vadd4.u32.u32.u32`"),
        ("add.rn.oob.f32 r1, t, t;", "`.oob` of `add.rn.oob.f32`"),
        ("ld.global.unified.u32 r1, [out];", "`.unified`"),
        ("cvt.rn.satfinite.e2m1x2.f32 r1, t, t;", "`.e2m1x2`"),
        ("mul.rn.f32.f16 r1, t, t;", "`mul.rn.f32.f16`"),
        ("max.s32 r1, t, t, t;", "the 4 operands of `max.s32`"),
        ("mul.u32 r1, t, t;", "the lack of `.lo`"),
        ("add.u32 r1, t, 1<<4;", "the operand `1<<4`"),
        ("mov.u32 r1, %clock;", "`%clock`"),
        ("mov.u32 r8, 1;", "`r8`"),
        ("add.u64 a0, a0, t;", "`t` is a .b32 register, where a .u64 is needed"),
        ("call vprintf, (a0, a1);", "the external function `vprintf`"),
    ],
)
def test_what_is_not_modelled_is_refused_even_if_never_reached(statement, named):
    with pytest.raises(KgenError) as caught:
        run(f"ret;\n{statement}")
    assert named in caught.value.problem
    assert str(caught.value.place) == "test.ptx:11"


@pytest.mark.parametrize(
    ("directives", "remedy"), [(".reqntid 128", "use (128, 1, 1)"), (".reqnctapercluster 2", "of (2, 1, 1)")]
)
def test_a_launch_of_the_wrong_shape_is_refused(directives, remedy):
    with pytest.raises(KgenError) as caught:
        run("ret;", blocks=3, directives=directives)
    assert remedy in caught.value.remedy
