"""A = L L^H, or U^H U. info is the order of the first leading minor that is not positive."""

from cuinv.ops import torch_routines
from cuinv.ops.declaration import INFO, Array, Derivative, Op, Output, Recorded, Values, eager_only
from cuinv.ops.failures import Failed, Failure, advice
from cuinv.ops.methods import Method, cpu_kernel, cuda_kernels_to_factor, fused, lapack
from cuinv.options import ADJOINT, HALF_DIAGONAL, HERMITIAN, LOWER, TRIANGLE, UPPER

_HALF = LOWER | TRIANGLE | HALF_DIAGONAL


class _Derivative(Derivative):
    """dL = L half(L^-1 dA L^-H). Both dA and A's gradient are Hermitian.

    The upper factor is the transpose of the lower factor of A^T.
    """

    def save(self, _: object, operands: Values, results: Values) -> Values:
        return results

    def backward(self, call: Recorded, g: Array, _: None) -> Values:
        m, (factor, info), request, _needs = call
        if m.can_fuse(CHOLESKY_BACKWARD, factor, g):
            return [m.first(CHOLESKY_BACKWARD, factor, g, info, options=request.options)]
        lower, g = _as_lower(call, g)
        inner = m.entrywise(m.product(m.adjoint(lower), m.entrywise(g, TRIANGLE)), _HALF)
        ga = m.divide_right(m.divide_left(lower, LOWER | ADJOINT, inner), lower, LOWER)
        return [m.entrywise(ga.mT if call.request.options & UPPER else ga, HERMITIAN)]

    def tangent(self, call: Recorded, da: Array) -> Values:
        m = call.algebra
        lower, da = _as_lower(call, m.entrywise(da, HERMITIAN))
        inner = m.divide_right(m.divide_left(lower, LOWER, da), lower, LOWER | ADJOINT)
        dl = m.product(lower, m.entrywise(inner, _HALF))
        return dl.mT if call.request.options & UPPER else dl, None


def _as_lower(call: Recorded, change: Array) -> tuple[Array, Array]:
    m, (factor, info), request, _ = call
    if not request.check_errors:
        factor, change = (
            m.unless_failed(factor, info, m.identity(factor)),
            m.unless_failed(change, info),
        )
    return (factor.mT, change.mT) if request.options & UPPER else (factor, change)


def _diagnosis(failed: Failed) -> str:
    cause = f"its leading minor of order {failed.code} is not positive"
    return f"is not positive-definite: {cause}. {advice(failed, 'cuinv.cholesky_ex')}"


CHOLESKY_BACKWARD = eager_only(  # all of `backward`, as one launch
    "cholesky_backward",
    {"L": "nn", "G": "nn", "info": ""},
    [Output("gradient", "nn")],
    options=UPPER,
    routes=fused(),
)

CHOLESKY = Op(
    "cholesky",
    {"A": "nn"},
    [Output("L", "nn"), INFO],
    options=UPPER,
    failure=Failure(_diagnosis, "cuinv.cholesky_ex, without check_errors"),
    routes=torch_routines.add(
        torch_routines.cholesky,
        {
            "cpu": [*cpu_kernel(), lapack("potrf")],
            "cuda": [*cuda_kernels_to_factor(), Method("cusolver", "potrf or potrfBatched")],
        },
    ),
    derivative=_Derivative(),
)
