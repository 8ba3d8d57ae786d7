"""Solves. Nothing here has been timed."""

from functools import partial

from cuinv.backends.cuda.configuration import Configuration, usual_arguments
from cuinv.backends.cuda.tiling import WARP, usual_teams
from cuinv.backends.tasks import Task
from cuinv.views import ceil_div

_COLUMNS_PER_LANE = 16  # of B. A wider one is split among whole warps.
_FEW_COLUMNS = 3
_PIVOTS, _SIGNS, _LOGARITHMS = 1, 4, 5  # among the arrays of solve.cu


def _solve(system: str, absent: tuple[int, ...], task: Task) -> Configuration:
    teams, columns = usual_teams(task), task.columns
    if columns > teams.lanes * _COLUMNS_PER_LANE:
        teams = usual_teams(task, lanes=WARP)
    width, is_wide = teams.lanes * _COLUMNS_PER_LANE, teams.lanes > 1 and columns > _FEW_COLUMNS
    # Where there are no pivots, B's layout takes the place of theirs, and is not read.
    task = task._replace(operands=(*task.operands[:2], task.operands[-1]))
    return teams.configure(task, "ops/solve.cu", "solve", f"System::{system}", is_wide)._replace(
        blocks=teams.blocks(task.batch * max(1, ceil_div(columns, width))),
        arguments=usual_arguments(task, columns, width),
        absent=absent,
    )


solve = partial(_solve, "General", (_PIVOTS, _SIGNS, _LOGARITHMS))
solve_slogdet = partial(_solve, "General", (_PIVOTS,))
lu_solve = partial(_solve, "Factored", (_SIGNS, _LOGARITHMS))
solve_triangular = partial(_solve, "Triangular", (_PIVOTS, _SIGNS, _LOGARITHMS))
cholesky_solve = partial(_solve, "Cholesky", (_PIVOTS, _SIGNS, _LOGARITHMS))
