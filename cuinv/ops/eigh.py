"""A = V diag(w) V^H, with w ascending. Only one triangle is read, and the diagonal's real part."""

from dataclasses import replace
from functools import partial

from cuinv.ops import spectral, spectral_routes, subspaces
from cuinv.ops.algebra import Algebra
from cuinv.ops.declaration import (
    Array,
    Derivative,
    Op,
    Output,
    Recorded,
    Request,
    Values,
    eager_only,
    real_by_policy,
)
from cuinv.ops.values_backward import from_values
from cuinv.options import CONJUGATED, HERMITIAN, UPPER


class _Derivative(Derivative):
    """With X = V^H dA V, dw = diag(X) and dV = V (X / gaps). dA and its gradient are Hermitian."""

    def save(self, _: object, operands: Values, results: Values) -> Values:
        return results

    def backward(self, call: Recorded, gw: Array, gv: Array) -> Values:
        m, (w, v), request, _ = call
        if gv is None:
            return [_from_values(m, v, gw)]
        gw, gv = m.xp.zeros_like(w) if gw is None else gw, subspaces.with_turn(m, v, gv)
        if m.can_fuse(EIGH_BACKWARD, v, w, gv, gw, backend=request.backend):
            return [m.first(EIGH_BACKWARD, v, w, gv, gw)]
        used, on_diagonal = subspaces.is_used(m, gv), m.diagonal_mask(v)
        skew = subspaces.skew(m, m.product(m.adjoint(v), gv))
        c = subspaces.divide(m, skew, subspaces.gaps(m, w), (used | used.mT) & ~on_diagonal)
        return [
            m.product(v, m.xp.where(on_diagonal, m.as_dtype_of(gw, c)[..., None], c), m.adjoint(v))
        ]

    def tangent(self, call: Recorded, da: Array) -> Values:
        m, (w, v), *_ = call
        x = m.product(m.adjoint(v), m.entrywise(da, HERMITIAN), v)
        dv = m.product(v, subspaces.divide(m, x, subspaces.gaps(m, w), ~m.diagonal_mask(v)))
        if m.arrays.dtype(v).is_complex:
            dv = dv + v * subspaces.turn(m, v, dv)
        return x.diagonal(0, -2, -1).real, dv


class _DerivativeOfValues(Derivative):
    def backward(self, call: Recorded, gw: Array) -> Values:
        m, (a,), request, _ = call
        return [_from_values(m, m.apply(EIGH, [a], request)[1], gw)]

    def tangent(self, call: Recorded, da: Array) -> Values:
        m, (a,), request, _ = call
        _, v = m.apply(EIGH, [a], request)
        return [(m.conjugate(v) * m.product(da, v)).real.sum(-2)]


def _from_values(m: Algebra, v: Array, gw: Array) -> Array:
    return from_values(m, v, gw, v.mT, CONJUGATED)


def _by_library(m: Algebra, request: Request, a: Array, vectors: bool = True) -> Values:
    linalg, a = m.xp.linalg, m.arrays.as_dtype(a, m.arrays.dtype(a).working)
    a = m.hermitian_from_lower(m.adjoint(a) if request.options & UPPER else a)
    # The triangle sets the end at which LAPACK begins, and so which graded matrices keep digits.
    uplo = "U" if request.options & UPPER else "L"

    def routine(a: Array) -> Values:
        return tuple(linalg.eigh(a, uplo)) if vectors else [linalg.eigvalsh(a, uplo)]

    (w, *rest), scale = spectral.guarded(m, routine, a)
    turned = [spectral.by_the_sign_rule(m, v)[0] for v in rest]
    return w / scale[..., 0], *[spectral.unless_invalid(v, scale) for v in turned]


EIGH_BACKWARD = eager_only(  # the last lines of `backward`, as one launch
    "eigh_backward",
    {"V": "nn", "w": "n", "gV": "nn", "gw": "n"},
    [Output("gradient", "nn")],
    routes=spectral_routes.backward_kernels(),
)

EIGH = Op(
    "eigh",
    {"A": "nn"},
    [Output("eigenvalues", "n", real_by_policy), Output("eigenvectors", "nn")],
    options=UPPER,
    routes=spectral_routes.routes("eigh", _by_library),
    derivative=_Derivative(),
    factorisations=12,
    is_lenient=True,
)

EIGVALSH = replace(
    EIGH,
    name="eigvalsh",
    outputs=EIGH.outputs[:1],
    routes=spectral_routes.routes("eigvalsh", partial(_by_library, vectors=False)),
    derivative=_DerivativeOfValues(),
    factorisations=5,
)
