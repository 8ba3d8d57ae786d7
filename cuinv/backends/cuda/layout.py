"""The `Layout` argument of the kernels: see layout.cuh."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuinv.views import Shape, dense_strides

MAX_BATCH_RANK = 8


@lru_cache(maxsize=256)
def pack(shape: Shape, strides: Shape, itemsize: int) -> NDArray[Any]:
    """The struct for a view whose batch axes are merged, as the size-1 array that CuPy passes."""
    fields = np.zeros(5 + 2 * MAX_BATCH_RANK, np.int64)
    is_dense = strides == dense_strides(shape, itemsize)
    strides_are_aligned = all(stride % itemsize == 0 for stride in strides)
    fields[:5] = is_dense, strides_are_aligned, *strides[-2:], len(shape) - 2
    batch = list(zip(shape[:-2], strides, strict=False))[::-1]
    fields[5:].reshape(-1, 2)[: len(batch)] = batch
    return fields.view(f"V{fields.nbytes}")
