"""Each operation in terms of a few routines that a vendor supplies.

The rows of B are exchanged by our own kernels, so no library ever sees a pivot from the user.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

from cuinv import dtypes, options
from cuinv.arrays import Context
from cuinv.backends.cuda import jobs
from cuinv.backends.cuda.jobs import Queue
from cuinv.backends.cuda.vendors.workspace import UNSCALED, Move, Part, Rule, Scaling, Workspace
from cuinv.backends.tasks import Launch, Task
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
    factor_lu: Callable[[Workspace, Part, int], tuple[int, int]]
    # Factors likewise, and returns the inverses, in workspace.
    invert: Callable[[Workspace, Part, int], Part]
    # Given options.UPPER, UNIT_DIAGONAL and TRANSPOSED.
    substitute: Callable[[Workspace, Part, Part, int], None]
    # Leaves its info at the address.
    factor_cholesky: Callable[[Workspace, Part, int], None] | None = None
    multiply: Callable[[Workspace, Part, Part, Part], None] | None = None
    may_stop_at_zero: bool = True  # whether factor_lu may leave the rest undone at a zero pivot


def _capacity(task: Task, sides: int = 0) -> int:
    dtype, (rows, n) = task.operands[0].dtype, task.operands[0].shape[-2:]
    # cuSOLVER's scratch is about one matrix.
    return workspace.capacity(task.batch, dtype, rows, n * (rows + sides), reserved=rows * n)


def _block_width(task: Task) -> int:
    column_bytes = task.n * task.operands[0].dtype.working.itemsize
    return max(1, min(task.columns, MOST_COLUMNS, _MOST_BLOCK_BYTES // column_bytes))


def _solve_capacity(task: Task) -> int:
    return _capacity(task, _block_width(task))


def _recipe(
    capacity: Callable[[Task], int] = _capacity, *, factors: bool = True
) -> Callable[..., Any]:
    """For a method that does one chunk, given a chunk's length, and whether the library factors."""

    def prepare(do_chunk: Callable[["_Job"], None], routines: Routines, task: Task) -> Queue:
        length = capacity(task)

        def queue(addresses: list[int], any_failed: int, context: Context) -> None:
            if factors:
                routines.begin_factoring(task, context)
            if len(task.operands) > 1:
                routines.begin_blas(task, context)
            space = Workspace(task, context, any_failed, length)
            job = _Job(routines, task, task.views_at(addresses), space)
            for _ in space.chunks():
                do_chunk(job)

        return queue

    return lambda do_chunk: partial(prepare, do_chunk)


