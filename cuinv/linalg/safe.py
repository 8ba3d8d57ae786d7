"""The inverse that says whether it can be trusted."""

import math
from typing import Generic, Literal, NamedTuple

import numpy as np

from cuinv.errors import ArgumentError
from cuinv.linalg import arguments
from cuinv.linalg.call import Call
from cuinv.linalg.hints import Array, Operand
from cuinv.linalg.public import MATRICES, public
from cuinv.ops.safe_inv import SAFE_INV
from cuinv.options import EQUILIBRATED


class SafeInvResult(NamedTuple, Generic[Array]):
    inverse: Array
    ok: Array
    rcond: Array


@public(SAFE_INV, A=MATRICES)
def safe_inv(
    A: Operand[Array],
    *,
    rcond: float | None = None,
    ridge: float = 0.0,
    fill: complex | Literal["identity"] = math.nan,
    equilibrate: bool = False,
) -> SafeInvResult[Array]:
    """Invert each matrix of `A + ridge * I`, and say whether the result can be trusted.

    No value in `A` makes this function raise. On cuinv's kernels it works in a single pass, and
    never waits for the device.

    Args:
        A: Square matrices of shape `(*, n, n)`, in any form that `inv` accepts.
        rcond: The smallest reciprocal condition number at which a result is trusted. The default is
            n times the machine epsilon of the working precision. Half-precision input is computed
            in single precision, but holds far larger rounding errors than that default allows for,
            so pass a threshold with it.
        ridge: A real number to add to each diagonal entry, in the working precision.
        fill: What to return in place of an inverse that is not trusted. It is either a number for
            every entry, or `"identity"`.
        equilibrate: Whether to scale the rows and the columns by powers of two first. The choice
            of units, such as millimetres in a pose, then does not count against a matrix.
            `ok` and `rcond` describe the scaled matrix, but the inverse is still that of
            `A + ridge * I`.

    Returns:
        The named tuple `(inverse, ok, rcond)`. `ok` and `rcond` have the shape `(*)`.

        `rcond` is 1 divided by the product of the 1-norms of the matrix and its inverse. It is
        computed rather than estimated, and is real and in the working precision. It is 0 if there
        is no finite inverse, and NaN if the matrix holds NaN or infinity.

        `ok` is false in those two cases. It is also false if `rcond` is below the threshold, or if
        the inverse overflows or underflows its dtype. A matrix for which `ok` is false gets a
        gradient of zero.

    Raises:
        ShapeError, DTypeError: An argument has the wrong shape or type.
        ValueError: `rcond` is negative or NaN, `ridge` is not finite, or `fill` is a string other
            than `"identity"`.

    Example:
        >>> a = np.array([[[2.0, 0.0], [0.0, 4.0]], [[1.0, 1.0], [1.0, 1 + 2.0**-52]]])
        >>> inverse, ok, rcond = cuinv.safe_inv(a, fill=0)
        >>> ok, rcond.round(2), inverse[1].tolist()
        (array([ True, False]), array([0.5, 0. ]), [[0.0, 0.0], [0.0, 0.0]])
    """
    with Call("safe_inv", A=A) as call:
        a, ridge = call.matrices(), arguments.real(call.label("ridge"), ridge)
        default = int(a.shape[-1]) * call.dtype.epsilon
        threshold = default if rcond is None else arguments.real(call.label("rcond"), rcond)
        if not threshold >= 0:
            raise ArgumentError(f"{call.label('rcond')} must be at least 0, got {rcond}")
        if not -math.inf < ridge < math.inf:
            raise ArgumentError(f"{call.label('ridge')} must be finite, got {ridge}")
        scalars = threshold, ridge, *_fill(call, fill)
        options = EQUILIBRATED if call.flag("equilibrate", equilibrate) else 0
        return call.only_all(SAFE_INV, SafeInvResult, None, options=options, scalars=scalars)


def _fill(call: Call, fill: object) -> tuple[float, float, float]:
    """Returns the fill's real part, its imaginary part, and a term to add to the diagonal."""
    label = call.label("fill")
    if isinstance(fill, str):
        if fill != "identity":
            raise ArgumentError(f"{label} must be a number or 'identity', got {fill!r}")
        return 0.0, 0.0, 1.0
    if call.dtype.is_complex and isinstance(fill, complex | np.complexfloating):
        return float(fill.real), float(fill.imag), 0.0
    value = arguments.real(label, fill)
    return value, value if value != value else 0.0, 0.0  # NaN in both parts, as from inv_ex
