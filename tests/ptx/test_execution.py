"""Control flow, barriers, clusters and variables, in forms that compilers seldom write."""

import numpy as np
import pytest

from kgen.case import Buffer, Case, Pointer, Step, Struct
from kgen.listing.ptx import read_ptx
from tests.ptx.kernels import run

T = np.arange(64)


def test_threads_reconverge_whatever_the_layout(device):
    body = """
        mov.u32 r1, 0; mov.u32 r2, t; bra head;
        join: shfl.sync.bfly.b32 r1, r1, 1, 31, -1; st.global.u32 [out], r1; ret;
        odd: add.u32 r1, r1, 100; bra head;
        head: setp.eq.u32 p0, r2, 0; @p0 bra join;
        and.b32 r3, r2, 1; shr.u32 r2, r2, 1; setp.ne.u32 p1, r3, 0; @p1 bra odd;
        add.u32 r1, r1, 1; bra head;
    """
    expected = [99 * t.bit_count() + t.bit_length() for t in (T ^ 1).tolist()]
    assert run(body, device)[0].tolist() == expected


def test_instructions_without_sync_see_a_reconverged_warp():
    body = """
        mov.u32 r2, t; bra head;
        join: activemask.b32 r1; shfl.idx.b32 r1, r1, 5, 31; vote.ballot.b32 r3, 1; and.b32 r1, r1, r3;
        st.global.u32 [out], r1; ret;
        head: setp.eq.u32 p0, r2, 0; @p0 bra join; sub.u32 r2, r2, 1; bra head;
    """
    assert (run(body) == -1).all()


def test_shuffles_in_two_branches_meet(device):
    body = """
        and.b32 r1, t, 1; setp.eq.u32 p0, r1, 0; @p0 bra even;
        add.u32 r2, t, 1000; shfl.sync.bfly.b32 r3, r2, 1, 31, -1; st.global.u32 [out], r3; ret;
        even: shfl.sync.bfly.b32 r4, t, 1, 31, -1; neg.s32 r4, r4; st.global.u32 [out], r4;
    """
    np.testing.assert_array_equal(run(body, device)[0], np.where(T & 1, T - 1, -(T + 1001)))


def test_a_shuffle_from_an_absent_lane_gives_poison():
    body = "shfl.sync.down.b32 r1, t, 1, 31, -1; st.global.u32 [out], r1;"
    assert run(body, threads=3)[0].tolist() == [1, 2, -1]


def test_exited_threads_do_not_hold_up_a_barrier(device):
    body = """
        setp.ge.u32 p0, t, 40; @p0 bra leave;
        st.shared.u32 [slot], t; bar.sync 0; ld.shared.u32 r1, [s+156]; st.global.u32 [out], r1; ret;
        leave: st.global.u32 [out], -5;
    """
    assert (run(body, device, blocks=2) == np.where(T < 40, 39, -5)).all()


def test_blocks_may_pass_different_numbers_of_barriers(device):
    body = """
        mov.u32 r1, t; mov.u32 r2, 0; xor.b32 r3, slot, 128;
        again: st.shared.u32 [slot], r1; bar.sync 0; ld.shared.u32 r1, [r3]; bar.sync 0;
        setp.lt.u32 p0, r2, b; add.u32 r2, r2, 1; @p0 bra again;
        st.global.u32 [out], r1;
    """
    np.testing.assert_array_equal(run(body, device, blocks=3), [T ^ 32, T, T ^ 32])


def test_named_barriers_order_a_producer_and_a_consumer(device):
    body = """
        mov.u32 r1, 0; mov.u32 r2, 0; setp.ge.u32 p0, t, 32; @p0 bra consume;
        produce: add.u32 r3, t, r1; st.shared.u32 [slot], r3; bar.arrive 1, 64; bar.sync 2, 64;
        add.u32 r1, r1, 1; setp.lt.u32 p1, r1, 3; @p1 bra produce; ret;
        consume: bar.sync 1, 64; ld.shared.u32 r3, [slot+-128]; bar.arrive 2, 64; add.u32 r2, r2, r3;
        add.u32 r1, r1, 1; setp.lt.u32 p1, r1, 3; @p1 bra consume;
        st.global.u32 [out], r2;
    """
    assert (run(body, device, blocks=2) == np.where(T < 32, 0, 3 * (T - 32) + 3)).all()


