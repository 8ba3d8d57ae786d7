"""Hermitian eigenvalues. Both operations have the same teams, and so the same values."""

from cuinv.backends.cuda.configuration import Configuration
from cuinv.backends.cuda.tiling import usual_teams, warps_for
from cuinv.backends.tasks import Task


def eigh(task: Task, has_vectors: bool = True) -> Configuration:
    teams, n, working = usual_teams(task), task.n, task.operands[0].dtype.working
    if teams.lanes > 1:  # the matrix, three vectors and the real rotations are in shared memory
        row_bytes = (n + 4) * working.itemsize + has_vectors * n * working.real_part.itemsize
        teams = teams._replace(warps=warps_for(teams.lanes, n * row_bytes))
    task = task._replace(results=task.results[-1:])  # the values have the real part of its dtype
    return teams.configure(task, "ops/eigh.cu", "eigh", has_vectors)


def eigvalsh(task: Task) -> Configuration:
    return eigh(task, has_vectors=False)
