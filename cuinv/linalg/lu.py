"""The LU factorisation."""

from typing import Generic, NamedTuple

from cuinv import options
from cuinv.linalg import systems
from cuinv.linalg.call import Call
from cuinv.linalg.hints import Array, Operand
from cuinv.linalg.public import MATRICES, VECTORS, public
from cuinv.ops.lu_factor import LU_FACTOR
from cuinv.ops.lu_solve import LU_SOLVE
from cuinv.ops.lu_unpack import LU_UNPACK
from cuinv.ops.plu import LU_UNPIVOTED, PLU


class LuFactorResult(NamedTuple, Generic[Array]):
    LU: Array
    pivots: Array


class LuFactorExResult(NamedTuple, Generic[Array]):
    LU: Array
    pivots: Array
    info: Array


class LuResult(NamedTuple, Generic[Array]):
    P: Array
    L: Array
    U: Array


@public(LU_FACTOR, A=MATRICES)
def lu_factor(
    A: Operand[Array], *, pivot: bool = True, out: tuple[Array, Array] | None = None
) -> LuFactorResult[Array]:
    """Factor each matrix as `P L U`, in the packed form that `lu_solve` takes.

    Args:
        A: Matrices of shape `(*, m, n)`.
        pivot: Whether to exchange rows. Without that the factors may not exist, or be inaccurate.

    Returns:
        The named tuple `(LU, pivots)`. `LU` has the shape and dtype of `A`, but half precision
        gives single. `pivots` is int32, of shape `(*, min(m, n))`, and is LAPACK's: counting from
        1, step k exchanged its row with the first that had the largest |re| + |im|.

    Raises:
        LinAlgError: A matrix has an exactly zero pivot.
        ShapeError, DTypeError: `A` or `out` does not fit.

    Example:
        >>> cuinv.lu_factor(np.array([[1.0, 2.0], [4.0, 4.0]]))
        LuFactorResult(LU=array([[4.  , 4.  ],
               [0.25, 1.  ]]), pivots=array([2, 2], dtype=int32))
    """
    call = Call("lu_factor", A=A)
    return call.only_all(LU_FACTOR, LuFactorResult, out, options=_options(call, pivot), check=True)


@public(LU_FACTOR, A=MATRICES)
def lu_factor_ex(
    A: Operand[Array],
    *,
    pivot: bool = True,
    check_errors: bool = False,
    out: tuple[Array, Array, Array] | None = None,
) -> LuFactorExResult[Array]:
    """As `lu_factor`, but report zero pivots instead of raising, unless `check_errors`.

    Returns:
        The named tuple `(LU, pivots, info)`. `info` is int32: 0, or k if pivot k is the first that
        is exactly zero. With `pivot` such a matrix's factors are still valid; its gradient is zero.

    Example:
        >>> cuinv.lu_factor_ex(np.array([[1.0, 2.0], [2.0, 4.0]])).info
        array(2, dtype=int32)
    """
    call = Call("lu_factor_ex", A=A)
    flags, check = _options(call, pivot), call.flag("check_errors", check_errors)
    return call.only_all(LU_FACTOR, LuFactorExResult, out, options=flags, check=check)


@public(LU_SOLVE, LU=MATRICES, pivots=VECTORS, B=MATRICES)
def lu_solve(
    LU: Operand[Array],
    pivots: Operand[Array],
    B: Operand[Array],
    *,
    left: bool = True,
    adjoint: bool = False,
    out: Array | None = None,
) -> Array:
    """Solve `A X = B`, or `X A = B`, given the result of `lu_factor(A)`.

    Args:
        LU: Of shape `(*, n, n)`.
        pivots: int32, of shape `(*, n)`, counting from 1.
        B: Matrices of shape `(*, n, k)`, or `(*, k, n)` if not `left`. The batches broadcast.
        adjoint: Whether to solve with the conjugate transpose of `A` instead.

    Returns:
        `X`, with dtypes as for `solve`. A zero on the diagonal gives infinities or NaN, and an
        infinity there gives all NaN.

    Raises:
        LinAlgError: On the CPU, a pivot is outside 1 to n. A GPU is not waited for, and gives NaN.
        ShapeError, DTypeError: As for `solve`.

    Example:
        >>> LU, pivots = cuinv.lu_factor(np.array([[1.0, 2.0], [4.0, 4.0]]))
        >>> cuinv.lu_solve(LU, pivots, np.array([[3.0], [8.0]]))
        array([[1.],
               [1.]])
    """
    with Call("lu_solve", LU=LU, B=B) as call:
        (lu, b), left = call.operands, call.flag("left", left)
        flags = options.ADJOINT * call.flag("adjoint", adjoint)
        systems.check_sides(call, ("LU", "B"), lu, b, left)
        rows = systems.accept_pivots(call, pivots, lu)
        check = call.bridge.device(lu).kind == "cpu"
        x, _ = systems.solve(call, LU_SOLVE, [lu, rows], b, flags, left=left, check=check)
        return call.finish(x, out)


@public(LU_FACTOR, A=MATRICES)
def lu(
    A: Operand[Array], *, pivot: bool = True, out: tuple[Array, Array, Array] | None = None
) -> LuResult[Array]:
    """Factor each matrix as `P @ L @ U`. A singular one is no error, but its gradient is zero.

    Args:
        A: Matrices of shape `(*, m, n)`.
        pivot: Whether to exchange rows. If not, `P` is empty, as in torch.

    Returns:
        The named tuple `(P, L, U)`, in the dtype of `A`. With k = min(m, n), their shapes are
        `(*, m, m)`, `(*, m, k)` and `(*, k, n)`. `L` has ones on its diagonal.

    Raises:
        ShapeError, DTypeError: `A` or `out` does not fit.

    Example:
        >>> cuinv.lu(np.array([[1.0, 2.0], [4.0, 4.0]])).L
        array([[1.  , 0.  ],
               [0.25, 1.  ]])
    """
    with Call("lu", A=A) as call:
        a, flags = call.matrices(square=False), _options(call, pivot)
        if call.fuses(fused := PLU if pivot else LU_UNPIVOTED, a):
            factors = call.run(fused, a, last=True)
        else:
            packed, pivots, _ = call.run(LU_FACTOR, a, options=flags)
            factors = call.run(LU_UNPACK, packed, pivots)
        if not pivot:
            factors = call.bridge.empty((0,), call.dtype, a), *factors[-2:]
        elif 0 in a.shape[-1:]:  # no step has moved a row
            factors = call.identity(factors[0]) + factors[0], *factors[1:]
        return call.finish_all(LuResult, factors, out)


def _options(call: Call, pivot: object) -> int:
    return 0 if call.flag("pivot", pivot) else options.UNPIVOTED
