"""What tests see of the stand-ins: their calls, faults and handles, and planted failures.

Finalisers destroy handles on any thread, so nothing here takes a lock.
"""

import collections
import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from ..handles import HandleTable
from ..state import DeviceFault


@dataclasses.dataclass
class Handle:
    device: int
    stream: int = 0


@dataclasses.dataclass
class Failure:
    status: int
    count: int = 0  # of the calls that have met it


calls: collections.deque[dict[str, Any]] = collections.deque(maxlen=10_000)
errors: list[DeviceFault] = []
failures: dict[str, Failure] = {}
symbols: set[str] = set()
handles = {
    kind: HandleTable[Any](kind if " " in kind else f"{kind} handle")
    for kind in ("cublas", "cusolver", "cusolver params", "magma queue")
}


def live_handles() -> collections.Counter[str]:
    return +collections.Counter({kind: len(table) for kind, table in handles.items()})


@contextlib.contextmanager
def failing(symbol: str, status: int) -> Iterator[None]:
    """Makes `symbol` return `status` and do no work, for a block, in all threads."""
    if symbol not in symbols:
        raise ValueError(f"no stand-in exports {symbol}")
    if symbol in failures:
        raise ValueError(f"{symbol} is already failing")
    failures[symbol] = Failure(status)
    try:
        yield
    finally:
        del failures[symbol]
