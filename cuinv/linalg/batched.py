"""What comes before any batched function. It imports neither Dask nor CuPy until it meets them."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from cuinv.bridges import is_instance
from cuinv.wrappers import F, stand_in


def batched(function: F) -> F:
    """Maps the function over a Dask array's chunks, and runs it on a CuPy array's device."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **options: Any) -> Any:
            if "dask.array" in sys.modules or "cupy" in sys.modules:
                given = *args, *options.values()
                if _find(given, "dask.array", "Array") is not None:
                    from cuinv.linalg import chunks

                    return chunks.map_function(wrapper, args, options)
                if (array := _find(given, "cupy", "ndarray")) is not None:
                    import cuinv.bridges.cupy

                    return cuinv.bridges.cupy.call_with(array, partial(function, *args, **options))
            return function(*args, **options)

        return wrapper

    return stand_in(decorate, function)


def _find(values: tuple[Any, ...], module: str, name: str) -> Any:
    for value in values:
        if is_instance(value, module, name):
            return value
    return None
