"""No backend has an SVD, so these primitives run on the array's own library."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cuinv import options
from cuinv.primitives import PINV, SVDVALS, Primitive, Request

if TYPE_CHECKING:
    from cuinv.bridges.base import Bridge


def _singular_values(bridge: "Bridge", request: Request, a: Any) -> Any:
    linalg = bridge.namespace.linalg  # CuPy has no svdvals
    return linalg.svdvals(a) if hasattr(linalg, "svdvals") else linalg.svd(a, compute_uv=False)


def _pseudo_inverse(bridge: "Bridge", request: Request, a: Any, atol: Any, rtol: Any) -> Any:
    xp = bridge.namespace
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


ROUTINES: dict[Primitive, Callable[..., Any]] = {SVDVALS: _singular_values, PINV: _pseudo_inverse}
