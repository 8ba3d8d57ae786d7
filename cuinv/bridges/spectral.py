"""The pseudo-inverse. No backend has an SVD, so this primitive runs on the array's own library."""

import math
from typing import TYPE_CHECKING, Any

from cuinv import options
from cuinv.primitives import Request

if TYPE_CHECKING:
    from cuinv.bridges.base import Bridge


def pseudo_inverse(bridge: "Bridge", a: Any, atol: Any, rtol: Any, request: Request) -> Any:
    xp = bridge.namespace
    if 0 in a.shape:
        return bridge.copy(a.mT)
    finite = xp.all(xp.isfinite(a), axis=(-2, -1), keepdims=True)
    a = xp.where(finite, a, 0)
    if request.options & options.HERMITIAN:
        values, left = xp.linalg.eigh(a)
        right = bridge.conjugate(left).mT
    else:
        left, values, right = xp.linalg.svd(a, full_matrices=False)
    sizes = abs(values)
    cutoff = xp.maximum(atol[..., None], rtol[..., None] * xp.amax(sizes, axis=-1, keepdims=True))
    reciprocals = xp.where(finite[..., 0], xp.where(sizes > cutoff, 1 / values, 0), math.nan)
    weighted = bridge.conjugate(right).mT * reciprocals[..., None, :]
    return bridge.multiply(weighted, bridge.conjugate(left).mT, request.function)
