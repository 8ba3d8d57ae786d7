"""Each primitive in terms of a few routines that a vendor supplies.

The rows of B are exchanged by our own kernels, so no library ever sees a pivot from the user.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

from cuinv import dtypes, options
from cuinv.backends.cuda import jobs
from cuinv.backends.cuda.jobs import Queue
from cuinv.backends.cuda.vendors.workbench import (
    AS_REPORTED,
    CONJUGATE,
    FIRST_NOT_POSITIVE,
    FIRST_ZERO,
    LOWER_ONLY,
    STANDS_IN,
    UNSCALED,
    ZERO_BEFORE_OVERFLOW,
    Part,
    Shifts,
    Workbench,
)
from cuinv.backends.tasks import Context, Launch, Task
from cuinv.ops import workspace
from cuinv.ops.workspace import MOST_MATRICES, WORD
from cuinv.views import View

# trsmBatched has failed above 524280 right-hand sides, and a block of them is workspace.
MOST_COLUMNS = MOST_MATRICES
_MOST_BLOCK_BYTES = 128 << 20


class Routines(NamedTuple):
    """Each works in place on the chunk's column-major matrices."""

    # These two ready a library, and may refuse, before any work has been queued.
    begin_factoring: Callable[[Task, Context], object]
    begin_blas: Callable[[Task, Context], object]
    # Given pivots to fill, or null for none. Returns the bytes of one pivot, and of one item's.
    factor_lu: Callable[[Workbench, Part, int], tuple[int, int]]
    # Factors likewise, and returns the inverses, in workspace.
    invert: Callable[[Workbench, Part, int], Part]
    # Given options.UPPER, UNIT_DIAGONAL and TRANSPOSED.
    substitute: Callable[[Workbench, Part, Part, int], None]
    # Leaves its info at the address.
    factor_cholesky: Callable[[Workbench, Part, int], None] | None = None
    multiply: Callable[[Workbench, Part, Part, Part], None] | None = None
    may_stop_at_zero: bool = True  # whether factor_lu may leave the rest undone at a zero pivot


class _Rows(NamedTuple):
    """How the rows of A were exchanged and scaled."""

    order: int = 0
    shifts: Shifts = UNSCALED


_UNCHANGED = _Rows()


