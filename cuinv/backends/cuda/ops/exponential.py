"""The exponential of any square matrix."""

from cuinv.backends.cuda.configuration import Configuration
from cuinv.backends.cuda.grids import grid_for
from cuinv.backends.tasks import Task


def matrix_exp(task: Task) -> Configuration:
    return grid_for(task, task.n, task.n).configure(task, "ops/matrix_exp.cu", "matrix_exp", task.n)
