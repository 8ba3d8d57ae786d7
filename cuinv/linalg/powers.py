"""Powers of matrices."""

import operator
from collections.abc import Callable
from typing import Any

from cuinv import bridges
from cuinv.bridges import array_likes
from cuinv.bridges.base import Bridge
from cuinv.linalg import arguments, integers
from cuinv.linalg.call import Call
from cuinv.linalg.hints import Array, Operand
from cuinv.linalg.integers import IntegerCall
from cuinv.linalg.public import MATRICES, public
from cuinv.ops.inv import INV
from cuinv.ops.matmul import MATMUL


@public(MATMUL, square=True, input=MATRICES)
def matrix_power(input: Operand[Array], n: int, *, out: Array | None = None) -> Array:
    """Raise each matrix to an integer power, by repeated squaring.

    Args:
        input: Square matrices of shape `(*, m, m)`.
        n: The power. If it is negative, the matrices are inverted first.
        out: An array to write the result into.

    Returns:
        A new array with the shape and dtype of `input`. Unless `n` is negative, integer arrays of
        NumPy, CuPy and torch keep their dtype, and their own library multiplies them.

    Raises:
        LinAlgError: `n` is negative, and a matrix has an exactly zero pivot.
        ShapeError, DTypeError: An argument has the wrong shape or type.

    Example:
        >>> cuinv.matrix_power(np.array([[2.0, 1.0], [1.0, 1.0]]), -2)
        array([[ 2., -3.],
               [-3.,  5.]])
    """
    label, n = "cuinv.matrix_power: input", arguments.integer("cuinv.matrix_power: n", n)
    if bridges.is_array_like(input):
        input = array_likes.read(label, input)
    if n >= 0 and (accepted := integers.accept(label, input)):
        bridge, a = accepted
        arguments.require_square(label, a)
        with IntegerCall("matrix_power", bridge, [a]) as whole:
            return whole.finish(_integer_power(bridge, a, n), out)
    with Call("matrix_power", input=input) as call:
        base = call.matrices()
        if n < 0:
            base, _ = call.run(INV, base, check=True, last=n == -1)
        elif n > 0:
            base = call.widened(base)
        else:  # `where` ties the identity to the input, whose gradient is then zero
            a = call.widened(base)
            base = call.xp.where(call.xp.ones_like(a, dtype=bool), call.identity(a), a)
        result = by_squaring(base, max(abs(n), 1), call.product)
        return call.finish(call.bridge.copy(result) if n == 1 else result, out)


def _integer_power(bridge: Bridge, a: Any, n: int) -> Any:
    if n == 0 and 0 not in a.shape:
        indices = bridge.arange(a.shape[-1], a)
        a = bridge.namespace.zeros_like(a) + (indices[:, None] == indices)
    return by_squaring(a, n) if n > 1 else bridge.copy(a)


def by_squaring(base: Any, n: int, multiply: Callable[[Any, Any], Any] = operator.matmul) -> Any:
    """Raises `base` to the power n, which must be positive."""
    result = base
    for place in reversed(range(n.bit_length() - 1)):
        result = multiply(result, result)
        if n >> place & 1:
            result = multiply(result, base)
    return result
