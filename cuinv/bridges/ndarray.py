"""What NumPy's and CuPy's arrays have in common."""

import math
from functools import cache
from typing import Any

import numpy as np

from cuinv import dtypes
from cuinv.bridges.base import Bridge
from cuinv.dtypes import DType
from cuinv.errors import DTypeError, ShapeError
from cuinv.views import Shape


class NdarrayBridge(Bridge):
    def accept(self, label: str, argument: Any) -> Any:
        promoted = _promote(argument.dtype)
        if promoted is None:
            raise DTypeError(
                f"{label} must have dtype float16, bfloat16, float32, float64, complex32, "
                f"complex64 or complex128, or be integer or bool, got {argument.dtype}"
            )
        return argument if promoted == argument.dtype else self.convert(argument, promoted)

    def accept_indices(self, label: str, argument: Any) -> Any:
        if argument.dtype.name != "int32":
            raise DTypeError(f"{label} must have dtype int32, got {argument.dtype}")
        return argument if argument.dtype.isnative else self.convert(argument, np.dtype(np.int32))

    def accept_integers(self, label: str, argument: Any) -> Any:
        return argument if argument.dtype.kind in "biu" else None

    def convert(self, array: Any, dtype: np.dtype[Any]) -> Any:
        """Casts the array without expanding the axes along which it is broadcast."""
        distinct = array[(..., *[slice(None if stride else 1) for stride in array.strides])]
        converted = distinct.astype(dtype)
        return (
            converted if distinct.shape == array.shape else np.broadcast_to(converted, array.shape)
        )

    def dtype(self, array: Any) -> DType:
        return _from_numpy(array.dtype)

    def floating_dtype(self, array: Any) -> DType | None:
        return _floating(array.dtype)

    def cast(self, array: Any, dtype: DType) -> Any:
        return array.astype(dtypes.to_numpy(dtype))

    def as_dtype(self, array: Any, dtype: DType) -> Any:
        wanted = dtypes.to_numpy(dtype)
        return array if array.dtype == wanted else self.convert(array, wanted)

    def copy(self, array: Any) -> Any:
        return array.copy(order="C")

    def row_major(self, array: Any) -> Any:
        return self.namespace.asarray(array, order="C")

    def conjugate(self, array: Any) -> Any:
        return array.conj() if array.dtype.kind == "c" else array

    def view_as_real(self, array: Any) -> Any:
        return array[..., None].view(array.real.dtype)

    def vector_norm(self, x: Any, p: float, axes: tuple[int, ...]) -> Any:
        xp = self.namespace
        if p in (math.inf, -math.inf):
            return (xp.amax if p > 0 else xp.amin)(abs(x), axes, keepdims=True)
        if p in (0, 1):
            return (abs(x) if p else x != 0).sum(axes, x.real.dtype, keepdims=True)
        if p == 2 and len(axes) == x.ndim:  # `linalg.norm` makes no array of the squares
            return xp.linalg.norm(x, keepdims=True)
        powers = x * x if p == 2 and x.dtype.kind != "c" else abs(x) ** p
        *outer, inner = sorted(axes)
        if outer and inner > outer[-1] + 1:  # one sum over distant axes can be 20 times slower
            powers, axes = powers.sum(tuple(outer), keepdims=True), (inner,)
        return powers.sum(axes, keepdims=True) ** (1 / p)

    def library_dtype(self, dtype: DType) -> np.dtype[Any]:
        return dtypes.to_numpy(dtype)

    def strides(self, array: Any) -> Shape:
        return tuple(array.strides)

    def check_out(self, label: str, target: Any, shape: Shape, dtype: Any, array: Any) -> None:
        super().check_out(label, target, shape, dtype, array)
        if target.shape != shape:
            raise ShapeError(f"{label} must have shape {shape}, got {target.shape}")


@cache
def _from_numpy(dtype: np.dtype[Any]) -> DType:
    return dtypes.BY_NAME[dtype.name]


@cache
def _floating(dtype: np.dtype[Any]) -> DType | None:
    return dtypes.FLOATING.get(dtype.name)


@cache
def _promote(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """Returns the native floating dtype in which such an array is accepted, or None."""
    if dtype.kind in "biu":
        return np.dtype(np.float64)
    if dtype.name in dtypes.FLOATING:
        return dtypes.to_numpy(dtypes.FLOATING[dtype.name])
    return None
