"""The arithmetic of all the stand-ins, in place and with pivots that count from 1."""

import numpy as np
import scipy  # which imports `linalg` on first use, and so keeps `install` quick

from ..state import DeviceFault, config
from .operands import Array


def getrf(a: Array, pivots: Array | None, stops_at_zero: bool = False) -> int:
    """Factorises `a`, and returns `info`."""
    given = _without_nan(a)
    if pivots is not None:
        a[:], swaps, info = scipy.linalg.get_lapack_funcs("getrf", [a])(given)
        pivots[:] = swaps + 1
        if (abs(a.diagonal()) >= np.finfo(a.dtype).tiny).all():
            return int(info)
    a[:] = given
    return _eliminate(a, pivots, stops_at_zero and not config.careful_lu)


def getrs(lu: Array, pivots: Array, b: Array, trans: int = 0) -> None:
    """`trans` is 0, 1 or 2 for N, T or C. A zero on the diagonal gives infinities and NaNs."""
    if pivots.min() < 1 or pivots.max() > len(lu):
        raise DeviceFault(f"pivots from {pivots.min()} to {pivots.max()} for n = {len(lu)}")
    b[:], _ = scipy.linalg.get_lapack_funcs("getrs", [lu])(lu, pivots - 1, b, trans=trans)


def getri(lu: Array, pivots: Array, inverse: Array) -> int:
    """Solves against the identity, as the batched routines do and LAPACK's getri does not."""
    inverse[:] = np.eye(len(lu))
    getrs(lu, pivots, inverse)
    zeros = np.flatnonzero(lu.diagonal() == 0)
    return int(zeros[0]) + 1 if zeros.size else 0


def trsm(a: Array, b: Array, upper: int, trans: int, unit: int, alpha: complex) -> None:
    solve = scipy.linalg.get_blas_funcs("trsm", [a])
    b[:] = solve(alpha, a, b, lower=not upper, trans_a=trans, diag=unit)


def potrf(a: Array, upper: int) -> int:
    """It reports no NaN (pytorch#64818), and leaves rubbish in the other triangle."""
    a[:], info = scipy.linalg.get_lapack_funcs("potrf", [a])(a, lower=not upper, clean=False)
    (a.T if upper else a)[np.triu_indices(len(a), 1)] = 7
    return 0 if info and np.isnan(a[info - 1, info - 1]) else int(info)


def _eliminate(a: Array, pivots: Array | None, stops_at_zero: bool) -> int:
    if pivots is not None:
        pivots[:] = np.arange(len(pivots)) + 1
    with np.errstate(all="ignore"):
        for k in range(min(a.shape)):
            if pivots is not None:
                p = k + (abs(a[k:, k].real) + abs(a[k:, k].imag)).argmax()
                a[[k, p]], pivots[k] = a[[p, k]], p + 1
            if a[k, k] == 0 and stops_at_zero:
                break
            if a[k, k] != 0 or pivots is None:
                boost = 2.0**64 if config.careful_lu and abs(a[k, k]) < 1 else 1
                a[k + 1 :, k] = a[k + 1 :, k] * boost * (1 / (a[k, k] * boost))
            a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    zeros = np.flatnonzero(a.diagonal() == 0)
    return int(zeros[0]) + 1 if zeros.size else 0


def _without_nan(a: Array) -> Array:
    """LU on a GPU has been seen to lose a NaN (pytorch#173638). Here it always does.

    Only the NaN of uninitialised memory stays, so that stale data still shows.
    """
    copy = np.array(a, order="F")
    parts = copy.T.view(copy.real.dtype)
    lost = np.isnan(parts) & (parts.view(f"i{parts.itemsize}") != -1)
    if count := np.count_nonzero(lost):  # values that differ, or the result could be singular
        parts[lost] = np.random.default_rng(0).uniform(1, 2, count)
    return copy
