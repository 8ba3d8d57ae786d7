"""Tells users what a call would do."""

import math
from typing import Any

from cuinv import bridges, dispatch
from cuinv.backends import selection
from cuinv.backends.routes import LIBRARY, Route
from cuinv.errors import ShapeError
from cuinv.linalg import arguments, integers
from cuinv.linalg.hints import Operand
from cuinv.linalg.public import FUNCTIONS
from cuinv.ops.declaration import Request
from cuinv.views import View


def explain(A: Operand[Any], op: str = "inv") -> Route:
    """Say which backend a function would use for `A`, and why, without running the function.

    The answer is for the function's main work, with its other arguments at their defaults. For
    `matrix_power` it assumes a positive power. For a product it assumes that the other factors are
    like `A`.

    Some arguments change the route. `matrix_power` with a negative power takes the route of `inv`,
    and so does `cond` in a norm that needs no singular values. A matrix norm that needs singular
    values takes the route of `svdvals`. Any other norm takes `"library"`, unless it is a 2-norm or
    a Frobenius norm over the last axes.

    Args:
        A: The array that would be the function's first operand.
        op: The name of one of cuinv's linear algebra functions.

    Returns:
        The named tuple `(backend, reason)`, which prints as one line. The first is a name that
        `cuinv.backend` accepts. The wording of `reason` may change between releases.

    Raises:
        BackendError: No backend can serve the call.
        ShapeError, DTypeError: The function itself would refuse `A`.
        ValueError: `op` is not the name of such a function.

    Example:
        >>> print(cuinv.explain(np.eye(3)))
        kernel: a matrix per SIMD lane, for n <= 16
    """
    if op not in FUNCTIONS:
        known = ", ".join(map(repr, sorted(FUNCTIONS)))
        raise ValueError(f"cuinv.explain: op must be one of {known}, got {op!r}")
    label, (main, ranks, is_square, when, keeps_integers) = "cuinv.explain: A", FUNCTIONS[op]
    exact = integers.accept(label, A) if main is None or keeps_integers else None
    bridge, array = exact or bridges.accept(label, A)
    if exact or main is None or (when and not when(array)):
        return Route(LIBRARY, "the array library's arithmetic")
    shape, strides = tuple(array.shape), bridge.strides(array)
    if when and not ranks and len(shape) < 2:  # a vector
        shape, strides = (1, math.prod(shape)), (0, 0)
    elif ranks or when:
        (arguments.require_square if is_square else arguments.require_matrices)(label, array)
    else:  # it takes no batch, and reads all of A as one matrix
        n = math.isqrt(math.prod(shape))
        if n * n != math.prod(shape):
            raise ShapeError(f"{label} must have a square number of elements, got shape {shape}")
        shape, strides = (n, n), (0, 0)
    view = View(0, shape, strides, bridge.dtype(array), bridge.device(array))
    request = Request("explain", backend=selection.forced.value)
    return dispatch.route(bridge, main, [view], request)[1]
