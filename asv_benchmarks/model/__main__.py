"""Prints the modelled time of the inverse on an H100, over the limit set by its bytes or flops."""

import argparse
import itertools
import os
from concurrent.futures import ProcessPoolExecutor

from cuinv import dtypes

from . import goals, h100
from .profile import largest_n, profile

DTYPES = "float32", "float64", "complex64", "complex128"


def _row(case: tuple[str, int]) -> tuple[str, bool]:
    dtype, n = dtypes.FLOATING[case[0]], case[1]
    kernel = profile(dtype, n)
    estimate = h100.estimate(kernel)
    is_met = estimate.ratio <= goals.ratio(dtype, n) and kernel.spilled_bytes <= goals.SPILLED_BYTES
    loads = sorted(estimate.nanoseconds.items(), key=lambda item: -item[1])[:3]
    design = kernel.launch.instance.rpartition("::")[2].removesuffix(">")
    text = (
        f"{dtype.name:11}{n:4}  {design:31}{kernel.registers:4}"
        f"{kernel.spilled_bytes:6}{h100.resident_warps(kernel):6}{goals.ratio(dtype, n):6.1f}  "
        + "".join(f"{time / estimate.limit:5.2f} {pipe:7}" for pipe, time in loads)
    )
    return text + ("" if is_met else "MISSED"), is_met


def main() -> int:
    parser = argparse.ArgumentParser("python -m asv_benchmarks.model", description=__doc__)
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--sizes", nargs="+", type=int, default=range(2, 129), metavar="N")
    options = parser.parse_args()
    cases = [
        (name, n)
        for name, n in itertools.product(options.dtypes, options.sizes)
        if 0 < n <= largest_n(dtypes.FLOATING[name])
    ]
    print("Modelled, not measured. The last columns are the busiest resources' times / the limit.")
    print(f"{'dtype':11}{'n':>4}  {'design':31}regs spill warps  goal")
    missed = 0
    with ProcessPoolExecutor(os.cpu_count()) as pool:
        for text, is_met in pool.map(_row, cases):
            print(text.rstrip(), flush=True)
            missed += not is_met
    print(f"{missed} of {len(cases)} kernels miss their goal")
    return 1 if missed else 0


if __name__ == "__main__":
    raise SystemExit(main())
