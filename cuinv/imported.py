"""Finds a library that the program has imported already, and imports nothing itself."""

import sys
from typing import Any


class _Modules:
    """Shows `sys.modules` as attributes, which torch.compile looks up one at a time.

    It would walk through the dictionary itself, and fail when that wakes a lazy module of CuPy's.
    """

    cupy: Any = None
    dask: Any = None
    jax: Any = None
    torch: Any = None


modules = _Modules()
modules.__dict__ = sys.modules


def class_in(module: Any, *path: str) -> Any:
    """Returns a class for `isinstance`, or an empty tuple if its module has not been imported."""
    for name in path:
        if (module := getattr(module, name, None)) is None:
            return ()
    return module
