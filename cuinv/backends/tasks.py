"""What a backend is asked to do. Its `plan` prepares a Task once, for any number of launches."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cuinv.arrays import Context
from cuinv.ops.declaration import Op
from cuinv.views import Device, View


class Task(NamedTuple):
    """An operation, with the layouts of its operands and results but without their addresses.

    Every view is a batch of matrices. All have the same batch shape, which is not empty. A vector
    is a matrix of one column, and a number is a 1 x 1 matrix.
    """

    op: Op
    operands: tuple[View, ...]
    # Dense and aligned to 16 bytes; CPU kernels also take torch's strides.
    results: tuple[View, ...]
    check: bool  # whether to find out, even at the price of a wait, if any item failed
    options: int = 0
    has_thread_pool: bool = False  # whether the array library may lend its own CPU threads

    @property
    def n(self) -> int:
        return self.operands[0].shape[-1]

    @property
    def columns(self) -> int:
        """The number of columns in the last operand, such as the right-hand sides of a solve."""
        return self.operands[-1].shape[-1]

    @property
    def batch(self) -> int:
        return math.prod(self.operands[0].shape[:-2])

    @property
    def device(self) -> Device:
        return self.operands[0].device

    def map_views(self, change: Callable[[View], View]) -> "Task":
        operands, results = (tuple(map(change, views)) for views in (self.operands, self.results))
        return self._replace(operands=operands, results=results)

    def views_at(self, addresses: Sequence[int]) -> list[View]:
        views = zip(addresses, (*self.operands, *self.results), strict=True)
        return [view._replace(address=address) for address, view in views]


# Takes the addresses of the operands, then of the results. Returns whether any item failed.
Launch = Callable[[list[int], Context], bool]
