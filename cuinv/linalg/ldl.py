"""The LDL factorisation of symmetric or Hermitian matrices that need not be definite."""

from typing import Generic, NamedTuple

from cuinv.linalg import systems
from cuinv.linalg.call import Call
from cuinv.linalg.hints import Array, Operand
from cuinv.linalg.public import MATRICES, VECTORS, public
from cuinv.ops.ldl import LDL_FACTOR, LDL_SOLVE
from cuinv.options import HERMITIAN


class LdlFactorResult(NamedTuple, Generic[Array]):
    LD: Array
    pivots: Array


class LdlFactorExResult(NamedTuple, Generic[Array]):
    LD: Array
    pivots: Array
    info: Array


@public(LDL_FACTOR, input=MATRICES)
def ldl_factor(
    input: Operand[Array], *, hermitian: bool = False, out: tuple[Array, Array] | None = None
) -> LdlFactorResult[Array]:
    """Factor each symmetric matrix as `L D L^T`, by torch or SciPy. It has no derivative.

    Args:
        input: Matrices of shape `(*, n, n)`. Only the lower triangle is read.
        hermitian: Whether complex matrices are Hermitian, and not symmetric.

    Returns:
        The named tuple `(LD, pivots)`, as from LAPACK's `sytrf`. Half input gives `LD` in single
        precision, and a matrix that is not finite gives NaN. The pivots are int32 and count from 1,
        and a negative pair marks a 2 x 2 block of `D`.

    Raises:
        LinAlgError: A matrix has an exactly zero pivot.
        BackendError: `input` is a CuPy array.
        ShapeError, DTypeError: An argument does not fit.

    Example:
        >>> cuinv.ldl_factor(np.array([[4.0, 2.0], [2.0, -1.0]])).LD
        array([[ 4. ,  0. ],
               [ 0.5, -2. ]])
    """
    call = Call("ldl_factor", input=input)
    flags = HERMITIAN * call.flag("hermitian", hermitian)
    return call.only_all(LDL_FACTOR, LdlFactorResult, out, options=flags, check=True)


@public(LDL_FACTOR, input=MATRICES)
def ldl_factor_ex(
    input: Operand[Array],
    *,
    hermitian: bool = False,
    check_errors: bool = False,
    out: tuple[Array, Array, Array] | None = None,
) -> LdlFactorExResult[Array]:
    """`ldl_factor`, with `info`: 0, or the first exactly zero pivot. It raises only if asked to.

    Example:
        >>> cuinv.ldl_factor_ex(np.array([np.eye(2), np.ones((2, 2))])).info
        array([0, 2], dtype=int32)
    """
    call = Call("ldl_factor_ex", input=input)
    flags = HERMITIAN * call.flag("hermitian", hermitian)
    check = call.flag("check_errors", check_errors)
    return call.only_all(LDL_FACTOR, LdlFactorExResult, out, options=flags, check=check)


@public(LDL_SOLVE, LD=MATRICES, pivots=VECTORS, B=MATRICES)
def ldl_solve(
    LD: Operand[Array],
    pivots: Operand[Array],
    B: Operand[Array],
    *,
    hermitian: bool = False,
    out: Array | None = None,
) -> Array:
    """Solve `A X = B`, given the result of `ldl_factor(A)`. It has no derivative.

    Args:
        LD: Of shape `(*, n, n)`.
        pivots: int32, of shape `(*, n)`.
        B: Matrices of shape `(*, n, k)`. The batches broadcast.
        hermitian: As it was for `ldl_factor`.

    Returns:
        `X`, with dtypes as for `solve`. A zero pivot gives infinities or NaN, and factors that are
        not finite give all NaN.

    Raises:
        LinAlgError: On the CPU, the pivots are not those of a factorisation. A GPU gives NaN.
        BackendError, ShapeError, DTypeError: As for `ldl_factor`.

    Example:
        >>> LD, pivots = cuinv.ldl_factor(np.array([[0.0, 2.0], [2.0, 0.0]]))
        >>> cuinv.ldl_solve(LD, pivots, np.array([[2.0], [6.0]]))
        array([[3.],
               [1.]])
    """
    with Call("ldl_solve", LD=LD, B=B) as call:
        (ld, b), flags = call.operands, HERMITIAN * call.flag("hermitian", hermitian)
        systems.check_sides(call, ("LD", "B"), ld, b, left=True)
        rows = systems.accept_pivots(call, pivots, ld)
        check = call.bridge.device(ld).kind == "cpu"
        x, _ = systems.solve(call, LDL_SOLVE, [ld, rows], b, flags, check=check)
        return call.finish(x, out)
