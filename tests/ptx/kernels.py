"""Runs a few lines of PTX as a kernel."""

import numpy as np

from kgen.case import Buffer, Case, Pointer, Step
from kgen.emulator.device import Emulator
from kgen.listing.ptx import read_ptx

# The body starts on line 10. `t` is the thread, `b` the block, and `out` the address of this thread's result.
KERNEL = """.version 8.4
.target sm_90
.address_size 64
{module}
.visible .entry k(.param .u64 y) {directives} {{
.reg .b32 t, b, r<8>; .reg .b64 out, a<4>; .reg .pred p<4>; .shared .align 16 .b8 s[1024];
mov.u32 t, %tid.x; mov.u32 b, %ctaid.x; mov.u32 r0, %ntid.x; mad.lo.u32 r0, b, r0, t;
ld.param.u64 out, [y]; mad.wide.u32 out, r0, 4, out;
.reg .b32 slot; mov.u32 slot, s; mad.lo.u32 slot, t, 4, slot;
{body}
}}
"""


def listing_of(body, module="", directives=""):
    return read_ptx(KERNEL.format(body=body, module=module, directives=directives), "test.ptx")


def run(body, device=None, *, blocks=1, threads=64, launches=1, overlaps=False, **text):
    """The result of each thread, by block."""
    step = Step("k", (blocks, 1, 1), (threads, 1, 1), (Pointer("y"),), overlaps=overlaps)
    case = Case({"y": Buffer(np.zeros((blocks, threads), np.int32))}, (step,) * launches)
    return case.run(listing_of(body, **text), device or Emulator())["y"]
