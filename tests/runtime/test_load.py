"""`kgen.load` on NumPy arrays: its calling rules, which a GPU shares."""

import numpy as np
import pytest

import kgen
from tests.support import ROOT

ops = kgen.load(ROOT / "specs/transformer.toml", target="gfx942")
RANDOM = np.random.default_rng(0)


def randn(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


X, WEIGHT, TABLE = randn(4, 8), randn(8), randn(6, 8)


def test_inputs_by_position_by_name_and_by_default():
    first = ops.rms_norm(X, WEIGHT, 1e-6)
    np.testing.assert_array_equal(ops.rms_norm(weight=WEIGHT, x=X), first)
    assert not np.array_equal(ops.rms_norm(X, WEIGHT, eps=1), first)


@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (3, 1)])
def test_degenerate_shapes(shape):
    np.testing.assert_array_equal(ops.softmax(randn(*shape)), np.ones(shape, np.float32), strict=True)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.T,
        lambda a: a[::-1, ::2],
        lambda a: a.ravel()[1:33].reshape(4, 8),
        lambda a: np.broadcast_to(a[0], (3, 8)),
    ],
)
def test_views(view):
    x = view(randn(8, 8))
    np.testing.assert_allclose(ops.softmax(x), ops.softmax(x.copy()), rtol=1e-6)


