"""LU, Cholesky and determinants. A team's size changes no bit of a result."""

from cuinv.backends.cuda.configuration import Configuration, instance, usual_arguments
from cuinv.backends.cuda.tiling import THREADS, WARP, usual_teams
from cuinv.backends.tasks import Task
from cuinv.views import ceil_div

_LARGE_COFACTOR_WARPS = 16


def lu_factor(task: Task) -> Configuration:
    return usual_teams(task).configure(task, "ops/lu_factor.cu", "lu_factor")


def cholesky(task: Task) -> Configuration:
    return usual_teams(task).configure(task, "ops/cholesky.cu", "cholesky")


def slogdet(task: Task) -> Configuration:
    return usual_teams(task).configure(task, "ops/det.cu", "determinant")


def det(task: Task) -> Configuration:
    return slogdet(task)._replace(absent=(2,))  # no logarithms


def cofactor(task: Task) -> Configuration:
    a, warps = task.operands[0].transposed(), _LARGE_COFACTOR_WARPS
    file, task = "ops/cofactor.cu", task._replace(operands=(a,))
    if task.n <= WARP:
        return usual_teams(task).configure(task, file, "cofactor")
    name, arguments = instance("large_cofactor", a.dtype, warps), usual_arguments(task, task.n)
    steps = task.batch * task.n * max(16, 2 * a.dtype.itemsize)  # a Step takes at most this
    return Configuration(file, name, task.batch, warps * WARP, arguments, workspace_bytes=steps)


def row_order(task: Task) -> Configuration:
    blocks, arguments = ceil_div(task.batch, THREADS), usual_arguments(task, 0, task.n)
    name = instance("row_order")
    return Configuration("ops/row_order.cu", name, blocks, THREADS, arguments, absent=(2,))
