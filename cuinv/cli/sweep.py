"""`python -m cuinv bench --full` times a function on every route and peer.

It varies the matrices' size, the batch's length and the dtype.
"""

import itertools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from operator import itemgetter
from typing import Any, cast

import numpy as np
from tqdm import tqdm

import cuinv
from cuinv.arrays import as_tuple
from cuinv.backends.selection import Name
from cuinv.cli import contenders, info, modelled, survey, timing, workloads
from cuinv.cli.contenders import Problem, to_host
from cuinv.cli.timing import Timing
from cuinv.testing.measures import Mismatch
from cuinv.testing.table import FIRST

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

Report = dict[str, Any]  # a report, or a part of one


def run(op: str | None = None, save: Callable[[Report], None] = lambda report: None) -> Report:
    """Prints a table and saves the report as it goes, so a run that is killed leaves both.

    With no `op`, it sweeps the inverse, and then surveys every function.
    """
    kind = "cpu" if info.why_no_gpu() else "cuda"
    report = _sweep(op or "inv", kind, save)
    if op is None and (reason := survey.why_not(kind)):
        print(f"The other functions are not surveyed, since {reason}.")
    elif op is None:
        for _, rows in itertools.groupby(survey.run(kind), itemgetter("op", "gradient")):
            report.setdefault("survey", []).extend(rows)
            save(report)
        print(
            *[f"WRONG {row['wrong']}" for row in report.get("survey", ()) if "wrong" in row],
            sep="\n",
        )
    if kind == "cuda":
        print(*modelled.beside(_on_kernels(report)), sep="\n")
    return report


def is_wrong(report: Report) -> bool:
    return any(row.get("wrong") for row in (*report["cells"], *report.get("survey", ())))


def _on_kernels(report: Report) -> Iterator[tuple[modelled.Case, float]]:
    """Yields the seconds for each matrix of every large batch, without gradients."""
    for row in report["cells"]:
        if row["batch"] not in SMALL_BATCHES and (found := row["routes"].get("kernel")):
            yield (report["op"], row["dtype"], row["n"]), found["seconds"] / found["timed"]
    for row in report.get("survey", ()):
        is_plain = row["op"] != report["op"] and not row["gradient"] and "cuinv" in row
        if is_plain and row["batch"] not in survey.BATCHES:
            yield (row["op"], survey.DTYPE, row["n"]), row["cuinv"] / row["batch"]


def _sweep(op: str, kind: str, save: Callable[[Report], None]) -> Report:
    report = {"version": FORMAT_VERSION, "op": op, "device": kind, "machine": info.collect()}
    cells, rows, deadline = list(_cells(kind)), [], time.monotonic() + _DEADLINE_SECONDS
    if kind == "cuda":
        contenders.compile_together(itertools.product([op], DTYPES, SIZES))
    print(_HEADING)
    for cell in tqdm(cells, leave=False, file=sys.stderr, disable=None):
        rows.append(_measure(cell, kind, op))
        report |= {"cells": rows, "skipped": cells[len(rows) :]}
        report["copy_bytes_per_second"] = _copy_rate(rows)
        save(report)
        tqdm.write(_describe(rows[-1]))
        if time.monotonic() > deadline:
            break
    print(*_summary(report), sep="\n")
    return report


def _cells(kind: str) -> Iterator[Report]:
    """Yields the large batches first, in case time runs out."""
    for batch, dtype, n in itertools.product((None, *SMALL_BATCHES), DTYPES, SIZES):
        large = max(2, LARGE_BYTES[kind] // (n * n * np.dtype(dtype).itemsize))
        if batch is None or batch < large:
            yield {"dtype": dtype, "n": n, "batch": batch or large}


def _measure(cell: Report, kind: str, op: str) -> Report:
    problem = Problem(workloads.operands(op, **cell), kind == "cuda", op)
    budget = GPU_BUDGET if problem.on_gpu else _BUDGET
    matrices = problem.operands[FIRST[op].matrices]
    if FIRST[op].is_passed_on:  # one item decides the route, and a norm would span the whole batch
        matrices = matrices[:1]
    chosen = cuinv.explain(contenders.to_device(matrices, problem.on_gpu), op).backend
    row: Report = {**cell, "chosen": chosen, "routes": {}, "peers": {}, "wrong": {}, "not_run": {}}

    forms = [*info.forms_of_routes(kind)]
    if FIRST[op].is_passed_on:  # it has no other route to force
        forms = [(route, form) for route, form in forms if route.startswith(chosen)]
    if chosen == "library":
        forms = [(chosen, nullcontext()), *forms]
    for route, form in forms:
        try:
            with cuinv.backend(cast(Name, route.partition("-")[0])), form:
                row["routes"][route] = timing.measure(_checked, problem, budget)._asdict()
        except Mismatch as error:
            row["wrong"][route] = str(error)
        except RuntimeError as error:  # a BackendError, or one of CUDA's
            row["not_run"][route] = str(error)
    for name, found in timing.measure_peers(problem, budget):
        if isinstance(found, str):
            row["not_run"][name] = found
        else:
            row["peers"][name] = found._asdict()
    row["copy"] = timing.measure(contenders.copy, problem, budget)._asdict()
    return row


def _checked(problem: Problem) -> contenders.Trial:
    """Returns cuinv's call, after checking its results at both ends of the batch."""
    call, case = contenders.ours(problem), FIRST.get(f"{problem.op}_ex", FIRST[problem.op])
    results, n = as_tuple(call()), min(problem.operands[case.matrices].shape[-2:])
    for end in [slice(-1, None), slice(1)][: 2 if n < 256 else 1]:
        case.judge([a[end] for a in problem.operands], [to_host(x[end]) for x in results], n)
    return call


def _describe(row: Report) -> str:
    start = f"{row['dtype']:<11}{row['n']:>4}{row['batch']:>10}  {row['chosen']:<9}"
    if row["chosen"] not in row["routes"]:
        return f"{start}{(row['wrong'] | row['not_run'])[row['chosen']]}"
    ours = Timing(**row["routes"][row["chosen"]])
    each = timing.nanoseconds_each(ours, row["batch"])
    peers = (f"{name} {timing.ratio(Timing(**t), ours)}" for name, t in row["peers"].items())
    over_copy = timing.ratio(ours, Timing(**row["copy"]))
    return f"{start}{each:>13} {over_copy:>8}  {'  '.join(peers)}"


def _copy_rate(rows: list[Report]) -> float:
    large = [row for row in rows if row["batch"] not in SMALL_BATCHES] or rows
    sizes = [row["batch"] * row["n"] ** 2 * np.dtype(row["dtype"]).itemsize for row in large]
    return float(np.median(2 * np.divide(sizes, [row["copy"]["seconds"] for row in large])))


def _summary(report: Report) -> Iterator[str]:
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
    for row in report["cells"]:
        yield from (f"WRONG {route}: {text}" for route, text in row["wrong"].items())
