"""cuinv's derivatives for ATen's determinants.

Torch's gradient of `det` is its value times the inverse, and so zero for every matrix that cuinv
finds singular. Its formulas would also lose range in half precision.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from cuinv.arrays import Arrays
from cuinv.bridges.torch.bridge import CALCULUS, TORCH
from cuinv.bridges.torch.differentiation import Differentiation
from cuinv.ops import det, slogdet
from cuinv.ops.declaration import Derivative, Recorded, Request, Values


class _WithFactors(Derivative):
    """For an op that takes A alone, perhaps in half precision, and ends its results with LU's."""

    def __init__(self, own: Derivative) -> None:
        self._own = own

    def save(self, arrays: Arrays, operands: Values, results: Values) -> Values:
        """Just what torch saves, since a checkpoint may be recomputed after the patch ends."""
        return operands[0], *results[-2:], results[0]

    def backward(self, call: Recorded, *gradients: Tensor | None) -> Values:
        return self._own.backward(self._as_own(call), *map(widened, gradients[:-2]))

    def tangent(self, call: Recorded, da: Tensor) -> Values:
        dtype = TORCH.dtype(call.saved[0])
        found = self._own.tangent(self._as_own(call), widened(da))
        rounded = [TORCH.as_dtype(x, dtype if x.is_complex() else dtype.real_part) for x in found]
        return *rounded, None, None

    def _as_own(self, call: Recorded) -> Recorded:
        m, (a, *_, first), *_ = call
        return call._replace(saved=[widened(x) for x in self._own.save(m.arrays, [a], [first])])


class _OfAten(Differentiation):
    def record(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.mark_non_differentiable(*output[-2:])
        super().record(ctx, (*inputs, *Request("backward")), output)


def widened(arg: Any) -> Any:
    dtype = TORCH.floating_dtype(arg) if isinstance(arg, Tensor) else None
    return arg if dtype is None else TORCH.as_dtype(arg, dtype.working)


DERIVATIVES = {
    "_linalg_det": _OfAten(CALCULUS, _WithFactors(det.DERIVATIVE)),
    "_linalg_slogdet": _OfAten(CALCULUS, _WithFactors(slogdet.DERIVATIVE)),
}
