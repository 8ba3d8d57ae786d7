"""Eigenvalues of Hermitian matrices, singular values, and QR."""

from typing import Any, Generic, Literal, NamedTuple, get_args

from cuinv import options
from cuinv.errors import ShapeError
from cuinv.linalg import arguments
from cuinv.linalg.call import Call
from cuinv.linalg.hints import Array, Operand
from cuinv.linalg.public import MATRICES, VECTORS, public
from cuinv.ops.eigh import EIGH, EIGVALSH
from cuinv.ops.householder_product import HOUSEHOLDER_PRODUCT
from cuinv.ops.qr import QR, QR_COMPLETE, QR_TRIANGLE
from cuinv.ops.svd import SVD, SVD_FULL
from cuinv.ops.svdvals import SVDVALS

_Triangle = Literal["L", "U", "l", "u"]
_SvdDriver = Literal["gesvd", "gesvdj", "gesvda"]
_TRIANGLES, _SVD_DRIVERS = get_args(_Triangle), (None, *get_args(_SvdDriver))


class EighResult(NamedTuple, Generic[Array]):
    eigenvalues: Array
    eigenvectors: Array


class SvdResult(NamedTuple, Generic[Array]):
    U: Array
    S: Array
    Vh: Array


class QrResult(NamedTuple, Generic[Array]):
    Q: Array
    R: Array


@public(EIGH, input=MATRICES)
def eigh(
    input: Operand[Array], UPLO: _Triangle = "L", *, out: tuple[Array, Array] | None = None
) -> EighResult[Array]:
    """The eigenvalues and eigenvectors of each Hermitian, or real symmetric, matrix.

    Args:
        input: Matrices of shape `(*, n, n)`.
        UPLO: Which triangle is read: `"L"` for the lower, or `"U"`. The diagonal is taken as real.

    Returns:
        The named tuple `(eigenvalues, eigenvectors)`. The values are real and ascending. The
        vectors are orthonormal columns, and the largest entry of each is real and positive. A
        matrix that is not finite gives NaN. The gradient through the vectors of a repeated value is
        NaN.

    Raises:
        ShapeError, DTypeError, ValueError: An argument does not fit.

    Example:
        >>> w, v = cuinv.eigh(np.array([[2.0, 1.0], [1.0, 2.0]]))
        >>> w.round(6), v.round(3).tolist()
        (array([1., 3.]), [[0.707, 0.707], [-0.707, 0.707]])
    """
    call = Call("eigh", input=input)
    return call.only_all(EIGH, EighResult, out, options=_triangle(call, UPLO))


@public(EIGVALSH, input=MATRICES)
def eigvalsh(input: Operand[Array], UPLO: _Triangle = "L", *, out: Array | None = None) -> Array:
    """The eigenvalues of `eigh`, without the work of finding its vectors.

    Example:
        >>> cuinv.eigvalsh(np.array([[2.0, 1.0], [1.0, 2.0]])).round(6)
        array([1., 3.])
    """
    call = Call("eigvalsh", input=input)
    op = EIGH if _keeps_vectors(call, out) else EIGVALSH
    return call.only(op, out, options=_triangle(call, UPLO))


def _keeps_vectors(call: Call, out: object) -> bool:
    """The gradient of the values is made of them."""
    return out is None and call.bridge.needs_gradient(call.operands[0])


def _triangle(call: Call, letter: object) -> int:
    chosen = arguments.choice(call.label("UPLO"), letter, _TRIANGLES)
    return options.UPPER if chosen in ("U", "u") else options.LOWER


@public(SVD, A=MATRICES)
def svd(
    A: Operand[Array],
    full_matrices: bool = True,
    *,
    driver: _SvdDriver | None = None,
    out: tuple[Array, Array, Array] | None = None,
) -> SvdResult[Array]:
    """Factor each matrix as `U @ diag(S) @ Vh`: its singular value decomposition.

    Args:
        A: Matrices of shape `(*, m, n)`.
        full_matrices: Whether `U` and `Vh` are square. If not, they have only the first k = min(m,
            n) vectors, which is far less work for a matrix that is much longer than it is wide.
        driver: Any of torch's names, on any device. It changes nothing.

    Returns:
        The named tuple `(U, S, Vh)`. `S` is real and descending, of shape `(*, k)`. The columns of
        `U` and the rows of `Vh` are orthonormal, and the largest entry of each row of `Vh` is real
        and positive. A matrix that is not finite gives NaN. The gradient through the vectors of a
        repeated value is NaN.

    Raises:
        ShapeError, DTypeError, ValueError: An argument does not fit.

    Example:
        >>> u, s, vh = cuinv.svd(np.array([[0.0, -3.0], [2.0, 0.0]]))
        >>> s, (u * s @ vh).round(6) + 0
        (array([3., 2.]), array([[ 0., -3.],
               [ 2.,  0.]]))
    """
    with Call("svd", A=A) as call:
        arguments.choice(call.label("driver"), driver, _SVD_DRIVERS)
        a = call.matrices(square=False)
        if not call.flag("full_matrices", full_matrices) or a.shape[-2] == a.shape[-1]:
            return call.only_all(SVD, SvdResult, out)
        if 0 not in a.shape[-2:]:
            return call.only_all(SVD_FULL, SvdResult, out)
        u, s, vh = call.run(SVD_FULL, a)
        return call.finish_all(SvdResult, (_as_identity(call, u), s, _as_identity(call, vh)), out)


