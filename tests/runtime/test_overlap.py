"""Which arrays a call copies, against marking each element."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kgen.runtime.libraries import NUMPY
from kgen.runtime.overlap import needing_copies

VIEWS = st.tuples(st.slices(4), st.slices(6))


@given(VIEWS, st.integers(0, 23), st.integers(0, 8))
def test_a_contiguous_input_is_copied_just_when_it_would_be_overwritten(view, start, count):
    memory = np.zeros((4, 6), np.float32)
    arrays = {"x": memory.ravel()[start : start + count], "y": memory[view]}
    arrays["y"][...] = 1
    assert ("x" in needing_copies(NUMPY, arrays, ["y"])) == arrays["x"].any()