class _Job:
    """Has a recipe for each operation, under its name."""

    def __init__(self, routines: Routines, task: Task, views: list[View], space: Workspace) -> None:
        self.routines, self.task, self.space = routines, task, space
        self.operands, self.results = views[: len(task.operands)], views[len(task.operands) :]

    @cached_property
    def a(self) -> Part:
        """Workspace for the first operand, and then its factors."""
        return self.space.stack("factors", self.operands[0].shape[-2], self.task.n)

    @_recipe(lambda task: workspace.inverse_capacity(task.batch, task.operands[0].dtype, task.n))
    def inv(self) -> None:
        space, (source,), (result, info) = self.space, self.operands, self.results
        lu = self.a if result.dtype.is_half else space.part(result).transposed()
        scaling, invalid = space.equilibrate(space.part(source))
        space.move(space.part(source), lu, Move.STANDS_IN, scaling, invalid)
        x = self.routines.invert(space, lu, space.integers("raw pivots", self.task.n, WORD))
        space.find_info(lu, Rule.ZERO_BEFORE_OVERFLOW, info, invalid=invalid)
        scaling = Scaling(rows=scaling.columns, columns=scaling.rows)
        if result.dtype.is_half:
            space.move(x, x, scaling=scaling)
            space.flag_overflow(x, result.dtype, info, invalid)
            scaling = UNSCALED
        space.move(x, space.part(result), scaling=scaling, invalid=invalid)

    @_recipe()
    def lu_factor(self) -> None:
        space, (lu, pivots, info) = self.space, self.results
        _, invalid = self._factor(space.part(pivots), scaled=False)
        space.find_info(self.a, Rule.FIRST_ZERO, info)
        space.move(self.a, space.part(lu), invalid=invalid)

    @_recipe()
    def det(self) -> None:
        pivots = self.space.stack("pivots", self.task.n, 1, dtypes.int32)
        self.space.multiply_pivots(self.a, pivots, *self._factor(pivots), self.results)

    slogdet = det

    @_recipe()
    def cholesky(self) -> None:
        space, reported = self.space, self.space.integers("reported")
        source, target = space.part(self.operands[0]), space.part(self.results[0])
        if self.task.options & options.UPPER:
            source, target = source.transposed(), target.transposed()
        space.move(source, self.a, Move.LOWER_ONLY)
        assert self.routines.factor_cholesky
        self.routines.factor_cholesky(space, self.a, reported)
        invalid = space.zeros("invalid")
        space.find_info(self.a, Rule.FIRST_NOT_POSITIVE, self.results[1], reported, invalid)
        space.move(self.a, target, Move.LOWER_ONLY, invalid=invalid)

    @_recipe(_solve_capacity)
    def solve(self) -> None:
        space, pivots = self.space, self.space.stack("pivots", self.task.n, 1, dtypes.int32)
        scaling, invalid = self._factor(pivots)
        if determinants := self.results[1:-1]:
            space.multiply_pivots(self.a, pivots, scaling, invalid, determinants)
        space.find_info(self.a, Rule.FIRST_ZERO, self.results[-1], invalid=invalid)
        self._solve_factored(invalid, space.order_rows(pivots), scaling)

    solve_slogdet = solve

    @_recipe(_solve_capacity, factors=False)
    def lu_solve(self) -> None:
        space, reported = self.space, self.space.integers("reported")
        space.move(space.part(self.operands[0]), self.a)
        order = space.order_rows(space.part(self.operands[1]), reported)
        invalid = space.zeros("invalid")
        space.find_info(self.a, Rule.AS_REPORTED, self.results[1], reported, invalid)
        space.flag_not_finite(self.a, invalid)
        self._solve_factored(invalid, order)

    @_recipe(_solve_capacity, factors=False)
    def solve_triangular(self) -> None:
        space, flags = self.space, self.task.options
        space.move(space.part(self.operands[0]), self.a)
        rule = Rule.AS_REPORTED if flags & options.UNIT_DIAGONAL else Rule.FIRST_ZERO
        space.find_info(self.a, rule, self.results[1])
        invalid = space.zeros("invalid")
        if rule == Rule.FIRST_ZERO:
            space.flag_not_finite(self.a, invalid)
        self._substitute([flags], invalid)

    @_recipe(lambda task: _capacity(task, task.columns), factors=False)
    def matmul(self) -> None:
        space, (a, b) = self.space, self.operands
        right = space.stack("right", self.task.n, self.task.columns)
        space.move(space.part(a), self.a)
        space.move(space.part(b), right)
        assert self.routines.multiply
        self.routines.multiply(space, self.a, right, space.part(self.results[0]))

    def _factor(self, pivots: Part, scaled: bool = True) -> tuple[Scaling, int]:
        """Returns what `measure_rows` found."""
        space, source = self.space, self.space.part(self.operands[0])
        scaling, invalid = space.measure_rows(source)
        scaling = scaling if scaled else UNSCALED
        space.move(source, self.a, Move.STANDS_IN, scaling, invalid)
        is_pivoted = not self.task.options & options.UNPIVOTED
        raw = space.integers("raw pivots", pivots.core[0], WORD) if is_pivoted else 0
        space.take_pivots(raw, *self.routines.factor_lu(space, self.a, raw), pivots)
        # Only the factors themselves need what comes after a zero pivot.
        past_zeros = not scaled and self.routines.may_stop_at_zero
        space.refactor(
            source, self.a, pivots, scaling, invalid, is_pivoted=is_pivoted, past_zeros=past_zeros
        )
        return scaling, invalid

    def _solve_factored(self, invalid: int, order: int, scaling: Scaling = UNSCALED) -> None:
        steps = [options.UNIT_DIAGONAL, options.UPPER]
        if self.task.options & options.TRANSPOSED:
            steps = [step | options.TRANSPOSED for step in reversed(steps)]
        self._substitute(steps, invalid, order, scaling)

    def _substitute(
        self, steps: list[int], invalid: int, order: int = 0, scaling: Scaling = UNSCALED
    ) -> None:
        """How the rows of A were exchanged and scaled applies to B; if it is transposed, to X."""
        space, width = self.space, _block_width(self.task)
        sides, result = space.part(self.operands[-1]), space.part(self.results[0])
        if self.task.options & options.TRANSPOSED:
            result, before, after = result._replace(order=order), UNSCALED, scaling
        else:
            sides, before, after = sides._replace(order=order), scaling, UNSCALED
        conjugate = Move.CONJUGATE if self.task.options & options.CONJUGATED else 0
        for first in range(0, self.task.columns, width):
            count = min(width, self.task.columns - first)
            x = space.stack("sides", self.task.n, width).columns(0, count)
            space.move(sides.columns(first, count), x, conjugate, before)
            for step in steps:
                self.routines.substitute(space, self.a, x, step)
            space.move(x, result.columns(first, count), conjugate, after, invalid)


def plan(routines: Routines, task: Task) -> Launch:
    return jobs.plan(partial(getattr(_Job, task.op.name), routines), task)
