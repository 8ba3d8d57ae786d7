"""Ways to lay an array out in memory."""

from typing import NamedTuple

import numpy as np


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
