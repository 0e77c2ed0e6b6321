"""A launch that overlaps the one ahead must wait for it before it touches global memory."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from kgen.case import Buffer, Case, Pointer, Step
from kgen.emulator.device import Emulator
from kgen.errors import Finding
from kgen.listing.ptx import read_ptx
from tests.ptx.boxes import boxes
from tests.ptx.kernels import listing_of, run

WAIT = "griddepcontrol.wait;"
COUNT = "ld.global.u32 r1, [out]; add.u32 r1, r1, 1; st.global.u32 [out], r1;"


def test_overlapping_launches_see_each_other_s_work(device):
    early = "prefetch.global.L2 [out]; ld.const.u32 r2, [table]; st.shared.u32 [slot], r2;"
    body = f"griddepcontrol.launch_dependents; {early} {WAIT} {COUNT}"
    y = run(body, device, blocks=3, launches=4, overlaps=True, module=".const .u32 table = 1;")
    np.testing.assert_array_equal(y, 4)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (f"ld.global.u32 r1, [out]; {WAIT}", "before `griddepcontrol.wait`"),
        (f"st.u32 [out], t; {WAIT}", "before `griddepcontrol.wait`"),
        (f"red.global.add.u32 [out], 1; {WAIT}", "before `griddepcontrol.wait`"),
        (f"cp.async.ca.shared.global [slot], [out], 4; {WAIT}", "before `griddepcontrol.wait`"),
        (f"setp.lt.u32 p0, t, 32; @p0 {WAIT} {COUNT}", "before `griddepcontrol.wait`(?s:.*)thread 32 "),
        (f"{WAIT} ld.global.nc.u32 r1, [out];", "ptxas may move it"),
        (f"setp.eq.u32 p0, b, 9; @p0 {WAIT}", "no thread executes"),
    ],
)
def test_a_missing_wait_is_found(body, problem):
    run(body, blocks=2)
    with pytest.raises(Finding, match=problem):
        run(body, blocks=2, overlaps=True)


SIGNAL = "griddepcontrol.launch_dependents;"


@pytest.mark.parametrize(
    ("launches", "is_safe"),
    [
        ("peek x", False),
        ("late x, peek x", False),
        ("late x, late y, peek x", True),
        ("late y, peek x", True),
        ("late x, soon y, peek x", False),
        ("soon y, peek x", False),
        ("late x, late y, soon y, peek x", True),
    ],
)
def test_an_early_load_is_safe_only_if_its_writers_have_ended(launches, is_safe):
    bodies = {"late": WAIT + SIGNAL + COUNT, "soon": SIGNAL + WAIT + COUNT}
    bodies["peek"] = f"ld.volatile.global.u32 r1, [out]; {WAIT}"
    kernels = {name: listing_of(body).kernels["k"] for name, body in bodies.items()}
    listing = replace(listing_of(""), kernels={name: replace(each, name=name) for name, each in kernels.items()})
    steps = tuple(
        Step(entry, (1, 1, 1), (32, 1, 1), (Pointer(buffer),), overlaps=True)
        for entry, buffer in map(str.split, launches.split(","))
    )
    with nullcontext() if is_safe else pytest.raises(Finding, match="may be writing"):
        Case(dict.fromkeys("xy", Buffer(np.zeros(32, np.int32))), steps).run(listing, Emulator())


@pytest.mark.parametrize("name", ["box load, rank 2, inside", "box store, rank 2, inside"])
def test_a_box_needs_the_wait_too(name):
    (probe,) = (each for each in boxes() if each.name == name)
    line = next(number for number, text in enumerate(probe.ptx.splitlines(), 1) if "bulk.tensor" in text)
    with pytest.raises(Finding, match=f"before `griddepcontrol.wait`(?s:.*)line {line},"):
        probe.case(overlaps=True).run(read_ptx(probe.ptx, "test.ptx"), Emulator())
