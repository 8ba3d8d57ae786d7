"""NumPy arrays, and lists."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuinv import dtypes
from cuinv.arrays import Context
from cuinv.backends.cpu import forks, threads
from cuinv.bridges import replays, shortcuts
from cuinv.bridges.base import type_name
from cuinv.bridges.ndarray import NdarrayBridge
from cuinv.dtypes import DType
from cuinv.errors import DTypeError, ShapeError
from cuinv.views import CPU, Device, Shape

# Arithmetic on 0-d arrays gives scalars, which have no `ctypes`.
_address: Callable[[Any], int] = (
    replays.native.address if replays.native else lambda a: np.asarray(a).ctypes.data
)


class NumpyBridge(NdarrayBridge):
    description = "a NumPy array"
    array_type = np.ndarray
    input_types = (np.ndarray, list, tuple, np.generic, int, float, complex)
    namespace = np
    address = staticmethod(_address)  # type: ignore[assignment]

    def accept(self, label: str, argument: Any) -> Any:
        if type(argument) is not np.ndarray and type(argument) is not np.matrix:
            argument = as_array(label, argument)
        return super().accept(label, argument)

    def accept_indices(self, label: str, argument: Any) -> Any:
        array = as_array(label, argument)
        is_list = isinstance(argument, list | tuple)
        return super().accept_indices(label, as_pivots(array) if is_list else array)

    def accept_integers(self, label: str, argument: Any) -> Any:
        array = argument if type(argument) is np.matrix else as_array(label, argument)
        return super().accept_integers(label, array)

    def scope(self, array: Any) -> np.errstate:
        return np.errstate(all="ignore")

    def library_scope(self, array: Any) -> AbstractContextManager[object]:
        if not threads.is_limited():  # the BLAS itself reads OMP_NUM_THREADS and the affinity mask
            return forks.postponed()
        from cuinv.backends.cpu import blas_threads

        return blas_threads.at_most(threads.allowed(None))

    def arange(self, n: int, like: Any) -> NDArray[Any]:
        return np.arange(n, dtype=np.int32)

    def device(self, array: NDArray[Any]) -> Device:
        return CPU

    def empty(self, shape: Shape, dtype: DType, like: NDArray[Any]) -> NDArray[Any]:
        return np.empty(shape, dtypes.to_numpy(dtype))

    def allocator(self, like: Any) -> Callable[[], Any]:
        return partial(np.empty, like.shape, like.dtype)

    def context(self, device: Device) -> Context:
        return _CONTEXT

    def to_numpy(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def prepare_to_write(self, target: NDArray[Any]) -> bool:
        return target.flags.writeable

    def check_out(self, label: str, target: Any, shape: Shape, dtype: Any, array: Any) -> None:
        _check_plain(label, target)
        super().check_out(label, target, shape, dtype, array)
        if not target.flags.writeable:
            raise ShapeError(f"{label} must be writable, got a read-only array")


def as_array(label: str, argument: object) -> NDArray[Any]:
    _check_plain(label, argument)
    try:
        return np.asarray(argument)
    except ValueError as error:
        raise ShapeError(f"{label} must not be ragged: {error}") from None


def as_pivots(array: NDArray[Any]) -> NDArray[Any]:
    """Converts integers whose width the caller did not choose to int32, clipping large values."""
    if array.dtype.kind != "i":
        return array
    return array.astype(np.int64).clip(-(2**31), 2**31 - 1).astype(np.int32)


def _check_plain(label: str, value: object) -> None:
    """Refuses what `np.asarray` would silently strip of its mask, device or gradient."""
    if isinstance(value, list | tuple):
        for item in value:
            if not isinstance(item, int | float):
                _check_plain(label, item)
    elif hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray):  # np.ma loads lazily
        raise DTypeError(f"{label} must not be masked, got a MaskedArray: use .filled() first")
    elif hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        raise DTypeError(
            f"{label} is a list, which counts as a NumPy array, but it holds a "
            f"{type_name(value)}: stack the items with their own library first"
        )


def _allocate(size: int, device: Device) -> tuple[int, object]:
    memory = np.empty(size, np.uint8)
    return _address(memory), memory


_CONTEXT = Context(0, None, _allocate)
NUMPY = NumpyBridge()
shortcuts.serve(NUMPY, [np.ndarray], lambda native: native.NumpyReader())