def test_strided_slices_of_one_array_are_updated_in_place():
    fused = randn(2, 3, 4, 8)
    before = fused.copy()
    q, k = fused[:, :, :2].swapaxes(1, 2), fused[:, :, 2:3].swapaxes(1, 2)
    wanted = ops.rope(q.copy(), k.copy(), TABLE, TABLE, 3)
    found = ops.rope(q, k, TABLE, TABLE, 3)
    assert found[0] is q and found[1] is k
    for ours, theirs in zip((q, k, fused[:, :, 3]), (*wanted, before[:, :, 3]), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_out_may_overlap_an_input():
    x = randn(41)
    wanted = ops.silu(x[:40].copy())
    np.testing.assert_array_equal(ops.silu(x[:40], out=x[1:]), wanted)
    np.testing.assert_array_equal(x[1:], wanted)


def test_a_size_that_no_input_has(load):
    ramp = load(
        '[kernel.ramp]\ninputs = { step = "f32" }\noutputs = { y = "f32[n]" }\ncompute = "y = index(n) * step"'
    ).ramp
    np.testing.assert_array_equal(ramp(0.5, n=3), [0, 0.5, 1])
    with pytest.raises(kgen.ArgumentError, match=r"pass `n=\.\.\.`"):
        ramp(0.5)


def test_one_function_takes_each_of_its_types():
    geglu = kgen.load(ROOT / "examples/geglu.toml", target="sm_80").geglu
    assert [geglu(X.astype(dtype)).dtype for dtype in ("f2", "f4")] == ["f2", "f4"]
    with pytest.raises(kgen.ArgumentError, match=r"float64; expected f32 \(float32\) or f16 \(float16\) or bf16"):
        geglu(X.astype("f8"))


def test_leading_dimensions_are_a_batch():
    x, out = randn(2, 3, 8), randn(3, 2, 8).swapaxes(0, 1)
    wanted = ops.rms_norm(x.reshape(6, 8), WEIGHT).reshape(2, 3, 8)
    np.testing.assert_array_equal(ops.rms_norm(x, WEIGHT), wanted, strict=True)
    np.testing.assert_array_equal(ops.rms_norm(x, WEIGHT, out=out), wanted, strict=True)
    np.testing.assert_array_equal(ops.silu(x), ops.silu(x.ravel()).reshape(x.shape), strict=True)
    assert ops.softmax(randn(2, 0, 3, 8)).shape == (2, 0, 3, 8)


def test_each_step_of_a_batch_is_as_if_called_alone():
    lstm = kgen.load(ROOT / "specs/rnn.toml", target="sm_80").lstm_gates
    gates, c = randn(2, 3, 16), randn(2, 3, 4)
    np.testing.assert_array_equal(np.stack(lstm(gates, c), 1), list(map(lstm, gates, c)))
    q, k = randn(2, 2, 2, 4, 8), randn(2, 2, 1, 4, 8)
    wanted = [ops.rope(q[step].copy(), k[step].copy(), TABLE, TABLE, 1)[1] for step in range(2)]
    np.testing.assert_array_equal(ops.rope(q, k, TABLE, TABLE, 1)[1], wanted)


@pytest.mark.parametrize(
    ("compute", "others", "output"),
    [
        ("x - mean(x, rows)", "", "rows, cols"),
        ("sum(x, rows)", "", "cols"),
        ("x / rows", "", "rows, cols"),
        ("x + index(rows)", "", "rows, cols"),
        ("x + index(other) * 0.5", "", "other, rows, cols"),
        ("x[size(rows) - 1 - rows, cols]", "", "rows, cols"),
        ("x - x[0, cols]", "", "rows, cols"),
        ("x - sum(x[other, cols], other)", "", "rows, cols"),
        ("x + w[rows]", ', w = "f32[n]"', "rows, cols"),
        ("x + w[size(rows)]", ', w = "f32[n]"', "rows, cols"),
        ("x + w", ', w = "f32[cols, rows]"', "rows, cols"),
        ("x", ', w = "f32[rows + 1]"', "rows, cols"),
        ("x", "", "cols, rows"),
    ],
)
def test_no_batch_where_rows_are_not_alone_and_alike(load, compute, others, output):
    kernel = load(f"""
        [kernel.f]
        dims = {{ other = "rows" }}
        inputs = {{ x = "f32[rows, cols]"{others} }}
        outputs = {{ y = "f32[{output}]" }}
        compute = "y = {compute}"
    """).f
    with pytest.raises(kgen.ArgumentError, match=r"`x` has shape \(2, 3, 8\); expected f32\[rows, cols\]"):
        kernel(randn(2, 3, 8), *[randn(7)] * bool(others))


def test_a_call_like_an_earlier_one_is_still_checked():
    x = randn(80)
    for _ in range(3):
        ops.silu(x[:40], out=x[40:])
    wanted = ops.silu(x[:40].copy())
    np.testing.assert_array_equal(ops.silu(x[:40], out=x[39:79]), wanted)
    with pytest.raises(kgen.ArgumentError, match="read-only"):
        ops.silu(x[:40], out=np.broadcast_to(x[40:], 40))


def test_calls_of_many_forms_in_turn(load):
    f = load("""
        [kernel.f]
        inputs = { x = "f32[m]", by = "f32 = 2", shift = "i32 = 0" }
        outputs = { y = "f32[n]", z = "f32[n]" }
        compute = "y = x[n + shift] * by\\nz = -y"
    """).f
    x, (y, z) = np.arange(9, dtype=np.float32), randn(2, 3)
    calls = [
        (lambda: f(x, n=3), [0, 2, 4]),
        (lambda: f(x, n=np.int8(2)), [0, 2]),
        (lambda: f(x[1:], n=2), [2, 4]),
        (lambda: f(x[::2], n=2), [0, 4]),
        (lambda: f(x, n=2, out=None), [0, 2]),
        (lambda: f(x, n=3, out=(y, z)), [0, 2, 4]),
        (lambda: f(x, shift=1, out=[y, z]), [2, 4, 6]),
        (lambda: f(x, by=3, out=[y, z]), [0, 3, 6]),
        (lambda: f(x, 1.0, 2, n=1), [2]),
        (lambda: f(x[::2], 1.0, 4, n=1), [8]),
        (lambda: f(x, np.float32(0.5), np.int64(6), n=1), [3]),
    ]
    for call, wanted in [*calls, *(each for each in calls for _ in range(3))]:
        np.testing.assert_array_equal(call(), [wanted, np.negative(wanted)])
    for wrong, message in [
        (lambda: f(x, 1.0, 9, n=1), "reaches outside `x`"),
        (lambda: f(x[::2], 1.0, 5, n=1), "reaches outside `x`"),
        (lambda: f(x, 1.0, 2**32, n=1), "expected an integer"),
        (lambda: f(x, "1", 2, n=1), "expected a number"),
        (lambda: f(x, n=-1), "expected an integer"),
        (lambda: f(x, n=2, out=(y, z)), "n = 2 from the call"),
        (lambda: f(x, n=3, out=(y,)), "`out` has 1 arrays"),
        (lambda: f(x, n=3, out=(y, y)), "share memory"),
        (lambda: f(x.astype(">f4"), n=3), "has dtype >f4"),
    ]:
        with pytest.raises(kgen.ArgumentError, match=message):
            wrong()


def test_a_scalar_that_sets_the_grid(load, tmp_path):
    (tmp_path / "fill.j2").write_text(
        '{% include "lib/prelude.j2" %}\n@kernel(threads=1)\ndef {{ name }}({{ params }}):\n    y[block.x] = 1'
    )
    fill = load("""
        [kernel.fill]
        inputs = { count = "i32" }
        outputs = { y = "f32[n]" }
        compute = "y = where(index(n) < count, 1.0, 0.0)"
        template = { file = "fill.j2", grid = ["count"], block = [1] }
    """).fill
    assert [fill(count, n=4).sum() for count in (1, 2, 2, 0, 4, 1)] == [1, 2, 2, 0, 4, 1]


def test_an_alignment_beyond_16_bytes_is_checked_on_every_call(load, tmp_path):
    (tmp_path / "fill.j2").write_text("@kernel(threads=1)\ndef {{ name }}({{ params }}):\n    y[0] = 1")
    fill = load("""
        [kernel.fill]
        inputs = {}
        outputs = { y = "f32[1]" }
        compute = "y = 1"
        template = { file = "fill.j2", grid = [1], block = [1], requires = ["y % 64 == 0"] }
    """).fill
    room = randn(32)
    start = -room.ctypes.data % 64 // 4
    for _ in range(3):
        assert fill(out=room[start : start + 1]) == 1
    with pytest.raises(kgen.ArgumentError, match="y % 64 == 0"):
        fill(out=room[start + 4 : start + 5])


Q = randn(1, 2, 4, 8)
WRONG = {
    r"`weight` has dtype float64; expected f32": lambda: ops.rms_norm(X, WEIGHT.astype(float)),
    r"`weight` has shape \(7,\); expected f32\[cols\], with cols = 8 from `x`": lambda: ops.rms_norm(X, WEIGHT[:7]),
    r"`x` has shape \(8,\); expected f32\[rows, cols\]": lambda: ops.rms_norm(WEIGHT, WEIGHT),
    r"`up` has shape \(8, 4\); expected f32\[n\], with n = \(4, 8\) from `gate`": lambda: ops.silu_mul(X, X.T),
    r"`gate` has shape \(32,\); expected f32\[n\], with n = \(4, 8\)": lambda: ops.silu_mul(X.ravel(), X),
    r"`y` has shape \(8, 8\); expected .* rows = \(1, 2, 4\)": lambda: ops.softmax(Q, out=randn(8, 8)),
    r"`weight` has shape \(4, 8\); expected f32\[cols\]": lambda: ops.rms_norm(Q, X),
    r"`out` has 2 arrays": lambda: ops.softmax(X, out=(X, X)),
    r"`x` is a list; expected a PyTorch, CuPy or NumPy array": lambda: ops.silu([1.0]),
    r"`weight` is missing": lambda: ops.rms_norm(X),
    r"did you mean `weight`": lambda: ops.rms_norm(X, weigth=WEIGHT),
    r"`x` was given twice": lambda: ops.silu(WEIGHT, x=WEIGHT),
    r"2 arguments were given": lambda: ops.silu(WEIGHT, WEIGHT),
    r"`eps` is a ndarray; expected a number": lambda: ops.rms_norm(X, WEIGHT, WEIGHT),
    r"`start` is 1.5; expected an integer": lambda: ops.rope(Q, Q.copy(), TABLE, TABLE, 1.5),
    r"`start` is 4294967296; expected an integer": lambda: ops.rope(Q, Q.copy(), TABLE, TABLE, 2**32),
    r"needs seq \+ start <= positions, but seq = 4, start = 3": lambda: ops.rope(Q, Q.copy(), TABLE, TABLE, 3),
    r"needs start >= 0": lambda: ops.rope(Q, Q.copy(), TABLE, TABLE, -1),
    r"`q` has shape \(1, 2, 4, 7\); expected f32\[batch, heads, seq, 2\*half\]": lambda: ops.rope(
        Q[..., :7], Q, TABLE, TABLE
    ),
    r"`q` and `k` are both written, but share memory": lambda: ops.rope(Q, Q[:, :1], TABLE, TABLE),
    r"`k` is read-only": lambda: ops.rope(Q, np.broadcast_to(Q.copy(), Q.shape), TABLE, TABLE),
    r"`y` is written, but some of its elements share memory": lambda: ops.silu(
        WEIGHT, out=np.lib.stride_tricks.as_strided(randn(8), strides=(0,))
    ),
    r"load the spec with `target=`": lambda: kgen.load(ROOT / "specs/transformer.toml").silu(WEIGHT),
}


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_call_is_refused_before_anything_changes(message):
    before = Q.copy()
    for _ in range(3):  # The first may leave a shortcut behind.
        with pytest.raises(kgen.ArgumentError, match=message):
            WRONG[message]()
    np.testing.assert_array_equal(Q, before)


def test_an_unknown_kernel():
    with pytest.raises(AttributeError, match="did you mean `rms_norm`"):
        ops.rmsnorm  # noqa: B018
