"""Products. Nothing here has been timed."""

from cuinv.backends.cuda.configuration import Configuration, instance, usual_arguments
from cuinv.backends.cuda.tiling import THREADS, Teams, lanes_for, warps_for
from cuinv.backends.tasks import Task
from cuinv.views import ceil_div


def matmul(task: Task, template: str = "matmul") -> Configuration:
    (rows, depth), columns = task.operands[0].shape[-2:], task.columns
    height, width = 4, 4 if columns > 12 else 1  # of a thread's entries
    blocks = ceil_div(task.batch * ceil_div(rows, height) * ceil_div(columns, width), THREADS)
    name = instance(template, task.operands[0].dtype, task.results[0].dtype, height, width)
    arguments = usual_arguments(task, rows, depth, columns)
    return Configuration(f"ops/{template}.cu", name, blocks, THREADS, arguments)


def solve_backward(task: Task) -> Configuration:
    g, x = task.operands
    return matmul(task._replace(operands=(g, x.transposed())), "solve_backward")


def inv_backward(task: Task) -> Configuration:
    n, size = task.n, task.operands[0].dtype.working.itemsize
    lanes = lanes_for(n, max(1, 128 // (n * size)))
    teams = Teams(n, n, lanes, warps_for(lanes, 2 * n * n * size))
    return teams.configure(task, "ops/inverse_backward.cu", "inverse_backward")
