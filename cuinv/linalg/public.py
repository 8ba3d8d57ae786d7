"""Declares a public function, and wraps it to serve shortcuts, Dask arrays and CuPy's graphs.

This module imports neither Dask nor CuPy until it meets one of their arrays.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from cuinv.backends import selection
from cuinv.bridges import shortcuts
from cuinv.imported import class_in, modules
from cuinv.ops.declaration import Op
from cuinv.precision import half
from cuinv.wrappers import F, stand_in

MATRICES, VECTORS, NUMBERS = 2, 1, 0
MATRICES_OR_VECTORS = -1  # by torch's rule for the B of a general solve


class Declared(NamedTuple):
    op: Op | None  # the op that does the main work, or None if the array library does it
    ranks: dict[str, int]  # for each parameter that can be a batch, the rank of one item
    is_square: bool  # whether the first operand must be square
    # Says whether the op serves a given first operand. None means that it always does.
    when: Callable[[Any], bool] | None
    keeps_integers: bool  # whether the array library computes with integers as they are


FUNCTIONS: dict[str, Declared] = {}

shortcuts.depend_on(selection.forced)
shortcuts.depend_on(half.setting)


def public(
    op: Op | None,
    square: bool = False,
    when: Callable[[Any], bool] | None = None,
    keeps_integers: bool = False,
    **ranks: int,
) -> Callable[[F], F]:
    """Declares a public function.

    A function with no `ranks` takes no Dask array. `square` requires square matrices although the
    op itself does not.
    """

    def decorate(function: F) -> F:
        is_square = square or bool(op and op.is_square)
        FUNCTIONS[function.__name__] = Declared(op, ranks, is_square, when, keeps_integers)
        slow = stand_in(_for_dask_and_cupy, function) if ranks else function
        if "dim" in function.__annotations__:
            slow = stand_in(_with_numpys_keywords, slow)
        return shortcuts.with_shortcuts(function, slow) if op else slow

    return decorate


def _with_numpys_keywords(function: Callable[..., Any]) -> Callable[..., Any]:
    """Accepts `axis` for `dim` and `keepdims` for `keepdim`, as torch does."""

    def wrapper(*args: Any, **options: Any) -> Any:
        for numpys, own in ("axis", "dim"), ("keepdims", "keepdim"):
            if numpys in options and own not in options:
                options[own] = options.pop(numpys)
        return function(*args, **options)

    return wrapper


def _for_dask_and_cupy(function: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **options: Any) -> Any:
        if modules.dask is not None or modules.cupy is not None:
            lazy = class_in(modules.dask, "array", "Array")
            on_gpu, array = class_in(modules.cupy, "ndarray"), None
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