def test_a_thread_that_polls_lets_the_others_run(device):
    body = """
        setp.eq.u32 p0, t, 32; @p0 bra raise;
        poll: ld.acquire.gpu.global.u32 r1, [flag]; setp.eq.u32 p1, r1, 0; @p1 bra poll;
        bra done;
        raise: mov.u32 r1, 7; st.release.gpu.global.u32 [flag], r1;
        done: st.global.u32 [out], r1;
    """
    assert (run(body, device, module=".global .u32 flag;") == 7).all()


@pytest.mark.parametrize(
    "fetch",
    [
        "mapa.shared::cluster.u32 r3, slot, r2; ld.shared::cluster.u32 r4, [r3];",
        "cvt.u64.u32 a0, slot; cvta.shared.u64 a0, a0; mapa.u64 a1, a0, r2; ld.u32 r4, [a1];",
        """mapa.shared::cluster.u32 r3, slot, r2; getctarank.shared::cluster.u32 r2, r3;
           mapa.shared::cluster.u32 r3, r3, r2; atom.shared::cluster.add.u32 r4, [r3], 1;""",
    ],
)
def test_blocks_of_a_cluster_read_each_other(fetch, device):
    body = f"""
        griddepcontrol.wait;
        mad.lo.u32 r1, b, 100, t; st.shared.u32 [slot], r1;
        barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;
        mov.u32 r2, %cluster_ctarank; add.u32 r2, r2, 1; mov.u32 r5, %cluster_nctarank; rem.u32 r2, r2, r5;
        {fetch}
        barrier.cluster.arrive.release; st.global.u32 [out], r4; barrier.cluster.wait.acquire;
        griddepcontrol.launch_dependents;
    """
    y = run(body, device, blocks=8, directives=".reqnctapercluster 4")
    np.testing.assert_array_equal(y, 100 * np.array([1, 2, 3, 0, 5, 6, 7, 4])[:, None] + T)


