"""How a matrix is spread over the registers of a grid of lanes. Nothing here has been timed."""

from typing import NamedTuple

from cuinv.backends.cuda.configuration import Configuration, instance, usual_arguments
from cuinv.backends.cuda.tiling import WARP, lanes_for
from cuinv.backends.tasks import Task
from cuinv.views import ceil_div

# The most columns and bytes that a lane should hold. A long matrix's team is large already.
_SHARE, _SHARE_IF_LONG = (4, 144), (9, 288)
_MOST_LANES = 256  # each may then have all the registers that a thread can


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


def grid_for(task: Task, rows: int, columns: int) -> Grid:
    """Only the leading square of a wide matrix is held."""
    most_columns, most_bytes = _SHARE if rows <= WARP else _SHARE_IF_LONG
    across = min(WARP, lanes_for(columns, most_columns))
    row_bytes = ceil_div(min(rows, columns), across) * task.operands[0].dtype.working.itemsize
    return Grid(across, min(lanes_for(rows * row_bytes, most_bytes), _MOST_LANES // across))
