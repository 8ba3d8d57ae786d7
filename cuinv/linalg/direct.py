"""The commonest calls that are only passed on, without the checks that would cost far more.

Each gives None for whatever it does not recognise, and the public function then does all the work.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from cuinv import bridges
from cuinv.bridges.base import Bridge
from cuinv.linalg import p_norms

MATRIX_AXES = -2, -1


def product(name: str, a: Any, b: Any, length: int | None = None) -> Any:
    """`vecdot` or `cross` along the last axis, which must have that length, of equal shapes."""
    bridge = _bridge_of_pair(a, b)
    if not bridge or a.shape != b.shape or not a.ndim or length not in (None, a.shape[-1]):
        return None
    function = getattr(bridge.namespace.linalg, name)
    if bridge is not bridges.NUMPY:
        return bridge.row_major(function(a, b))
    with np.errstate(all="ignore"):
        return bridge.row_major(function(a, b))


def matrix_product(a: Any, b: Any, is_small: Callable[[Any], bool]) -> Any:
    """Of operands with no batch, unless both are small enough for cuinv's kernel."""
    bridge = _bridge_of_pair(a, b)
    if not (bridge and a.ndim in (1, 2) and b.ndim in (1, 2) and a.shape[-1] == b.shape[0]):
        return None
    if is_small(a) and is_small(b):
        return None
    if bridge is not bridges.NUMPY:
        return bridge.row_major(a @ b)
    with np.errstate(all="ignore"), bridge.library_scope(a):
        return bridge.row_major(a @ b)


def two_norm(x: Any, dim: object) -> Any:
    """Over all the axes, or the last one or two, if no norm needs rescaling."""
    if not (bridge := _bridge_of(x)) or bridge.device(x).kind != "cpu" or 0 in x.shape:
        return None
    if dim is None:
        count = x.ndim
    else:
        count = 1 if type(dim) is int and dim == -1 else 2 if dim is MATRIX_AXES else 0
    if not 0 < count <= x.ndim:
        return None
    if bridge is bridges.NUMPY:
        with np.errstate(all="ignore"):
            norms: Any = bridge.row_major(np.linalg.norm(x, axis=dim))  # type: ignore[call-overload]
    else:
        norms = bridge.row_major(bridge.namespace.linalg.vector_norm(x, 2, dim))
    limit, axes = p_norms.limit_of(bridge.dtype(x), 2), tuple(range(x.ndim - count, x.ndim))
    return norms if p_norms.is_within(bridge.namespace, x, norms, axes, limit) else None


def _bridge_of(a: Any) -> Bridge | None:
    """For a plain NumPy array or tensor, to which the precision policy has nothing to say."""
    if type(a) is np.ndarray:
        return bridges.NUMPY if a.dtype.char in "fdFD" and a.dtype.isnative else None
    bridge = bridges.find(a)
    if not bridge or bridge.namespace.__name__ != "torch" or not bridge.has_values(a):
        return None
    is_dense = a.layout is bridge.namespace.strided and not a.is_nested
    dtype = bridge.floating_dtype(a)
    return bridge if is_dense and (a.is_cpu or a.is_cuda) and dtype and not dtype.is_half else None


def _bridge_of_pair(a: Any, b: Any) -> Bridge | None:
    bridge = _bridge_of(a)
    is_alike = bridge and _bridge_of(b) is bridge and (a.dtype, a.device) == (b.dtype, b.device)
    return bridge if bridge and is_alike and not bridge.autocast_dtype(a) else None
