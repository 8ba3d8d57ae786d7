"""Lets a batched function take Dask arrays, without importing Dask."""

import sys
from collections.abc import Callable
from typing import Any

from cuinv.wrappers import F, stand_in


def over_chunks(function: F) -> F:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **options: Any) -> Any:
            if "dask.array" in sys.modules and any(map(is_lazy, (*args, *options.values()))):
                from cuinv.linalg import chunks

                return chunks.map_function(wrapper, args, options)
            return function(*args, **options)

        return wrapper

    return stand_in(decorate, function)


def is_lazy(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))
