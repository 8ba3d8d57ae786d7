"""How many threads CPU work may use."""

import operator
import os

from cuinv.settings import ThreadSetting

_requested: int | None = None
# Whether this thread is one of many that a scheduler keeps busy.
within_a_task = ThreadSetting(False)


def set_num_threads(n: int) -> None:
    """Let CPU work use up to `n` threads, for the whole process.

    This replaces `OMP_NUM_THREADS`. A call still uses no more threads than the affinity mask has
    CPUs, or for tensors than `torch.get_num_threads()`, and small work uses one.
    """
    global _requested
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"cuinv.set_num_threads: n must be an integer, got {n!r}")
    if n < 1:
        raise ValueError(f"cuinv.set_num_threads: n must be at least 1, got {n}")
    _requested = operator.index(n)


def get_num_threads() -> int:
    """The limit from `set_num_threads`, or else from `OMP_NUM_THREADS` and the affinity mask."""
    return _limit(_cpu_count())


def is_limited() -> bool:
    """Whether cuinv has a limit of its own just now."""
    return _requested is not None or within_a_task.value


def allowed(library_limit: int | None) -> int:
    """The most threads that a call may use."""
    if library_limit == 1 or within_a_task.value or (cpus := _cpu_count()) == 1:
        return 1
    return min(_limit(cpus), cpus, library_limit or cpus)


def _limit(cpus: int) -> int:
    if _requested is not None:
        return _requested
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limit = int(outermost) if outermost.isdecimal() else 0
    return min(limit, cpus) if limit else cpus


def _cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
