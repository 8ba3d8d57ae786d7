"""The pseudo-inverse, with two tolerances for each matrix. It takes no half precision."""

import math

from cuinv.ops.algebra import Algebra
from cuinv.ops.declaration import Array, Derivative, Op, Output, Recorded, Request, Values
from cuinv.ops.methods import library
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


def _by_library(m: Algebra, request: Request, a: Array, atol: Array, rtol: Array) -> Values:
    xp = m.xp
    finite = xp.all(xp.isfinite(a), axis=(-2, -1), keepdims=True)
    a = xp.where(finite, a, 0)
    if request.options & HERMITIAN:
        values, left = xp.linalg.eigh(a)
        right = m.adjoint(left)
    else:
        left, values, right = xp.linalg.svd(a, full_matrices=False)
    sizes = abs(values)
    cutoff = xp.maximum(atol[..., None], rtol[..., None] * xp.amax(sizes, axis=-1, keepdims=True))
    reciprocals = xp.where((sizes > cutoff) & (sizes > 0), 1 / values, 0)
    reciprocals = xp.where(finite[..., 0] & ~xp.isnan(cutoff), reciprocals, math.nan)
    # With torch's own product, CUDA tensors need no CuPy here.
    product = xp.matmul if xp.__name__ == "torch" else m.product
    return [product(m.adjoint(right) * reciprocals[..., None, :], m.adjoint(left))]


_SVD = library("the array library's SVD, or its eigh", _by_library, in_parts=True)

PINV = Op(
    "pinv",
    {"A": "mn", "atol": "", "rtol": ""},
    [Output("inverse", "nm")],
    options=HERMITIAN,
    routes={"cpu": [_SVD], "cuda": [_SVD]},
    derivative=_Derivative(),
    can_be_forced=False,
)
