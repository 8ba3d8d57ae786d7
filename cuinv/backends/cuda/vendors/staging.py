"""Takes a batch through a vendor's routines, a chunk at a time: see staging.cu."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuinv.backends.cuda import layout, loader
from cuinv.backends.cuda.jobs import Job
from cuinv.backends.cuda.tiling import WARP, ceil_div
from cuinv.dtypes import DType

# 512 MiB, less room for rounding and for what MAGMA's queue allocates.
WORKSPACE_BYTES = 500 << 20
# Routines that put the batch in a grid's y or z have failed above this.
MOST_MATRICES = 65535

_ALIGNMENT = 256
_WARPS_PER_BLOCK = 4
_BAND = 8  # Band in staging.cu
_WORD = 8  # a pointer, or any library's integer


class Chunk:
    """The workspace for part of a batch. Its attributes are the addresses of device arrays.

    A routine finds `count` column-major matrices at `factors`, leaves their LU factors there, and
    writes their inverses to `inverses`. It may use `pivots` and `info` as it likes.
    """

    def __init__(self, job: Job, scratch_bytes: int) -> None:
        self._job = job
        self.n, self.dtype, self.stream = job.n, job.a.dtype.working, job.context.stream
        self.matrix_bytes = self.n**2 * self.dtype.itemsize
        self.pivot_bytes = self.n * _WORD
        # Until the end, the result's own memory can hold the factors, unless it is too narrow.
        self._factors_bytes = self.matrix_bytes if job.result.dtype.is_half else 0
        lines = [self.pivot_bytes, self.n * 4, self.n * 4]
        each = [self.matrix_bytes, self._factors_bytes, *lines, 4, _WORD, 3 * _WORD]
        magmas_own = (self.n + 1) * _WORD
        most = max(1, min(MOST_MATRICES, WORKSPACE_BYTES // (sum(each) + magmas_own)))
        self.capacity = ceil_div(job.batch, ceil_div(job.batch, most))  # chunks of equal length

        sizes = [self.capacity * size for size in each]
        sizes[0] = max(sizes[0], scratch_bytes)
        ends = np.cumsum([0, *(ceil_div(size, _ALIGNMENT) * _ALIGNMENT for size in sizes)]).tolist()
        start, self._memory = job.context.allocate(ends[-1], job.a.device)
        (
            self.inverses,
            self.factors,
            self.pivots,
            self._row_shifts,
            self._column_shifts,
            self._statuses,
            self.info,
            self._pointers,
        ) = (start + offset for offset in ends[:-1])
        self.first = self.count = 0

    def pointers(self, *arrays: tuple[int, int]) -> list[int]:
        """For up to three (address, stride) pairs, the device array of pointers to each's items."""
        addresses = [self._pointers + i * self.count * _WORD for i in range(len(arrays))]
        for address, array in zip(addresses, arrays, strict=True):
            self._launch("point_to", ceil_div(self.count, WARP), address, *array, self.count)
        return addresses

    def set_identities(self) -> None:
        """Makes each of the `inverses` the identity."""
        self._on_entries("set_identities", self.dtype)

    def stage(self, first: int) -> None:
        a, result = self._job.a, self._job.result
        self.first, self.count = first, min(self.capacity, self._job.batch - first)
        if not self._factors_bytes:
            self.factors = result.advanced(first * self.n**2).address
        source = a.address, layout.pack(a)
        for columns in 0, 1:
            warps = self.count * self.n
            self._launch(_instance("measure", a.dtype), warps, self._struct(), *source, columns)
        self._on_entries("stage", a.dtype, *source)

    def unstage(self, by_rows: bool) -> None:
        _, result, info, any_failed, _ = self._job
        self._launch(_instance("judge", self.dtype), self.count, self._struct())
        if result.dtype.is_half:
            self._on_entries("judge_range", result.dtype, int(by_rows))
        outputs = result.address, info.address, any_failed
        self._on_entries("unstage", result.dtype, int(by_rows), *outputs)

    def _on_entries(self, template: str, dtype: DType, *arguments: object) -> None:
        warps = self.count * ceil_div(self.n, _BAND)
        self._launch(_instance(template, dtype), warps, self._struct(), *arguments)

    def _launch(self, instance: str, warps: int, *arguments: object) -> None:
        kernel = loader.load("staging.cu", f"cuinv::{instance}", self._job.a.device.ordinal)
        blocks = ceil_div(warps, _WARPS_PER_BLOCK)
        kernel.launch(blocks, _WARPS_PER_BLOCK * WARP, self.stream, *arguments)

    def _struct(self) -> NDArray[Any]:
        arrays = self.factors, self.inverses, self._row_shifts, self._column_shifts, self._statuses
        return layout.as_struct(np.array([self.first, self.count, self.n, *arrays], np.int64))


def invert(
    job: Job, routine: Callable[[Chunk], None], by_rows: bool = False, scratch_bytes: int = 0
) -> None:
    """Runs `routine` on each chunk.

    Args:
        by_rows: Whether it leaves the inverses row-major.
        scratch_bytes: The least room that it needs at `inverses`.
    """
    chunk = Chunk(job, scratch_bytes)
    for first in range(0, job.batch, chunk.capacity):
        chunk.stage(first)
        routine(chunk)
        chunk.unstage(by_rows)


def _instance(template: str, dtype: DType) -> str:
    return f"{template}<cuinv::{dtype.name}>"
