import json
import subprocess

import pytest

from kgen.errors import KgenError
from kgen.listing.demangle import demangle, find_kernel
from kgen.listing.read import MAX_BYTES, parse_listing, read_listing
from tests.checker.listings import AMD, PTX, SAMPLES, edited
from tests.support import kgen, references, tool


@pytest.mark.parametrize(
    "text, vendor", [(f"// Not .amdgcn_target\n{PTX}", "nvidia"), (f"; From .version 8.0\n{AMD}", "amd")]
)
def test_the_vendor_is_told_from_the_content(tmp_path, text, vendor):
    path = tmp_path / "listing.dat"
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_listing(path).vendor == vendor
    assert read_listing(path) == parse_listing(text, "")


@pytest.mark.parametrize(
    "content, problem",
    [
        (b" \n", "empty"),
        (b"\x7fELF\2\1\1\0", "binary"),
        (PTX.encode("utf-16"), "UTF-8"),
        (b"Dear reader,", "not a listing"),
        (PTX[:900].encode(), "cut short"),
        (AMD[: AMD.index("s_endpgm")].encode(), "cut short"),
        (("// }\n" * 2**18 + PTX[:900]).encode(), "last `{` is closed"),
        ((";   \n" * 2**18 + AMD[:900]).encode(), "ends before"),
    ],
    ids=range(8),
)
def test_bad_files_are_refused_with_their_name(tmp_path, content, problem):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(KgenError, match=f"(?s)bad.*{problem}"):
        read_listing(tmp_path / "bad")


def test_braces_in_a_long_listings_comments_do_not_count():
    assert len(parse_listing(PTX + "// {\n" * 2**18, "long").kernels) == 2


def test_a_file_over_the_limit_is_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(KgenError, match="over the limit"):
        read_listing(tmp_path / "huge")


def test_supplied_names_demangle_as_llvm_has_them():
    names = [name for path in references().iterdir() for name in read_listing(path).kernels]
    expected = subprocess.check_output([tool("llvm-cxxfilt-22"), *names], text=True).splitlines()
    assert len(names) == 35
    assert [demangle(name) for name in names] == expected


@pytest.mark.parametrize("name", ["plain", "i", "_Z", "_Z99short", "_Z" + "P" * 9999])
def test_other_names_stay(name):
    assert demangle(name) == name


def test_kernels_are_found_by_any_spelling():
    listing = parse_listing(PTX, "k.ptx")
    assert find_kernel(listing, "scale") is find_kernel(listing, "scale(float*, float, int)")
    with pytest.raises(KgenError, match="did you mean `scale`"):
        find_kernel(listing, "scael")
    with pytest.raises(KgenError, match="could mean 2 kernels"):
        find_kernel(parse_listing(edited(PTX, ".entry reverse", ".entry _Z5scalePi"), "k.ptx"), "scale")


def test_inspect():
    scale, reverse = json.loads(kgen("inspect", SAMPLES / "sample.ptx", "--format", "json").stdout)["kernels"]
    assert (scale["name"], scale["demangled"]) == ("_Z5scalePffi", "scale(float*, float, int)")
    assert (reverse["instructions"], reverse["shared_bytes"], reverse["mix"]["ld.global"]) == (16, 128, 2)
    assert "  registers     16 vgpr, 30 sgpr\n" in kgen("inspect", SAMPLES / "sample.s").stdout


def test_the_tidied_listing_assembles_and_notes_go_to_standard_error(tmp_path):
    (tmp_path / "saved.txt").write_text("A page\n1\n2\n" + edited(PTX, "mul.rn.f32", "mul.rn.vf32"))
    result = kgen("inspect", "saved.txt", "--tidy", cwd=tmp_path)
    assert result.stderr.count("note: ") == 2
    (tmp_path / "tidy.ptx").write_text(result.stdout)
    subprocess.run([tool("ptxas"), "-arch=sm_80", "tidy.ptx"], cwd=tmp_path, check=True)
