"""One bridge per array library. None imports its library before an array of it has been seen."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cuinv.bridges import array_likes, foreign
from cuinv.bridges.base import Bridge, type_name
from cuinv.bridges.numpy import NUMPY
from cuinv.errors import DTypeError
from cuinv.imported import class_in, modules

__all__ = ["NUMPY", "accept", "find", "is_array_like", "without_autocast"]


def find(value: object) -> Bridge | None:
    """Returns the bridge for an array of NumPy, torch or CuPy, and None for anything else."""
    if isinstance(value, np.ndarray):
        return NUMPY
    # These are plain import statements, because torch.compile can trace those.
    if isinstance(value, class_in(modules.torch, "Tensor")):
        import cuinv.bridges.torch

        return cuinv.bridges.torch.TORCH
    if isinstance(value, class_in(modules.cupy, "ndarray")):
        import cuinv.bridges.cupy

        return cuinv.bridges.cupy.CUPY
    return None


def accept(label: str, argument: object, indices: bool = False) -> tuple[Bridge, Any]:
    """Returns the bridge for an argument, and the argument as an array that the bridge can run."""
    if bridge := find(argument) or (isinstance(argument, NUMPY.input_types) and NUMPY):
        return bridge, (bridge.accept_indices if indices else bridge.accept)(label, argument)
    if isinstance(argument, class_in(modules.dask, "array", "Array")):
        raise DTypeError(
            f"{label} must be in memory, got a Dask array: only the functions of batches of "
            "matrices can be lazy"
        )
    if hasattr(type(argument), "todense"):
        raise DTypeError(f"{label} must be dense, got a sparse {type_name(argument)}")
    foreign.refuse_tracer(label, argument)
    if foreign.has_protocols(argument):
        return accept(label, foreign.borrow(label, argument), indices)
    if is_array_like(argument):
        return accept(label, array_likes.read(label, argument, indices), indices)
    raise DTypeError(
        f"{label} must be a CuPy array, a torch tensor, a NumPy array or list, an object with "
        f"__array__, or a DLPack array with an array-API namespace, got {type_name(argument)}"
    )


def is_array_like(value: object) -> bool:
    """Says whether `__array__` is the only way to read the object's values."""
    return (
        hasattr(type(value), "__array__")
        and find(value) is None
        and not isinstance(value, NUMPY.input_types)
        and not (
            foreign.has_protocols(value)
            or isinstance(value, class_in(modules.dask, "array", "Array"))
        )
    )


def without_autocast(function: Callable[[], Any]) -> Any:
    if modules.torch is None:
        return function()
    import cuinv.bridges.torch

    return cuinv.bridges.torch.without_autocast(function)
