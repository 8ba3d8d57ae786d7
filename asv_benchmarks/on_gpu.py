"""Each operation on a large batch, beside the GPU's peers: `python -m asv_benchmarks.on_gpu`."""

import argparse
import itertools

import cuinv
from cuinv.arrays import as_tuple
from cuinv.cli import contenders, info, sweep, timing, workloads
from cuinv.cli.contenders import Problem
from cuinv.testing.table import FIRST

from .race import large_batch, require_gpu

OPERATIONS = "solve", "det", "cholesky", "lu_factor", "solve_triangular"
DTYPES = "float32", "float64", "complex64"
SIZES = 3, 4, 8, 16, 32, 64, 128


def bytes_per_second() -> float:
    """That a large copy reads and writes."""
    (a,) = workloads.operands("inv", "float32", 4, 4 * large_batch("float32", 4, on_gpu=True))
    problem = Problem((a,), on_gpu=True)
    return 2 * a.nbytes / timing.measure(contenders.copy, problem, sweep.GPU_BUDGET).seconds


def row(op: str, dtype: str, n: int, bandwidth: float) -> str:
    problem = Problem(workloads.operands(op, dtype, n, large_batch(dtype, n, True)), True, op)
    results = contenders.ours(problem.first(1))()
    arrays = *problem.first(1).operands, *as_tuple(results)
    ours = timing.measure(contenders.ours, problem, sweep.GPU_BUDGET)
    limit = timing.Timing(problem.batch * sum(x.nbytes for x in arrays) / bandwidth, problem.batch)
    matrices = problem.operands[FIRST[op].matrices]
    route = cuinv.explain(contenders.to_device(matrices, True), op).backend
    each = timing.nanoseconds_each(ours, problem.batch)
    text = f"{route:<9}{each:>12} {timing.ratio(ours, limit):>8}"
    for name, theirs in timing.measure_peers(problem, sweep.GPU_BUDGET):
        if not isinstance(theirs, str):
            text += f"  {name} {timing.ratio(theirs, ours)}"
        elif not theirs.startswith("NotImplementedError"):
            text += f"  {name} raised {theirs.partition(':')[0]}"
    return text


def main() -> int:
    parser = argparse.ArgumentParser(description="Time cuinv beside its peers, on the GPU.")
    parser.add_argument("--operations", nargs="+", default=OPERATIONS, metavar="NAME")
    parser.add_argument("--dtypes", nargs="+", default=DTYPES, metavar="NAME")
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES, metavar="N")
    options = parser.parse_args()
    require_gpu()
    info.report()
    cases = [
        (op, dtype, n)
        for dtype, op, n in itertools.product(options.dtypes, options.operations, options.sizes)
    ]
    contenders.compile_together(cases)
    bandwidth = bytes_per_second()
    print(f"\nThe limit is the operands' and results' bytes at {bandwidth / 1e9:.0f} GB/s.")
    print(f"{'':<17}dtype         n  route         ns each  x limit  peers' time over ours")
    failures = 0
    for op, dtype, n in cases:
        print(f"{op:<17}{dtype:<11}{n:>4}  ", end="")
        try:
            print(row(op, dtype, n, bandwidth), flush=True)
        except RuntimeError as error:
            print(f"FAILED: {error}", flush=True)
            failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
