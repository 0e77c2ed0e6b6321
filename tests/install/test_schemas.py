import json
import tomllib

import pytest
from jsonschema import Draft202012Validator

from kgen import jsonschemas
from tests.support import ROOT, kgen

SPECS = Draft202012Validator(jsonschemas.of_specs())
MANIFESTS = Draft202012Validator(jsonschemas.of_manifests())


@pytest.mark.parametrize(("name", "validator"), [("spec", SPECS), ("manifest", MANIFESTS)])
def test_the_command_prints_a_valid_schema(name, validator):
    printed = json.loads(kgen("schema", name).stdout)
    Draft202012Validator.check_schema(printed)
    assert printed == json.loads(json.dumps(validator.schema))


def test_no_key_is_left_without_a_type():
    for table in [SPECS.schema, *SPECS.schema["$defs"].values()]:
        for name, key in table["properties"].items():
            assert set(key) - {"default"}, f"say in kgen/jsonschemas.py what `{name}` holds"


def test_every_spec_satisfies_its_schema():
    paths = [path for folder in ("specs", "examples", "templates/new") for path in (ROOT / folder).glob("*.toml")]
    assert len(paths) > 10
    for path in paths:
        SPECS.validate(tomllib.loads(path.read_text(encoding="utf-8")))


@pytest.mark.parametrize(
    ("spec", "old", "new"),
    [
        ("transformer", "compute =", "comput ="),
        ("transformer", "entry =", "entri ="),
        ("transformer", '"sm_89"', '"SM_89"'),
        ("ternary_gemm", "bits = 2", 'bits = "2"'),
        ("mla_decode", '"attention"', '"atention"'),
        ("mla_decode", "key_width = 576", "key_width = 0"),
    ],
)
def test_a_mistake_does_not(spec, old, new):
    text = (ROOT / f"specs/{spec}.toml").read_text(encoding="utf-8")
    assert not SPECS.is_valid(tomllib.loads(text.replace(old, new)))


def test_the_shipped_manifests_satisfy_theirs():
    one_of_each = {path.parent: path for path in sorted(ROOT.glob("out/*/*/*.json"))}
    assert one_of_each
    for path in one_of_each.values():
        manifest = json.loads(path.read_text())
        MANIFESTS.validate(manifest)
        assert not MANIFESTS.is_valid(manifest | {"format": 0})
