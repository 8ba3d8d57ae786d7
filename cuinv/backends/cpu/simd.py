"""Calls the C++ kernels in csrc/."""

import math

from cuinv.backends.cpu import threads
from cuinv.backends.cpu._kernels import instruction_sets, inverse
from cuinv.views import Context, Dense, View

instruction_set = instruction_sets()[0]

# A thread takes tens of microseconds to start, so each must get a few hundred of work. A matrix
# costs about itemsize * n^2 * (n + 16) units, and a core does some 40,000 in a microsecond.
_WORK_PER_THREAD = 10_000_000


def start() -> str:
    return f"{instruction_set} instructions"


def inv(a: View, result: Dense, info: Dense, context: Context) -> bool:
    a = a.merge_batch_axes()
    failures = inverse(
        instruction_set,
        a.address,
        a.dtype.real,
        a.dtype.is_complex,
        a.shape,
        a.strides,
        result.address,
        result.dtype.real,
        info.address,
        _thread_count(a, context),
    )
    return failures > 0


def _thread_count(a: View, context: Context) -> int:
    n, count = a.shape[-1], math.prod(a.shape[:-2])
    worthwhile = min(count, count * a.dtype.working.itemsize * n * n * (n + 16) // _WORK_PER_THREAD)
    return 1 if worthwhile < 2 else min(worthwhile, threads.allowed(context.max_threads))
