"""Linear systems."""

import math
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple

from cuinv import options
from cuinv.errors import ShapeError
from cuinv.linalg import arguments, out_rules, systems
from cuinv.linalg.call import Call
from cuinv.linalg.hints import Array, Operand
from cuinv.linalg.public import MATRICES, MATRICES_OR_VECTORS, public
from cuinv.ops.declaration import Op
from cuinv.ops.solve import SOLVE
from cuinv.ops.solve_slogdet import SOLVE_SLOGDET
from cuinv.ops.solve_triangular import SOLVE_TRIANGULAR


class SolveExResult(NamedTuple, Generic[Array]):
    result: Array
    info: Array


class SolveSlogdetResult(NamedTuple, Generic[Array]):
    result: Array
    sign: Array
    logabsdet: Array


@public(SOLVE, A=MATRICES, B=MATRICES_OR_VECTORS)
def solve(
    A: Operand[Array], B: Operand[Array], *, left: bool = True, out: Array | None = None
) -> Array:
    """Solve `A X = B`, or `X A = B`, by LU with partial pivoting.

    On a GPU this waits for the device, to learn whether any matrix failed; `solve_ex` does not.

    Args:
        A: Square matrices of shape `(*, n, n)`.
        B: Matrices of shape `(*, n, k)`, or `(*, k, n)` if not `left`, whose batch broadcasts with
            that of `A`. As in torch, it holds vectors instead if its shape is `(n,)` or exactly
            `A.shape[:-1]`: so a `B` of `(3, 3)` is three vectors for an `A` of `(3, 3, 3)`.
        left: Whether `A` is on the left of `X`. Vectors need it to be.
        out: Where to put the result. It may overlap an operand.

    Returns:
        `X`, with the broadcast batch and the operands' dtype. Arrays of different dtypes are
        promoted; of tensors, only half precision is.

    Raises:
        LinAlgError: A matrix has an exactly zero pivot.
        ShapeError: The shapes do not fit.
        DTypeError: The operands differ in library or device, or are tensors of different dtypes.

    Example:
        >>> cuinv.solve(np.array([[2.0, 1.0], [1.0, 1.0]]), np.array([3.0, 2.0]))
        array([1., 1.])
    """
    with Call("solve", A=A, B=B) as call:
        return call.finish(_solve(call, left, True)[0], out)


@public(SOLVE, A=MATRICES, B=MATRICES_OR_VECTORS)
def solve_ex(
    A: Operand[Array],
    B: Operand[Array],
    *,
    left: bool = True,
    check_errors: bool = False,
    out: tuple[Array, Array] | None = None,
) -> SolveExResult[Array]:
    """As `solve`, but report failures instead of raising, unless `check_errors`.

    Returns:
        The named tuple `(result, info)`. `info` is int32, with the batch shape of `A` alone: 0 for
        success, or k if pivot k is exactly zero. A failed matrix's result is all NaN, and its
        gradient is zero.

    Example:
        >>> cuinv.solve_ex(np.array([[1.0, 2.0], [2.0, 4.0]]), np.ones(2))
        SolveExResult(result=array([nan, nan]), info=array(2, dtype=int32))
    """
    with Call("solve_ex", A=A, B=B) as call:
        results = _solve(call, left, call.flag("check_errors", check_errors))
        return call.finish_all(SolveExResult, results, out)


@public(SOLVE_SLOGDET, A=MATRICES, B=MATRICES_OR_VECTORS)
def solve_slogdet(A: Operand[Array], B: Operand[Array]) -> SolveSlogdetResult[Array]:
    """Both `solve(A, B)` and `slogdet(A)`, from one factorisation.

    A Gaussian likelihood needs the two together. On a GPU this waits for the device, like `solve`.

    Returns:
        The named tuple `(result, sign, logabsdet)`. The last two have the batch shape of `A` alone.

    Raises:
        LinAlgError, ShapeError, DTypeError: As for `solve`.

    Example:
        >>> cuinv.solve_slogdet(np.array([[0.0, 2.0], [0.5, 0.0]]), np.ones(2))
        SolveSlogdetResult(result=array([2. , 0.5]), sign=array(-1.), logabsdet=array(0.))
    """
    with Call("solve_slogdet", A=A, B=B) as call:
        *results, _ = _solve(call, True, True, SOLVE_SLOGDET)
        return call.finish_all(SolveSlogdetResult, results, None)


