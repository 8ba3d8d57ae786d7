"""The singular values of finite matrices, the largest first. It takes no half precision."""

from cuinv.ops.algebra import Algebra
from cuinv.ops.declaration import (
    Array,
    Derivative,
    Op,
    Output,
    Recorded,
    Request,
    Values,
    real_by_policy,
)
from cuinv.ops.methods import library


class _Derivative(Derivative):
    """A = U S V^H gives dS = Re diag(U^H dA V). Higher derivatives are the library's own."""

    def backward(self, call: Recorded, g: Array) -> Values:
        m, (a,), *_ = call
        u, _, vh = m.xp.linalg.svd(a, full_matrices=False)
        return [m.product(u * g[..., None, :], vh)]

    def tangent(self, call: Recorded, da: Array) -> Values:
        m, (a,), *_ = call
        u, _, vh = m.xp.linalg.svd(a, full_matrices=False)
        return [(m.product(m.adjoint(u), da) * m.conjugate(vh)).sum(-1).real]


def _by_library(m: Algebra, request: Request, a: Array) -> Values:
    linalg = m.xp.linalg  # CuPy has no svdvals
    return [linalg.svdvals(a) if hasattr(linalg, "svdvals") else linalg.svd(a, compute_uv=False)]


_SVD = library("the array library's SVD", _by_library, in_parts=True)

SVDVALS = Op(
    "svdvals",
    {"A": "mn"},
    [Output("values", "k", real_by_policy)],
    routes={"cpu": [_SVD], "cuda": [_SVD]},
    derivative=_Derivative(),
    can_be_forced=False,
)
