"""Condition numbers, ranks and pseudo-inverses, with NumPy's cutoffs."""

from typing import Any

import numpy as np

from cuinv.imported import modules
from cuinv.linalg import conditioning
from cuinv.numpy.decompositions import singular_values
from cuinv.numpy.failures import DOUBTFUL, NO_SVD, check_all, check_finite, check_growth
from cuinv.numpy.operands import SPECTRA, Declined, as_array, is_on_gpu, number, operand, rounded
from cuinv.numpy.routing import faster

_NOT_GIVEN = object()


@faster
def cond(x: Any, p: Any = None) -> Any:
    x, is_single = operand(x, SPECTRA)
    if 0 in x.shape[-2:] or (p == "nuc" and x.shape[-2] != x.shape[-1]):
        raise Declined
    result = conditioning.cond(x, "fro" if p == "f" else p)
    if type(result) is np.ndarray:
        ratios = result[()]
        check_all((ratios < DOUBTFUL) & (ratios > 1 / DOUBTFUL))
    elif p in (None, 2, -2, "nuc"):
        check_finite(result, NO_SVD)
    return number(result, is_single)


@faster
def matrix_rank(A: Any, tol: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise Declined
    if is_on_gpu(A) and A.ndim < 2:
        return A.any().astype(np.intp)
    A = as_array(A)
    values = singular_values(A, hermitian)
    if tol is not None:
        cutoff = _beside(values, tol)[..., None]
    elif rtol is not None:
        cutoff = values[..., :1] * _beside(values, rtol)[..., None]
    else:
        cutoff = values[..., :1] * (max(A.shape[-2:]) * np.finfo(values.dtype).eps)
    return (values > cutoff).sum(-1, np.intp)


@faster
def pinv(a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = _NOT_GIVEN) -> Any:
    given = as_array(a)
    a, is_single = operand(given, SPECTRA)
    if rtol is _NOT_GIVEN:
        rtol = 1e-15 if rcond is None else rcond
    elif rcond is not None:
        raise Declined
    elif rtol is None:
        rtol = max(a.shape[-2:]) * np.finfo(given.dtype).eps
    rtol = float(rtol) if isinstance(rtol, float | int | np.floating) else _beside(a, rtol)
    x = conditioning.pinv(a, rtol, bool(hermitian))
    if type(x) is np.ndarray:
        check_growth(a, x)
    else:
        check_finite(x, NO_SVD)
    return rounded(x, is_single)


def _beside(array: Any, tolerance: Any) -> Any:
    """Converts the tolerance to an array of the library that `array` belongs to."""
    return (modules.cupy if is_on_gpu(array) else np).asarray(tolerance)
