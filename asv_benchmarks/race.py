"""What the benchmarks share. asv skips one whose set-up raises NotImplementedError."""

import contextlib
import importlib

import numpy as np

from cuinv.cli import contenders, info, sweep, workloads
from cuinv.cli.contenders import Problem, Trial

# Imported before asv forks, which saves seconds each time, and gives all the same base of memory.
for _module in "scipy.linalg", "torch", "jax", "cupy":
    with contextlib.suppress(ImportError):
        importlib.import_module(_module)

DTYPES = ["float32", "float64", "complex64", "complex128"]
CPU_LIBRARIES = ["cuinv", "torch", "numpy", "scipy", "jax"]
GPU_LIBRARIES = ["cuinv", "torch", "cupy", "jax"]


def require_gpu() -> None:
    if reason := info.why_no_gpu():
        raise NotImplementedError(reason)


def large_batch(dtype: str, n: int, on_gpu: bool) -> int:
    """On a GPU, several times its L2 cache."""
    size = sweep.LARGE_BYTES["cuda"] if on_gpu else 1 << 20
    return max(2, size // (n * n * np.dtype(dtype).itemsize))


def prepare(library: str, problem: Problem) -> Trial:
    """A call that waits for the device, and has been made once, so that it has compiled."""
    if problem.on_gpu:
        require_gpu()
    available = {"cuinv": contenders.ours} | contenders.installed_peers(problem.on_gpu)
    if library not in available:
        raise NotImplementedError(f"{library} is not installed")
    call = available[library](problem)
    call()
    return call


def prepare_op(library: str, op: str, dtype: str, n: int, on_gpu: bool, batch: int = 0) -> Trial:
    if on_gpu:
        require_gpu()
    operands = workloads.operands(op, dtype, n, batch or large_batch(dtype, n, on_gpu))
    return prepare(library, Problem(operands, on_gpu, op))


class Brief:
    """The suite has over a thousand cells, so each gets a few short samples."""

    rounds, repeat, sample_time, warmup_time = 1, (3, 7, 0.2), 0.005, 0
    call: Trial
