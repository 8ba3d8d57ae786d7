"""python -m cuinv bench --full: the inverse by size, batch and dtype, on every route and peer."""

import itertools
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

import cuinv
from cuinv.backends import routes, selection
from cuinv.cli import contenders, info, timing, workloads
from cuinv.cli.contenders import Contender, Problem
from cuinv.cli.reference import Mismatch, verify
from cuinv.cli.timing import Timing
from cuinv.settings import Override

FORMAT_VERSION = 1  # of the report: see docs/performance.md

SIZES = 2, 3, 4, 8, 16, 32, 64, 128, 256, 512
DTYPES = "float32", "float64", "complex64", "complex128", "float16"
# The largest batch is several times a GPU's L2 cache. The others show what a call costs.
LARGE_BYTES = {"cpu": 8 << 20, "cuda": 256 << 20}
SMALL_BATCHES = 64, 1

_BUDGET = timing.Budget(repeat_seconds=0.03, longest_call_seconds=0.03)
GPU_BUDGET = timing.Budget(repeat_seconds=0.02, longest_call_seconds=0.1)
_DEADLINE_SECONDS = 7 * 60
_HEADING = "dtype         n     batch  route          ns each   x copy  peers' time over ours"
_NOTABLE = 1.2  # how much faster another route must be, to be pointed out


class Cell(NamedTuple):
    dtype: str
    n: int
    batch: int


def run(save: Callable[[dict[str, Any]], None] = lambda report: None) -> dict[str, Any]:
    """Prints a table and saves the report as it goes, so a run that is killed leaves both."""
    kind = "cpu" if selection.why_missing("cuda", "kernel") else "cuda"
    report = {"version": FORMAT_VERSION, "device": kind, "machine": info.collect()}
    cells, rows, deadline = list(_cells(kind)), [], time.monotonic() + _DEADLINE_SECONDS
    if kind == "cuda":
        contenders.compile_together(itertools.product(["inv"], DTYPES, SIZES))
    print(_HEADING)
    for cell in tqdm(cells, leave=False, file=sys.stderr, disable=None):
        rows.append(_measure(cell, kind))
        report |= {"cells": rows, "skipped": [cell._asdict() for cell in cells[len(rows) :]]}
        report["copy_bytes_per_second"] = _copy_rate(rows)
        save(report)
        tqdm.write(_describe(rows[-1]))
        if time.monotonic() > deadline:
            break
    for line in _summary(report):
        print(line)
    return report


def wrong_answers(report: dict[str, Any]) -> list[str]:
    return [f"{route}: {text}" for row in report["cells"] for route, text in row["wrong"].items()]


def _cells(kind: str) -> Iterator[Cell]:
    """The large batches come first, in case time runs out."""
    for batch, dtype, n in itertools.product((None, *SMALL_BATCHES), DTYPES, SIZES):
        large = max(2, LARGE_BYTES[kind] // (n * n * np.dtype(dtype).itemsize))
        if batch is None or batch < large:
            yield Cell(dtype, n, batch or large)


def _measure(cell: Cell, kind: str) -> dict[str, Any]:
    problem = Problem(workloads.operands("inv", *cell), kind == "cuda")
    chosen = cuinv.explain(contenders.to_device(problem.operands[0], problem.on_gpu)).backend
    row: dict[str, Any] = cell._asdict() | {"chosen": chosen}
    row |= {"routes": {}, "peers": {}, "wrong": {}, "not_run": {}}

    for route, form in _routes(kind):
        try:
            with cuinv.backend(route.partition("-")[0]), form:
                row["routes"][route] = _time(_checked, problem)
        except Mismatch as error:
            row["wrong"][route] = str(error)
        except RuntimeError as error:  # a BackendError, or one of CUDA's
            row["not_run"][route] = str(error)
    for name, peer in contenders.installed_peers(problem.on_gpu).items():
        try:
            with warnings.catch_warnings(action="ignore"):
                row["peers"][name] = _time(peer, problem)
        except Exception as error:  # a peer's trouble is a finding, not a reason to stop
            row["not_run"][name] = f"{type(error).__name__}: {error}".partition("\n")[0]
    row["copy"] = _time(contenders.copy, problem)
    return row


def _routes(kind: str) -> Iterator[tuple[str, AbstractContextManager[None]]]:
    for route in routes.BACKENDS[kind]:
        yield route, nullcontext()
    if kind == "cuda" and not selection.why_missing(kind, "cublas"):
        yield "cublas-trsm", Override(selection.load(kind, "cublas").inverts_by_trsm, True)


def _time(contender: Contender, problem: Problem) -> dict[str, float]:
    budget = GPU_BUDGET if problem.on_gpu else _BUDGET
    return timing.measure(contender, problem, budget)._asdict()


def _checked(problem: Problem) -> contenders.Trial:
    """Our call, once it has been seen to be right at both ends of the batch."""
    call, (a,) = contenders.ours(problem), problem.operands
    ends = np.unique([0, len(a) - 1] if a.shape[-1] < 256 else [len(a) - 1])
    x = call().inverse
    verify(a[ends], np.stack([x[i].get() if problem.on_gpu else x[i] for i in ends.tolist()]))
    return call


def _describe(row: dict[str, Any]) -> str:
    start = f"{row['dtype']:<11}{row['n']:>4}{row['batch']:>10}  {row['chosen']:<9}"
    if row["chosen"] not in row["routes"]:
        return f"{start}{(row['wrong'] | row['not_run'])[row['chosen']]}"
    ours = Timing(**row["routes"][row["chosen"]])
    each = timing.nanoseconds_each(ours, row["batch"])
    peers = (f"{name} {timing.ratio(Timing(**t), ours)}" for name, t in row["peers"].items())
    over_copy = timing.ratio(ours, Timing(**row["copy"]))
    return f"{start}{each:>13} {over_copy:>8}  {'  '.join(peers)}"


def _copy_rate(rows: list[dict[str, Any]]) -> float:
    large = [row for row in rows if row["batch"] not in SMALL_BATCHES] or rows
    rates = [
        2 * row["batch"] * row["n"] ** 2 * np.dtype(row["dtype"]).itemsize / row["copy"]["seconds"]
        for row in large
    ]
    return float(np.median(rates))


def _summary(report: dict[str, Any]) -> Iterator[str]:
    yield f"\nA copy reads and writes {report['copy_bytes_per_second'] / 1e9:.0f} GB/s."
    for row in report["cells"]:
        times = {route: found["seconds"] for route, found in row["routes"].items()}
        whole = [route for route, found in row["routes"].items() if not found["is_bound"]]
        best = min(whole, key=times.__getitem__, default=None)
        if best and (gain := times.get(row["chosen"], 0) / times[best]) > _NOTABLE:
            cell = f"{row['dtype']}, n = {row['n']}, batch {row['batch']}"
            yield f"{best} beat {row['chosen']} by {gain:.1f} times: {cell}"
    if report["skipped"]:
        yield f"Time ran out before the last {len(report['skipped'])} cells."
    for text in wrong_answers(report):
        yield f"WRONG {text}"
