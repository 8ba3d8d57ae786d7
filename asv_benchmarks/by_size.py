"""Each size and dtype beside the fastest peer: `taskset -c 0 python -m asv_benchmarks.by_size`.

The contenders take turns, so each finds the caches as the others left them.
"""

import argparse
import math
import statistics
import time
import warnings

import numpy as np

from cuinv.cli import contenders
from cuinv.cli.contenders import Problem, Trial
from cuinv.testing.samples import gaussian

from .race import DTYPES

BANDS = (2, 3, 4), (6, 8, 12, 16, 32), (64, 128, 512)
ELEMENTS = 1 << 19
TURNS = 4


def problem_for(op: str, dtype: str, n: int) -> Problem:
    a = gaussian((max(2, ELEMENTS // n**2), n, n), dtype, seed=n)
    a[~(np.linalg.cond(a, 1).real < 1e6 * n)] = np.eye(n)  # NumPy would raise for a singular one
    if op == "cholesky":
        a = a @ a.conj().mT + n * np.eye(n, dtype=dtype)
    elif op == "det":  # which would otherwise overflow
        a /= abs(a).mean() * math.sqrt(n / 2)
    return Problem((a, a[::-1, :, :1].copy()) if op == "solve" else (a,), False, op)


def best_times(trials: dict[str, Trial]) -> dict[str, float]:
    best = dict.fromkeys(trials, math.inf)
    for _ in range(TURNS):
        for name, trial in trials.items():
            start = time.perf_counter()
            trial()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def lead(op: str, dtype: str, n: int) -> float:
    """Prints a line, and returns the fastest peer's time over cuinv's."""
    problem, peers = problem_for(op, dtype, n), contenders.installed_peers(on_gpu=False)
    if op != "inv" or n < 16:  # it is far behind the others there
        del peers["scipy"]
    if op == "det" and n <= 3:  # an unpivoted closed form
        peers.pop("jax", None)
    field = {"cuinv": contenders.ours} | peers
    times = best_times({name: prepare(problem) for name, prepare in field.items()})
    ours, fastest = times.pop("cuinv"), min(times, key=times.__getitem__)
    ratio = times[fastest] / ours
    print(f"{dtype:<11}{n:>4}{ours / problem.batch * 1e9:>15,.1f} ns{ratio:>7.1f} x {fastest}")
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description="Time cuinv beside its peers, on the CPU.")
    parser.add_argument("op", nargs="?", default="inv", choices=["inv", "solve", "det", "cholesky"])
    op = parser.parse_args().op
    for sizes in BANDS:
        with warnings.catch_warnings(action="ignore"):
            ratios = [lead(op, dtype, n) for n in sizes for dtype in DTYPES]
        mean, worst = statistics.geometric_mean(ratios), min(ratios)
        print(f"n = {sizes[0]} to {sizes[-1]}: geometric mean {mean:.1f}, worst {worst:.1f}\n")


if __name__ == "__main__":
    main()
