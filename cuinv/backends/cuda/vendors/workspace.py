"""Allocates workspace for a vendor's routines, and launches the kernels of cuda_src/vendors."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from cupy.cuda import runtime
from numpy.typing import NDArray

from cuinv.arrays import Context
from cuinv.backends.cuda import configuration, launcher, layout
from cuinv.backends.cuda.configuration import Configuration
from cuinv.backends.cuda.tiling import THREADS, WARP
from cuinv.backends.tasks import Task
from cuinv.dtypes import DType
from cuinv.ops.workspace import WORD
from cuinv.views import Shape, View, ceil_div, dense_strides

_STAGING, _INFO, _REVIEW = "vendors/staging.cu", "vendors/info.cu", "vendors/review.cu"
_PATCH_ROWS, _PATCH_COLUMNS = 64, 8  # for_each_entry in part.cuh
_BAND_THREADS, _BAND_ROWS = 256, 32  # Band in part.cuh, and the rows that it takes at a time
_MOST_BANDS = 256  # each band reads a number for every row of its matrix
# One block takes a whole matrix of up to this many entries, which saves a launch. The value has not
# been timed.
_MOST_IN_ONE_BAND = 128 * 128

instance = cache(configuration.instance)


class Move:  # Treatment in staging.cu
    CONJUGATE, STANDS_IN, LOWER_ONLY = 1, 2, 4


class Rule:  # InfoRule in info.cu
    AS_REPORTED, FIRST_ZERO, ZERO_BEFORE_OVERFLOW = range(3)


class Part(NamedTuple):
    """The matrices of a view from item `first` on.

    Unless it is 0, `order` is the address of a permutation of each matrix's rows.
    """

    view: View
    first: int = 0
    order: int = 0

    @property
    def core(self) -> tuple[int, int]:
        return self.view.shape[-2], self.view.shape[-1]

    @property
    def stride(self) -> int:
        """The bytes from one item to the next.

        This and `address` need a view with one batch axis.
        """
        return self.view.strides[0]

    def address(self, item: int = 0) -> int:
        return self.view.address + (self.first + item) * self.view.strides[0]

    def transposed(self) -> "Part":
        return self._replace(view=self.view.transposed())

    def columns(self, first: int, count: int) -> "Part":
        address, shape, strides = self.view[:3]
        if count == shape[-1]:
            return self
        view = self.view._replace(address=address + first * strides[-1], shape=(*shape[:-1], count))
        return self._replace(view=view)

    def pack(self) -> NDArray[Any]:
        return _pack(self)


@lru_cache(maxsize=256)  # allocators hand out the same few addresses again and again
def _pack(part: Part) -> NDArray[Any]:
    fields = [part.view.address, part.first, part.order], layout.pack(part.view).view(np.int64)
    return layout.as_struct(np.concatenate(fields, dtype=np.int64))


@lru_cache(maxsize=256)
def _by_columns(count: int, rows: int, columns: int, itemsize: int) -> tuple[Shape, Shape]:
    stride, across, down = dense_strides((count, columns, rows), itemsize)
    return (count, rows, columns), (stride, down, across)


@lru_cache(maxsize=256)
def _records_of_lu(count: int, rows: int) -> tuple[dict[str, int], int]:
    """Returns the offset of each of LU's small arrays, and their total size in bytes."""
    each = dict.fromkeys(["pointers to a", "pointers to x", "info", "invalid"], WORD)
    each |= dict.fromkeys(["pivots", "row exponents", "order"], 4 * rows)
    offsets, size = {}, 0
    for name, width in (each | {"raw pivots": WORD * rows}).items():
        offsets[name], size = size, size + ceil_div(count * width, 256) * 256
    return offsets, size


def _height_of_bands(rows: int, columns: int) -> int:
    if rows * columns <= _MOST_IN_ONE_BAND:
        return rows
    return ceil_div(rows, _MOST_BANDS * _BAND_ROWS) * _BAND_ROWS


class Scaling(NamedTuple):
    """The addresses of the exponents of two that scale each row and column, or 0 for none."""

    rows: int = 0
    columns: int = 0


UNSCALED = Scaling()


