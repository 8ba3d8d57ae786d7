"""The pseudo-inverse. Singular values up to max(atol, rtol * the largest) count as zero.

With HERMITIAN only the lower triangle is read, but the derivative is that for the whole matrix.
"""

import math
from dataclasses import replace
from functools import partial

from cuinv.ops import spectral, spectral_routes
from cuinv.ops.algebra import Algebra
from cuinv.ops.declaration import Array, Derivative, Op, Output, Recorded, Request, Values
from cuinv.ops.svdvals import count_above
from cuinv.options import HERMITIAN


class _Derivative(Derivative):
    """At constant rank, dX = -X dA X + X X^H dA^H (I - A X) + (I - X A) dA^H X^H X.

    The SVD's own derivative is not finite where singular values repeat, as the identity's do.
    """

    def save(self, _: object, operands: Values, results: Values) -> Values:
        return operands[0], results[0]

    def backward(self, call: Recorded, g: Array) -> Values:
        m, product = call.algebra, call.algebra.product
        a, x, g = _as_tall(call, *call.saved, g)
        xh, gh = m.adjoint(x), m.adjoint(g)
        first, second = product(gh, product(x, xh)), product(xh, product(x, gh))
        ga = first - product(a, product(x, first)) + second - product(second, product(x, a))
        return _as_tall(call, ga - product(xh, product(g, xh)))

    def tangent(self, call: Recorded, da: Array, *_: None) -> Values:
        m, product = call.algebra, call.algebra.product
        a, x, da = _as_tall(call, *call.saved, da)
        xh, dah = m.adjoint(x), m.adjoint(da)
        first, second = product(x, xh, dah), product(dah, xh, x)
        dx = first - product(first, a, x) + second - product(x, a, second) - product(x, da, x)
        return _as_tall(call, dx)


def _as_tall(call: Recorded, *matrices: Array) -> Values:
    """Their adjoints if A is wide, so that every square is the small one."""
    rows, columns = call.saved[0].shape[-2:]
    return [call.algebra.adjoint(a) if rows < columns else a for a in matrices]


def truncated_svd(m: Algebra, a: Array, atol: Array, rtol: Array) -> Values:
    """By the array library: V S^+ and U^H for A times its scale; the rank; and that scale."""
    xp = m.xp
    (u, s, vh), scale = spectral.guarded(m, partial(xp.linalg.svd, full_matrices=False), a)
    counts, rank = count_above(m, s, atol * scale[..., 0], rtol)
    reciprocals = xp.where(rank[..., None] < 0, math.nan, xp.where(counts, 1 / s, 0))
    return m.adjoint(vh) * reciprocals[..., None, :], m.adjoint(u), rank, scale


def _by_library(m: Algebra, request: Request, a: Array, *tolerances: Array) -> Values:
    a = m.arrays.as_dtype(a, m.arrays.dtype(a).working)
    a = m.hermitian_from_lower(a) if request.options & HERMITIAN else a
    scaled_v, uh, _, scale = truncated_svd(
        m, a, *request.scalars, *[x[..., None] for x in tolerances]
    )
    return [scaled_v @ uh * scale]


PINV = Op(  # each matrix has its own tolerances, in the real part of working precision
    "pinv",
    {"A": "mn", "atol": "", "rtol": ""},
    [Output("inverse", "nm")],
    options=HERMITIAN,
    routes=spectral_routes.routes("SVD", _by_library),
    derivative=_Derivative(),
    factorisations=5,
    is_lenient=True,
)

PINV_BY_NUMBERS = replace(
    PINV, name="pinv_by_numbers", operands={"A": "mn"}, scalars=["atol", "rtol"]
)
