"""The kernels of backward passes, which work in sheets: see core/sheet.cuh. None is timed."""

from functools import partial

from cuinv.backends.cuda.configuration import Configuration
from cuinv.backends.cuda.tiling import WARP, Teams, lanes_for, warps_for
from cuinv.backends.tasks import Task

# Their operands are read from shared memory, so small sheets, for many warps, matter most.
_LANE_BYTES = 128
_SHEETS = 3  # two matrices, and at most as much again
_LONGEST_SHARED_ROW = 256  # in bytes: with a longer one in each lane, six sheets outgrow a block


def _in_sheets(template: str, task: Task, *widths: int) -> Configuration:
    """`widths` are the columns of other operands, which the template takes too."""
    (m, n), size = task.operands[0].shape[-2:], task.operands[0].dtype.itemsize
    row_bytes = (max([n, *widths]) | 1) * size
    lanes = lanes_for(m, max(1, _LANE_BYTES // row_bytes))
    teams = Teams(m, n, lanes, warps_for(lanes, _SHEETS * m * row_bytes))
    return teams.configure(task, f"ops/{template}.cu", template, *widths)


eigh_backward = partial(_in_sheets, "eigh_backward")
svd_backward = partial(_in_sheets, "svd_backward")
qr_backward = partial(_in_sheets, "qr_backward")


def values_backward(task: Task) -> Configuration:
    return _in_sheets("values_backward", task, task.columns)


def pinv_backward(task: Task) -> Configuration:
    return _all_in_sheets("pinv_backward", task)


def lstsq_backward(task: Task) -> Configuration:
    return _all_in_sheets("lstsq_backward", task, task.columns)


def householder_backward(task: Task) -> Configuration:
    return _all_in_sheets("householder_backward", task, task.operands[1].shape[-2])


def _all_in_sheets(template: str, task: Task, *widths: int) -> Configuration:
    """Every operand has a sheet to itself, so a warp takes a block's shared memory."""
    (m, n), size = task.operands[0].shape[-2:], task.operands[0].dtype.itemsize
    row_bytes = (max([min(m, n), *widths]) | 1) * size
    lanes = lanes_for(max(m, n), max(1, _LANE_BYTES // row_bytes))
    if row_bytes > _LONGEST_SHARED_ROW:
        lanes = WARP
    return Teams(m, n, lanes, warps=1).configure(task, f"ops/{template}.cu", template, *widths)
