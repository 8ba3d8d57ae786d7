"""The LU and Cholesky factorisations. Pivots count from 0 here, and from 1 in a result."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import get_lapack_funcs

from cuinv import options
from cuinv.backends.cpu.lapack import arrays
from cuinv.backends.cpu.lapack.arrays import Array, diagonals, first_true
from cuinv.backends.tasks import Task

_PANEL = 32


class _Range(NamedTuple):
    """Bounds on the size of rows, as exponents of two.

    Each row is kept above 2^floor, and within a factor of 2^spread of the largest row. After an
    overflow, the largest row is brought down to 2^ceiling.
    """

    floor: int
    spread: int
    ceiling: int


_RANGES = {4: _Range(-32, 90, 88), 8: _Range(-256, 900, 980)}  # by the bytes of a real number


class Factors(NamedTuple):
    lu: Array
    pivots: Array
    scaling: Array  # row i was multiplied by 2^scaling[i] before factoring
    finite: Array  # whether all of the matrix's pivots are finite


def lu_factor(task: Task, a: Array) -> tuple[Array, ...]:
    lu, pivots = _eliminate(a, False) if task.options & options.UNPIVOTED else factor(a)
    return lu, pivots + 1, first_true(diagonals(lu) == 0)


def factor_in_range(a: Array) -> Factors:
    """Factors A, and again with scaled rows if it left the dtype's range. See guarded_lu.hpp."""
    (lu, pivots), scaling = factor(a), np.zeros(a.shape[:2], int)
    sizes, far_apart = arrays.sizes(diagonals(lu)), 2.0 ** _RANGES[a.real.itemsize].spread
    suspect = ~arrays.all_finite(sizes) | (sizes.min(axis=1) * far_apart < sizes.max(axis=1))
    if suspect.any():
        scaling[suspect] = _row_exponents(a[suspect], sizes[suspect])
    if (again := scaling.any(axis=1)).any():
        lu[again], pivots[again] = factor(arrays.scale(a[again], scaling[again][..., None]))
    return Factors(lu, pivots, scaling, arrays.all_finite(diagonals(lu)))


def _row_exponents(a: Array, pivots: Array) -> Array:
    """Returns how to scale each row, given the sizes of the first try's pivots."""
    greatest = pivots.max(axis=1, keepdims=True)
    least, spread, ceiling = _RANGES[a.real.itemsize]
    (high, low), (top, bottom) = _range_of_rows(a), _range_of_rows(a.mT)
    normal, overflowed = np.finfo(a.dtype).minexp, ~np.isfinite(greatest)
    has_graded_columns = ((high - top).sum(axis=1) > 0) & (top - bottom <= spread).all(axis=1)
    floor = np.maximum(least, np.where(overflowed, ceiling, np.frexp(greatest)[1] - 1) - spread)
    down = np.minimum(0, np.maximum(ceiling - high, normal - low))
    up = (floor - high).clip(0, -normal) * a.any(axis=2)
    in_range = (np.isfinite(pivots) & (pivots >= 2.0**normal)).all(axis=1)
    up[in_range & has_graded_columns] = 0
    return np.asarray(np.where(overflowed & (high > ceiling), down, up))


def _range_of_rows(a: Array) -> tuple[Array, Array]:
    """Returns the highest and the lowest exponent of each row's nonzero entries."""
    exponents = arrays.exponents_of(a) - 1
    high = exponents.max(axis=2, where=a != 0, initial=-(1 << 12))
    return high, exponents.min(axis=2, where=a != 0, initial=1 << 12)


def row_order(task: Task, pivots: Array) -> tuple[Array, ...]:
    return (permutations(pivots[:, 0] - 1),)


def permutations(pivots: Array) -> Array:
    """Returns the row of A that became each row of L U. Pivots out of range are ignored."""
    n = pivots.shape[1]
    order = np.tile(np.arange(n), (len(pivots), 1))
    partners = np.where((pivots >= 0) & (pivots < n), pivots, order)
    for k in range(n):
        arrays.exchange_rows(order, k, partners[:, k])
    return order


def cholesky(task: Task, a: Array) -> tuple[Array, ...]:
    potrf = get_lapack_funcs("potrf", dtype=a.dtype)
    factors = np.array(a, order="C")  # LAPACK sees the transpose, which is the conjugate
    lower = bool(task.options & options.UPPER)
    info = np.array([potrf(m.T, lower, clean=True, overwrite_a=True)[1] for m in factors])
    # Not every build of LAPACK notices a NaN.
    unreached = (info[:, None] > 0) & (np.arange(1, a.shape[-1] + 1) >= info[:, None])
    info = first_true(unreached | ~(diagonals(factors).real > 0))
    arrays.fill_nan(factors, info != 0)
    return factors, info


def factor(a: Array) -> tuple[Array, Array]:
    getrf = get_lapack_funcs("getrf", dtype=a.dtype)
    lu = arrays.column_major(a)
    pivots = np.array([getrf(matrix, overwrite_a=True)[1] for matrix in lu])
    # After a zero pivot, some builds of LAPACK skip work, and so can miss a NaN.
    hiding = (diagonals(lu) == 0).any(axis=1)
    hiding[hiding] = ~arrays.all_finite(a[hiding])
    if (odd := arrays.has_odd_diagonal(lu) | hiding).any():
        lu[odd], pivots[odd] = _eliminate(a[odd], True)
    return lu, pivots


def _eliminate(a: Array, pivoted: bool) -> tuple[Array, Array]:
    """Factors in NumPy, for LU without pivoting and for matrices that LAPACK may get wrong."""
    a, steps = a.copy(), min(a.shape[1:])
    pivots = np.tile(np.arange(steps), (len(a), 1))
    for first in range(0, steps, _PANEL):
        last = min(first + _PANEL, steps)
        for k in range(first, last):
            if pivoted:
                pivots[:, k] += arrays.sizes(a[:, k:, k]).argmax(axis=1)
                arrays.exchange_rows(a, k, pivots[:, k])
            a[:, k + 1 :, k] = arrays.multipliers(a[:, k + 1 :, k], a[:, k, k, None])
            a[:, k + 1 :, k + 1 : last] -= a[:, k + 1 :, k, None] * a[:, k, None, k + 1 : last]
        for k in range(first, last):
            a[:, k + 1 : last, last:] -= a[:, k + 1 : last, k, None] * a[:, k, None, last:]
        a[:, last:, last:] -= a[:, last:, first:last] @ a[:, first:last, last:]
    return a, pivots
