"""Workspace for a vendor's routines, and the kernels that fill and empty it: see moving.cu."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from cupy.cuda import runtime
from numpy.typing import NDArray

from cuinv.backends.cuda import layout, loader, workspace
from cuinv.backends.cuda.tiling import WARP, ceil_div
from cuinv.backends.cuda.workspace import WORD
from cuinv.backends.tasks import Context, Task
from cuinv.dtypes import DType
from cuinv.views import View, dense_strides

# Treatment and Verdict in moving.cu.
CONJUGATE, STANDS_IN, LOWER_ONLY = 1, 2, 4
AS_REPORTED, FIRST_ZERO, FIRST_NOT_POSITIVE = range(3)

_THREADS = 128
_PATCH_ROWS, _PATCH_COLUMNS = 64, 8


class Part(NamedTuple):
    """The matrices of a view from `first` on, with their rows in an `order` if that is not null."""

    view: View
    first: int = 0
    order: int = 0

    @property
    def address(self) -> int:
        """If there is one batch axis."""
        return self.view.address + self.first * self.view.strides[0]

    def transposed(self) -> "Part":
        return self._replace(view=self.view.transposed())

    def columns(self, first: int, count: int) -> "Part":
        address, shape, strides = self.view[:3]
        view = self.view._replace(address=address + first * strides[-1], shape=(*shape[:-1], count))
        return self._replace(view=view)

    def pack(self) -> NDArray[Any]:
        fields = [self.view.address, self.first, self.order], layout.pack(self.view).view(np.int64)
        return layout.as_struct(np.concatenate(fields, dtype=np.int64))


class Workbench:
    """Takes a batch in chunks. Of each, `first` is the first item, and `count` the number."""

    def __init__(self, task: Task, context: Context, any_failed: int, entries: int) -> None:
        """Each item needs so many `entries` of workspace."""
        self.dtype, self.device = task.operands[0].dtype.working, task.device
        self.context, self.stream, self._batch = context, context.stream, task.batch
        self._any_failed = any_failed
        integers = 6 * task.operands[0].shape[-2] + 16  # pivots, orders, shifts and pointers
        scratch = math.prod(task.operands[0].shape[-2:]) * self.dtype.itemsize  # for cuSOLVER
        self.capacity = workspace.share(
            task.batch, entries * self.dtype.itemsize + integers * 4, scratch
        )
        self.first = self.count = 0
        self._memory: list[object] = []
        self._arrays: dict[object, int] = {}

    def chunks(self) -> Iterator[None]:
        for first in range(0, self._batch, self.capacity):
            self.first, self.count = first, min(self.capacity, self._batch - first)
            yield

    def allocate(self, name: object, size: int) -> int:
        """The same memory for every chunk."""
        if name not in self._arrays:
            self._arrays[name], memory = self.context.allocate(max(size, WORD), self.device)
            self._memory.append(memory)
        return self._arrays[name]

    def stack(self, name: str, rows: int, columns: int, dtype: DType | None = None) -> Part:
        """A column-major matrix for each item."""
        dtype, shape = dtype or self.dtype, (self.capacity, columns, rows)
        strides = dense_strides(shape, dtype.itemsize)
        address = self.allocate(name, self.capacity * strides[0])
        return Part(View(address, shape, strides, dtype, self.device).transposed())

    def part(self, view: View) -> Part:
        """The chunk's share of an operand or a result."""
        return Part(view, self.first)

    def pointers(self, address: int, stride: int) -> int:
        """A device array of pointers to the items."""
        is_new = (address, stride) not in self._arrays
        array = self.allocate((address, stride), self.capacity * WORD)
        if is_new:
            self._launch(
                "staging.cu", "point_to", self.capacity, array, address, stride, self.capacity
            )
        return array

    def pointers_to(self, stack: Part) -> int:
        return self.pointers(stack.address, stack.view.strides[0])

    def zeros(self, name: str) -> int:
        """An int for each item."""
        array = self.allocate(name, self.capacity * 4)
        runtime.memsetAsync(array, 0, self.count * 4, self.stream)
        return array

    def measure(self, a: Part) -> tuple[int, int]:
        """The shifts of the rows, and which matrices are spoiled."""
        rows, columns = a.view.shape[-2:]
        shifts, spoiled = self.allocate("shifts", self.capacity * rows * 4), self.zeros("spoiled")
        name, threads = f"measure<cuinv::{a.view.dtype.name}>", self.count * rows * WARP
        fixed = a.pack(), self.count, rows, columns, self.zeros("tops")
        for target in 0, shifts:
            self._launch("moving.cu", name, threads, *fixed, target, spoiled)
        return shifts, spoiled

    def move(
        self, source: Part, target: Part, treatment: int = 0, shifts: int = 0, spoiled: int = 0
    ) -> None:
        name = f"move<cuinv::{source.view.dtype.name}, cuinv::{target.view.dtype.name}>"
        rows, columns = source.view.shape[-2:]
        patches = self.count * ceil_div(rows, _PATCH_ROWS) * ceil_div(columns, _PATCH_COLUMNS)
        arguments = source.pack(), target.pack(), self.count, rows, columns, treatment
        self._launch("moving.cu", name, patches * WARP, *arguments, shifts, spoiled)

    def take_pivots(self, source: int, width: int, pitch: int, target: Part) -> None:
        steps = target.view.shape[-2]
        arguments = self.count, steps, source, width, pitch, target.address
        self._launch("moving.cu", "take_pivots", self.count * steps, *arguments)

    def order_rows(self, pivots: Part, statuses: int = 0) -> int:
        (view, first, _), n = pivots.transposed(), pivots.view.shape[-2]
        order = self.allocate("order", self.capacity * n * 4)
        arguments = layout.pack(view), first, self.count, n, view.address, order, statuses
        self._launch("elementwise.cu", "row_order", self.count, *arguments)
        return order

    def judge(
        self, factors: Part, verdict: int, info: View, reported: int = 0, spoiled: int = 0
    ) -> None:
        sizes = factors.pack(), self.count, min(factors.view.shape[-2:])
        arrays = reported, spoiled, self.part(info).address, self._any_failed
        self._launch(
            "moving.cu", f"judge<cuinv::{self.dtype.name}>", self.count, *sizes, verdict, *arrays
        )

    def multiply_pivots(
        self, factors: Part, pivots: Part, shifts: int, spoiled: int, results: list[View]
    ) -> None:
        values, logarithms, *_ = *[self.part(view).address for view in results], 0
        arguments = (
            factors.pack(),
            self.count,
            factors.view.shape[-1],
            pivots.address,
            shifts,
            spoiled,
        )
        name = f"multiply_pivots<cuinv::{results[0].dtype.name}>"
        self._launch("moving.cu", name, self.count, *arguments, values, logarithms)

    def _launch(self, file: str, kernel: str, threads: int, *arguments: object) -> None:
        function = loader.load(file, f"cuinv::{kernel}", self.device.ordinal)
        function.launch(ceil_div(threads, _THREADS), _THREADS, self.stream, *arguments)
