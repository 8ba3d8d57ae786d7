"""No backend has an SVD, so these primitives run on the array's own library."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cuinv import options
from cuinv.backends.cpu import forks
from cuinv.primitives import PINV, SVDVALS, Primitive, Request

if TYPE_CHECKING:
    from cuinv.bridges.base import Bridge


# CuPy gives cuSOLVER a batch whole, and the size of its workspace overflows near two million.
_MOST_ON_A_GPU = 1 << 15
_WORK_PER_PART = 1 << 24  # about a tenth of a second on a CPU, after which Ctrl-C is noticed


def run(bridge: "Bridge", primitive: Primitive, arrays: Sequence[Any], request: Request) -> Any:
    """Takes the batch a part at a time."""
    a, routine = arrays[0], partial(ROUTINES[primitive], bridge, request)
    if isinstance(a, np.ndarray):
        routine = partial(_apart_from_forks, routine)
    if a.ndim == 2:
        return routine(*arrays)
    shapes, types = [x.shape for x in arrays], [bridge.dtype(x) for x in arrays]
    batch, (output,) = primitive.outputs(request, shapes, types)
    (rows, columns), count = a.shape[-2:], math.prod(batch)
    step = max(1, _WORK_PER_PART // ((rows * columns + 32) * (min(rows, columns) + 16)))
    step = _MOST_ON_A_GPU if bridge.device(a).kind == "cuda" else step

    result = bridge.empty(batch + output.core, output.dtype, a)
    flat = [x.reshape(count, *x.shape[len(batch) :]) for x in (result, *arrays)]
    for first in range(0, count, step):
        _fill(routine, *[x[first : first + step] for x in flat])
    return result


def _apart_from_forks(routine: Callable[..., Any], *arrays: Any) -> Any:
    with forks.postponed():
        return routine(*arrays)


def _fill(routine: Callable[..., Any], result: Any, *arrays: Any) -> None:
    """For a batch, CuPy's method may fail to converge. For a lone matrix it has a surer one."""
    try:
        result[...] = routine(*arrays)
    except np.linalg.LinAlgError:
        if (middle := len(result) // 2) == 0:
            result[0] = routine(*[x[0] for x in arrays])
            return
        for half in slice(middle), slice(middle, None):
            _fill(routine, result[half], *[x[half] for x in arrays])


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
    reciprocals = xp.where((sizes > cutoff) & (sizes > 0), 1 / values, 0)
    reciprocals = xp.where(finite[..., 0] & ~xp.isnan(cutoff), reciprocals, math.nan)
    weighted = bridge.conjugate(right).mT * reciprocals[..., None, :]
    return bridge.multiply(weighted, bridge.conjugate(left).mT, request.function)


ROUTINES: dict[Primitive, Callable[..., Any]] = {SVDVALS: _singular_values, PINV: _pseudo_inverse}
