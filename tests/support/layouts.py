"""Random ways to lay an array out in memory."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st


class Arrangement(NamedTuple):
    order: list  # of the axes, from the innermost outwards
    steps: list  # for each axis, in units of what lies within it; negative for a reversed one
    gaps: list  # bytes or elements added to each stride
    offset: int  # likewise, to the start
    in_bytes: bool
    swapped: bool

    def apply(self, a):
        """The same values, in memory that ends with the last of them."""
        if not a.size:
            return a
        unit = 1 if self.in_bytes else a.itemsize
        strides, span = [0] * a.ndim, a.itemsize
        for axis in self.order:
            stride = span * abs(self.steps[axis]) + self.gaps[axis] * unit
            strides[axis] = stride if self.steps[axis] > 0 else -stride
            span += stride * (a.shape[axis] - 1)
        start = -sum(s * (size - 1) for s, size in zip(strides, a.shape, strict=True) if s < 0)
        memory = np.full(self.offset * unit + span, 0xFF, np.uint8)  # NaN wherever a read strays
        dtype = a.dtype.newbyteorder() if self.swapped and a.dtype.kind in "fci" else a.dtype
        arranged = np.ndarray(a.shape, dtype, memory, self.offset * unit + start, strides)
        arranged[...] = a
        return arranged


def arrangements(rank, is_free, may_swap):
    def for_each_axis(*values):
        return st.lists(st.sampled_from(values), min_size=rank, max_size=rank)

    rows_first = list(range(rank))[::-1]
    return st.builds(
        Arrangement,
        order=st.sampled_from([rows_first, rows_first[1::-1] + rows_first[2:]])
        | st.permutations(rows_first),
        steps=st.just([1] * rank) | for_each_axis(1, 2, *[-1, -2] * is_free),
        gaps=st.just([0] * rank) | for_each_axis(0, 1, 3),
        offset=st.integers(0, 17),
        in_bytes=st.booleans() if is_free else st.just(False),
        swapped=st.booleans() if may_swap else st.just(False),
    )