@public(SVDVALS, A=MATRICES)
def svdvals(
    A: Operand[Array], *, driver: _SvdDriver | None = None, out: Array | None = None
) -> Array:
    """The singular values of `svd`, without the work of finding its vectors.

    Example:
        >>> cuinv.svdvals(np.array([[0.0, -3.0], [2.0, 0.0]]))
        array([3., 2.])
    """
    call = Call("svdvals", A=A)
    arguments.choice(call.label("driver"), driver, _SVD_DRIVERS)
    if _keeps_vectors(call, out):
        return call.finish(call.run(SVD, call.matrices(square=False), last=True)[1], None)
    return call.only(SVDVALS, out)


@public(QR, A=MATRICES)
def qr(
    A: Operand[Array],
    mode: Literal["reduced", "complete", "r"] = "reduced",
    *,
    out: tuple[Array, Array] | None = None,
) -> QrResult[Array]:
    """Factor each matrix as `Q @ R`, where `Q` has orthonormal columns and `R` is upper triangular.

    Args:
        A: Matrices of shape `(*, m, n)`.
        mode: With k = min(m, n), `"reduced"` gives the shapes `(*, m, k)` and `(*, k, n)`.
            `"complete"` gives `(*, m, m)` and `(*, m, n)`. `"r"` gives the reduced `R`, and an
            empty `Q`.

    Returns:
        The named tuple `(Q, R)`, with LAPACK's signs: the diagonal of `R` is real, and may be
        negative. A matrix that is not finite gives NaN. Derivatives need the first k columns of `A`
        to be independent.

    Raises:
        ShapeError, DTypeError, ValueError: An argument does not fit.

    Example:
        >>> cuinv.qr(np.array([[3.0, 1.0], [4.0, 3.0]])).R.round(6)
        array([[-5., -3.],
               [ 0.,  1.]])
    """
    with Call("qr", A=A) as call:
        arguments.choice(call.label("mode"), mode, ("reduced", "complete", "r"))
        a = call.matrices(square=False)
        if mode == "r":
            factors = call.bridge.empty((0,), call.dtype, a), *call.run(QR_TRIANGLE, a, last=True)
            return call.finish_all(QrResult, factors, out)
        if mode == "reduced" or a.shape[-2] <= a.shape[-1]:
            return call.only_all(QR, QrResult, out)
        if a.shape[-1]:
            return call.only_all(QR_COMPLETE, QrResult, out)
        q, r = call.run(QR_COMPLETE, a)
        return call.finish_all(QrResult, (_as_identity(call, q), r), out)


@public(HOUSEHOLDER_PRODUCT, input=MATRICES, tau=VECTORS)
def householder_product(
    input: Operand[Array], tau: Operand[Array], *, out: Array | None = None
) -> Array:
    """The first n columns of a product of Householder reflections, such as the `Q` of
    `torch.geqrf`.

    Reflection i is `I - tau[i] * outer(v, conj(v))`, where `v` is column i of `input`, with zeros
    in place of its entries above the diagonal, and a one on the diagonal.

    Args:
        input: Matrices of shape `(*, m, n)`, where m >= n.
        tau: Of shape `(*, k)`, where k <= n.

    Returns:
        Matrices of shape `(*, m, n)`. One that is not finite where it is read gives NaN.

    Raises:
        ShapeError, DTypeError: An argument does not fit.

    Example:
        >>> cuinv.householder_product(np.array([[9.0], [1.0]]), np.array([1.0]))
        array([[ 0.],
               [-1.]])
    """
    with Call("householder_product", input=input, tau=tau) as call:
        a, factors = call.matrices(square=False), call.operands[1]
        shapes = f"got shapes {tuple(a.shape)} and {tuple(factors.shape)}"
        if factors.ndim != a.ndim - 1 or factors.shape[:-1] != a.shape[:-2]:
            raise ShapeError(f"{call.label('tau')} must have a vector for each matrix, {shapes}")
        if not factors.shape[-1] <= a.shape[-1] <= a.shape[-2]:
            raise ShapeError(
                f"{call.label('input')} must have no more columns than rows, and no fewer than tau "
                f"has entries, {shapes}"
            )
        if not factors.shape[-1]:
            zeros = call.xp.triu(a, a.shape[-1]) + factors.sum(-1)[..., None, None]  # for autograd
            return call.finish(_as_identity(call, zeros), out)
        return call.finish(call.run(HOUSEHOLDER_PRODUCT, a, factors, last=True)[0], out)


def _as_identity(call: Call, zeros: Any) -> Any:
    return zeros + call.identity(zeros)
