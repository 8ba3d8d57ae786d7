"""The p-norms of vectors, from the array library's arithmetic, at any scale.

A norm keeps the axes that it reduces, with length 1.
"""

import math
from typing import Any

from cuinv.dtypes import DType
from cuinv.linalg.call import Call

Axes = tuple[int, ...]

# By whether the precision is double. A sum of powers within 2^±this has lost nothing to the range.
_REACHES = {False: 80, True: 900}


def norm(call: Call, x: Any, p: float, axes: Axes, for_infinity: float = math.inf) -> Any:
    """Vectors are rescaled only if they need it, wherever looking at the result costs no wait.

    `for_infinity` may be NaN, and is the 2-norm of a vector that holds infinity.
    """
    xp, bridge = call.xp, call.bridge
    if p in (0, 1, math.inf, -math.inf) or 0 in x.shape:
        return _plain(xp, x, p, axes)
    if bridge.dtype(x).is_complex:
        if p == 2:  # a magnitude has no second derivative at zero, though this norm has
            return norm(call, _parts(xp, x), p, (*axes, x.ndim), for_infinity)[..., 0]
        x = abs(x)
    limit = limit_of(call.dtype, p)
    if bridge.has_values(x) and bridge.device(x).kind == "cpu":
        result = _plain(xp, x, p, axes)
        if is_within(xp, x, result, axes, limit):
            return result
    leading = _plain(xp, bridge.detach(x), math.inf if p > 0 else -math.inf, axes)
    is_outside = (leading > limit) | ((leading < 1 / limit) & (leading > 0))
    # It stops half way to 1, since a gradient is multiplied by the unit before it is divided.
    unit = xp.where(is_outside, leading / xp.clip(leading, limit**-0.5, limit**0.5), 1)
    unit = xp.where(unit < math.inf, unit, 1) if for_infinity == math.inf else unit
    return _plain(xp, x / unit, p, axes) * unit


def limit_of(dtype: DType, p: float) -> float:
    """Sizes between its reciprocal and it need no rescaling. A gradient takes the power p - 1."""
    return math.pow(2, _REACHES[dtype.is_double] / max(p, 1 - p, 1))


def _plain(xp: Any, x: Any, p: float, axes: Axes) -> Any:
    if xp.__name__ == "torch":
        return xp.linalg.vector_norm(x, p, axes, True)
    if p in (math.inf, -math.inf):
        return (xp.amax if p > 0 else xp.amin)(abs(x), axes, keepdims=True)
    if p in (0, 1):
        return (abs(x) if p else x != 0).sum(axes, x.real.dtype, keepdims=True)
    if p == 2 and len(axes) == x.ndim:  # which makes no array of the squares
        return xp.linalg.norm(x, keepdims=True)
    squares = p == 2 and x.dtype.kind != "c"
    return (x * x if squares else abs(x) ** p).sum(axes, keepdims=True) ** (1 / p)


def _parts(xp: Any, x: Any) -> Any:
    """The real and imaginary ones, along a new last axis."""
    if xp.__name__ == "torch":
        return xp.view_as_real(x.resolve_conj())
    return x[..., None].view(x.real.dtype)


def is_within(xp: Any, x: Any, norms: Any, axes: Axes, limit: float) -> bool:
    """Vectors of zeros are common, and count as within it."""
    if math.prod(norms.shape) == 1:
        return bool(1 / limit <= norms.item() <= limit or not x.any())
    if not norms.max().item() <= limit:
        return False
    if norms.min().item() >= 1 / limit:
        return True
    vectors = xp.moveaxis(x, axes, tuple(range(-len(axes), 0)))
    return not vectors[(norms < 1 / limit).reshape(vectors.shape[: -len(axes)])].any()