class _Job:
    """Has a method for each primitive, which does one chunk."""

    def __init__(self, routines: Routines, task: Task, views: list[View], bench: Workbench) -> None:
        self.routines, self.task, self.bench = routines, task, bench
        self.operands, self.results = views[: len(task.operands)], views[len(task.operands) :]

    @cached_property
    def a(self) -> Part:
        """Workspace for the first operand, and then its factors."""
        return self.bench.stack("factors", self.operands[0].shape[-2], self.task.n)

    def inv(self) -> None:
        bench, (source,), (result, info) = self.bench, self.operands, self.results
        lu = self.a if result.dtype.is_half else bench.part(result).transposed()
        shifts, spoiled = bench.equilibrate(bench.part(source))
        bench.move(bench.part(source), lu, STANDS_IN, shifts, spoiled)
        x = self.routines.invert(bench, lu, bench.integers("raw pivots", self.task.n, WORD))
        bench.judge(lu, ZERO_BEFORE_OVERFLOW, info, spoiled=spoiled)
        shifts = Shifts(rows=shifts.columns, columns=shifts.rows)
        if result.dtype.is_half:
            bench.move(x, x, shifts=shifts)
            bench.judge_range(x, result.dtype, info, spoiled)
            shifts = UNSCALED
        bench.move(x, bench.part(result), shifts=shifts, spoiled=spoiled)

    def lu_factor(self) -> None:
        bench, (lu, pivots, info) = self.bench, self.results
        _, spoiled = self._factor(bench.part(pivots), scaled=False)
        bench.judge(self.a, FIRST_ZERO, info)
        bench.move(self.a, bench.part(lu), spoiled=spoiled)

    def det(self) -> None:
        pivots = self.bench.stack("pivots", self.task.n, 1, dtypes.int32)
        self.bench.multiply_pivots(self.a, pivots, *self._factor(pivots), self.results)

    slogdet = det

    def cholesky(self) -> None:
        bench, reported = self.bench, self.bench.integers("reported")
        source, target = bench.part(self.operands[0]), bench.part(self.results[0])
        if self.task.options & options.UPPER:
            source, target = source.transposed(), target.transposed()
        bench.move(source, self.a, LOWER_ONLY)
        assert self.routines.factor_cholesky
        self.routines.factor_cholesky(bench, self.a, reported)
        spoiled = bench.zeros("spoiled")
        bench.judge(self.a, FIRST_NOT_POSITIVE, self.results[1], reported, spoiled)
        bench.move(self.a, target, LOWER_ONLY, spoiled=spoiled)

    def solve(self) -> None:
        bench, pivots = self.bench, self.bench.stack("pivots", self.task.n, 1, dtypes.int32)
        shifts, spoiled = self._factor(pivots)
        if determinants := self.results[1:-1]:
            bench.multiply_pivots(self.a, pivots, shifts, spoiled, determinants)
        bench.judge(self.a, FIRST_ZERO, self.results[-1], spoiled=spoiled)
        self._solve_factored(_Rows(bench.order_rows(pivots), shifts), spoiled)

    solve_slogdet = solve

    def lu_solve(self) -> None:
        bench, reported = self.bench, self.bench.integers("reported")
        bench.move(bench.part(self.operands[0]), self.a)
        order = bench.order_rows(bench.part(self.operands[1]), reported)
        spoiled = bench.zeros("spoiled")
        bench.judge(self.a, AS_REPORTED, self.results[1], reported, spoiled)
        bench.spoil_not_finite(self.a, spoiled)
        self._solve_factored(_Rows(order), spoiled)

    def solve_triangular(self) -> None:
        bench, flags = self.bench, self.task.options
        bench.move(bench.part(self.operands[0]), self.a)
        verdict = AS_REPORTED if flags & options.UNIT_DIAGONAL else FIRST_ZERO
        bench.judge(self.a, verdict, self.results[1])
        spoiled = bench.zeros("spoiled")
        if verdict == FIRST_ZERO:
            bench.spoil_not_finite(self.a, spoiled)
        self._substitute([flags], spoiled)

    def matmul(self) -> None:
        bench, (a, b) = self.bench, self.operands
        right = bench.stack("right", self.task.n, self.task.columns)
        bench.move(bench.part(a), self.a)
        bench.move(bench.part(b), right)
        assert self.routines.multiply
        self.routines.multiply(bench, self.a, right, bench.part(self.results[0]))

    def _factor(self, pivots: Part, scaled: bool = True) -> tuple[Shifts, int]:
        """Returns what `measure_rows` found."""
        bench, source = self.bench, self.bench.part(self.operands[0])
        shifts, spoiled = bench.measure_rows(source)
        shifts = shifts if scaled else UNSCALED
        bench.move(source, self.a, STANDS_IN, shifts, spoiled)
        is_pivoted = not self.task.options & options.UNPIVOTED
        raw = bench.integers("raw pivots", pivots.core[0], WORD) if is_pivoted else 0
        bench.take_pivots(raw, *self.routines.factor_lu(bench, self.a, raw), pivots)
        # Only the factors themselves need what comes after a zero pivot.
        past_zeros = not scaled and self.routines.may_stop_at_zero
        bench.refactor(
            source, self.a, pivots, shifts, spoiled, is_pivoted=is_pivoted, past_zeros=past_zeros
        )
        return shifts, spoiled

    def _solve_factored(self, rows: _Rows, spoiled: int) -> None:
        lower, upper = options.UNIT_DIAGONAL, options.UPPER
        if self.task.options & options.TRANSPOSED:
            steps = [upper | options.TRANSPOSED, lower | options.TRANSPOSED]
            self._substitute(steps, spoiled, after=rows)
        else:
            self._substitute([lower, upper], spoiled, before=rows)

    def _substitute(
        self,
        steps: list[int],
        spoiled: int = 0,
        before: _Rows = _UNCHANGED,
        after: _Rows = _UNCHANGED,
    ) -> None:
        bench, width = self.bench, _block_width(self.task)
        sides = bench.part(self.operands[-1])._replace(order=before.order)
        result = bench.part(self.results[0])._replace(order=after.order)
        conjugate = CONJUGATE if self.task.options & options.CONJUGATED else 0
        for first in range(0, self.task.columns, width):
            count = min(width, self.task.columns - first)
            x = bench.stack("sides", self.task.n, width).columns(0, count)
            bench.move(sides.columns(first, count), x, conjugate, before.shifts)
            for step in steps:
                self.routines.substitute(bench, self.a, x, step)
            bench.move(x, result.columns(first, count), conjugate, after.shifts, spoiled)


def plan(routines: Routines, task: Task) -> Launch:
    return jobs.plan(partial(_prepare, routines), task)


def _prepare(routines: Routines, task: Task) -> Queue:
    capacity = _capacity(task)

    def queue(addresses: list[int], any_failed: int, context: Context) -> None:
        if task.primitive not in ("lu_solve", "solve_triangular", "matmul"):
            routines.begin_factoring(task, context)
        if len(task.operands) > 1:
            routines.begin_blas(task, context)
        bench = Workbench(task, context, any_failed, capacity)
        step = getattr(_Job(routines, task, task.views_at(addresses), bench), task.primitive)
        for _ in bench.chunks():
            step()

    return queue


def _capacity(task: Task) -> int:
    dtype, (rows, n) = task.operands[0].dtype, task.operands[0].shape[-2:]
    if task.primitive == "inv":
        return workspace.inverse_capacity(task.batch, dtype, n)
    sides = 0
    if len(task.operands) > 1:
        sides = task.columns if task.primitive == "matmul" else _block_width(task)
    # cuSOLVER's scratch is about one matrix.
    return workspace.capacity(task.batch, dtype, rows, n * (rows + sides), reserved=rows * n)


def _block_width(task: Task) -> int:
    column_bytes = task.n * task.operands[0].dtype.working.itemsize
    return max(1, min(task.columns, MOST_COLUMNS, _MOST_BLOCK_BYTES // column_bytes))