def _solve(call: Call, left: object, check: bool, op: Op = SOLVE) -> Sequence[Any]:
    (a, b), left = call.operands, call.flag("left", left)
    arguments.require_square(call.label("A"), a)
    is_vector = systems.holds_vectors(a, b)
    if is_vector and not left:
        raise ShapeError(
            f"{call.label('B')} counts as vectors, given its shape {tuple(b.shape)}, and they need "
            "left=True: pass B[..., None, :] for row vectors"
        )
    if b.ndim == 1 and b.shape[0] != a.shape[-1]:
        raise ShapeError(f"{call.label('B')} must have length {a.shape[-1]}, got {b.shape[0]}")
    b = b[..., None] if is_vector and b.ndim else b
    systems.check_sides(call, ("A", "B"), a, b, left)
    x, *rest = systems.solve(call, op, [a], b, 0, left=left, check=check)
    return x[..., 0] if is_vector else x, *rest


@public(SOLVE_TRIANGULAR, input=MATRICES, B=MATRICES)
def solve_triangular(
    input: Operand[Array],
    B: Operand[Array],
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
    out: Array | None = None,
) -> Array:
    """Solve `input X = B`, or `X input = B`, reading only one triangle of `input`.

    Args:
        input: Square matrices of shape `(*, n, n)`.
        B: Matrices of shape `(*, n, k)`, or `(*, k, n)` if not `left`. The batches broadcast.
        upper: Which triangle is read. The other gets no gradient.
        unitriangular: Whether the diagonal is taken for ones, and not read.

    Returns:
        `X`, with dtypes as for `solve`. A zero on the diagonal gives infinities or NaN, and an
        infinity there gives all NaN.

    Raises:
        ShapeError, DTypeError: As for `solve`.

    Example:
        >>> cuinv.solve_triangular(np.array([[2.0, 2.0], [9.0, 4.0]]), np.eye(2), upper=True)
        array([[ 0.5 , -0.25],
               [ 0.  ,  0.25]])
    """
    with Call("solve_triangular", input=input, B=B) as call:
        (a, b), left = call.operands, call.flag("left", left)
        flags = options.UPPER * call.flag("upper", upper)
        flags |= options.UNIT_DIAGONAL * call.flag("unitriangular", unitriangular)
        systems.check_sides(call, ("input", "B"), a, b, left)
        x, _ = systems.solve(call, SOLVE_TRIANGULAR, [a], b, flags, left=left)
        return call.finish(x, out)


@public(SOLVE)
def tensorsolve(
    input: Operand[Array],
    other: Operand[Array],
    dims: Sequence[int] | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """Find the `X` for which `tensordot(input, X, X.ndim)` is `other`.

    Args:
        input: Its first `other.ndim` axes are read as those of `other`, and the rest are those of
            `X`. Each group must have as many elements as `other`, whatever its shape.
        dims: Axes of `input` to move to the end first.

    Raises:
        LinAlgError, ShapeError, DTypeError: As for `solve`.

    Example:
        >>> cuinv.tensorsolve(2 * np.eye(4).reshape(4, 2, 2), np.arange(4.0))
        array([[0. , 0.5],
               [1. , 1.5]])
    """
    with Call("tensorsolve", input=input, other=other) as call:
        a, b = call.operands
        if dims is not None:
            axes = arguments.axes(call.label("dims"), dims, a.ndim)
            a = call.xp.moveaxis(a, axes, tuple(range(a.ndim - len(axes), a.ndim)))
        n, shape = math.prod(b.shape), tuple(a.shape[b.ndim :])
        if math.prod(shape) != n or math.prod(a.shape) != n * n:
            raise ShapeError(
                f"{call.label('input')} must have as many elements as other, {n}, both in its "
                f"first {b.ndim} axes and in the rest, got shape {tuple(a.shape)}"
            )
        x, _ = call.run(SOLVE, a.reshape(n, n), b.reshape(n, 1), check=True, last=True)
        return call.finish(x.reshape(shape), out, out_rules.LENIENT)
