"""Determinants. None raises on a value, or waits for a GPU on cuinv's kernels."""

from typing import Generic, NamedTuple

from cuinv.linalg.call import Call
from cuinv.linalg.hints import Array, Operand
from cuinv.linalg.public import MATRICES, public
from cuinv.ops.det import DET
from cuinv.ops.slogdet import SLOGDET


class SlogdetResult(NamedTuple, Generic[Array]):
    sign: Array
    logabsdet: Array


@public(DET, A=MATRICES)
def det(A: Operand[Array], *, out: Array | None = None) -> Array:
    """The determinant of each matrix. Its partial products never overflow or underflow.

    Its gradient is the cofactor matrix, singular or not. Higher derivatives are right at singular
    matrices too up to n = 32; above that they use the inverse, so their error grows with the
    condition number, and at a singular matrix they mean nothing.

    Args:
        A: Square matrices of shape `(*, n, n)`.

    Returns:
        An array of shape `(*)`, in the dtype of `A`. A matrix that holds NaN or infinity gives NaN.

    Raises:
        ShapeError, DTypeError: `A` or `out` does not fit.

    Example:
        >>> cuinv.det(np.diag([2.0**1000, 2.0**1000, 2.0**-1000, 2.0**-1000]))
        array(1.)
    """
    return Call("det", A=A).only(DET, out)


@public(SLOGDET, A=MATRICES)
def slogdet(A: Operand[Array], *, out: tuple[Array, Array] | None = None) -> SlogdetResult[Array]:
    """The sign of each determinant, and the logarithm of its magnitude.

    Args:
        A: Square matrices of shape `(*, n, n)`.

    Returns:
        The named tuple `(sign, logabsdet)`, of shape `(*)`. `sign` has the dtype of `A`, and
        `logabsdet` its real part's. A singular matrix gives `(0, -inf)`, and a gradient of NaN
        unless it is unused. One that holds NaN or infinity gives NaN for both.

    Raises:
        ShapeError, DTypeError: `A` or `out` does not fit.

    Example:
        >>> cuinv.slogdet(np.array([[0.0, 1.0], [1.0, 0.0]]))
        SlogdetResult(sign=array(-1.), logabsdet=array(0.))
    """
    return Call("slogdet", A=A).only_all(SLOGDET, SlogdetResult, out)


@public(SLOGDET, input=MATRICES)
def logdet(input: Operand[Array]) -> Array:
    """The logarithm of each determinant.

    Args:
        input: Square matrices of shape `(*, n, n)`.

    Returns:
        An array of shape `(*)`, in the dtype of `input`: -inf for a singular matrix, and NaN for a
        real one whose determinant is negative.

    Raises:
        ShapeError, DTypeError: `input` does not fit.

    Example:
        >>> cuinv.logdet(np.array([[[1.0]], [[0.0]], [[-1.0]]]))
        array([  0., -inf,  nan])
    """
    with Call("logdet", input=input) as call:
        xp, (sign, size) = call.xp, call.run(SLOGDET, call.matrices())
        if call.dtype.is_complex:
            return call.finish(size + 1j * xp.angle(sign), None)
        return call.finish(size + xp.log(sign), None)
