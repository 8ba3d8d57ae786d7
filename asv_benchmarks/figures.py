"""Measures the manual's CPU figures: `taskset -c 0 python -m asv_benchmarks.figures PLOT.png`.

It prints Markdown tables, and draws the survey of every function.
"""

import argparse
import itertools
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

import cuinv
import cuinv.numpy
from cuinv.cli import info, plot, survey, workloads
from cuinv.cli.survey import take_turns
from cuinv.testing.table import FIRST

from .race import DTYPES

BANDS = (2, 3, 4), (8, 16), (32,), (64, 128)
FACTORISATIONS = "inv", "solve", "det", "cholesky"
DECOMPOSITIONS = "eigh", "svd", "qr", "pinv"
FUNCTIONS = *FACTORISATIONS, *DECOMPOSITIONS, "lstsq", "matrix_exp", "polar", "matrix_sqrth"
SMALL_BATCHES = 1, 32, 256
_SMALL_CALLS = 40

Row = Sequence[str]


def lead_of(seconds: tuple[float, float]) -> float:
    ours, theirs = seconds
    return theirs / ours


def summary(leads: Iterable[float]) -> str:
    found = list(leads)
    return f"{survey.spelled(statistics.geometric_mean(found))} ({survey.spelled(min(found))})"


def large_batch(op: str, dtype: str, n: int) -> tuple[float, float]:
    """Returns our seconds for each matrix, and our lead over the faster of torch and NumPy."""
    batch = max(4, (1 << 17) // n**2)
    arrays, bound = workloads.operands(op, dtype, n, batch), FIRST[op].bound
    tensors = [*map(torch.from_numpy, arrays)]
    peers = [partial(bound(survey.in_torch(torch, op)), *tensors)]
    if hasattr(np.linalg, op) and op != "lstsq":  # NumPy's takes no batch
        peers.append(partial(bound(getattr(np.linalg, op)), *arrays))
    ours, theirs = take_turns(partial(bound(getattr(cuinv, op)), *tensors), peers)
    return ours / batch, theirs / ours


def large_batches() -> Iterator[Iterable[Row]]:
    sizes = [*itertools.chain(*BANDS)]
    found = {cell: large_batch(*cell) for cell in itertools.product(FUNCTIONS, DTYPES, sizes)}

    def leads(op: str) -> Iterator[str]:
        for band in BANDS:
            yield summary(found[op, dtype, n][1] for dtype in DTYPES for n in band)

    def times(op: str, dtype: str) -> Iterator[str]:
        return (f"{float(f'{found[op, dtype, n][0] * 1e9:.2g}'):,g}" for n in (3, 4, 8, 32))

    titles = [f"n = {', '.join(map(str, band))}" for band in BANDS]
    yield [["Function", *titles], *[[f"`{op}`", *leads(op)] for op in FUNCTIONS]]
    timed = itertools.product(("inv", "solve", "eigh", "svd"), DTYPES[:2])
    rows = [[f"`{op}`, {dtype}", *times(op, dtype)] for op, dtype in timed]
    yield [["Nanoseconds for each matrix", "n = 3", "n = 4", "n = 8", "n = 32"], *rows]


def small_batches() -> Iterator[Row]:
    def of_arrays(op: str, batch: int) -> float:
        arrays = workloads.operands(op, "float64", 4, batch)
        ours, theirs = (partial(getattr(module, op), *arrays) for module in (cuinv, np.linalg))
        return lead_of(take_turns(ours, [theirs], _SMALL_CALLS))

    def of_tensors(gradient: bool, is_patched: bool, op: str, batch: int) -> float:
        cell = survey.Cell(op, gradient, batch, 4)
        theirs = survey.prepare("torch", cell, "cpu")
        if is_patched:
            return lead_of(take_turns(theirs, [theirs], _SMALL_CALLS, cuinv.patch_torch))
        return lead_of(take_turns(survey.prepare("cuinv", cell, "cpu"), [theirs], _SMALL_CALLS))

    def cell(lead: Callable[[str, int], float]) -> str:
        return summary(itertools.starmap(lead, itertools.product(FACTORISATIONS, SMALL_BATCHES)))

    yield "Operands", "cuinv, called directly", "torch, under `patch_torch`"
    yield "float64 NumPy arrays", cell(of_arrays), ""
    for gradient in False, True:
        cells = [cell(partial(of_tensors, gradient, is_patched)) for is_patched in (False, True)]
        yield "float32 tensors" + ", with the gradient" * gradient, *cells


def in_place_of_numpy() -> Iterator[Row]:
    names = *FACTORISATIONS, *DECOMPOSITIONS
    yield "Matrices", *[f"`{op}`" for op in names]
    for batch, n in (1, 3), (1, 32), (3000, 3):
        leads = []
        for op in names:
            arrays = [
                a[0] if batch == 1 else a for a in workloads.operands(op, "float64", n, batch)
            ]
            ours, theirs = (partial(getattr(la, op), *arrays) for la in (cuinv.numpy, np.linalg))
            leads.append(lead_of(take_turns(ours, [theirs], _SMALL_CALLS if batch == 1 else 1)))
        yield f"{batch:,} of {n} x {n}", *map(survey.spelled, leads)


def show(table: Iterable[Row]) -> None:
    heading, *rows = table
    lines = [f"| {' | '.join(row)} |" for row in (heading, *rows)]
    print("", lines[0], "|---" * len(heading) + "|", *lines[1:], sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the CPU figures of the manual.")
    parser.add_argument("plot", type=Path, help="where to draw the survey")
    path = parser.parse_args().plot
    info.report()
    for table in *large_batches(), small_batches(), in_place_of_numpy():
        show(table)
    plot.save({"device": "cpu", "survey": [*survey.run("cpu")]}, path)


if __name__ == "__main__":
    main()
