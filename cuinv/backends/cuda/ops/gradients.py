"""The backward passes that work in sheets: see core/sheet.cuh. Nothing here has been timed."""

from functools import partial

from cuinv.backends.cuda.configuration import Configuration
from cuinv.backends.cuda.tiling import Teams, lanes_for, warps_for
from cuinv.backends.tasks import Task

# Their operands are read from shared memory, so small sheets, for many warps, matter most.
_LANE_BYTES = 128
_SHEETS = 3  # two matrices, and at most as much again


def _in_sheets(template: str, task: Task) -> Configuration:
    (m, n), size = task.operands[0].shape[-2:], task.operands[0].dtype.itemsize
    lanes = lanes_for(m, max(1, _LANE_BYTES // ((n | 1) * size)))
    teams = Teams(m, n, lanes, warps_for(lanes, _SHEETS * m * (n | 1) * size))
    return teams.configure(task, f"ops/{template}.cu", template)


eigh_backward = partial(_in_sheets, "eigh_backward")
svd_backward = partial(_in_sheets, "svd_backward")
qr_backward = partial(_in_sheets, "qr_backward")
lu_backward = partial(_in_sheets, "lu_backward")


def lu_product_backward(task: Task) -> Configuration:
    # There is no info. G's layout takes the place of its own, and is not read.
    task = task._replace(operands=(*task.operands, task.operands[-1]))
    return lu_backward(task)._replace(absent=(3,))
