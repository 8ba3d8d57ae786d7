"""What tests see of the simulator: its settings, its log of launches and its exception."""

import collections
import dataclasses
from typing import Any, NotRequired, TypedDict

Dim3 = tuple[int, int, int]


class DeviceFault(RuntimeError):
    """A kernel or a call did something that is illegal on a GPU."""


@dataclasses.dataclass(slots=True)
class Config:
    devices: int = 2
    capability: tuple[int, int] = (9, 0)
    reverse: bool = False  # run blocks and warps from the last to the first
    check_races: bool = True
    deferred: bool = False  # run work only when the host waits for it
    early_memset: bool = False  # MAGMA's memset of `info` overtakes deferred work, not trails it
    careful_lu: bool = False  # the vendors' LU treats zero and subnormal pivots as LAPACK's does
    count_lines: bool = False  # record how many warps reach each line of the PTX
    budget: int = 10**9  # warp instructions per launch, so that an endless loop is a fault

    def update(self, **settings: Any) -> None:
        for name, value in settings.items():
            setattr(self, name, value)


class LaunchRecord(TypedDict):
    kernel: str
    grid: Dim3
    block: Dim3
    device: int
    stream: int
    warp_instructions: int
    thread_instructions: int
    load_sectors: int
    store_sectors: int
    shared_requests: int
    bank_conflicts: int
    line_visits: NotRequired[dict[int, int]]


config = Config()
launches: collections.deque[LaunchRecord] = collections.deque(maxlen=1000)