def test_cluster_registers_in_two_dimensions(device):
    names = [
        "clusterid.x",
        "clusterid.y",
        "nclusterid.y",
        "cluster_ctaid.x",
        "cluster_ctaid.y",
        "cluster_ctarank",
    ]
    stores = "".join(f"mov.u32 r, %{name}; st.global.u32 [out+{4 * at}], r;" for at, name in enumerate(names))
    text = f""".version 8.0 .target sm_90 .address_size 64
    .entry k(.param .align 8 .b8 block[16]) .reqnctapercluster 2, 3 {{
        .reg .b64 out, at; .reg .b32 r, x, width;
        mov.u64 at, block; ld.param.u32 width, [at]; ld.param.u64 out, [block+8];
        mov.u32 r, %ctaid.y; mov.u32 x, %ctaid.x; mad.lo.u32 r, r, width, x; mad.wide.u32 out, r, 24, out;
        {stores}
    }}"""
    step = Step("k", (4, 9, 1), (1, 1, 1), (Struct(16, {0: np.int32(4), 8: Pointer("y")}),))
    found = Case({"y": Buffer(np.zeros((9, 4, 6), np.int32))}, (step,)).run(read_ptx(text, "k.ptx"), device)
    expected = [[[x // 2, y // 3, 3, x % 2, y % 3, y % 3 * 2 + x % 2] for x in range(4)] for y in range(9)]
    assert found["y"].tolist() == expected


def test_a_grid_larger_than_one_batch(device):
    body = "st.shared.u32 [slot], r0; bar.sync 0; ld.shared.u32 r1, [s+4]; st.global.u32 [out], r1;"
    assert (run(body, device, blocks=200, threads=200) == 200 * np.arange(200)[:, None] + 1).all()


def test_a_branch_table_and_scopes_with_the_same_names(device):
    body = """
        rem.u32 r1, t, 3; table: .branchtargets zero, one, two; brx.idx r1, table;
        zero: { .reg .b32 t; mov.u32 t, 5; bra on; mov.u32 t, 6; on: mov.u32 r2, t; } bra done;
        one: { .reg .b32 r<2>; mov.u32 r1, 7; bra on; on: mov.u32 r2, r1; } add.u32 r2, r2, r1; bra done;
        two: mov.u32 r2, t;
        done: st.global.u32 [out], r2;
    """
    np.testing.assert_array_equal(run(body, device)[0], np.choose(T % 3, [5, 8, T]))


def test_a_function_with_register_parameters(device):
    module = ".func (.reg .b32 sum) plus(.reg .b32 a, .reg .b32 b) { add.u32 sum, a, b; ret; }"
    body = "mov.u32 r1, 0; setp.lt.u32 p0, t, 9; @p0 call (r1), plus, (t, 30); st.global.u32 [out], r1;"
    np.testing.assert_array_equal(run(body, device, module=module)[0], np.where(T < 9, T + 30, 0))


def test_a_variable_keeps_its_value_between_launches(device):
    body = "ld.global.u64 a0, [last]; atom.add.u32 r1, [a0], 1; st.global.u32 [out], r1;"
    module = ".global .u32 counts[2][2] = {{1}, {20, 30}}; .global .u64 last = generic(counts)+8;"
    assert run(body, device, threads=1, launches=3, module=module).item() == 32


def test_generic_addresses_know_their_space(device):
    body = """
        .local .b32 own; cvta.local.u64 a0, own; cvta.shared.u64 a1, s; rem.u32 r1, t, 3;
        setp.eq.u32 p0, r1, 1; @p0 mov.u64 a0, a1; setp.eq.u32 p0, r1, 2; @p0 mov.u64 a0, out;
        isspacep.local p1, a0; isspacep.shared p2, a0; isspacep.global p3, a0;
        selp.u32 r2, 1, 0, p1; @p2 add.u32 r2, r2, 2; @p3 add.u32 r2, r2, 4; st.global.u32 [out], r2;
    """
    np.testing.assert_array_equal(run(body, device)[0], 1 << T % 3)


def test_a_product_that_outlives_its_block_is_not_fused(device):
    # (1 + 2^-12)^2 - 1 is 2^-11 + 2^-24, whose last term only a fused multiply-add keeps.
    body = """
        setp.lt.u32 p0, t, 999; selp.b32 r1, 0f3F800800, t, p0; mul.f32 r2, r1, r1; add.f32 r3, r2, -1.0;
        mov.u32 r4, t; again: st.volatile.global.f32 [out], {stored}; st.volatile.global.f32 [out], r3;
        shr.u32 r4, r4, 1; setp.ne.u32 p1, r4, 0; @p1 bra again;
    """
    assert (run(body.format(stored="r3"), device).view(np.float32) == 2**-11 + 2**-24).all()
    assert (run(body.format(stored="r2"), device).view(np.float32) == 2**-11).all()


def test_a_warp_may_fall_a_turn_behind_between_barriers(device):
    # The second warp is at the top of the next turn when the first, at the bottom of this one, frees it.
    body = """
        mov.u32 r1, 0; setp.lt.u32 p0, t, 32;
        again: setp.ne.and.u32 p1, r1, 0, !p0; @p1 bar.sync 1, 64;
        bar.sync 0;
        add.u32 r1, r1, 1; setp.lt.u32 p2, r1, 3; and.pred p3, p0, p2; @p3 bar.sync 1, 64;
        st.global.u32 [out], r1; @p2 bra again;
    """
    assert (run(body, device) == 3).all()


@pytest.mark.parametrize(("first", "total"), [("0", 256.0), ("0f00000001", 256.0), ("0f4B800000", 2.0**24)])
def test_float_atomics_on_one_place_round_at_each_step(first, total, device):
    body = """
        red.global.add.f32 [total], 1.0; membar.gl; bar.sync 0;
        ld.volatile.global.u32 r1, [total]; st.global.u32 [out], r1;
    """
    y = run(body, device, threads=256, module=f".global .b32 total = {first};")
    assert (y.view(np.float32) == total).all()


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("fma.rn.f32x2 a2, a0, a1, a0; mov.b64 {r5, _}, a2;", lambda t: t * 3 + t),
        ("sub.rn.f32x2 a2, a0, a1; mov.b64 {_, r5}, a2;", lambda t: -20 - t),
        (".reg .b16 h; cvt.rn.f16.f32 h, r1; sub.f32.f16 r5, h, r3;", lambda t: t - 3),
        (".reg .b16 h; cvt.rn.bf16.f32 h, r1; fma.rn.f32.bf16 r5, h, h, r2;", lambda t: t * t - 20),
        ("max.f32 r5, r2, r3, r1;", lambda t: np.maximum(t, 3)),
        ("max.abs.f32 r5, r3, r1, r2;", lambda t: np.maximum(t, 20)),
        ("min.f32 r5, 0f7FC00000, r3, r1;", lambda t: np.minimum(t, 3)),
        ("min.NaN.f32 r5, r3, r1, 0f7FC00000;", lambda t: t * np.nan),
    ],
)
def test_forms_newer_than_the_recorded_gpu(statements, expected):
    start = "cvt.rn.f32.u32 r1, t; mov.f32 r2, -20.0; mov.f32 r3, 3.0; mov.b64 a0, {r1, r2}; mov.b64 a1, {r3, r1};"
    np.testing.assert_array_equal(run(f"{start} {statements} st.global.b32 [out], r5;").view("f4")[0], expected(T))
