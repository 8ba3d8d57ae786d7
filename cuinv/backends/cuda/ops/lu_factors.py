"""What follows from the factors of an LU: their unpacking, and their gradients."""

from cuinv.backends.cuda.configuration import Configuration
from cuinv.backends.cuda.tiling import Teams, lanes_for, warps_for
from cuinv.backends.tasks import Task

_LANE_BYTES = 128


def lu_unpack(task: Task) -> Configuration:
    return _teams(task).configure(task, "ops/lu_unpack.cu", "lu_unpack")


def lu_backward(task: Task) -> Configuration:
    return _teams(task).configure(task, "ops/lu_backward.cu", "lu_backward")


def lu_product_backward(task: Task) -> Configuration:
    # There is no info. G's layout takes the place of its own, and is not read.
    task = task._replace(operands=(*task.operands, task.operands[-1]))
    return lu_backward(task)._replace(absent=(3,))


def _teams(task: Task) -> Teams:
    (m, n), size = task.operands[0].shape[-2:], task.operands[0].dtype.itemsize
    row_bytes = (n | 1) * size
    lanes = lanes_for(m, max(1, _LANE_BYTES // row_bytes))
    return Teams(m, n, lanes, warps_for(lanes, 3 * m * row_bytes))