class Workspace:
    """Takes a batch in chunks. The current chunk has `count` items, and starts at item `first`."""

    def __init__(self, task: Task, context: Context, any_failed: int, capacity: int) -> None:
        self.dtype, self.device = task.operands[0].dtype.working, task.device
        self.stream, self.capacity = context.stream, capacity
        self.first = self.count = 0
        self._batch, self._context, self._any_failed = task.batch, context, any_failed
        self._addresses: dict[str, int] = {}
        self._memory: list[object] = []
        self._pointed_at: dict[str, tuple[int, int]] = {}

    def chunks(self) -> Iterator[None]:
        for first in range(0, self._batch, self.capacity):
            self.first, self.count = first, min(self.capacity, self._batch - first)
            yield

    def allocate(self, name: str, size: int) -> int:
        """Returns the same memory for every use of the name. The first use must be the largest."""
        if name not in self._addresses:
            self._addresses[name], memory = self._context.allocate(max(size, WORD), self.device)
            self._memory.append(memory)
        return self._addresses[name]

    def reserve_for_lu(self, rows: int) -> None:
        """Makes one allocation for all the small arrays that LU needs."""
        offsets, size = _records_of_lu(self.capacity, rows)
        start = self.allocate("records", size)
        self._addresses |= {name: start + offset for name, offset in offsets.items()}

    def integers(self, name: str, each: int = 1, width: int = 4) -> int:
        return self._addresses.get(name) or self.allocate(name, self.capacity * each * width)

    def zeros(self, name: str) -> int:
        """Returns the address of an int for each item, and sets each int to zero."""
        runtime.memsetAsync(self.integers(name), 0, self.count * 4, self.stream)
        return self.integers(name)

    def stack(self, name: str, rows: int, columns: int, dtype: DType | None = None) -> Part:
        """Returns room for a column-major matrix for each item."""
        dtype = dtype or self.dtype
        shape, strides = _by_columns(self.capacity, rows, columns, dtype.itemsize)
        address = self.allocate(name, self.capacity * strides[0])
        return Part(View(address, shape, strides, dtype, self.device))

    def part(self, view: View) -> Part:
        """Returns the chunk's share of an operand or a result."""
        return Part(view, self.first)

    def pointers(self, name: str, address: int, stride: int) -> int:
        """Returns a device array of pointers to the items."""
        if self._pointed_at.get(name) != (address, stride):  # no later chunk is longer
            arguments = self._pointers_to_fill(name, address, stride), self.count, address, stride
            self._launch(_STAGING, instance("point_to"), self.count, *arguments)
        return self._addresses[f"pointers to {name}"]

    def _pointers_to_fill(self, name: str, address: int, stride: int) -> int:
        self._pointed_at[name] = address, stride
        return self.integers(f"pointers to {name}", width=WORD)

    def stage_for_lu(self, source: Part, target: Part, *, scaled: bool) -> tuple[Scaling, int]:
        """Copies the matrices to `target`.

        Returns their scaling, and flags for the invalid ones.
        """
        (rows, columns), dtype, packed = source.core, source.view.dtype, source.pack()
        height, invalid = _height_of_bands(rows, columns), self.integers("invalid")
        exponents = self.integers("row exponents", rows) if scaled else 0
        ranges = self.integers("raw pivots", rows, WORD)  # this array is free until LU runs
        if height < rows:
            kernel, threads = instance("measure_rows", dtype), self.count * rows * WARP
            self._launch(_STAGING, kernel, threads, packed, self.count, rows, columns, ranges)
        factors = target.address()
        pointers = self._pointers_to_fill("a", factors, target.stride)
        arguments = packed, rows, columns, height, ranges, exponents, invalid, factors, pointers
        self._on_bands(_STAGING, instance("stage_for_lu", dtype), ceil_div(rows, height), arguments)
        return Scaling(exponents), invalid

    def review_lu(
        self,
        source: Part,
        factors: Part,
        raw_pivots: tuple[int, int, int],
        scaling: Scaling,
        invalid: int,
        *,
        past_zeros: bool,
        pivots: int,
        order: int,
        determinants: Sequence[View],
        info: View | None,
    ) -> None:
        """Repairs the vendor's factors, and computes the pivots, order, determinants and info.

        `determinants` may be empty, or the values, or their signs and logarithms.
        """
        values, logarithms, *_ = *[self.part(view).address() for view in determinants], 0, 0
        statuses = self.part(info).address() if info else 0
        dtype = determinants[0].dtype if determinants else self.dtype
        fixed = source.pack(), *source.core, int(past_zeros), *raw_pivots, scaling.rows, invalid
        arrays = factors.address(), pivots, order, values, logarithms, statuses
        self._on_bands(_REVIEW, instance("review_lu", source.view.dtype, dtype), 1, fixed + arrays)

    def finish_cholesky(self, factors: Part, reported: int, target: Part, info: View) -> None:
        n, kernel = factors.core[0], instance("finish_cholesky", target.view.dtype)
        height = _height_of_bands(n, n)
        arguments = target.pack(), n, height, factors.address(), reported, self.part(info).address()
        self._on_bands(_INFO, kernel, ceil_div(n, height), arguments)

    def equilibrate(self, a: Part, scratch: int) -> tuple[Scaling, int]:
        """Returns how to scale the matrices for the inverse, and flags for the invalid ones.

        `scratch` is the address of room for two ints for each row.
        """
        n, invalid = a.core[0], self.zeros("invalid")
        rows, columns = self.integers("row exponents", n), self.integers("column exponents", n)
        for name, arrays in ("measure_lines", [invalid]), ("equilibrate", [rows, columns]):
            kernel, threads = instance(name, a.view.dtype), self.count * 2 * n * WARP
            self._launch(_STAGING, kernel, threads, a.pack(), self.count, n, scratch, *arrays)
        return Scaling(rows, columns), invalid

    def move(
        self,
        source: Part,
        target: Part,
        treatment: int = 0,
        scaling: Scaling = UNSCALED,
        invalid: int = 0,
        *,
        name: str = "",
    ) -> None:
        """Copies matrices. Given a `name`, it also fills that array of pointers to the copies."""
        kernel = instance("move", source.view.dtype, target.view.dtype)
        pointers = self._pointers_to_fill(name, target.address(), target.stride) if name else 0
        self._on_entries(_STAGING, kernel, [source, target], treatment, *scaling, invalid, pointers)

    def set_identities(self, target: Part) -> None:
        self._on_entries(_STAGING, instance("set_identities", self.dtype), [target])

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

    def _on_bands(self, file: str, kernel: str, bands: int, arguments: Sequence[object]) -> None:
        threads = self.count * bands * _BAND_THREADS
        self._launch(file, kernel, threads, *arguments, block=_BAND_THREADS)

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
