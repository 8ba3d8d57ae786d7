"""Eigenvalues of matrices that need not be Hermitian."""

from typing import Generic, NamedTuple

from cuinv.linalg.call import Call
from cuinv.linalg.hints import Array, Operand
from cuinv.linalg.public import MATRICES, public
from cuinv.ops.eig import EIG, EIGVALS


class EigResult(NamedTuple, Generic[Array]):
    eigenvalues: Array
    eigenvectors: Array


@public(EIG, input=MATRICES)
def eig(input: Operand[Array], *, out: tuple[Array, Array] | None = None) -> EigResult[Array]:
    """The eigenvalues and right eigenvectors of each matrix, by the array's own library.

    Args:
        input: Matrices of shape `(*, n, n)`. For Hermitian ones `eigh` is far faster.

    Returns:
        The named tuple `(eigenvalues, eigenvectors)`. Both are complex, and complex64 for half
        input. The values are in the library's order. The vectors are columns of unit length, and
        the largest entry of each is real and positive. A matrix that is not finite gives NaN. The
        gradient through the vectors of a repeated value is NaN.

    Raises:
        ShapeError, DTypeError: `input` or `out` does not fit.

    Example:
        >>> w, v = cuinv.eig(np.array([[2.0, 3.0], [0.0, 6.0]]))
        >>> w, v.real.round(6).tolist()
        (array([2.+0.j, 6.+0.j]), [[1.0, 0.6], [0.0, 0.8]])
    """
    return Call("eig", input=input).only_all(EIG, EigResult, out)


@public(EIGVALS, input=MATRICES)
def eigvals(input: Operand[Array], *, out: Array | None = None) -> Array:
    """The eigenvalues of `eig`, without the work of finding its vectors.

    Example:
        >>> cuinv.eigvals(np.array([[0.0, -1.0], [1.0, 0.0]])).imag
        array([ 1., -1.])
    """
    call = Call("eigvals", input=input)
    return call.only(EIG if call.bridge.is_tracked(call.operands[0]) else EIGVALS, out)
