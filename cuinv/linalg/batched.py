"""What comes before any batched function. It imports neither Dask nor CuPy until it meets them."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from cuinv.wrappers import F, stand_in


def batched(function: F) -> F:
    """Maps the function over a Dask array's chunks, and makes it safe in CuPy's graphs."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **options: Any) -> Any:
            if "dask.array" in sys.modules or "cupy" in sys.modules:
                lazy = getattr(sys.modules.get("dask.array"), "Array", ())
                on_gpu, array = getattr(sys.modules.get("cupy"), "ndarray", ()), None
                for value in (*args, *options.values()):
                    if isinstance(value, lazy):
                        from cuinv.linalg import chunks

                        return chunks.map_function(wrapper, args, options)
                    if array is None and isinstance(value, on_gpu):
                        array = value
                if array is not None:
                    import cuinv.bridges.cupy

                    call = partial(function, *args, **options)
                    return cuinv.bridges.cupy.call_keeping_memory(array, call)
            return function(*args, **options)

        return wrapper

    return stand_in(decorate, function)
