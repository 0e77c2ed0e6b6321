import numpy as np
import pytest

from kgen.case import Buffer, Case, Pointer, Step, Struct, TensorMap
from kgen.casefile import load_case, save_case
from kgen.dtypes import DTYPES
from kgen.errors import KgenError
from kgen.tiling import Tiling

LAUNCH = '[[launch]]\nentry = "k"\ngrid = 1\nblock = [4, 2]\n'
MAP = (
    LAUNCH
    + """arguments = [{{ tensor_map = "x", element = "f16", sizes = [64, {}], strides = [{}], {} }}]
[buffers]
x = {{ type = "u8", shape = [1] }}"""
)


def load(folder, text):
    (folder / "case.toml").write_text(f"version = 1\n{text}", encoding="utf-8-sig", newline="\r\n")
    return load_case(folder / "case.toml")


@pytest.mark.parametrize("name", DTYPES)
def test_every_type_round_trips_bit_for_bit(tmp_path, name):
    content = np.concatenate([np.full(8, 255), np.random.default_rng(0).integers(0, 256, 248)])
    array = content.astype(np.uint8).view(DTYPES[name]).reshape(4, -1)
    struct = Struct(32, {0: Pointer("x.1", -8), 16: np.int32(-1)})
    step = Step('a"b', (2, 3, 4), (5, 1, 1), (Pointer("x.1"), struct, *array.ravel()), 64)
    save_case(Case({"x.1": Buffer(array, skew=8)}, (step,)), tmp_path / "new/case.toml")

    case = load_case(tmp_path / "new/case.toml")
    buffer, [loaded] = case.buffers["x.1"], case.steps
    assert (buffer.array.dtype, buffer.array.shape, buffer.skew) == (array.dtype, array.shape, 8)
    assert buffer.array.tobytes() == b"".join(value.tobytes() for value in loaded.arguments[2:]) == array.tobytes()
    assert loaded.arguments[:2] == step.arguments[:2]
    assert (loaded.entry, loaded.grid, loaded.block, loaded.shared_bytes) == ('a"b', (2, 3, 4), (5, 1, 1), 64)


def test_a_tensor_map_and_an_overlap_round_trip(tmp_path):
    tensor_map = TensorMap(Pointer("x", -32), Tiling("bf16", (70, 9), (144,), (32, 4), swizzle=64, promotion=256))
    steps = (Step("k", (1, 1, 1), (1, 1, 1), (tensor_map,), overlaps=True),)
    save_case(Case({"x": Buffer(np.zeros(1))}, steps), tmp_path / "case.toml")
    assert load_case(tmp_path / "case.toml").steps == steps


def test_a_case_written_by_hand(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(np.arange(4, dtype=">f4").reshape(2, 2)))
    buffers = 'x = { file = "x.npy" }\ny = { type = "bf16", shape = [3] }\nz = { type = "i8", values = [1, -2] }'
    case = load(tmp_path, f'[buffers]\n{buffers}\n{LAUNCH}arguments = [{{ size = 24, fields = {{ 0x10 = "z" }} }}]')
    assert [buffer.array.tobytes() for buffer in case.buffers.values()] == [
        np.arange(4, dtype="<f4").tobytes(),
        bytes(6),
        b"\x01\xfe",
    ]
    assert case.steps == (Step("k", (1, 1, 1), (4, 2, 1), (Struct(24, {16: Pointer("z")}),)),)


@pytest.mark.parametrize(
    "text, problem",
    [
        ("", "launch"),
        ("[[launch]", "line 2"),
        (f"{LAUNCH}gird = 1", "gird"),
        (f"{LAUNCH}arguments = [8]", "not an argument"),
        (f'{LAUNCH}arguments = ["x"]', "no buffer"),
        (f"{LAUNCH}arguments = [{{ i8 = 300 }}]", "not a value"),
        (f"{LAUNCH}arguments = [{{ i32 = 1.5 }}]", "not a value"),
        (f"{LAUNCH}arguments = [{{ f16 = 1e9 }}]", "not a value"),
        (f"{LAUNCH}arguments = [{{ fp32 = 1 }}]", "did you mean `f32`"),
        (f"{LAUNCH}arguments = [{{ size = 4, fields = {{ 2 = {{ i32 = 1 }} }} }}]", "leaves the struct"),
        (MAP.format(0, 128, "box = [8, 8]"), "cannot have the sizes"),
        (MAP.format(2, 130, "box = [8, 8]"), "cannot have the strides"),
        (MAP.format(2, 128, "box = [8]"), "a size for each side"),
        (MAP.format(2, 128, "box = [8, 257]"), "a box cannot be"),
        (MAP.format(2, 128, "box = [4, 8]"), "rows of 8 bytes"),
        (MAP.format(2, 128, "box = [8, 8], swizzle = 32"), "the swizzle's 32"),
        (MAP.format(2, 128, "box = [8, 8], swizzle = 16"), "swizzle cannot be 16"),
        (MAP.format(2, 128, "box = [8, 8], swizle = 0"), "did you mean `swizzle`"),
        (MAP.format(2, 128, "swizzle = 0"), "missing required field `box`"),
        (f'{LAUNCH}[buffers."../x"]\ntype = "u8"\nshape = [1]', "cannot name a buffer"),
        (f'{LAUNCH}[buffers.x]\ntype = "u8"\nshape = [99999999999]', "over the limit"),
        (f'{LAUNCH}[buffers.x]\ntype = "u8"', "content is unclear"),
        (f'{LAUNCH}[buffers.x]\nfile = "absent.npy"', "cannot read"),
        (f'{LAUNCH}[buffers.x]\nfile = "objects.npy"', "not a whole .npy file"),
        (f'{LAUNCH}[buffers.x]\nfile = "case.toml"', "not a whole .npy file"),
        (f'{LAUNCH}[buffers.x]\nfile = "doubles.npy"\ntype = "f32"', "holds float64"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_bad_cases(tmp_path, text, problem):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.save(tmp_path / "doubles.npy", np.zeros(2))
    with pytest.raises(KgenError, match=problem):
        load(tmp_path, text)


def test_saving_keeps_to_the_folder(tmp_path):
    with pytest.raises(KgenError, match="cannot name a buffer"):
        save_case(Case({"/../x": Buffer(np.zeros(1))}, ()), tmp_path / "case.toml")
