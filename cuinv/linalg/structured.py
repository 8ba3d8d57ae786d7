"""Diagonals of matrices, and Vandermonde matrices."""

from typing import cast

from cuinv import bridges
from cuinv.bridges import foreign
from cuinv.errors import ArgumentError
from cuinv.linalg import arguments, direct, integers
from cuinv.linalg.hints import Array, Operand
from cuinv.linalg.public import MATRICES, public


@public(None, A=MATRICES)
def diagonal(A: Operand[Array], *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Array:
    """Return a view of each matrix's diagonal.

    The view has the dtype of `A`, whatever the precision policy is.

    Args:
        A: An array with at least two axes.
        offset: Which diagonal to take. 0 is the main diagonal, and positive values are above it.
        dim1: The axis of the rows.
        dim2: The axis of the columns.

    Returns:
        A view of `A` without the axes `dim1` and `dim2`, and with the diagonal as a new last axis.
        The view of a NumPy array is read-only.

    Raises:
        ShapeError, DTypeError: An argument has the wrong shape or type.

    Example:
        >>> cuinv.diagonal(np.arange(9).reshape(3, 3), offset=1)
        array([1, 5])
    """
    if (
        direct.is_plain(A)
        and (found := direct.call("diagonal", A, offset=offset, dim1=dim1, dim2=dim2)) is not None
    ):
        return cast(Array, found)
    label = "cuinv.diagonal: A"
    bridge, a = integers.accept(label, A) or bridges.accept(label, A)
    arguments.require_matrices(label, a)
    pair = arguments.axes("cuinv.diagonal: dim1 and dim2", (dim1, dim2), a.ndim)
    view = bridge.namespace.diagonal(a, arguments.integer("cuinv.diagonal: offset", offset), *pair)
    is_foreign = bridges.find(A) is None and foreign.has_protocols(A)
    return cast(Array, foreign.hand_back(bridge.copy(view), A) if is_foreign else view)


@public(None)
def vander(x: Operand[Array], *, N: int | None = None) -> Array:
    """Build the Vandermonde matrix of each vector.

    Args:
        x: Vectors of shape `(*, n)`.
        N: The number of columns. The default is n.

    Returns:
        Matrices of shape `(*, n, N)`, whose columns are `x` raised to the powers 0 to `N - 1`.
        Integer input gives 64-bit integers.

    Raises:
        DTypeError, ValueError: An argument has the wrong type or value.

    Example:
        >>> cuinv.vander(np.array([2, 3]), N=4)
        array([[ 1,  2,  4,  8],
               [ 1,  3,  9, 27]])
    """
    if direct.is_plain(x) and (found := direct.call("vander", x, N=N)) is not None:
        return cast(Array, found)
    with integers.call_of("vander", x=x) as call:
        xp, a = call.xp, call.widened(call.operands[0])
        column = a[..., None] if a.ndim else a[None, None]
        count = column.shape[-2] if N is None else arguments.integer(call.label("N"), N)
        if count < 0:
            raise ArgumentError(f"{call.label('N')} must not be negative, got {N}")
        repeated = xp.broadcast_to(column, (*column.shape[:-1], max(count - 1, 0)))
        factors = xp.concatenate([xp.ones_like(column), repeated], -1)
        return call.finish(xp.cumprod(factors, -1)[..., :count], None)
