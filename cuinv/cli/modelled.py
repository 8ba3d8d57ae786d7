"""Sets the times that `bench --full` measured on a GPU beside those that the model expects."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

# `make modelled` writes this file, because the model needs tools that only a checkout has.
TABLE = Path(__file__).with_suffix(".csv")

Case = tuple[str, str, int]  # a function, a dtype and n


def nanoseconds() -> dict[Case, float]:
    """Returns the modelled time on an H100, for each matrix of a large batch."""
    rows = csv.DictReader(TABLE.read_text("ascii").splitlines())
    return {(r["function"], r["dtype"], int(r["n"])): float(r["nanoseconds"]) for r in rows}


def beside(measured: Iterable[tuple[Case, float]]) -> Iterator[str]:
    """Yields the lines of a table, given seconds for each matrix. It omits what has no model."""
    modelled = nanoseconds()
    lines: defaultdict[str, list[str]] = defaultdict(list)
    for case, seconds in measured:
        if case in modelled:
            function, dtype, n = case
            cell = f"{n}: {seconds * 1e9:.3g} ({modelled[case]:.3g})"
            lines[f"{function:<21}{dtype:<11}"].append(f"{cell:<21}")
    if lines:
        yield "\nn: measured ns for each matrix of a large batch (the time modelled for an H100)"
    yield from (f"{name}{''.join(cells)}".rstrip() for name, cells in lines.items())
