"""A = L D L^T, or L D L^H, as LAPACK packs it for the lower triangle; and the solve with that.

A matrix that is not finite in that triangle gives NaN, and is kept from the library.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from cuinv.ops.algebra import Algebra
from cuinv.ops.declaration import (
    INFO,
    Array,
    Derivative,
    Op,
    Output,
    Recorded,
    Request,
    Values,
    int32,
)
from cuinv.ops.failures import Failure, zero_pivot
from cuinv.ops.methods import Routes, Work, library
from cuinv.options import HERMITIAN


class _Refused(Derivative):
    """Results that were merely detached would give a gradient that is silently wrong."""

    def backward(self, call: Recorded, *_: Any) -> NoReturn:
        raise NotImplementedError(
            f"cuinv.{call.request.function} has no derivative, as in torch: use solve or cholesky"
        )

    tangent = backward


def _factor(m: Algebra, request: Request, a: Array) -> Values:
    a, is_finite = _finite_triangle(m, a)
    hermitian = _is_hermitian(m, request, a)
    if m.xp.__name__ == "torch":
        ld, pivots, info = m.xp.linalg.ldl_factor_ex(a, hermitian=hermitian)
    else:
        factor, ld = _lapack("trf", hermitian, a), m.xp.empty_like(a)
        pivots, info = (m.xp.empty(a.shape[:end], "int32") for end in (-1, -2))
        size = 64 * a.shape[-1]  # of a workspace that lets LAPACK work in blocks
        for i in m.xp.ndindex(a.shape[:-2]):
            ld[i], pivots[i], info[i] = factor(a[i], lower=True, lwork=size)
    return ld if is_finite is True else m.xp.where(is_finite, ld, math.nan), pivots, info


def _solve(m: Algebra, request: Request, ld: Array, pivots: Array, b: Array) -> Values:
    xp, n, (ld, is_finite) = m.xp, ld.shape[-1], _finite_triangle(m, ld)
    b, hermitian = m.as_dtype_of(b, ld), _is_hermitian(m, request, ld)
    # LAPACK would go out of bounds at a pivot beyond n, or at a negative one that has no partner.
    awaits_partner = xp.cumsum(pivots < 0, -1) % 2 == 1
    is_bad = (pivots == 0) | (pivots > n) | (pivots < -n) | (awaits_partner & (pivots > 0))
    failed = is_bad.any(-1) | awaits_partner[..., -1]
    pivots = xp.where(failed[..., None], m.arrays.arange(n, ld) + 1, pivots)
    if 0 in b.shape:
        x = b
    elif xp.__name__ == "torch":
        x = xp.linalg.ldl_solve(ld, pivots, b, hermitian=hermitian)
    else:
        solve, x = _lapack("trs", hermitian, ld), xp.empty(b.shape, b.dtype)
        for i in xp.ndindex(ld.shape[:-2]):
            x[i], _ = solve(ld[i], pivots[i], b[i], lower=True)
    return xp.where(is_finite & ~failed[..., None, None], x, math.nan), failed


def _finite_triangle(m: Algebra, a: Array) -> tuple[Array, Array]:
    """Returns the lower triangles in working precision, and a mask of the finite ones.

    The identity replaces each triangle that is not finite. The mask may be a plain True.
    """
    a = m.xp.tril(m.arrays.as_dtype(a, m.arrays.dtype(a).working))
    if m.arrays.device(a).kind == "cpu" and m.xp.isfinite(a.sum()):
        return a, True
    is_finite = (a * 0).sum((-2, -1), keepdims=True) == 0
    return m.xp.where(is_finite, a, m.identity(a)), is_finite


def _is_hermitian(m: Algebra, request: Request, a: Array) -> bool:
    return bool(request.options & HERMITIAN) and m.arrays.dtype(a).is_complex


def _lapack(step: str, hermitian: bool, a: Array) -> Any:
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(("he" if hermitian else "sy") + step, dtype=a.dtype)


def _routes(compose: Callable[..., Values]) -> Routes:
    def refusal(work: Work) -> str | None:
        is_tensor = work.library == "torch"
        return None if is_tensor else "takes only tensors on a GPU, since CuPy has no LDL"

    method = library("torch's LDL for tensors, and SciPy's for NumPy arrays", compose)
    return {"cpu": [method], "cuda": [method._replace(refusal=refusal)]}


LDL_FACTOR = Op(
    "ldl_factor",
    {"A": "nn"},
    [Output("LD", "nn", lambda types, widen: types[0].working), Output("pivots", "n", int32), INFO],
    options=HERMITIAN,
    failure=Failure(partial(zero_pivot, quiet="cuinv.ldl_factor_ex"), "cuinv.ldl_factor_ex"),
    routes=_routes(_factor),
    derivative=_Refused(),
    can_be_forced=False,
)

LDL_SOLVE = Op(
    "ldl_solve",
    {"LD": "nn", "pivots": "n", "B": "nr"},
    [Output("solution", "nr"), INFO],
    options=HERMITIAN,
    failure=Failure(
        lambda failed: "has pivots that ldl_factor cannot have given", "cuinv.solve_ex"
    ),
    routes=_routes(_solve),
    derivative=_Refused(),
    can_be_forced=False,
)
