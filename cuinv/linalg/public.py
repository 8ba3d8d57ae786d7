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
    # Given that operand, whether the op serves. By default it always does.
    when: Callable[[Any], bool] | None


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
        if "dim" in function.__annotations__:
            slow = stand_in(_with_numpys_keywords, slow)
        return shortcuts.with_shortcuts(function, slow) if op else slow

    return decorate


def _with_numpys_keywords(function: Callable[..., Any]) -> Callable[..., Any]:
    """torch takes these spellings too."""

    def wrapper(*args: Any, **options: Any) -> Any:
        for numpys, own in ("axis", "dim"), ("keepdims", "keepdim"):
            if numpys in options and own not in options:
                options[own] = options.pop(numpys)
        return function(*args, **options)

    return wrapper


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
