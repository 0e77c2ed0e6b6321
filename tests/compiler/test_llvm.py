"""What compiling shares between kernels, and between one module and the next: parsed text, and LLVM's worker."""

import pytest

from kgen.errors import KgenError
from kgen.lang.llvm import compile_module
from kgen.lang.lower import lower
from kgen.lang.render import Templates
from kgen.spec.own_template import TemplateFolders
from kgen.targets import TARGETS

TARGET = TARGETS["sm_80"]


@pytest.fixture
def compiled(tmp_path):
    """A module with a kernel for each statement."""

    def kernel(number, statement, before):
        (tmp_path / f"k{number}.j2").write_text(f"{before}@kernel(threads=1)\ndef k(y: Ptr[f32]):\n    {statement}")
        source = Templates(TemplateFolders(tmp_path, tmp_path)).render(f"k{number}.j2", {})
        return lower(source, f"k{number}", TARGET)

    return lambda *statements, before="": compile_module(
        (kernel(*each, before) for each in enumerate(statements)), TARGET
    )


@pytest.mark.parametrize(
    "wrong", ["y[0] = nothing", 'y[0] = intrinsic("llvm.sin", f32, y[1])', 'intrinsic("llvm.no", None)']
)
def test_a_mistake_in_a_later_kernel_is_placed_and_leaves_nothing_behind(compiled, wrong):
    good = compiled("y[0] = 1")
    with pytest.raises(KgenError, match=r"k1\.j2:3"):
        compiled("y[0] = 2", wrong, "y[0] = 3")
    assert compiled("y[0] = 1") == good


def test_kernels_keep_their_order(compiled):
    text = compiled(*(f"y[0] = {number}" for number in range(7))).text
    places = [text.index(f".entry k{number}(") for number in range(7)]
    assert places == sorted(places)


def test_a_string_that_looks_like_the_start_of_a_function(compiled):
    assert "@p exit;" in compiled('asm("""{ .reg .pred p;\n\n@p exit; }""")').text


def test_a_function_that_has_moved_is_placed_where_it_is_now(compiled):
    for blank_lines in 2, 5:
        with pytest.raises(KgenError, match=rf"k0\.j2:{blank_lines + 2}: unknown name"):
            compiled("f()", before="\n" * blank_lines + "def f():\n    return nothing\n\n")
