"""LU and determinants. A team's size changes no bit of a result."""

from cuinv.backends.cuda.configuration import Configuration, instance, usual_arguments
from cuinv.backends.cuda.tiling import THREADS, teams_for, usual_teams
from cuinv.backends.tasks import Task
from cuinv.views import ceil_div


def lu_factor(task: Task) -> Configuration:
    return usual_teams(task).configure(task, "ops/lu_factor.cu", "lu_factor")


def plu(task: Task) -> Configuration:
    (m, n), size = task.operands[0].shape[-2:], task.operands[0].dtype.working.itemsize
    teams = teams_for(m, max(m, n), size)._replace(columns=n)  # P may be larger than A
    return teams.configure(task, "ops/plu.cu", "plu")


def lu_unpivoted(task: Task) -> Configuration:
    return plu(task)._replace(absent=(1,))  # no P


def slogdet(task: Task) -> Configuration:
    return usual_teams(task).configure(task, "ops/det.cu", "determinant")


def det(task: Task) -> Configuration:
    return slogdet(task)._replace(absent=(2,))  # no logarithms


def row_order(task: Task) -> Configuration:
    blocks, arguments = ceil_div(task.batch, THREADS), usual_arguments(task, 0, task.n)
    name = instance("row_order")
    return Configuration("ops/row_order.cu", name, blocks, THREADS, arguments, absent=(2,))
