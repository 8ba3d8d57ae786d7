"""The p-norms of vectors, at any scale.

A CPU kernel finds most 2-norms, and the array library's arithmetic finds the rest. A norm keeps the
axes that it reduces, with length 1.
"""

import math
from typing import Any

import numpy as np

from cuinv.backends import selection
from cuinv.bridges.base import Bridge
from cuinv.linalg.call import Call
from cuinv.ops.frobenius import FROBENIUS

Axes = tuple[int, ...]

# A sum of powers between 2^-reach and 2^reach has lost nothing to overflow or underflow. The key is
# whether the precision is double.
_REACHES = {False: 80, True: 900}
# The kernel must first copy a vector whose entries lie apart, which pays only in a small array.
_MOST_TO_GATHER = 1 << 11
# The kernel gives a vector to one thread, where the libraries share a long one among several.
_LONGEST_FOR_KERNEL = 1 << 17


def norm(call: Call, x: Any, p: float, axes: Axes, for_infinity: float = math.inf) -> Any:
    """Returns the p-norms, rescaling the vectors that could overflow or underflow.

    Where reading a result costs no wait, the plain norm is tried first. `for_infinity` is the
    2-norm of a vector that holds infinity, and may be NaN.
    """
    xp, bridge = call.xp, call.bridge
    if p in (0, 1, math.inf, -math.inf) or 0 in x.shape:
        return bridge.vector_norm(x, p, axes)
    if p == 2 and takes_kernel(bridge, x, axes):
        (norms,) = call.run(FROBENIUS, _as_matrices(xp, x, axes), scalars=(for_infinity,))
        return norms.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    if bridge.dtype(x).is_complex:
        if p == 2:  # a magnitude has no second derivative at zero, though this norm has
            return norm(call, bridge.view_as_real(x), p, (*axes, x.ndim), for_infinity)[..., 0]
        x = abs(x)
    limit = _limit(call.dtype.is_double, p)
    if bridge.has_values(x) and bridge.device(x).kind == "cpu":
        result = bridge.vector_norm(x, p, axes)
        if needs_no_scale(result, p) or _only_zeros_are_outside(xp, x, result, axes, limit):
            return result
    leading = bridge.vector_norm(bridge.detach(x), math.inf if p > 0 else -math.inf, axes)
    is_outside = (leading > limit) | ((leading < 1 / limit) & (leading > 0))
    # Scaling stops half way to 1, since a gradient is multiplied by the unit before it is divided.
    unit = xp.where(is_outside, leading / xp.clip(leading, limit**-0.5, limit**0.5), 1)
    unit = xp.where(unit < math.inf, unit, 1) if for_infinity == math.inf else unit
    return bridge.vector_norm(x / unit, p, axes) * unit


def takes_kernel(bridge: Bridge, x: Any, dim: object) -> bool:
    """Says whether the kernel will find the 2-norms along `dim`."""
    if bridge.is_tracked(x) or bridge.device(x).kind != "cpu" or not suits_kernel(x, dim):
        return False
    return bridge.can_fuse(FROBENIUS, [x[None, None]], selection.forced.value)


def suits_kernel(x: Any, dim: object) -> bool:
    """Says whether the kernel is the faster way to 2-norms along `dim`, which may be unchecked."""
    if math.prod(x.shape) <= _MOST_TO_GATHER:
        return True
    named = dim if isinstance(dim, tuple | list) else () if dim is None else (dim,)
    axes = {axis % x.ndim for axis in named if type(axis) is int} or range(x.ndim)
    is_dense = x.flags.c_contiguous if isinstance(x, np.ndarray) else x.is_contiguous()
    are_last = min(axes) + len(axes) == x.ndim
    return is_dense and are_last and math.prod(x.shape[min(axes) :]) <= _LONGEST_FOR_KERNEL


def _as_matrices(xp: Any, x: Any, axes: Axes) -> Any:
    """Makes a matrix of each vector. That takes no copy, unless it has over two strided axes."""
    x = xp.moveaxis(x, tuple(sorted(axes)), tuple(range(-len(axes), 0)))
    return x if len(axes) == 2 else x.reshape(*x.shape[: -len(axes)], 1, -1)


def needs_no_scale(norms: Any, p: float = 2) -> bool:
    """Says whether every p-norm is safe from overflow and underflow. NaN and zero are not."""
    limit = _limit(norms.itemsize == 8, p)
    if math.prod(norms.shape) == 1:
        return bool(1 / limit <= norms.item() <= limit)
    if isinstance(norms, np.ndarray):
        return bool(1 / limit <= norms.min() and norms.max() <= limit)
    least, greatest = (norms.detach() if norms.requires_grad else norms).aminmax()
    return bool(1 / limit <= least.item() and greatest.item() <= limit)


def _limit(is_double: bool, p: float) -> float:
    """Returns a limit such that magnitudes from 1 / limit to limit need no rescaling.

    It allows for the gradient, which raises the entries to the power p - 1.
    """
    return math.pow(2, _REACHES[is_double] / max(p, 1 - p, 1))


def _only_zeros_are_outside(xp: Any, x: Any, norms: Any, axes: Axes, limit: float) -> bool:
    """Says whether each norm that is beyond the limits belongs to a vector of zeros."""
    if math.prod(norms.shape) == 1:
        return not x.any()
    if not norms.max().item() <= limit:
        return False
    vectors = xp.moveaxis(x, axes, tuple(range(-len(axes), 0)))
    return not vectors[(norms < 1 / limit).reshape(vectors.shape[: -len(axes)])].any()
