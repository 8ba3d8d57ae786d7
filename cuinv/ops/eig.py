"""A V = V diag(w), for any square A. V and w are complex, and V's columns have unit length."""

from collections.abc import Sequence
from functools import partial

from cuinv.dtypes import DType
from cuinv.ops import spectral, subspaces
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
)
from cuinv.ops.methods import Routes, library
from cuinv.ops.solve import SOLVE
from cuinv.options import ADJOINT

# These ceilings on the entries are high, since scaling down loses tiny entries, which can decide
# eigenvalues. The key is whether the precision is double.
_CEILINGS = {False: 2.0**110, True: 2.0**1000}


class _Derivative(Derivative):
    """With X = V^-1 dA V, dw = diag(X) and dV = V (X / gaps), but for lengths and phases."""

    def save(self, _: object, operands: Values, results: Values) -> Values:
        return *operands, *results

    def backward(self, call: Recorded, gw: Array, gv: Array) -> Values:
        m, (a, w, v), *_ = call
        if not v.shape[-1]:
            return [m.xp.zeros_like(a)]
        on_diagonal = m.diagonal_mask(v)
        c = 0 if gw is None else m.xp.where(on_diagonal, gw[..., None], 0)
        if gv is not None:
            gv = _at_unit_length(m, v, subspaces.with_turn(m, v, gv))
            gaps, matters = m.conjugate(subspaces.gaps(m, w)), subspaces.is_used(m, gv)
            c = c + subspaces.divide(m, m.product(m.adjoint(v), gv), gaps, matters & ~on_diagonal)
        ga = m.first(SOLVE, v, m.product(c, m.adjoint(v)), options=ADJOINT)
        return [ga if m.arrays.dtype(a).is_complex else ga.real]

    def tangent(self, call: Recorded, da: Array) -> Values:
        m, (_a, w, v), *_ = call
        x = m.first(SOLVE, v, m.product(m.as_dtype_of(da, v), v))
        dv = m.product(v, subspaces.divide(m, x, subspaces.gaps(m, w), ~m.diagonal_mask(v)))
        dv = _at_unit_length(m, v, dv)
        return x.diagonal(0, -2, -1), dv + v * subspaces.turn(m, v, dv) if v.shape[-1] else dv


def _at_unit_length(m: Algebra, v: Array, change: Array) -> Array:
    """Removes the part of a change that would stretch a column. This map is its own adjoint."""
    return change - v * (m.conjugate(v) * change).real.sum(-2, keepdims=True)


def _by_library(m: Algebra, request: Request, a: Array, vectors: bool = True) -> Values:
    def routine(a: Array) -> Values:
        found = m.xp.linalg.eig(a) if vectors else [m.xp.linalg.eigvals(a)]
        dtype = m.arrays.dtype(a).complex  # NumPy's results may be real
        return [m.arrays.as_dtype(x, dtype) for x in found]

    is_on_cpu = m.arrays.device(a).kind == "cpu"
    ceiling = _CEILINGS[m.arrays.dtype(a).is_double] if is_on_cpu else None
    (w, *rest), scale = spectral.guarded(m, routine, a, ceiling)
    turned = [spectral.by_the_sign_rule(m, v)[0] for v in rest]
    return w / scale[..., 0], *[spectral.unless_invalid(v, scale) for v in turned]


def _complex(types: Sequence[DType], widen: bool) -> DType:
    """Half gives complex64: bfloat16 has no complex form, and few functions take complex32."""
    return types[0].working.complex


def _routes(name: str) -> Routes:
    compose = partial(_by_library, vectors=name == "eig")
    method = library(f"the array library's {name}", compose, in_parts=True)
    return {"cpu": [method], "cuda": [method]}


EIG = Op(
    "eig",
    {"A": "nn"},
    [Output("eigenvalues", "n", _complex), Output("eigenvectors", "nn", _complex)],
    routes=_routes("eig"),
    derivative=_Derivative(),
    can_be_forced=False,
)

# A derivative needs the vectors, and a second call for them might give another order.
EIGVALS = eager_only("eigvals", EIG.operands, EIG.outputs[:1], routes=_routes("eigvals"))
