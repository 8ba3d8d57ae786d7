"""The Cholesky factorisation."""

from typing import Any, Generic, NamedTuple, cast

from cuinv.linalg import arguments, direct, out_rules, systems
from cuinv.linalg.arguments import Array
from cuinv.linalg.batched import batched
from cuinv.linalg.call import Call
from cuinv.options import ADJOINT, UPPER
from cuinv.primitives import CHOLESKY, SOLVE_TRIANGULAR


class CholeskyExResult(NamedTuple, Generic[Array]):
    L: Array
    info: Array


@batched
def cholesky(input: Array, *, upper: bool = False, out: Array | None = None) -> Array:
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
    targets, flags = () if out is None else (out,), _triangle("cholesky", upper)
    return cast(Array, direct.run(CHOLESKY, "cholesky", "input", input, True, targets, flags)[0])


@batched
def cholesky_ex(
    input: Array,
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
    check = arguments.flag("cuinv.cholesky_ex: check_errors", check_errors)
    targets, flags = (
        out_rules.as_tuple("cholesky_ex", out, ("L", "info")),
        _triangle("cholesky_ex", upper),
    )
    return CholeskyExResult(
        *direct.run(CHOLESKY, "cholesky_ex", "input", input, check, targets, flags)
    )


@batched
def cholesky_solve(
    input: Array, input2: Array, upper: bool = False, *, out: Array | None = None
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
    flags = _triangle("cholesky_solve", upper)
    with Call("cholesky_solve", input=input, input2=input2) as call:
        x, factor = call.widened()
        systems.check_sides(call, ("input2", "input"), factor, x, left=True)
        for op in (ADJOINT, 0) if flags else (0, ADJOINT):
            x, _ = systems.solve(call, SOLVE_TRIANGULAR, [factor], x, flags | op, last=False)
        return cast(Array, call.finish(x, out, out_rules.CASTING))


@batched
def cholesky_inverse(input: Array, upper: bool = False, *, out: Array | None = None) -> Array:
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
    flags = _triangle("cholesky_inverse", upper)
    with Call("cholesky_inverse", input=input) as call:
        (factor,) = call.widened()
        arguments.require_square(call.label("input"), factor)
        inverse = _invert_factored(call, factor, ADJOINT | UPPER if flags else 0, check=True)
        return cast(Array, call.finish(inverse, out, out_rules.CASTING))


@batched
def spd_inv(A: Array) -> Array:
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
        arguments.require_square(call.label("A"), call.operands[0])
        factor, _ = call.run(CHOLESKY, call.operands[0], check=True)
        return cast(Array, call.finish(_invert_factored(call, factor, 0, check=False), None))


def _invert_factored(call: Call, factor: Any, options: int, check: bool) -> Any:
    """Under these options, op(factor) is L."""
    identity = call.identity(factor)
    root, _ = call.run(SOLVE_TRIANGULAR, factor, identity, options=options, check=check)
    return call.hermitian_from_lower(call.multiply(call.adjoint(root), root))


def _triangle(function: str, upper: object) -> int:
    return UPPER * arguments.flag(f"cuinv.{function}: upper", upper)
