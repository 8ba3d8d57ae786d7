"""Declares a public function, and adds what comes before it: shortcuts, Dask and CuPy's graphs.

It imports neither Dask nor CuPy until it meets them.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from cuinv.backends import selection
from cuinv.bridges import shortcuts
from cuinv.ops.declaration import Op
from cuinv.precision import half
from cuinv.wrappers import F, stand_in

MATRICES, VECTORS, NUMBERS = 2, 1, 0
MATRICES_OR_VECTORS = -1  # by torch's rule for the B of a general solve


class Declared(NamedTuple):
    op: Op | None  # the one that does its main work, unless the array library's arithmetic does
    ranks: dict[str, int]  # of an item of each parameter that can be a batch
    is_square: bool  # whether its first operand must be
    when: (
        Callable[[Any], bool] | None
    )  # given that operand, whether the op serves; by default always


FUNCTIONS: dict[str, Declared] = {}

shortcuts.depend_on(selection.forced)
shortcuts.depend_on(half.setting)


def public(
    op: Op | None, square: bool = False, when: Callable[[Any], bool] | None = None, **ranks: int
) -> Callable[[F], F]:
    """A function with no `ranks` takes no Dask array. `square` asks for more than the op does."""

    def decorate(function: F) -> F:
        FUNCTIONS[function.__name__] = Declared(
            op, ranks, square or bool(op and op.is_square), when
        )
        slow = stand_in(_for_dask_and_cupy, function) if ranks else function
        return shortcuts.with_shortcuts(function, slow)

    return decorate


def _for_dask_and_cupy(function: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **options: Any) -> Any:
        if "dask.array" in sys.modules or "cupy" in sys.modules:
            lazy = getattr(sys.modules.get("dask.array"), "Array", ())
            on_gpu, array = getattr(sys.modules.get("cupy"), "ndarray", ()), None
            for value in (*args, *options.values()):
                if isinstance(value, lazy):
                    from cuinv.linalg import chunks

                    return chunks.map_function(function.__name__, args, options)
                if array is None and isinstance(value, on_gpu):
                    array = value
            if array is not None:
                import cuinv.bridges.cupy

                call = partial(function, *args, **options)
                return cuinv.bridges.cupy.call_keeping_memory(array, call)
        return function(*args, **options)

    return wrapper
