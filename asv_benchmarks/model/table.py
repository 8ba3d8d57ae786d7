"""Writes the modelled times that `python -m cuinv bench --full` prints: `make modelled`."""

import itertools
from concurrent.futures import ProcessPoolExecutor

from cuinv.cli import modelled, rehearsal, survey, sweep
from cuinv.cli.rehearsal import Job
from cuinv.testing.table import FIRST

from .estimate import estimate
from .profile import profiles


def jobs() -> list[Job]:
    """Lists the default sweep, and those of the surveyed functions that are a single kernel."""
    single = [name for name in rehearsal.FUNCTIONS if FIRST[name].one_kernel]
    pairs = [*itertools.product(["inv"], sweep.DTYPES), *itertools.product(single, [survey.DTYPE])]
    every = (Job(*pair, n) for pair in pairs for n in survey.SIZES)
    return [job for job in every if _is_one_kernel(job)]


def _is_one_kernel(job: Job) -> bool:
    """A library's route may launch one kernel of ours too, but that is not its whole time."""
    return [kernel.is_composed for kernel in rehearsal.kernels(job).values()] == [False]


def _row(job: Job) -> str:
    (kernel,) = profiles(job)
    return f"{job.function},{job.dtype},{job.n},{estimate(kernel).time:.3g}"


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        rows = "function,dtype,n,nanoseconds", *pool.map(_row, jobs())
    modelled.TABLE.write_text("\n".join(rows) + "\n", "ascii")
