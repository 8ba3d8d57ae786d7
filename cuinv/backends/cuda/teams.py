"""Launches the kernels that give each matrix a team of lanes: all but the inverse's.

Nothing here has been timed. A team's size changes no bit of a result.
"""

from collections.abc import Callable
from typing import NamedTuple

from cuinv.backends.cuda import layout, loader
from cuinv.backends.cuda.jobs import Queue
from cuinv.backends.cuda.tiling import WARP, ceil_div
from cuinv.backends.tasks import Context, Task
from cuinv.dtypes import DType

# Fewer lanes for each matrix idle less, but then fewer warps fit in an SM's shared memory.
_LANE_BYTES = 288
_BLOCK_BYTES = 16 << 10
_MOST_WARPS = 4
# Of B. A wider one is split among whole warps.
_COLUMNS_PER_LANE = 16
_FEW_COLUMNS = 3
_LARGE_COFACTOR_WARPS = 16
_PRODUCT_HEIGHT = 4
_THREADS = 128

_SYSTEMS = {
    "solve": "General",
    "solve_slogdet": "General",
    "lu_solve": "Factored",
    "solve_triangular": "Triangular",
}
_FILES = {"lu_factor": "factorisation", "cholesky": "factorisation", "determinant": "factorisation"}


class Teams(NamedTuple):
    n: int
    lanes: int
    warps: int

    def blocks(self, turns: int) -> int:
        return ceil_div(turns, self.warps * WARP // self.lanes)


def choose(dtype: DType, n: int, columns: int = 0) -> Teams:
    matrix_bytes = n * n * dtype.working.itemsize
    lanes = min(WARP, 1 << (ceil_div(matrix_bytes, _LANE_BYTES) - 1).bit_length())
    if columns > lanes * _COLUMNS_PER_LANE:
        lanes = WARP
    # With its padding, a matrix takes at most this.
    warp_bytes = WARP // lanes * (ceil_div(n, lanes) | 1) * lanes * (n | 1) * dtype.working.itemsize
    return Teams(n, lanes, max(1, min(_MOST_WARPS, _BLOCK_BYTES // warp_bytes)))


def instance(
    primitive: str, source: DType, result: DType, teams: Teams, columns: int = 0
) -> tuple[str, str]:
    arguments = (
        f"cuinv::{source.name}, cuinv::{result.name}, cuinv::Teams<{', '.join(map(str, teams))}>"
    )
    if primitive in _SYSTEMS:
        is_wide = str(teams.lanes > 1 and columns > _FEW_COLUMNS).lower()
        system = f"cuinv::System::{_SYSTEMS[primitive]}, {is_wide}"
        return "solve.cu", f"cuinv::solve<{arguments}, {system}>"
    name = "determinant" if primitive in ("det", "slogdet") else primitive
    return f"{_FILES.get(name, name)}.cu", f"cuinv::{name}<{arguments}>"


def _load(task: Task, teams: Teams) -> loader.Kernel:
    types = task.operands[0].dtype, task.results[0].dtype
    return loader.load(*instance(task.primitive, *types, teams, task.columns), task.device.ordinal)


def _factorisation(task: Task) -> Queue:
    teams = choose(task.operands[0].dtype, task.n)
    kernel, blocks, threads = _load(task, teams), teams.blocks(task.batch), teams.warps * WARP
    fixed = layout.pack(task.operands[0]), task.batch, task.options
    can_fail = task.primitive in ("lu_factor", "cholesky")
    no_logarithms = (0,) if task.primitive == "det" else ()  # it runs the kernel of `slogdet`

    def queue(addresses: list[int], any_failed: int, context: Context) -> None:
        last = (any_failed,) if can_fail else no_logarithms
        kernel.launch(blocks, threads, context.stream, *fixed, *addresses, *last)

    return queue


def _system(task: Task) -> Queue:
    teams = choose(task.operands[0].dtype, task.n, task.columns)
    kernel, width = _load(task, teams), teams.lanes * _COLUMNS_PER_LANE
    blocks = teams.blocks(task.batch * max(1, ceil_div(task.columns, width)))
    # Where there are no pivots, B takes their place, and is not read as such.
    layouts = [layout.pack(task.operands[i]) for i in (0, 1, -1)]
    fixed = *layouts, task.batch, task.options, task.columns, width

    def queue(addresses: list[int], any_failed: int, context: Context) -> None:
        *_, sides = operands = addresses[: len(task.operands)]
        result, *determinants, info = addresses[len(operands) :]
        arrays = *operands[:2], sides, result, *(determinants or (0, 0)), info
        kernel.launch(blocks, teams.warps * WARP, context.stream, *fixed, *arrays, any_failed)

    return queue


def _cofactor(task: Task) -> Queue:
    task = task._replace(operands=(task.operands[0].transposed(),))
    if task.n <= WARP:
        return _factorisation(task)
    (a,), warps = task.operands, _LARGE_COFACTOR_WARPS
    name = f"cuinv::large_cofactor<cuinv::{a.dtype.name}, {warps}>"
    kernel = loader.load("cofactor.cu", name, task.device.ordinal)
    step_bytes = max(16, 2 * a.dtype.itemsize)  # a Step at most

    def queue(addresses: list[int], any_failed: int, context: Context) -> None:
        steps, _memory = context.allocate(task.batch * task.n * step_bytes, task.device)
        kernel.launch(
            task.batch, warps * WARP, context.stream, layout.pack(a), task.n, *addresses, steps
        )

    return queue


def _matmul(task: Task) -> Queue:
    a, b = task.operands
    height, width = _PRODUCT_HEIGHT, _product_width(task.columns)
    name = f"cuinv::matmul<cuinv::{a.dtype.name}, {height}, {width}>"
    kernel = loader.load("matmul.cu", name, a.device.ordinal)
    threads = task.batch * ceil_div(a.shape[-2], height) * ceil_div(task.columns, width)
    blocks = ceil_div(threads, _THREADS)
    fixed = layout.pack(a), layout.pack(b), task.batch, *a.shape[-2:], task.columns

    def queue(addresses: list[int], any_failed: int, context: Context) -> None:
        kernel.launch(blocks, _THREADS, context.stream, *fixed, *addresses)

    return queue


def _product_width(columns: int) -> int:
    return 4 if columns > 12 else 1


def _row_order(task: Task) -> Queue:
    kernel = loader.load("row_order.cu", "cuinv::row_order", task.device.ordinal)
    blocks = ceil_div(task.batch, _THREADS)
    fixed = layout.pack(task.operands[0]), 0, task.batch, task.n

    def queue(addresses: list[int], any_failed: int, context: Context) -> None:
        kernel.launch(blocks, _THREADS, context.stream, *fixed, *addresses, 0)

    return queue


PREPARE: dict[str, Callable[[Task], Queue]] = {
    **dict.fromkeys(["lu_factor", "cholesky", "det", "slogdet"], _factorisation),
    **dict.fromkeys(_SYSTEMS, _system),
    "cofactor": _cofactor,
    "matmul": _matmul,
    "row_order": _row_order,
}
