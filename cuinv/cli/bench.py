"""Times cuinv beside the installed peers, after checking its answer."""

from collections.abc import Iterable
from typing import Any

import numpy as np

import cuinv
from cuinv.cli import contenders, info, timing
from cuinv.cli.workloads import Workload
from cuinv.testing.measures import Array

_BUDGET = timing.Budget(repeat_seconds=0.25, longest_call_seconds=0.2)


def report(workloads: Iterable[Workload]) -> None:
    print(f"cuinv {cuinv.__version__}, with up to {cuinv.get_num_threads()} CPU threads")
    for title, matrices in workloads:
        print(f"\n{title}: {' x '.join(map(str, matrices.shape))}, {matrices.dtype}")
        on_gpu = _runs_on_gpu(matrices)
        _report_answer(matrices, on_gpu)
        _report_times(matrices.reshape(-1, *matrices.shape[-2:]), on_gpu)


def worst_residual(a: Array, x: Array) -> float:
    """The largest |XA - I| / (|A| |X|), in 1-norms and double precision."""

    def norms(matrices: Array) -> Any:
        return np.einsum("bij->jb", abs(matrices), order="C").max(axis=0)

    n, wide = a.shape[-1], np.result_type(a, np.float64)
    worst, step = 0.0, max(1, (1 << 18) // n**2)
    for start in range(0, len(a), step):
        left, right = x[start : start + step].astype(wide), a[start : start + step].astype(wide)
        scale = np.ldexp(1.0, np.frexp(abs(right / 2).max(axis=(1, 2), keepdims=True))[1] - 1)
        with np.errstate(over="ignore"):  # then so does the condition number
            ratios = norms(left @ right - np.eye(n)) / (norms(left * scale) * norms(right / scale))
        worst = np.maximum(worst, ratios.max())
    return float(worst)


def _runs_on_gpu(matrices: Array) -> bool:
    if info.why_no_gpu():
        return False
    try:
        cuinv.inv_ex(contenders.to_device(matrices[(0,) * (matrices.ndim - 2)], True))
    except cuinv.BackendError as error:
        _row("not on GPU", str(error))
        return False
    return True


def _report_answer(matrices: Array, on_gpu: bool) -> None:
    a = contenders.to_device(matrices, on_gpu)
    _row("route", f"{'GPU' if on_gpu else 'CPU'} {cuinv.explain(a)}")
    x, codes = map(contenders.to_host, cuinv.inv_ex(a))
    finite = np.isfinite(x).all(axis=(-2, -1))
    for name, which in (("failed", codes != 0), ("not finite", ~finite & (codes == 0))):
        if which.any():
            where = f", the first at {tuple(np.argwhere(which)[0].tolist())}" if which.ndim else ""
            _row(name, f"{which.sum():,} of {which.size:,} matrices{where}")
    if finite.any():
        residual, eps = worst_residual(matrices[finite], x[finite]), float(np.finfo(x.dtype).eps)
        _row("residual", f"{residual:.1e} at worst, as |XA - I| / (|A| |X|); epsilon is {eps:.1e}")


def _report_times(batch: Array, on_gpu: bool) -> None:
    def describe(found: timing.Timing) -> str:
        how = "for only" if found.is_bound else "scaled from"
        return "" if found.timed == len(batch) else f" ({how} the first {found.timed:,})"

    problem = contenders.Problem((batch,), on_gpu)
    ours = timing.measure(contenders.ours, problem, _BUDGET)
    each = f"{timing.nanoseconds_each(ours, len(batch))} ns a matrix"
    _row("cuinv", f"{ours.seconds * 1e3:9.3f} ms  {each}{describe(ours)}")
    casts = ", through float32" if batch.dtype == np.float16 else ""
    for name, theirs in timing.measure_peers(problem, _BUDGET):
        if isinstance(theirs, str):
            _row(name, f"did not run: {theirs:.110}")
        else:
            ratio = f"{timing.ratio(theirs, ours)} times cuinv's{casts}"
            _row(name, f"{theirs.seconds * 1e3:9.3f} ms  {ratio}{describe(theirs)}")


def _row(name: str, text: str) -> None:
    print(f"  {name:<12}{text}", flush=True)
