"""The p-norms of vectors, at any scale.

A CPU kernel finds most 2-norms, and the array library's arithmetic finds the rest. A norm keeps the
axes that it reduces, with length 1.
"""

import math
from typing import Any

import numpy as np

from cuinv import bridges
from cuinv.backends import selection
from cuinv.bridges.base import Bridge
from cuinv.linalg.call import Call
from cuinv.ops.frobenius import FROBENIUS

Axes = tuple[int, ...]

# A sum of powers between 2^-reach and 2^reach has lost nothing to overflow or underflow. The key is
# whether the precision is double.
_REACHES = {False: 80, True: 900}
# The kernel must first copy a vector whose entries lie apart, which pays only for a short one.
_LONGEST_TO_GATHER = 64
# The kernel gives a vector to one thread, where the libraries share a long one among several.
_LONGEST_FOR_KERNEL = 1 << 17
_MOST_AXES = 64  # that an array can have


def norm(call: Call, x: Any, p: float, axes: Axes, for_infinity: float = math.inf) -> Any:
    """Returns the p-norms. `for_infinity` is the 2-norm of a vector that holds infinity."""
    if p in (0, 1, math.inf, -math.inf) or 0 in x.shape:
        return call.bridge.vector_norm(x, p, axes)
    if p == 2 and takes_kernel(call.operands[0], axes):  # a cast may have changed the layout
        batch = tuple(x.shape[: -len(axes)])
        matrices = x if len(axes) == 2 else x.reshape(*[n for n in batch if n > 1], 1, -1)
        (norms,) = call.run(FROBENIUS, matrices, scalars=(for_infinity,))
        return norms.reshape(batch + (1,) * len(axes))
    if not call.bridge.dtype(x).is_complex:
        return _by_library(call, x, p, axes, for_infinity)
    # A magnitude has no second derivative at zero, though the 2-norm has. The parts need an axis.
    if p == 2 and x.ndim < _MOST_AXES:
        parts = call.bridge.view_as_real(x)
        return _by_library(call, parts, p, (*axes, x.ndim), for_infinity)[..., 0]
    return _by_library(call, abs(x), p, axes, for_infinity)


def takes_kernel(x: Any, dim: object = None) -> bool:
    """Says whether the kernel will find the 2-norms along `dim`, which may be unchecked."""
    bridge = bridges.find(x)
    if bridge is None or bridge.is_tracked(x) or bridge.device(x).kind != "cpu":
        return False
    return _suits_kernel(bridge, x, dim) and bridge.can_fuse(
        FROBENIUS, [x if x.ndim > 1 else x[None, None]], selection.forced.value
    )


def _suits_kernel(bridge: Bridge, x: Any, dim: object) -> bool:
    """Says whether the kernel is the faster way, judging by the vectors' length and layout."""
    named = dim if isinstance(dim, tuple | list) else () if dim is None else (dim,)
    axes = {axis % max(x.ndim, 1) for axis in named if isinstance(axis, int | np.integer)}
    first = min(axes, default=0)
    if axes and first + len(axes) < x.ndim:
        return False
    length = math.prod(x.shape[first:])
    if x.flags.c_contiguous if isinstance(x, np.ndarray) else x.is_contiguous():
        return length <= _LONGEST_FOR_KERNEL
    # If neighbouring vectors are interleaved, the library's SIMD runs across them.
    pairs = zip(bridge.strides(x), x.shape, strict=True)
    steps = [abs(stride) if size > 1 else math.inf for stride, size in pairs]
    return length <= _LONGEST_TO_GATHER and min(steps[first:]) == min(steps)


def _by_library(call: Call, x: Any, p: float, axes: Axes, for_infinity: float) -> Any:
    """Returns the norms of real vectors, rescaling those that could overflow or underflow.

    Where reading a result costs no wait, the plain norm is tried first.
    """
    xp, bridge = call.xp, call.bridge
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
