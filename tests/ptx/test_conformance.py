"""The emulator against the results that a GPU gave."""

import json

import ml_dtypes
import numpy as np
import pytest

from kgen.emulator.device import Emulator
from kgen.emulator.ptx.decoder import INSTRUCTIONS
from kgen.listing.ptx import read_ptx
from tests.ptx import supplied
from tests.ptx.conformance import APPROXIMATE, EXACT, as_floats, summary
from tests.ptx.record import RECORD, decode
from tests.support import references

RECORDED = json.loads(RECORD.read_text())


def recorded(probe):
    fingerprint, result = RECORDED["probes"].get(probe.name, "none none").split()
    assert fingerprint == probe.fingerprint(), f"`{probe.name}` has changed: see record.py"
    return result


@pytest.mark.parametrize("family", EXACT)
def test_exact_instructions_give_the_gpus_bits(family):
    differing = [probe.name for probe in EXACT[family] if summary(probe, probe.run(Emulator())) != recorded(probe)]
    assert differing == []


@pytest.mark.parametrize("probe", APPROXIMATE, ids=lambda probe: probe.name)
def test_approximate_instructions_are_within_the_stated_error(probe):
    bound, (kind,) = APPROXIMATE[probe], probe.results
    narrow = as_floats(probe.run(Emulator())[0], kind)
    form = ml_dtypes.finfo(narrow.dtype)
    with np.errstate(all="ignore"):
        ours, theirs = (
            narrow.astype(np.float64),
            as_floats(decode(probe, recorded(probe)), kind).astype(np.float64),
        )
        ulp = np.ldexp(float(form.eps), np.frexp(np.maximum(np.abs(ours), float(form.smallest_normal)))[1] - 1)
        # The emulator's value is the exact one rounded, which is half an ulp more between it and the GPU's.
        allowed = np.maximum(bound.relative * np.abs(ours), bound.absolute) + ulp / 2
        close = np.isfinite(ours) & (np.abs(ours - theirs) <= np.maximum(allowed, bound.ulp * ulp))
    assert (close | (ours == theirs) | np.isnan(ours) & np.isnan(theirs)).all()


def test_every_instruction_that_computes_has_a_probe():
    probes = [*(probe for family in EXACT.values() for probe in family), *APPROXIMATE]
    kernels = [read_ptx(probe.ptx, probe.name).kernels["probe"] for probe in probes]
    probed = {instruction.opcode.split(".")[0] for kernel in kernels for instruction in kernel.instructions}
    in_whole_kernels = "brx call exit trap activemask isspacep getctarank griddepcontrol pmevent"
    assert {name.split(".")[0] for name in INSTRUCTIONS} - probed == set(in_whole_kernels.split())


def test_supplied_kernels_give_the_gpus_bits():
    found = supplied.digests(references(), Emulator())
    assert len(found) == 22
    assert found == RECORDED["supplied"]
