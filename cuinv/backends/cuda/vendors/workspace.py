"""Workspace for a vendor's routines, and the kernels around them: see cuda_src/vendors."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from cupy.cuda import runtime
from numpy.typing import NDArray

from cuinv.arrays import Context
from cuinv.backends.cuda import launcher, layout
from cuinv.backends.cuda.configuration import Configuration, instance
from cuinv.backends.cuda.tiling import THREADS, WARP
from cuinv.backends.tasks import Task
from cuinv.dtypes import DType
from cuinv.ops.workspace import WORD
from cuinv.views import View, ceil_div, dense_strides

_STAGING, _INFO, _REFACTOR = "vendors/staging.cu", "vendors/info.cu", "vendors/refactor.cu"
_REFACTOR_WARPS = 8
_PATCH_ROWS, _PATCH_COLUMNS = 64, 8  # for_each_entry in part.cuh


class Move:  # Treatment in staging.cu
    CONJUGATE, STANDS_IN, LOWER_ONLY = 1, 2, 4


class Rule:  # InfoRule in info.cu
    AS_REPORTED, FIRST_ZERO, ZERO_BEFORE_OVERFLOW, FIRST_NOT_POSITIVE = range(4)


class Part(NamedTuple):
    """The matrices of a view from `first` on, with their rows in an `order` if that is not null."""

    view: View
    first: int = 0
    order: int = 0

    @property
    def core(self) -> tuple[int, int]:
        return self.view.shape[-2], self.view.shape[-1]

    @property
    def stride(self) -> int:
        """From one item to the next. This and `address` need a view with one batch axis."""
        return self.view.strides[0]

    def address(self, item: int = 0) -> int:
        return self.view.address + (self.first + item) * self.stride

    def transposed(self) -> "Part":
        return self._replace(view=self.view.transposed())

    def columns(self, first: int, count: int) -> "Part":
        address, shape, strides = self.view[:3]
        view = self.view._replace(address=address + first * strides[-1], shape=(*shape[:-1], count))
        return self._replace(view=view)

    def pack(self) -> NDArray[Any]:
        fields = [self.view.address, self.first, self.order], layout.pack(self.view).view(np.int64)
        return layout.as_struct(np.concatenate(fields, dtype=np.int64))


class Scaling(NamedTuple):
    """Device arrays of the exponents of two that scale each row and column, or null for none."""

    rows: int = 0
    columns: int = 0


UNSCALED = Scaling()


class Workspace:
    """Takes a batch in chunks. Of each, `first` is the first item, and `count` the number."""

    def __init__(self, task: Task, context: Context, any_failed: int, capacity: int) -> None:
        self.dtype, self.device = task.operands[0].dtype.working, task.device
        self.stream, self.capacity = context.stream, capacity
        self.first = self.count = 0
        self._batch, self._context, self._any_failed = task.batch, context, any_failed
        self._arrays: dict[str, tuple[int, object]] = {}
        self._pointed_at: dict[str, tuple[int, int]] = {}

    def chunks(self) -> Iterator[None]:
        for first in range(0, self._batch, self.capacity):
            self.first, self.count = first, min(self.capacity, self._batch - first)
            yield

    def allocate(self, name: str, size: int) -> int:
        """The same memory for every use of the name, of which the first must be the largest."""
        if name not in self._arrays:
            self._arrays[name] = self._context.allocate(max(size, WORD), self.device)
        return self._arrays[name][0]

    def integers(self, name: str, each: int = 1, width: int = 4) -> int:
        return self.allocate(name, self.capacity * each * width)

    def zeros(self, name: str) -> int:
        """An int for each item."""
        runtime.memsetAsync(self.integers(name), 0, self.count * 4, self.stream)
        return self.integers(name)

    def stack(self, name: str, rows: int, columns: int, dtype: DType | None = None) -> Part:
        """A column-major matrix for each item."""
        dtype, shape = dtype or self.dtype, (self.capacity, columns, rows)
        strides = dense_strides(shape, dtype.itemsize)
        address = self.allocate(name, self.capacity * strides[0])
        return Part(View(address, shape, strides, dtype, self.device).transposed())

    def part(self, view: View) -> Part:
        """The chunk's share of an operand or a result."""
        return Part(view, self.first)

    def pointers(self, name: str, address: int, stride: int) -> int:
        """A device array of pointers to the items."""
        array = self.integers(f"pointers to {name}", width=WORD)
        if self._pointed_at.get(name) != (address, stride):  # no later chunk is longer
            arguments = array, self.count, address, stride
            self._launch(_STAGING, instance("point_to"), self.count, *arguments)
            self._pointed_at[name] = address, stride
        return array

    def measure_rows(self, a: Part) -> tuple[Scaling, int]:
        """How to scale the matrices for LU, and which are invalid."""
        rows, columns = a.core
        exponents, invalid = self.integers("row exponents", rows), self.zeros("invalid")
        kernel, threads = instance("measure_rows", a.view.dtype), self.count * rows * WARP
        fixed = a.pack(), self.count, rows, columns, self.zeros("tops")
        for target in 0, exponents:
            self._launch(_STAGING, kernel, threads, *fixed, target, invalid)
        return Scaling(exponents), invalid

    def equilibrate(self, a: Part) -> tuple[Scaling, int]:
        """The same for the inverse."""
        n, invalid = a.core[0], self.zeros("invalid")
        rows, columns = self.integers("row exponents", n), self.integers("column exponents", n)
        kernel, threads = instance("equilibrate", a.view.dtype), self.count * n * WARP
        for lines, earlier, target in (a, 0, rows), (a.transposed(), rows, columns):
            arguments = lines.pack(), self.count, n, earlier, target, invalid
            self._launch(_STAGING, kernel, threads, *arguments)
        return Scaling(rows, columns), invalid

    def move(
        self,
        source: Part,
        target: Part,
        treatment: int = 0,
        scaling: Scaling = UNSCALED,
        invalid: int = 0,
    ) -> None:
        kernel = instance("move", source.view.dtype, target.view.dtype)
        self._on_entries(_STAGING, kernel, [source, target], treatment, *scaling, invalid)

    def set_identities(self, target: Part) -> None:
        self._on_entries(_STAGING, instance("set_identities", self.dtype), [target])

    def take_pivots(self, source: int, width: int, pitch: int, target: Part) -> None:
        steps = target.core[0]
        arguments = self.count, steps, source, width, pitch, target.address()
        self._launch(_STAGING, instance("take_pivots"), self.count * steps, *arguments)

    def refactor(
        self,
        source: Part,
        factors: Part,
        pivots: Part,
        scaling: Scaling,
        invalid: int,
        *,
        is_pivoted: bool,
        past_zeros: bool,
    ) -> None:
        """Mends the LU factors and pivots that a vendor may have got wrong."""
        kernel = instance("refactor", source.view.dtype, _REFACTOR_WARPS)
        fixed = source.pack(), *source.core, int(is_pivoted), int(past_zeros)
        arrays = scaling.rows, invalid, factors.address(), pivots.address()
        block = _REFACTOR_WARPS * WARP
        self._launch(_REFACTOR, kernel, self.count * block, *fixed, *arrays, block=block)

    def order_rows(self, pivots: Part, statuses: int = 0) -> int:
        (view, first, _), n = pivots.transposed(), pivots.core[0]
        order = self.integers("order", n)
        arguments = layout.pack(view), self.count, 0, first, n, view.address, order, statuses
        self._launch("ops/row_order.cu", instance("row_order"), self.count, *arguments)
        return order

    def find_info(
        self, factors: Part, rule: int, info: View, reported: int = 0, invalid: int = 0
    ) -> None:
        fixed = factors.pack(), self.count, min(factors.core), rule
        arrays = reported, invalid, self.part(info).address()
        self._launch(_INFO, instance("find_info", self.dtype), self.count * WARP, *fixed, *arrays)

    def flag_not_finite(self, factors: Part, invalid: int) -> None:
        arguments = factors.pack(), self.count, factors.core[0], invalid
        self._launch(_INFO, instance("flag_not_finite", self.dtype), self.count * WARP, *arguments)

    def flag_overflow(self, inverses: Part, dtype: DType, info: View, invalid: int) -> None:
        arrays = invalid, self.part(info).address()
        self._on_entries(_INFO, instance("flag_overflow", dtype), [inverses], *arrays)

    def multiply_pivots(
        self, factors: Part, pivots: Part, scaling: Scaling, invalid: int, results: list[View]
    ) -> None:
        """`results` are the determinants, or their signs and logarithms."""
        values, logarithms, *_ = *[self.part(view).address() for view in results], 0
        fixed = factors.pack(), self.count, factors.core[0]
        arrays = pivots.address(), scaling.rows, invalid, values, logarithms
        kernel = instance("multiply_pivots", results[0].dtype)
        self._launch(_INFO, kernel, self.count, *fixed, *arrays)

    def _on_entries(self, file: str, kernel: str, parts: list[Part], *arguments: object) -> None:
        rows, columns = parts[0].core
        patches = self.count * ceil_div(rows, _PATCH_ROWS) * ceil_div(columns, _PATCH_COLUMNS)
        fixed = *map(Part.pack, parts), self.count, rows, columns
        self._launch(file, kernel, patches * WARP, *fixed, *arguments)

    def _launch(
        self, file: str, kernel: str, threads: int, *arguments: object, block: int = THREADS
    ) -> None:
        configuration = Configuration(file, kernel, ceil_div(threads, block), block, arguments)
        launcher.prepare(configuration, self.device)([], self._any_failed, self._context)
