"""NumPy's decompositions and product replace CuPy's, which need routines that have no stand-in."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np


def install() -> None:
    for name in "svd", "eigh", "eigvalsh", "eig", "eigvals", "qr":
        setattr(cupy.linalg, name, _on_the_host(getattr(np.linalg, name)))
    cupy.matmul = _on_the_host(lambda a, b: a @ b.get())


def _on_the_host(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(a: Any, *args: Any, **options: Any) -> Any:
        found = function(a.get(), *args, **options)
        return tuple(map(cupy.asarray, found)) if isinstance(found, tuple) else cupy.asarray(found)

    return call
