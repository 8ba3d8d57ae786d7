"""op(A) X = B, where only one triangle of A is read. info is the first zero on its diagonal."""

from cuinv.ops import vendors
from cuinv.ops.declaration import INFO, Op, Output
from cuinv.ops.derivative import Array, Recorded
from cuinv.ops.failure import Failure
from cuinv.ops.methods import cpu_kernel, cuda_kernel, lapack
from cuinv.ops.systems import SystemDerivative
from cuinv.options import ADJOINT, UNIT_DIAGONAL, UPPER


class _Derivative(SystemDerivative):
    def to_matrix(self, call: Recorded, da: Array) -> Array:
        xp, options = call.algebra.xp, call.request.options
        skipped = 1 if options & UNIT_DIAGONAL else 0
        return xp.triu(da, skipped) if options & UPPER else xp.tril(da, -skipped)


SOLVE_TRIANGULAR = Op(
    "solve_triangular",
    {"A": "nn", "B": "nr"},
    [Output("result", "nr"), INFO],
    options=ADJOINT | UPPER | UNIT_DIAGONAL,
    failure=Failure(
        lambda failed: f"is singular: diagonal entry {failed.code} is exactly zero",
        "cuinv.cholesky_solve",  # only cholesky_inverse checks it
    ),
    routes={
        "cpu": [*cpu_kernel(), lapack("trsm")],
        "cuda": [cuda_kernel(), *vendors.by_substitution()],
    },
    derivative=_Derivative("solve_triangular"),
)
