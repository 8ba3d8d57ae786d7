"""QR, the SVD, and what follows from them. Nothing here has been timed."""

from typing import NamedTuple

from cuinv.backends.cuda.configuration import Configuration, instance, usual_arguments
from cuinv.backends.cuda.tiling import WARP, lanes_for
from cuinv.backends.tasks import Task
from cuinv.views import ceil_div

# The most columns and bytes that a lane should hold. A long matrix's team is large already.
_SHARE, _SHARE_IF_LONG = (4, 144), (9, 288)
_MOST_LANES = 256  # each may then have all the registers that a thread can
_SIDES_PER_LANE = 16

_QR, _SVD, _LEAST_SQUARES = "ops/qr.cu", "ops/svd.cu", "ops/least_squares.cu"


class Grid(NamedTuple):
    """The lanes for each matrix: see core/grid.cuh. Its sums, and so its bits, depend on them."""

    across: int
    down: int

    def blocks(self, turns: int) -> int:
        return ceil_div(turns, max(1, WARP // (self.across * self.down)))

    def configure(self, task: Task, file: str, template: str, *more: object) -> Configuration:
        name = instance(template, task.operands[0].dtype, task.results[0].dtype, self, *more)
        threads = max(WARP, self.across * self.down)
        return Configuration(file, name, self.blocks(task.batch), threads, usual_arguments(task))


def _grid(task: Task, rows: int, columns: int) -> Grid:
    """Only the leading square of a wide matrix is held."""
    most_columns, most_bytes = _SHARE if rows <= WARP else _SHARE_IF_LONG
    across = min(WARP, lanes_for(columns, most_columns))
    row_bytes = ceil_div(min(rows, columns), across) * task.operands[0].dtype.working.itemsize
    return Grid(across, min(lanes_for(rows * row_bytes, most_bytes), _MOST_LANES // across))


def qr(task: Task, has_basis: bool = True) -> Configuration:
    (m, n), height = task.operands[0].shape[-2:], task.results[-1].shape[-2]
    return _grid(task, m, n).configure(task, _QR, "qr", m, n, height, has_basis)


qr_complete = qr


def qr_triangle(task: Task) -> Configuration:
    return qr(task, has_basis=False)._replace(absent=(1,))


def householder_product(task: Task) -> Configuration:
    (m, n), count = task.operands[0].shape[-2:], task.operands[1].shape[-2]
    return _grid(task, m, n).configure(task, _QR, "householder_product", m, n, count)


def _is_wide(task: Task) -> bool:
    return task.operands[0].shape[-2] < task.n


def _as_tall(task: Task) -> tuple[Task, Grid, int, int]:
    if _is_wide(task):
        task = task._replace(operands=(task.operands[0].transposed(), *task.operands[1:]))
    m, k = task.operands[0].shape[-2:]
    return task, _grid(task, m, k), m, k


def _on_tall(task: Task, file: str, template: str, *more: object) -> Configuration:
    tall, grid, m, k = _as_tall(task)
    return grid.configure(tall, file, template, m, k, *more)


def svd(task: Task) -> Configuration:
    u, _, vh = task.results
    return _on_tall(task, _SVD, "svd", _is_wide(task), max(u.shape[-1], vh.shape[-2]))


svd_full = svd


def svdvals(task: Task) -> Configuration:
    return _on_tall(task, _SVD, "svdvals")


def spectral_cond(task: Task) -> Configuration:
    return _on_tall(task, _SVD, "spectral_cond")


def matrix_rank(task: Task) -> Configuration:
    return _on_tall(task, _LEAST_SQUARES, "matrix_rank")


def pinv(task: Task) -> Configuration:
    return _on_tall(task, _LEAST_SQUARES, "pinv", _is_wide(task))


def pinv_by_numbers(task: Task) -> Configuration:
    return _on_tall(task, _LEAST_SQUARES, "pinv_by_numbers", _is_wide(task))


def lstsq(task: Task) -> Configuration:
    tall, grid, _, _ = _as_tall(task)
    parts = max(1, ceil_div(task.columns, grid.across * _SIDES_PER_LANE))
    return _on_tall(task, _LEAST_SQUARES, "lstsq", _is_wide(task))._replace(
        blocks=grid.blocks(task.batch * parts), arguments=usual_arguments(tall, task.columns, parts)
    )
