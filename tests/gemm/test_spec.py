import pytest

from kgen import KgenError
from kgen.spec.read import read_spec
from tests.support import ROOT

SHIPPED = ROOT / "specs/ternary_gemm.toml"
OUTPUTS = 'outputs = { c = "T[m, n]" }'


def test_only_the_first_type_has_the_drop_in():
    kernels = {kernel.name: kernel.replaces for kernel in read_spec(SHIPPED).kernels}
    assert kernels == {
        "ternary_gemm_f32": ("adaptive_gemm_n3_kernel_f32",),
        "ternary_gemm_f16": (),
        "ternary_gemm_bf16": (),
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("bits = 2", "bits = 3", "1, 2 or 4 bits"),
        ("[0, 1, -1, 0]", "[0, 1, -1]", "`values` has 3 numbers"),
        ("[0, 1, -1, 0]", "[0, 1, -1, nan]", "`values` must lie within"),
        ("planes = 3", "planes = 0", "`planes` is 0"),
        ("planes = 3", "plains = 3", "did you mean `planes`"),
        ("planes = 3", "planes = 2", r'declare it as "u8\[2, n, bytes\]"'),
        ('"plane"', '"row"', r'declare it as "f32\[3, n\]"'),
        ('"plane"', '"column"', '"plane", "row" or "group"'),
        ('"plane"', '"group"', "`group` goes with"),
        ('"plane"', '"group", group = 6', "a multiple of 4"),
        ('"T[m, k]"', '"f64[m, k]"', "the activations cannot be f64"),
        ('"T[m, k]"', '"T[m, 4*bytes]"', "a name for each size"),
        ("u8[3, n, bytes]", "u8[3, n, k]", "the weights cannot be"),
        (', scales = "f32[3]"', "", "the first three inputs"),
        ('"f32[3]"', '"f32[3]", bias = "f32[k]"', "a dimension that the product lacks"),
        ('"f32[3]"', '"f32[3]", mask = "u8[n]"', "only the weights can be u8"),
        ('"f32[3]"', '"f32[3]", product = "f32[n]"', "what `compute` calls"),
        (OUTPUTS, 'outputs = { c = "T[n, m]" }', "the product's shape"),
        (OUTPUTS, "outputs = {}", "there is no output"),
        (OUTPUTS, f'{OUTPUTS}\ncompute = "c = product[m, 0]"', "takes no subscripts"),
        (OUTPUTS, f'{OUTPUTS}\ncompute = "c = product - max(product, n)"', "cannot reduce"),
        (OUTPUTS, f'{OUTPUTS}\ncompute = "c = prodct"', "did you mean `product`"),
        ('"k", "n"]', '"bytes", "n"]', "the sizes in `params` must be m, k, n"),
    ],
)
def test_a_mistake_has_its_place_and_remedy(tmp_path, old, new, message):
    path = tmp_path / "wrong.toml"
    path.write_text(SHIPPED.read_text().replace(old, new))
    with pytest.raises(KgenError, match=message) as caught:
        read_spec(path)
    assert caught.value.place.line
