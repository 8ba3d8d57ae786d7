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

    It never raises on a value. On cuinv's kernels it is one pass that never waits for the device.

    Args:
        A: As for `inv`.
        rcond: The least reciprocal condition number that is ok. By default n times the epsilon of
            the working precision. Half input has far more noise than that, so give it your own.
        ridge: A real number, which is added to the diagonals in working precision.
        fill: What the inverses that are not ok hold: a number, or `"identity"`.
        equilibrate: Whether to scale the rows, and then the columns, by powers of two first, so
            that units such as a pose's millimetres do not count against it. `ok` and `rcond` are
            then those of the scaled matrix. The inverse is still that of `A + ridge * I`.

    Returns:
        The named tuple `(inverse, ok, rcond)`, of which the last two have the batch's shape.
        `rcond` is 1 / (|A| |inverse|) in the 1-norm, not an estimate, and is real and of working
        precision. It is 0 if there is no finite inverse, and NaN if the matrix is not finite.
        `ok` is false in those cases, where `rcond` is under the threshold, and where the inverse
        overflows or underflows its dtype. Items that are not ok pass back zero gradient.

    Raises:
        ShapeError, DTypeError: An argument does not fit.
        ValueError: `rcond` is negative or NaN, `ridge` is not finite, or `fill` is another string.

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
    """Its two parts, and a term for the diagonal."""
    label = call.label("fill")
    if isinstance(fill, str):
        if fill != "identity":
            raise ArgumentError(f"{label} must be a number or 'identity', got {fill!r}")
        return 0.0, 0.0, 1.0
    if call.dtype.is_complex and isinstance(fill, complex | np.complexfloating):
        return float(fill.real), float(fill.imag), 0.0
    value = arguments.real(label, fill)
    return value, value if value != value else 0.0, 0.0  # NaN in both parts, as from inv_ex
