"""op(P L U) X = B, given the factors. info is the first pivot that is out of range."""

from cuinv.ops import vendors
from cuinv.ops.declaration import INFO, Array, Op, Output, Recorded, eager_only
from cuinv.ops.failures import Failed, Failure
from cuinv.ops.methods import (
    cpu_kernel,
    cpu_kernel_to_substitute,
    cuda_kernel,
    cuda_kernels_to_factor,
    lapack,
)
from cuinv.ops.systems import SystemDerivative
from cuinv.options import ADJOINT


class _Derivative(SystemDerivative):
    def to_matrix(self, call: Recorded, da: Array) -> Array:
        m, (lu, pivots, *_), *_ = call
        terms = (m.xp.tril(da, -1), m.xp.triu(lu)), (m.unit_lower(lu), m.xp.triu(da))
        return m.exchange_rows(m.sum_of_products(*terms), pivots, back=True)

    def from_matrix(self, call: Recorded, gm: Array) -> Array:
        m, (lu, pivots, *_), *_ = call
        if m.can_fuse(LU_PRODUCT_BACKWARD, lu, gm):
            return m.first(LU_PRODUCT_BACKWARD, lu, pivots, gm)
        g, lower, upper = m.exchange_rows(gm, pivots), m.unit_lower(lu), m.xp.triu(lu)
        below, above = m.product(g, m.adjoint(upper)), m.product(m.adjoint(lower), g)
        return m.xp.tril(below, -1) + m.xp.triu(above)


def _diagnosis(failed: Failed) -> str:
    return (
        f"has a pivot outside 1 to {failed.n}, at step {failed.code}. Pass those of cuinv.lu_factor"
    )


LU_PRODUCT_BACKWARD = eager_only(  # all of `from_matrix`, as one launch
    "lu_product_backward",
    {"LU": "nn", "pivots": "n", "G": "nn"},
    [Output("gradient", "nn")],
    routes={"cpu": cpu_kernel(), "cuda": [cuda_kernel()]},
)

LU_SOLVE = Op(
    "lu_solve",
    {"LU": "nn", "pivots": "n", "B": "nr"},
    [Output("result", "nr"), INFO],
    options=ADJOINT,
    failure=Failure(_diagnosis, "cuinv.lu_solve"),
    factorisations=0,
    routes={
        "cpu": [*cpu_kernel_to_substitute(), lapack("getrs")],
        "cuda": [*cuda_kernels_to_factor(), *vendors.by_substitution()],
    },
    derivative=_Derivative("lu_solve"),
)
