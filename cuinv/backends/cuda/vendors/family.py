"""The primitives other than the inverse, in terms of a few routines that a vendor supplies.

The rows of B are exchanged by our own kernels. So no library's getrs is needed, and none ever sees
a pivot that came from the user.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from cuinv import dtypes, options
from cuinv.backends.cuda import jobs
from cuinv.backends.cuda.jobs import Queue
from cuinv.backends.cuda.vendors import workbench
from cuinv.backends.cuda.vendors.workbench import (
    CONJUGATE,
    LOWER_ONLY,
    STANDS_IN,
    Part,
    Workbench,
)
from cuinv.backends.cuda.workspace import MOST_MATRICES, WORD
from cuinv.backends.tasks import Context, Launch, Task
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
    # Given options.UPPER, UNIT_DIAGONAL and TRANSPOSED.
    substitute: Callable[[Workbench, Part, Part, int], None]
    # Leaves its info at the address.
    factor_cholesky: Callable[[Workbench, Part, int], None] | None = None
    multiply: Callable[[Workbench, Part, Part, Part], None] | None = None


class _Rows(NamedTuple):
    """How the rows of A were exchanged and scaled."""

    order: int
    shifts: int


_UNCHANGED = _Rows(0, 0)


class _Job:
    def __init__(self, routines: Routines, task: Task, views: list[View], bench: Workbench) -> None:
        self.routines, self.task, self.bench = routines, task, bench
        self.operands, self.results = views[: len(task.operands)], views[len(task.operands) :]
        self.a = bench.stack("factors", views[0].shape[-2], task.n)

    def lu_factor(self) -> None:
        bench, (lu, pivots, info) = self.bench, self.results
        _, spoiled = self._factor(bench.part(pivots), scaled=False)
        bench.judge(self.a, workbench.FIRST_ZERO, info)
        bench.move(self.a, bench.part(lu), spoiled=spoiled)

    def det(self) -> None:
        pivots = self.bench.stack("pivots", self.task.n, 1, dtypes.int32)
        self.bench.multiply_pivots(self.a, pivots, *self._factor(pivots), self.results)

    slogdet = det

    def cholesky(self) -> None:
        bench, reported = self.bench, self.bench.allocate("info", self.bench.capacity * WORD)
        source, target = bench.part(self.operands[0]), bench.part(self.results[0])
        if self.task.options & options.UPPER:
            source, target = source.transposed(), target.transposed()
        bench.move(source, self.a, LOWER_ONLY)
        assert self.routines.factor_cholesky
        self.routines.factor_cholesky(bench, self.a, reported)
        spoiled = bench.zeros("spoiled")
        bench.judge(self.a, workbench.FIRST_NOT_POSITIVE, self.results[1], reported, spoiled)
        bench.move(self.a, target, LOWER_ONLY, spoiled=spoiled)

    def solve(self) -> None:
        bench, pivots = self.bench, self.bench.stack("pivots", self.task.n, 1, dtypes.int32)
        shifts, spoiled = self._factor(pivots)
        if determinants := self.results[1:-1]:
            bench.multiply_pivots(self.a, pivots, shifts, spoiled, determinants)
        bench.judge(self.a, workbench.FIRST_ZERO, self.results[-1], spoiled=spoiled)
        self._solve_factored(bench.order_rows(pivots), spoiled, shifts)

    solve_slogdet = solve

    def lu_solve(self) -> None:
        bench, reported = self.bench, self.bench.allocate("info", self.bench.capacity * WORD)
        bench.move(bench.part(self.operands[0]), self.a)
        order, spoiled = (
            bench.order_rows(bench.part(self.operands[1]), reported),
            bench.zeros("spoiled"),
        )
        bench.judge(self.a, workbench.AS_REPORTED, self.results[1], reported, spoiled)
        self._solve_factored(order, spoiled)

    def solve_triangular(self) -> None:
        bench, chosen = self.bench, self.task.options
        bench.move(bench.part(self.operands[0]), self.a)
        verdict = workbench.AS_REPORTED if chosen & options.UNIT_DIAGONAL else workbench.FIRST_ZERO
        bench.judge(self.a, verdict, self.results[1])
        self._substitute([chosen])

    def matmul(self) -> None:
        """The transposed product of the transposes is the row-major result."""
        bench, (a, b) = self.bench, self.operands
        right = bench.stack("right", self.task.n, self.task.columns)
        bench.move(bench.part(a), self.a)
        bench.move(bench.part(b), right)
        assert self.routines.multiply
        self.routines.multiply(bench, self.a, right, bench.part(self.results[0]))

    def _factor(self, pivots: Part, scaled: bool = True) -> tuple[int, int]:
        """Returns what `measure` found."""
        bench, source = self.bench, self.bench.part(self.operands[0])
        (shifts, spoiled), steps = bench.measure(source), pivots.view.shape[-2]
        bench.move(source, self.a, STANDS_IN, shifts if scaled else 0, spoiled)
        if self.task.options & options.UNPIVOTED:
            self.routines.factor_lu(bench, self.a, 0)
            bench.take_pivots(0, 0, 0, pivots)
        else:
            raw = bench.allocate("raw pivots", bench.capacity * steps * WORD)
            bench.take_pivots(raw, *self.routines.factor_lu(bench, self.a, raw), pivots)
        return shifts, spoiled

    def _solve_factored(self, order: int, spoiled: int, shifts: int = 0) -> None:
        lower, upper, rows = options.UNIT_DIAGONAL, options.UPPER, _Rows(order, shifts)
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
    rows, n = task.operands[0].shape[-2:]
    columns = (
        task.columns
        if task.primitive == "matmul"
        else _block_width(task) * (len(task.operands) > 1)
    )

    def queue(addresses: list[int], any_failed: int, context: Context) -> None:
        if task.primitive not in ("lu_solve", "solve_triangular", "matmul"):
            routines.begin_factoring(task, context)
        if len(task.operands) > 1:
            routines.begin_blas(task, context)
        bench = Workbench(task, context, any_failed, n * (rows + columns))
        step = getattr(_Job(routines, task, task.views_at(addresses), bench), task.primitive)
        for _ in bench.chunks():
            step()

    return queue


def _block_width(task: Task) -> int:
    column_bytes = task.n * task.operands[0].dtype.working.itemsize
    return max(1, min(task.columns, MOST_COLUMNS, _MOST_BLOCK_BYTES // column_bytes))
