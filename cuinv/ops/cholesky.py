"""A = L L^H, or U^H U. info is the order of the first leading minor that is not positive."""

from cuinv.ops.algebra import Calculus
from cuinv.ops.declaration import INFO, Op, Output
from cuinv.ops.derivative import Array, Derivative, Recorded, Values
from cuinv.ops.failure import Failed, Failure, advice
from cuinv.ops.methods import Method, cpu_kernel, cuda_kernel, lapack
from cuinv.options import ADJOINT, LOWER, UPPER


class _Derivative(Derivative):
    """dL = L half(L^-1 dA L^-H). Both dA and A's gradient are Hermitian.

    The upper factor is the transpose of the lower factor of A^T.
    """

    def save(self, m: Calculus, operands: Values, results: Values) -> Values:
        return results

    def backward(self, call: Recorded, g: Array, _: None) -> Values:
        m, (lower, g) = call.algebra, _as_lower(call, g)
        inner = _half(m, m.product(m.adjoint(lower), m.xp.tril(g)))
        ga = _hermitian(
            m, m.divide_right(m.divide_left(lower, LOWER | ADJOINT, inner), lower, LOWER)
        )
        return [ga.mT if call.request.options & UPPER else ga]

    def tangent(self, call: Recorded, da: Array) -> Values:
        m = call.algebra
        lower, da = _as_lower(call, _hermitian(m, da))
        inner = m.divide_right(m.divide_left(lower, LOWER, da), lower, LOWER | ADJOINT)
        dl = m.product(lower, _half(m, inner))
        return dl.mT if call.request.options & UPPER else dl, None


def _as_lower(call: Recorded, change: Array) -> tuple[Array, Array]:
    m, (factor, info), request, _ = call
    if not request.check_errors:
        factor, change = (
            m.unless_failed(factor, info, m.identity(factor)),
            m.unless_failed(change, info),
        )
    return (factor.mT, change.mT) if request.options & UPPER else (factor, change)


def _half(m: Calculus, a: Array) -> Array:
    """The lower triangle, with half of the diagonal."""
    return (m.xp.tril(a) + m.xp.tril(a, -1)) / 2


def _hermitian(m: Calculus, a: Array) -> Array:
    return (a + m.adjoint(a)) / 2


def _diagnosis(failed: Failed) -> str:
    cause = f"its leading minor of order {failed.code} is not positive"
    return f"is not positive-definite: {cause}. {advice(failed, 'cuinv.cholesky_ex')}"


CHOLESKY = Op(
    "cholesky",
    {"A": "nn"},
    [Output("L", "nn"), INFO],
    options=UPPER,
    failure=Failure(_diagnosis, "cuinv.cholesky_ex, without check_errors"),
    routes={
        "cpu": [*cpu_kernel(), lapack("potrf")],
        "cuda": [cuda_kernel(), Method("cusolver", "potrf or potrfBatched")],
    },
    derivative=_Derivative(),
)
