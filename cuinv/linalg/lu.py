"""The LU factorisation."""

from typing import Generic, NamedTuple, cast

from cuinv import bridges, options
from cuinv.errors import ShapeError
from cuinv.linalg import arguments, direct, out_rules, systems
from cuinv.linalg.arguments import Array
from cuinv.linalg.batched import batched
from cuinv.linalg.call import Call
from cuinv.primitives import LU_FACTOR, LU_SOLVE, ROW_ORDER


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


@batched
def lu_factor(
    A: Array, *, pivot: bool = True, out: tuple[Array, Array] | None = None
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
    targets = out_rules.as_tuple("lu_factor", out, ("LU", "pivots"))
    flags = _options("lu_factor", pivot)
    return LuFactorResult(*direct.run(LU_FACTOR, "lu_factor", "A", A, True, targets, flags)[:2])


@batched
def lu_factor_ex(
    A: Array,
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
    check = arguments.flag("cuinv.lu_factor_ex: check_errors", check_errors)
    targets = out_rules.as_tuple("lu_factor_ex", out, ("LU", "pivots", "info"))
    flags = _options("lu_factor_ex", pivot)
    return LuFactorExResult(*direct.run(LU_FACTOR, "lu_factor_ex", "A", A, check, targets, flags))


@batched
def lu_solve(
    LU: Array,
    pivots: Array,
    B: Array,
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
        (lu, b), left = call.operands, arguments.flag(call.label("left"), left)
        flags = options.ADJOINT * arguments.flag(call.label("adjoint"), adjoint)
        systems.check_sides(call, ("LU", "B"), lu, b, left)
        bridge, rows = bridges.accept(call.label("pivots"), pivots, indices=True)
        call.check_beside_first("pivots", pivots, bridge, rows)
        if rows.shape != lu.shape[:-1]:
            raise ShapeError(
                f"{call.label('pivots')} must have shape {tuple(lu.shape[:-1])}, "
                f"got {tuple(rows.shape)}"
            )
        check = bridge.device(lu).kind == "cpu"
        x, _ = systems.solve(call, LU_SOLVE, [lu, rows], b, flags, left=left, check=check)
        return cast(Array, call.finish(x, out))


@batched
def lu(
    A: Array, *, pivot: bool = True, out: tuple[Array, Array, Array] | None = None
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
    fields = "P", "L", "U"
    targets, flags = out_rules.as_tuple("lu", out, fields), _options("lu", pivot)
    with Call("lu", A=A) as call:
        (a,), xp, bridge = call.operands, call.xp, call.bridge
        arguments.require_matrices(call.label("A"), a)
        packed, pivots, _ = call.run(LU_FACTOR, a, options=flags)
        m, k = a.shape[-2], pivots.shape[-1]
        lower, upper = packed[..., :k], packed[..., :k, :]
        if 0 not in a.shape:  # NumPy makes a whole mask even for an empty batch
            lower, upper = xp.tril(lower, -1) + call.identity(lower), xp.triu(upper)
        permutation = bridge.empty((0,), call.dtype, a)
        if pivot:
            rows = bridge.arange(m, a)
            unmoved = xp.broadcast_to(rows[k:] + 1, (*a.shape[:-2], m - k))
            (order,) = call.run(ROW_ORDER, xp.concatenate([pivots, unmoved], -1)[..., None, :])
            permutation = bridge.cast(rows[:, None] == order[..., None, :], call.dtype.working)
        return LuResult(*call.finish_all((permutation, lower, upper), targets, fields))


def _options(function: str, pivot: object) -> int:
    return 0 if arguments.flag(f"cuinv.{function}: pivot", pivot) else options.UNPIVOTED
