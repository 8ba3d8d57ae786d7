"""SciPy's LAPACK, held to the same rules as the kernels."""

import math
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.linalg import get_lapack_funcs

from cuinv import dtypes
from cuinv.backends.cpu import blas_threads, threads
from cuinv.backends.tasks import Context, Launch, Task
from cuinv.dtypes import DType
from cuinv.views import View, as_numpy

_CHUNK_BYTES = 1 << 20
_OUT_OF_RANGE = -1


def start() -> str:
    return f"SciPy {scipy.__version__}"


def plan(task: Task) -> Launch:
    task = task.map_views(View.merge_batch_axes)
    return lambda addresses, context: inv(context, *task.views_at(addresses))


def inv(context: Context, a: View, result: View, info: View) -> bool:
    batch, n = a.shape[:-2], a.shape[-1]
    count = math.prod(batch)
    source = as_numpy(a.address, a.shape, a.dtype, a.strides)
    inverses = as_numpy(result.address, (count, n, n), result.dtype)
    codes = as_numpy(info.address, (count,), info.dtype)

    step = max(1, _CHUNK_BYTES // (n * n * a.dtype.itemsize))
    with blas_threads.at_most(threads.allowed(context.max_threads)), np.errstate(all="ignore"):
        for start in range(0, count, step):
            chunk = slice(start, min(start + step, count))
            items = chunk if len(batch) == 1 else np.unravel_index(np.r_[chunk], batch)
            matrices = source[items].astype(dtypes.to_numpy(a.dtype.working), copy=False)
            _invert_chunk(matrices, inverses[chunk], codes[chunk], result.dtype)
    return bool(codes.any())


def _invert_chunk(a: NDArray[Any], out: NDArray[Any], info: NDArray[Any], dtype: DType) -> None:
    x, info[:] = _invert(a)
    finite = _all_finite(a)
    info[~finite] = 0
    retry = info == _OUT_OF_RANGE
    if retry.any():
        x[retry], codes = _invert_equilibrated(a[retry])
        info[retry] = np.maximum(codes, 0)

    out[...] = x
    if dtype.is_half:
        info[finite & (info == 0) & ~_all_finite(out)] = a.shape[-1] + 1
    out[~finite | (info != 0)] = complex(np.nan, np.nan) if dtype.is_complex else np.nan


def _invert(a: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """The inverses and their info, which is _OUT_OF_RANGE where they cannot be trusted."""
    n = a.shape[-1]
    getrf, getri, getri_lwork = get_lapack_funcs(("getrf", "getri", "getri_lwork"), dtype=a.dtype)
    lwork = max(n, int(getri_lwork(n)[0].real))
    # Factoring the transpose would save this copy, but its zero pivots are not those of A.
    x = np.array(a.mT, order="C").mT
    pivots = np.empty(a.shape[:2], a.dtype)
    for matrix, diagonal in zip(x, pivots, strict=True):
        _, swaps, zero_pivot = getrf(matrix, overwrite_a=True)
        diagonal[:] = matrix.diagonal()
        if not zero_pivot:
            getri(matrix, swaps, lwork=lwork, overwrite_lu=True)

    # Only the first odd pivot counts. Builds of LAPACK differ on subnormal ones, and some go wrong.
    sizes, tiny = abs(pivots.real) + abs(pivots.imag), np.finfo(a.dtype).tiny
    odd = ~((sizes >= tiny) & (sizes <= 1 / tiny))
    first = odd.argmax(axis=1)
    singular = sizes[np.arange(len(a)), first] == 0
    # getri multiplies by ratios of columns' scales, and silently loses those that underflow.
    far_apart = sizes.min(axis=1) < sizes.max(axis=1) * np.sqrt(tiny)
    trouble = np.where(odd.any(axis=1) | far_apart | ~_all_finite(x), _OUT_OF_RANGE, 0)
    return x, np.where(singular, first + 1, trouble).astype(np.int32)


def _invert_equilibrated(a: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """Scales by exact powers of two, so that each row's and column's largest entry is near 1."""
    sizes, lowest = np.maximum(abs(a.real), abs(a.imag)), -(1 << 20)
    exponents, nonzero = np.frexp(sizes)[1], sizes != 0
    rows = exponents.max(axis=2, keepdims=True, where=nonzero, initial=lowest)
    columns = (exponents - rows).max(axis=1, keepdims=True, where=nonzero, initial=lowest)
    x, info = _invert(_scale(a, -rows - columns))
    return _scale(x, (-rows - columns).mT), info


def _scale(a: NDArray[Any], exponents: NDArray[Any]) -> NDArray[Any]:
    scaled = np.array(a, order="C")
    parts = scaled[..., None].view(a.real.dtype)  # ldexp takes only real numbers
    np.ldexp(parts, exponents[..., None], out=parts)
    return scaled


def _all_finite(a: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(np.isfinite(a).all(axis=(1, 2)))
