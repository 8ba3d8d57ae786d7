"""Hermitian eigenvalues, and what follows from them. All have the same teams, and so values."""

from functools import partial

from cuinv.backends.cuda.configuration import Configuration
from cuinv.backends.cuda.tiling import Teams, usual_teams, warps_for
from cuinv.backends.tasks import Task


def _teams(task: Task, has_vectors: bool = True) -> Teams:
    teams, n, working = usual_teams(task), task.n, task.operands[0].dtype.working
    if teams.lanes == 1:
        return teams
    # The matrix, three vectors and the real rotations are in shared memory.
    row_bytes = (n + 4) * working.itemsize + has_vectors * n * working.real_part.itemsize
    return teams._replace(warps=warps_for(teams.lanes, n * row_bytes))


def eigh(task: Task, has_vectors: bool = True) -> Configuration:
    task = task._replace(results=task.results[-1:])  # the values have the real part of its dtype
    return _teams(task, has_vectors).configure(task, "ops/eigh.cu", "eigh", has_vectors)


def eigvalsh(task: Task) -> Configuration:
    return eigh(task, has_vectors=False)


def _function(template: str, task: Task) -> Configuration:
    return _teams(task).configure(task, "ops/hermitian_functions.cu", template)


matrix_sqrth = partial(_function, "matrix_sqrth")
matrix_logh = partial(_function, "matrix_logh")
matrix_exph = partial(_function, "matrix_exph")
matrix_powerh = partial(_function, "matrix_powerh")


def sylvester(task: Task) -> Configuration:
    teams, n = usual_teams(task), task.n
    sheets_bytes = 2 * n * (n + 2) * task.operands[0].dtype.itemsize
    teams = teams._replace(warps=warps_for(teams.lanes, sheets_bytes))
    return teams.configure(task, "ops/sylvester.cu", "sylvester")
