"""LU and Cholesky. Pivots count from 0 until they are a result."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import get_lapack_funcs

from cuinv import options
from cuinv.backends.cpu.lapack import arrays
from cuinv.backends.cpu.lapack.arrays import Array, diagonals, first_true
from cuinv.backends.tasks import Task

_PANEL = 32


class Factors(NamedTuple):
    lu: Array
    pivots: Array
    exponents: Array  # they are the factors of the matrix times 2^exponent
    finite: Array  # whether the matrix was


def lu_factor(task: Task, a: Array) -> tuple[Array, ...]:
    lu, pivots = _eliminate(a, False) if task.options & options.UNPIVOTED else _factor(a)
    return lu, pivots + 1, first_true(diagonals(lu) == 0)


def factor_in_range(a: Array) -> Factors:
    """A matrix that overflows is factored again, shrunk by more than it is apt to grow."""
    lu, pivots = _factor(a)
    overflowed = ~arrays.all_finite(diagonals(lu))
    exponents = np.where(overflowed, -min(a.shape[-1], 32) - 8, 0)
    if overflowed.any():
        shrunk = arrays.scale(a[overflowed], exponents[overflowed, None, None])
        lu[overflowed], pivots[overflowed] = _factor(shrunk)
    return Factors(lu, pivots, exponents, arrays.all_finite(diagonals(lu)))


def row_order(pivots: Array) -> Array:
    """The row of A that each row of L U stands for. Pivots out of range are passed over."""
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
    # Not every build notices a NaN.
    unreached = (info[:, None] > 0) & (np.arange(1, a.shape[-1] + 1) >= info[:, None])
    info = first_true(unreached | ~(diagonals(factors).real > 0))
    arrays.spoil(factors, info != 0)
    return factors, info


def _factor(a: Array) -> tuple[Array, Array]:
    getrf = get_lapack_funcs("getrf", dtype=a.dtype)
    lu = arrays.column_major(a)
    pivots = np.array([getrf(matrix, overwrite_a=True)[1] for matrix in lu])
    # After a zero pivot a build may skip work, and with it a NaN.
    hiding = (diagonals(lu) == 0).any(axis=1)
    hiding[hiding] = ~arrays.all_finite(a[hiding])
    if (odd := arrays.has_odd_diagonal(lu) | hiding).any():
        lu[odd], pivots[odd] = _eliminate(a[odd], True)
    return lu, pivots


def _eliminate(a: Array, pivoted: bool) -> tuple[Array, Array]:
    """For what LAPACK lacks, or cannot be trusted with."""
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
