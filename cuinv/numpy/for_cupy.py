"""The functions that `cupy.linalg` lacks or restricts. Any other array goes to NumPy's own."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from cuinv.linalg import chains
from cuinv.numpy.operands import Declined
from cuinv.numpy.routing import for_cupy

# Each of NumPy's functions that is called here passes CuPy's arrays on to CuPy.


@for_cupy
def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    return x.diagonal(offset, -2, -1)


@for_cupy
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    return x.diagonal(offset, -2, -1).sum(-1, dtype)


@for_cupy
def outer(x1: Any, x2: Any, /) -> Any:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise Declined
    return np.outer(x1, x2)


@for_cupy
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    if np.shape(x1)[axis] != 3 or np.shape(x2)[axis] != 3:
        raise Declined
    return np.cross(x1, x2, axis=axis)


@for_cupy
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    x1, x2 = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    if x1.shape[-1] != x2.shape[-1]:
        raise Declined
    products = (x1.conj() if x1.dtype.kind == "c" else x1) * x2
    return products.sum(-1, products.dtype)


@for_cupy
def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
    return np.tensordot(x1, x2, axes)


@for_cupy
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    first, *middle, last = arrays
    if middle and ({x.ndim for x in middle} != {2} or {first.ndim, last.ndim} - {1, 2}):
        raise Declined
    if not middle:
        return np.dot(first, last, out=out)
    result = chains.product(arrays, np.dot)
    if out is None:
        return result
    if (out.shape, out.dtype) != (result.shape, result.dtype):
        raise Declined
    out[...] = result
    return out


@for_cupy
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return np.linalg.norm(x, ord, (-2, -1), keepdims)


@for_cupy
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    axes = normalize_axis_tuple(tuple(range(x.ndim)) if axis is None else axis, x.ndim)
    rest = [i for i in range(x.ndim) if i not in axes]
    shape = *(x.shape[i] for i in rest), math.prod(x.shape[i] for i in axes)
    norms = np.linalg.norm(x.transpose([*rest, *axes]).reshape(shape), ord, -1)
    return np.expand_dims(norms, axes) if keepdims else norms
