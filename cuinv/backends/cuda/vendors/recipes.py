"""Builds each operation from a few routines that a vendor supplies.

The rows of B are exchanged by our own kernels, so no library ever sees a pivot from the user.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from cuinv import options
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
    """A vendor's routines. Each works in place on the chunk's column-major matrices."""

    # These two prepare a library, and may refuse, before any work has been queued.
    begin_factoring: Callable[[Task, Context], object]
    begin_blas: Callable[[Task, Context], object]
    # Takes the address of the pivots to fill, or 0 for no pivoting. Returns the bytes of one pivot,
    # and the bytes from one matrix's pivots to the next matrix's.
    factor_lu: Callable[[Workspace, Part, int], tuple[int, int]]
    # Factors as `factor_lu` does, and returns the inverses, which lie in the workspace.
    invert: Callable[[Workspace, Part, int], Part]
    # Solves with a triangle. Its flags are options.UPPER, UNIT_DIAGONAL and TRANSPOSED.
    substitute: Callable[[Workspace, Part, Part, int], None]
    # Takes the address at which to store info.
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
    """Decorates a method that does one chunk, so that it prepares a Queue for the whole batch.

    `capacity` gives the most matrices in a chunk. `factors` says whether the vendor's library
    factors them.
    """

    def prepare(do_chunk: Callable[["_Job"], None], routines: Routines, task: Task) -> Queue:
        length = capacity(task)
        described = [view[1:] for view in (*task.operands, *task.results)]

        def queue(addresses: list[int], any_failed: int, context: Context) -> None:
            if factors:
                routines.begin_factoring(task, context)
            if len(task.operands) > 1:
                routines.begin_blas(task, context)
            space = Workspace(task, context, any_failed, length)
            views = [View(at, *rest) for at, rest in zip(addresses, described, strict=True)]
            job = _Job(routines, task, views, space)
            for _ in space.chunks():
                do_chunk(job)

        return queue

    return lambda do_chunk: partial(prepare, do_chunk)


class _Job:
    """Holds the state of one call. Each operation has a method here, under its own name."""

    def __init__(self, routines: Routines, task: Task, views: list[View], space: Workspace) -> None:
        self.routines, self.task, self.space = routines, task, space
        self.operands, self.results = views[: len(task.operands)], views[len(task.operands) :]
        self._a: Part | None = None

    @property
    def a(self) -> Part:
        """The workspace that holds the first operand, and later its factors."""
        self._a = self._a or self.space.stack("factors", self.operands[0].shape[-2], self.task.n)
        return self._a

    @_recipe(lambda task: workspace.inverse_capacity(task.batch, task.operands[0].dtype, task.n))
    def inv(self) -> None:
        space, (source,), (result, info) = self.space, self.operands, self.results
        lu = self.a if result.dtype.is_half else space.part(result).transposed()
        pivots = space.integers("raw pivots", self.task.n, WORD)
        scaling, invalid = space.equilibrate(space.part(source), scratch=pivots)
        space.move(space.part(source), lu, Move.STANDS_IN, scaling, invalid)
        x = self.routines.invert(space, lu, pivots)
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
        _, invalid = self._factor(pivots=space.part(pivots).address(), info=info)
        space.move(self.a, space.part(lu), invalid=invalid)

    @_recipe()
    def det(self) -> None:
        self._factor(determinants=self.results)

    slogdet = det

    @_recipe()
    def cholesky(self) -> None:
        space, reported = self.space, self.space.integers("reported")
        source, target = space.part(self.operands[0]), space.part(self.results[0])
        if self.task.options & options.UPPER:
            source, target = source.transposed(), target.transposed()
        space.move(source, self.a, Move.LOWER_ONLY, name="a")
        assert self.routines.factor_cholesky
        self.routines.factor_cholesky(space, self.a, reported)
        space.finish_cholesky(self.a, reported, target, self.results[1])

    @_recipe(_solve_capacity)
    def solve(self) -> None:
        _, *determinants, info = self.results
        scaling, invalid = self._factor(determinants=determinants, info=info, orders=True)
        self._solve_factored(invalid, self.space.integers("order", self.task.n), scaling)

    solve_slogdet = solve

    @_recipe(_solve_capacity, factors=False)
    def lu_solve(self) -> None:
        space, reported = self.space, self.space.integers("reported")
        space.move(space.part(self.operands[0]), self.a, name="a")
        order = space.order_rows(space.part(self.operands[1]), reported)
        invalid = space.zeros("invalid")
        space.find_info(self.a, Rule.AS_REPORTED, self.results[1], reported, invalid)
        space.flag_not_finite(self.a, invalid)
        self._solve_factored(invalid, order)

    @_recipe(_solve_capacity, factors=False)
    def solve_triangular(self) -> None:
        space, flags = self.space, self.task.options
        space.move(space.part(self.operands[0]), self.a, name="a")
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

    def _factor(
        self,
        *,
        pivots: int = 0,
        determinants: Sequence[View] = (),
        info: View | None = None,
        orders: bool = False,
    ) -> tuple[Scaling, int]:
        """Factors the chunk, and returns what `stage_for_lu` found.

        If there are `pivots` to fill, the factors are a result, and so are not scaled. If `orders`
        is true, the workspace's "order" is set to the order of the rows.
        """
        space, source = self.space, self.space.part(self.operands[0])
        rows, is_pivoted = source.core[0], not self.task.options & options.UNPIVOTED
        space.reserve_for_lu(rows)
        scaling, invalid = space.stage_for_lu(source, self.a, scaled=not pivots)
        raw = space.integers("raw pivots", rows, WORD) if is_pivoted else 0
        space.review_lu(
            source,
            self.a,
            (raw, *self.routines.factor_lu(space, self.a, raw)),
            scaling,
            invalid,
            # Only the factors themselves need what comes after a zero pivot.
            past_zeros=bool(pivots) and self.routines.may_stop_at_zero,
            pivots=pivots or space.integers("pivots", rows),
            order=space.integers("order", rows) if orders else 0,
            determinants=determinants,
            info=info,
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
        """Solves with each triangle in `steps`, for a block of right-hand sides at a time.

        The exchanges and the scaling of A's rows are applied to B, or to X if A is transposed.
        """
        space, width = self.space, _block_width(self.task)
        sides, result = space.part(self.operands[-1]), space.part(self.results[0])
        if self.task.options & options.TRANSPOSED:
            result, before, after = Part(*result[:2], order), UNSCALED, scaling
        else:
            sides, before, after = Part(*sides[:2], order), scaling, UNSCALED
        conjugate = Move.CONJUGATE if self.task.options & options.CONJUGATED else 0
        for first in range(0, self.task.columns, width):
            count = min(width, self.task.columns - first)
            x = space.stack("sides", self.task.n, width).columns(0, count)
            space.move(sides.columns(first, count), x, conjugate, before, name="x")
            for step in steps:
                self.routines.substitute(space, self.a, x, step)
            space.move(x, result.columns(first, count), conjugate, after, invalid)


def plan(routines: Routines, task: Task) -> Launch:
    return jobs.plan(partial(getattr(_Job, task.op.name), routines), task)
