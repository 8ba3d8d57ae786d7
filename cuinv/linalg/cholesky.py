"""The Cholesky factorisation."""

from typing import Generic, NamedTuple

from cuinv.linalg import out_rules, systems
from cuinv.linalg.call import Call
from cuinv.linalg.hints import Array, Operand
from cuinv.linalg.public import MATRICES, public
from cuinv.ops.cholesky import CHOLESKY
from cuinv.ops.cholesky_inverse import CHOLESKY_INVERSE
from cuinv.ops.cholesky_solve import CHOLESKY_SOLVE
from cuinv.ops.solve_triangular import SOLVE_TRIANGULAR
from cuinv.ops.spd_inv import SPD_INV
from cuinv.options import ADJOINT, UPPER


class CholeskyExResult(NamedTuple, Generic[Array]):
    L: Array
    info: Array


@public(CHOLESKY, input=MATRICES)
def cholesky(input: Operand[Array], *, upper: bool = False, out: Array | None = None) -> Array:
    """Factor each Hermitian positive-definite matrix as `L L^H`, or as `U^H U` if `upper`.

    On a GPU this waits for the device, to learn whether any matrix failed; `cholesky_ex` does not.

    Args:
        input: Matrices of shape `(*, n, n)`. Only the triangle that `upper` names is read, and only
            the real part of the diagonal. The gradient is exactly Hermitian.

    Returns:
        The factor, with the shape and dtype of `input`, and zeros in its other triangle.

    Raises:
        LinAlgError: A matrix is not positive definite, or holds NaN.
        ShapeError, DTypeError: `input` or `out` does not fit.

    Example:
        >>> cuinv.cholesky(np.array([[4.0, 2.0], [2.0, 10.0]]))
        array([[2., 0.],
               [1., 3.]])
    """
    call = Call("cholesky", input=input)
    return call.only(CHOLESKY, out, options=UPPER * call.flag("upper", upper), check=True)


@public(CHOLESKY, input=MATRICES)
def cholesky_ex(
    input: Operand[Array],
    *,
    upper: bool = False,
    check_errors: bool = False,
    out: tuple[Array, Array] | None = None,
) -> CholeskyExResult[Array]:
    """As `cholesky`, but report failures instead of raising, unless `check_errors`.

    Returns:
        The named tuple `(L, info)`. `info` is int32: 0, or the order of the first leading minor
        that is not positive. A failed matrix's factor is all NaN, and its gradient is zero.

    Example:
        >>> cuinv.cholesky_ex(np.array([[1.0, 2.0], [2.0, 1.0]])).info
        array(2, dtype=int32)
    """
    call = Call("cholesky_ex", input=input)
    options, check = UPPER * call.flag("upper", upper), call.flag("check_errors", check_errors)
    return call.only_all(CHOLESKY, CholeskyExResult, out, options=options, check=check)


@public(SOLVE_TRIANGULAR, input=MATRICES, input2=MATRICES)
def cholesky_solve(
    input: Operand[Array], input2: Operand[Array], upper: bool = False, *, out: Array | None = None
) -> Array:
    """Solve `A X = input`, given the Cholesky factor of `A`, which comes second, as in torch.

    Args:
        input: Matrices of shape `(*, n, k)`.
        input2: Factors of shape `(*, n, n)`. The batches broadcast.
        upper: Which triangle is read. The other gets no gradient.

    Returns:
        `X`, with dtypes as for `solve`. A zero on the diagonal gives infinities or NaN, and an
        infinity there gives all NaN.

    Raises:
        ShapeError, DTypeError: As for `solve`.

    Example:
        >>> cuinv.cholesky_solve(np.array([[6.0], [12.0]]), np.array([[2.0, 0.0], [1.0, 3.0]]))
        array([[1.],
               [1.]])
    """
    with Call("cholesky_solve", input=input, input2=input2) as call:
        (x, factor), flags = call.operands, UPPER * call.flag("upper", upper)
        systems.check_sides(call, ("input2", "input"), factor, x, left=True)
        if call.fuses(CHOLESKY_SOLVE, factor, x):
            x, _ = systems.solve(call, CHOLESKY_SOLVE, [factor], x, flags)
            return call.finish(x, out, out_rules.CASTING)
        x, factor = call.widened(x), call.widened(factor)
        for op in (ADJOINT, 0) if flags else (0, ADJOINT):
            x, _ = systems.solve(call, SOLVE_TRIANGULAR, [factor], x, flags | op, last=False)
        return call.finish(x, out, out_rules.CASTING)


@public(CHOLESKY_INVERSE, input=MATRICES)
def cholesky_inverse(
    input: Operand[Array], upper: bool = False, *, out: Array | None = None
) -> Array:
    """Invert a matrix, given its Cholesky factor. The result is exactly Hermitian.

    Args:
        input: Factors of shape `(*, n, n)`.
        upper: Which triangle is read. The other gets no gradient.

    Returns:
        The inverses, with the shape and dtype of `input`. An infinite diagonal gives all NaN.

    Raises:
        LinAlgError: A factor has a zero on its diagonal.
        ShapeError, DTypeError: `input` or `out` does not fit.

    Example:
        >>> cuinv.cholesky_inverse(np.array([[1.0, 0.0], [1.0, 1.0]]))
        array([[ 2., -1.],
               [-1.,  1.]])
    """
    with Call("cholesky_inverse", input=input) as call:
        factor, options = call.matrices(), UPPER * call.flag("upper", upper)
        inverse, _ = call.run(CHOLESKY_INVERSE, factor, options=options, check=True, last=True)
        return call.finish(inverse, out, out_rules.CASTING)


@public(SPD_INV, A=MATRICES)
def spd_inv(A: Operand[Array]) -> Array:
    """Invert each Hermitian positive-definite matrix, through its Cholesky factor.

    The result is exactly Hermitian, as a precision matrix must be. That of `inv` is only nearly so.
    On a GPU this waits for the device, like `cholesky`.

    Args:
        A: Matrices of shape `(*, n, n)`, read as by `cholesky`. The gradient is Hermitian too.

    Returns:
        The inverses, with the shape and dtype of `A`. As in `cholesky_inverse`, an entry that
        overflows half precision is infinite, and is no error. A matrix that holds infinity fails,
        or gives all NaN.

    Raises:
        LinAlgError: A matrix is not positive definite, or holds NaN.
        ShapeError, DTypeError: `A` does not fit.

    Example:
        >>> cuinv.spd_inv(np.array([[1.0, 1.0], [1.0, 2.0]]))
        array([[ 2., -1.],
               [-1.,  1.]])
    """
    with Call("spd_inv", A=A) as call:
        return call.only(SPD_INV, None, check=True)
