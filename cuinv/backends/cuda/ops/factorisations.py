"""LU, Cholesky and determinants. A team's size changes no bit of a result."""

from cuinv.backends.cuda.configuration import Configuration, instance, usual_arguments
from cuinv.backends.cuda.tiling import THREADS, WARP, teams_for, usual_teams
from cuinv.backends.tasks import Task
from cuinv.views import ceil_div

_LARGE_COFACTOR_WARPS = 16


def lu_factor(task: Task) -> Configuration:
    return usual_teams(task).configure(task, "ops/lu_factor.cu", "lu_factor")


def plu(task: Task) -> Configuration:
    (m, n), size = task.operands[0].shape[-2:], task.operands[0].dtype.working.itemsize
    teams = teams_for(m, max(m, n), size)._replace(columns=n)  # P may be larger than A
    return teams.configure(task, "ops/plu.cu", "plu")


def lu_unpivoted(task: Task) -> Configuration:
    return plu(task)._replace(absent=(1,))  # no P


def cholesky(task: Task) -> Configuration:
    return usual_teams(task).configure(task, "ops/cholesky.cu", "cholesky")


def cholesky_backward(task: Task) -> Configuration:
    return usual_teams(task).configure(task, "ops/cholesky_backward.cu", "cholesky_backward")


def spd_inv(task: Task, is_factored: bool = False) -> Configuration:
    return usual_teams(task).configure(task, "ops/spd_inverse.cu", "spd_inverse", is_factored)


def cholesky_inverse(task: Task) -> Configuration:
    return spd_inv(task, is_factored=True)


def slogdet(task: Task) -> Configuration:
    return usual_teams(task).configure(task, "ops/det.cu", "determinant")


def det(task: Task) -> Configuration:
    return slogdet(task)._replace(absent=(2,))  # no logarithms


def det_backward(task: Task) -> Configuration:
    # Where there is no gradient, A's layout takes the place of its own, and is not read.
    task = task._replace(operands=(task.operands[0].transposed(), task.operands[-1]))
    return usual_teams(task).configure(task, "ops/cofactor.cu", "cofactor")


def cofactor(task: Task) -> Configuration:
    if task.n <= WARP:
        return det_backward(task)._replace(absent=(1,))
    a, warps = task.operands[0].transposed(), _LARGE_COFACTOR_WARPS
    file, task = "ops/cofactor.cu", task._replace(operands=(a,))
    name, arguments = instance("large_cofactor", a.dtype, warps), usual_arguments(task, task.n)
    steps = task.batch * task.n * max(16, 2 * a.dtype.itemsize)  # a Step takes at most this
    return Configuration(file, name, task.batch, warps * WARP, arguments, workspace_bytes=steps)


def row_order(task: Task) -> Configuration:
    blocks, arguments = ceil_div(task.batch, THREADS), usual_arguments(task, 0, task.n)
    name = instance("row_order")
    return Configuration("ops/row_order.cu", name, blocks, THREADS, arguments, absent=(2,))
