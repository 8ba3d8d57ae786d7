"""What a check is run on, and how it reports."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import cuinv
from cuinv import dtypes
from cuinv.backends import routes
from cuinv.ops.declaration import OPS
from cuinv.views import Device


class NotApplicable(Exception):
    """The check means nothing on this route, or needs what is not installed."""


class Outcome(NamedTuple):
    cell: str
    failure: str | None = None


class Subject(NamedTuple):
    device: Device
    route: str
    quick: bool

    def __str__(self) -> str:
        return f"{self.device} {self.route}"

    @property
    def on_gpu(self) -> bool:
        return self.device.kind == "cuda"

    def made_current(self) -> contextlib.AbstractContextManager[object]:
        if not self.on_gpu:
            return contextlib.nullcontext()
        import cupy

        device: contextlib.AbstractContextManager[object] = cupy.cuda.Device(self.device.ordinal)
        return device

    def has(self, primitive: str) -> bool:
        return routes.find(OPS[primitive], self.device.kind, self.route) is not None

    def takes(self, n: int, dtype: str, primitive: str = "inv") -> bool:
        limit = routes.largest_n(
            OPS[primitive], self.device.kind, self.route, dtypes.FLOATING[dtype]
        )
        return limit is None or n <= limit

    def samples(self) -> list[tuple[int, str]]:
        """A size and dtype for each design of kernel. Every further one would be compiled."""
        chosen = [(3, "float32"), (17, "complex64"), (33, "float64")]
        return chosen if self.quick else [*chosen, (128, "float32")]

    def put(self, a: NDArray[Any]) -> Any:
        if not self.on_gpu:
            return a
        import cupy

        return cupy.asarray(a)

    def get(self, x: Any) -> NDArray[Any]:
        return np.asarray(x.get() if self.on_gpu else x)

    def inv_ex(self, a: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        x, info = cuinv.inv_ex(self.put(a))
        return self.get(x), self.get(info)


# It returns the worst error as a fraction of that allowed, or else the text for its cell.
Check = Callable[[Subject], float | str]
