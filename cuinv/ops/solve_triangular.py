"""op(A) X = B, where only one triangle of A is read. info is the first zero on its diagonal."""

from cuinv.ops import vendors
from cuinv.ops.declaration import INFO, Op, Output, Recorded
from cuinv.ops.failures import Failure
from cuinv.ops.methods import cpu_kernel_to_substitute, cuda_kernels_to_factor, lapack
from cuinv.ops.systems import SystemDerivative
from cuinv.options import ADJOINT, TRIANGLE, UNIT_DIAGONAL, UPPER


class _Derivative(SystemDerivative):
    def selection(self, call: Recorded) -> int:
        return TRIANGLE | call.request.options & (UPPER | UNIT_DIAGONAL)


SOLVE_TRIANGULAR = Op(
    "solve_triangular",
    {"A": "nn", "B": "nr"},
    [Output("result", "nr"), INFO],
    options=ADJOINT | UPPER | UNIT_DIAGONAL,
    failure=Failure(
        lambda failed: f"is singular: diagonal entry {failed.code} is exactly zero",
        "cuinv.cholesky_solve",  # only cholesky_inverse checks it
    ),
    factorisations=0,
    routes={
        "cpu": [*cpu_kernel_to_substitute(), lapack("trsm")],
        "cuda": [*cuda_kernels_to_factor(), *vendors.by_substitution()],
    },
    derivative=_Derivative("solve_triangular"),
)
