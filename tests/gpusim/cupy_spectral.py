"""CuPy's SVD and eigh need routines that have no stand-in, so NumPy's take their place."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np


def install() -> None:
    cupy.linalg.svd, cupy.linalg.eigh = _on_the_host(np.linalg.svd), _on_the_host(np.linalg.eigh)


def _on_the_host(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(a: Any, **options: Any) -> Any:
        found = function(a.get(), **options)
        return tuple(map(cupy.asarray, found)) if isinstance(found, tuple) else cupy.asarray(found)

    return call
