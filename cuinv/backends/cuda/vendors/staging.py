"""Takes a batch through a vendor's routines, a chunk at a time: see staging.cu."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cuinv.backends.cuda import jobs, layout, loader, workspace
from cuinv.backends.cuda.jobs import Queue
from cuinv.backends.cuda.tiling import WARP, ceil_div
from cuinv.backends.cuda.workspace import WORD
from cuinv.backends.tasks import Context, Launch, Task
from cuinv.dtypes import DType
from cuinv.views import View

_ALIGNMENT = 256
_WARPS_PER_BLOCK = 4
_BAND = 8  # Band in staging.cu


class Job(NamedTuple):
    a: View
    result: View
    info: View
    any_failed: int
    context: Context

    @property
    def n(self) -> int:
        return self.a.shape[-1]

    @property
    def batch(self) -> int:
        return self.result.shape[0]


def plan(run: Callable[[Job], None], task: Task) -> Launch:
    def prepare(part: Task) -> Queue:
        def queue(addresses: list[int], any_failed: int, context: Context) -> None:
            a, result, info = part.views_at(addresses)
            run(Job(a, result, info, any_failed, context))

        return queue

    return jobs.plan(prepare, task)


class Chunk:
    """The workspace for part of a batch. Its attributes are the addresses of device arrays.

    A routine finds `count` column-major matrices at `factors`, leaves their LU factors there, and
    writes their inverses to `inverses`. It may use `pivots` and `info` as it likes.
    """

    def __init__(self, job: Job, scratch_bytes: int) -> None:
        self._job = job
        self.n, self.dtype, self.stream = job.n, job.a.dtype.working, job.context.stream
        self.matrix_bytes = self.n**2 * self.dtype.itemsize
        self.pivot_bytes = self.n * WORD
        shape = self.n, self.dtype.itemsize, job.result.dtype.is_half
        self.capacity = workspace.capacity(job.batch, *shape)

        sizes = [self.capacity * size for size in workspace.item_sizes(*shape)]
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
        addresses = [self._pointers + i * self.count * WORD for i in range(len(arrays))]
        for address, array in zip(addresses, arrays, strict=True):
            self._launch("point_to", ceil_div(self.count, WARP), address, *array, self.count)
        return addresses

    def set_identities(self) -> None:
        """Makes each of the `inverses` the identity."""
        self._on_entries("set_identities", self.dtype)

    def stage(self, first: int) -> None:
        a, result = self._job.a, self._job.result
        self.first, self.count = first, min(self.capacity, self._job.batch - first)
        if not result.dtype.is_half:
            self.factors = result.address + first * self.matrix_bytes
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
