"""cuinv's derivatives for ATen's determinants.

Torch's gradient of `det` is its value times the inverse, and so zero for every matrix that cuinv
finds singular. Its formulas would also lose range in half precision.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from cuinv.bridges.torch.derivatives import determinants
from cuinv.bridges.torch.differentiation import Change, Derivative, Recorded
from cuinv.bridges.torch.memory import MEMORY
from cuinv.primitives import Request


class _WithFactors(Derivative):
    """For an op that takes A alone, perhaps in half precision, and ends its results with LU's."""

    def __init__(self, function: str, own: Derivative) -> None:
        self._request, self._own = Request(function), own

    def record(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.mark_non_differentiable(*output[-2:])
        super().record(ctx, (*inputs, *self._request), output)

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        """Just what torch saves, since a checkpoint may be recomputed after the patch ends."""
        return operands[0], *results[-2:], results[0]

    def backward(self, call: Recorded, *gradients: Change) -> Sequence[Change]:
        return self._own.backward(self._as_own(call), *map(widened, gradients[:-2]))

    def tangent(self, call: Recorded, da: Tensor) -> Sequence[Change]:
        dtype = MEMORY.dtype(call.saved[0])
        found: Sequence[Any] = self._own.tangent(self._as_own(call), widened(da))
        rounded = [MEMORY.as_dtype(x, dtype if x.is_complex() else dtype.real_part) for x in found]
        return *rounded, None, None

    def _as_own(self, call: Recorded) -> Recorded:
        a, *_, first = call.saved
        return call._replace(saved=[widened(tensor) for tensor in self._own.save([a], [first])])


def widened(arg: Any) -> Any:
    dtype = MEMORY.floating_dtype(arg) if isinstance(arg, Tensor) else None
    return arg if dtype is None else MEMORY.as_dtype(arg, dtype.working)


DERIVATIVES: dict[str, Derivative] = {
    "_linalg_det": _WithFactors("det", determinants.Det()),
    "_linalg_slogdet": _WithFactors("slogdet", determinants.Slogdet()),
}
