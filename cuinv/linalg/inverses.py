"""The inverse."""

import math
from typing import Generic, NamedTuple

from cuinv.errors import ShapeError
from cuinv.linalg import arguments, out_rules
from cuinv.linalg.call import Call
from cuinv.linalg.hints import Array, Operand
from cuinv.linalg.public import MATRICES, public
from cuinv.ops.inv import INV


class InvExResult(NamedTuple, Generic[Array]):
    inverse: Array
    info: Array


@public(INV, A=MATRICES)
def inv(A: Operand[Array], *, out: Array | None = None) -> Array:
    """Invert each matrix of a batch.

    On a GPU this waits for the device, to learn whether any matrix failed; `inv_ex` does not.

    Args:
        A: Square matrices of shape `(*, n, n)`, real or complex, in any layout: a CuPy array, a
            torch tensor, a NumPy array, a list or any object with `__array__`, or any DLPack array
            with an array-API namespace.
        out: Where to put the result. It may overlap `A`.

    Returns:
        The inverses, row-major, with the library, device, shape and dtype of `A`. Half precision
        follows `cuinv.precision.policy`. NumPy's and CuPy's integers give float64. A matrix that
        holds NaN or infinity gives NaN.

    Raises:
        LinAlgError: A matrix has an exactly zero pivot, or its inverse overflows half precision.
        ShapeError: `A` is not square, or `out` does not fit.
        DTypeError: `A` or `out` is of the wrong dtype or kind.
        BackendError: No route can run it, or the stream is being captured in a CUDA graph.

    Example:
        >>> cuinv.inv(np.array([[2.0, 1.0], [1.0, 1.0]]))
        array([[ 1., -1.],
               [-1.,  2.]])
    """
    return Call("inv", A=A).only(INV, out, check=True)


@public(INV, input=MATRICES)
def inverse(input: Operand[Array], *, out: Array | None = None) -> Array:
    """`inv`, under the name and argument name of `torch.inverse`."""
    return Call("inverse", input=input).only(INV, out, check=True)


@public(INV, A=MATRICES)
def inv_ex(
    A: Operand[Array], *, check_errors: bool = False, out: tuple[Array, Array] | None = None
) -> InvExResult[Array]:
    """Invert each matrix of a batch, and report failures instead of raising.

    On cuinv's kernels and cuBLAS, this never waits for the device with CuPy arrays or tensors, and
    can be captured in a CUDA graph after a first call.

    Args:
        A: As for `inv`.
        check_errors: Whether to wait and raise as `inv` does.
        out: Where to put `(inverse, info)`.

    Returns:
        The named tuple `(inverse, info)`. `info` is int32, of the batch's shape: 0 for success,
        k if pivot k is exactly zero, or n + 1 if the inverse overflows half precision. A failed
        matrix's inverse is all NaN, and its gradient is zero.

    Example:
        >>> cuinv.inv_ex(np.array([[[2.0, 0.0], [0.0, 4.0]], [[1.0, 2.0], [3.0, 6.0]]])).info
        array([0, 2], dtype=int32)
    """
    call = Call("inv_ex", A=A)
    return call.only_all(INV, InvExResult, out, check=call.flag("check_errors", check_errors))


@public(INV)
def tensorinv(input: Operand[Array], ind: int = 2, *, out: Array | None = None) -> Array:
    """Find the `X` for which `tensordot(X, input, ind)` is the identity.

    Args:
        input: Its first `ind` axes must have as many elements as the rest.

    Returns:
        An array of shape `input.shape[ind:] + input.shape[:ind]`, in the dtype of `input`.

    Raises:
        LinAlgError, ShapeError, DTypeError: As for `inv`.

    Example:
        >>> cuinv.tensorinv(np.eye(6).reshape(2, 3, 6)).shape
        (6, 2, 3)
    """
    with Call("tensorinv", input=input) as call:
        (a,), ind = call.operands, arguments.integer(call.label("ind"), ind)
        if ind < 1:
            raise ShapeError(f"{call.label('ind')} must be positive, got {ind}")
        first, rest = tuple(a.shape[:ind]), tuple(a.shape[ind:])
        n = math.prod(first)
        if math.prod(rest) != n:
            raise ShapeError(
                f"{call.label('input')} must have as many elements in its first {ind} axes as in "
                f"the rest, got {first} and {rest}"
            )
        x, _ = call.run(INV, a.reshape(n, n), check=True, last=True)
        return call.finish(x.reshape(rest + first), out, out_rules.LENIENT)
