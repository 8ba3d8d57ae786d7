"""The inverse by LAPACK, with a second attempt for matrices of extreme scale."""

import numpy as np
from scipy.linalg import get_lapack_funcs

from cuinv import dtypes, options
from cuinv.backends.cpu.lapack import arrays, factors, solves
from cuinv.backends.cpu.lapack.arrays import Array, all_finite
from cuinv.backends.tasks import Task

_OUT_OF_RANGE = -1
_NO_EXPONENT = -(1 << 20)  # zero's exponent, which is below any other and safe to add
_LARGEST_RESIDUAL = 30  # in units of n eps |X| |A|, much as in LAPACK's own tests


def inv(task: Task, a: Array) -> tuple[Array, ...]:
    x, info = _invert(a)
    finite = all_finite(a)
    info[~finite] = 0
    retry = info == _OUT_OF_RANGE
    if retry.any():
        x[retry], info[retry] = _equilibrated_retry(a[retry])

    dtype = task.results[0].dtype
    if dtype.is_half:
        info[finite & (info == 0) & ~all_finite(x.astype(dtypes.to_numpy(dtype)))] = task.n + 1
    arrays.fill_nan(x, ~finite | (info != 0))
    return x, info


def _invert(a: Array) -> tuple[Array, Array]:
    """Returns the inverses and their info, which is _OUT_OF_RANGE where they cannot be trusted."""
    n = a.shape[-1]
    getrf, getri, getri_lwork = get_lapack_funcs(("getrf", "getri", "getri_lwork"), dtype=a.dtype)
    lwork = max(n, int(getri_lwork(n)[0].real))
    # Factoring the transpose would save this copy, but its zero pivots are not those of A.
    x = arrays.column_major(a)
    pivots = np.empty(a.shape[:2], a.dtype)
    for matrix, diagonal in zip(x, pivots, strict=True):
        _, exchanges, zero_pivot = getrf(matrix, overwrite_a=True)
        diagonal[:] = matrix.diagonal()
        if not zero_pivot:
            getri(matrix, exchanges, lwork=lwork, overwrite_lu=True)

    # Only the first zero or extreme pivot counts, since the pivots after it mean nothing.
    sizes, tiny = arrays.sizes(pivots), np.finfo(a.dtype).tiny
    odd = ~arrays.is_moderate(sizes)
    first = odd.argmax(axis=1)
    singular = sizes[np.arange(len(a)), first] == 0
    # getri multiplies by ratios of columns' scales, and silently loses those that underflow.
    far_apart = sizes.min(axis=1) < sizes.max(axis=1) * np.sqrt(tiny)
    trouble = np.where(odd.any(axis=1) | far_apart | ~all_finite(x), _OUT_OF_RANGE, 0)
    return x, np.where(singular, first + 1, trouble).astype(np.int32)


def _equilibrated_retry(a: Array) -> tuple[Array, Array]:
    """Inverts again, after powers of two bring each row's and column's largest entry near 1."""
    exponents = _equilibrating_exponents(a)
    a = arrays.scale(a, exponents)
    lu, pivots = factors.factor(a)
    # A solve with the transpose keeps XA - I small, as getri does, and takes any pivot.
    identities = np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape)
    transposes = solves.solve_factored(lu, pivots, identities, options.TRANSPOSED)
    # A pivot that has overflowed leaves no answer, and can cause a false zero after it.
    sound = np.logical_and.accumulate(np.isfinite(arrays.diagonals(lu)), axis=1)
    # Growth that stops just short of overflow leaves no answer either. Rounding decides which of
    # the two occurs.
    arrays.fill_nan(transposes, ~sound[:, -1] | _has_large_residual(a, transposes.mT))
    x = arrays.scale(transposes, exponents).mT
    return x, arrays.first_true(sound & (arrays.diagonals(lu) == 0))


def _equilibrating_exponents(a: Array) -> Array:
    """Returns each entry's exponent. cuinv/ops/equilibration.py explains the rules."""

    def of_lines(exponents: Array, axis: int) -> Array:
        return np.asarray(exponents.max(axis, keepdims=True, where=a != 0, initial=_NO_EXPONENT))

    own = np.where(a != 0, arrays.exponents_of(a) - 1, _NO_EXPONENT)
    rows, columns = of_lines(own, 2), of_lines(own, 1)
    imbalance = (rows - columns.mT).sum(axis=1, keepdims=True)
    rows = np.where(imbalance >= 0, of_lines(own - columns, 2), rows)
    roots = arrays.diagonals(own)[..., None] // 2
    is_bounded = (own <= roots + roots.mT + 1).all(axis=(1, 2), keepdims=True)
    rows = np.where(is_bounded & (imbalance <= a.shape[-1]), roots, rows)
    return np.asarray(-rows - of_lines(own - rows, 1))


def _has_large_residual(a: Array, x: Array) -> Array:
    """Tests whether |XA - I| is too large, for entries of A up to about 1.

    It is false where X is not finite, since that failure shows already.
    """
    n, exponents = a.shape[-1], arrays.exponents_of(x).max(axis=(1, 2), keepdims=True)
    identities = np.broadcast_to(np.eye(n, dtype=a.dtype), a.shape)
    x, identities = arrays.scale(x, -exponents), arrays.scale(identities, -exponents)
    of_residual, of_x, of_a = (np.linalg.norm(m, 1, (1, 2)) for m in (x @ a - identities, x, a))
    return np.asarray(of_residual > _LARGEST_RESIDUAL * n * np.finfo(a.dtype).eps * of_x * of_a)
