"""Calls the C++ kernels in csrc/."""

import math

from cuinv.arrays import Context
from cuinv.backends.cpu import openmp, threads
from cuinv.backends.cpu._kernels import Plan, instruction_sets
from cuinv.backends.tasks import Launch, Task
from cuinv.views import Shape, View

instruction_set = instruction_sets()[0]

# Factoring costs about itemsize * n^2 * (n + 16) units. A core does 40,000 to 160,000 of them in a
# microsecond. A new thread takes about 100 microseconds to start, so each must get a few hundred
# microseconds of work. The threads of a library's pool start sooner.
_WORK_PER_NEW_THREAD = 25_000_000
_WORK_PER_POOLED_THREAD = 10_000_000
_WORK_PER_SLICE = 8_000_000
# A lone thread has no load to balance, so long slices save it start-ups of the kernel. But Ctrl-C
# is noticed only between slices.
_WORK_PER_LONE_SLICE = 1_000_000_000
# A slice's fresh pages are cleared together, and should still be in the cache when it writes them.
_BYTES_PER_SLICE = 1 << 20
# Winning the GIL back from another thread can take milliseconds, so a brief call keeps it.
_WORK_UNDER_THE_GIL = 200_000
_MOST_LANES = 32
_SIDES_PER_SHARE = 128
# The cache lines of about this many short columns stay in the L2 cache.
_INTERLEAVED_SIDES_PER_SHARE = 2048
# A longer column has most of its cache lines to itself.
_SHORT_COLUMN_BYTES = 256


def start() -> str:
    return f"{instruction_set} instructions"


def plan(task: Task) -> Launch:
    op, (n, longer) = task.op, sorted(task.operands[0].shape[-2:])
    sides, itemsize = (
        task.columns if task.operands[1:] else 0,
        task.operands[0].dtype.working.itemsize,
    )
    cost = itemsize * longer * max(1, op.factorisations * n + sides) * (n + 16)
    operands = [*map(_layout, task.operands)]
    results = [*map(_output, task.results)]
    shared = _WORK_PER_SLICE * max(1, op.factorisations)  # a costly operation must fill lanes too
    cached = max(_MOST_LANES, _BYTES_PER_SLICE // max(1, *[size for _, size in results]))
    slices = _slice(min(cached, _WORK_PER_LONE_SLICE // cost)), _slice(shared // cost)
    work = (batch := task.batch) * cost
    fixed = task.options, batch, slices, work < _WORK_UNDER_THE_GIL
    native = Plan(instruction_set, op.name, operands, results, *fixed)
    is_a_solve = op.is_square and op.outputs[0].axes == "nr"
    # Threads may share one system's right-hand sides. Each then factors the matrix again, which
    # must be the smaller part of its work.
    most_shares = max(1, sides // max(_SIDES_PER_SHARE, op.factorisations * n)) if is_a_solve else 1
    least_shares = _shares_for_the_cache(task.operands[-1]) if most_shares > 1 else 1
    pooled, new = (
        max(1, min(batch * most_shares, work // least))
        for least in (_WORK_PER_POOLED_THREAD, _WORK_PER_NEW_THREAD)
    )
    if (pooled if task.has_thread_pool else new) == 1:
        return native

    def launch(addresses: list[int], context: Context) -> bool:
        count = threads.allowed(context.max_threads)
        shares = min(most_shares, count // math.gcd(batch, count)) if batch < 4 * count else 1
        shares = max(shares, least_shares)
        # Borrow OpenMP's team only whole. For a smaller team, it would end and restart threads.
        if context.openmp and openmp.is_safe and count == context.max_threads:
            return native.run(addresses, context.scalars, count, context.openmp, shares)
        return native.run(addresses, context.scalars, min(count, new), 0, shares)

    return launch


def _shares_for_the_cache(sides: View) -> int:
    """Returns in how many passes to solve the batch, each of which takes a share of the columns.

    torch's MultivariateNormal interleaves the right-hand sides of its systems. Solving one whole
    system after another would fetch each cache line several times. So it would if the right-hand
    sides were broadcast.
    """
    _, (*_, count, n, columns), (*_, step, _, pitch), dtype, _ = sides.merge_batch_axes()
    if count > 1 and abs(step) < abs(pitch) and n * dtype.itemsize <= _SHORT_COLUMN_BYTES:
        return max(1, columns // _INTERLEAVED_SIDES_PER_SHARE)
    return 1


def _layout(view: View) -> tuple[str, bool, Shape, Shape]:
    _, shape, strides, dtype, _ = view.merge_batch_axes()
    return dtype.real, dtype.is_complex, shape, strides


def _output(view: View) -> tuple[tuple[str, bool, Shape, Shape], int]:
    if not view.is_dense:
        return _layout(view), 0
    return (view.dtype.real, False, (), ()), math.prod(view.shape[-2:]) * view.dtype.itemsize


def _slice(items: int) -> int:
    """Rounds a slice down to whole groups of matrices, which keep every SIMD lane busy."""
    return max(1, items) if items < _MOST_LANES else items - items % _MOST_LANES
