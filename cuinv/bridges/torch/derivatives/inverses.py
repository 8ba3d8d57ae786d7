"""The inverse."""

from collections.abc import Sequence

from torch import Tensor

from cuinv.bridges.torch import calls
from cuinv.bridges.torch.derivatives.algebra import run, sum_of_products, unless_failed
from cuinv.bridges.torch.differentiation import Call, Change, Derivative
from cuinv.bridges.torch.memory import MEMORY
from cuinv.primitives import INV, INV_BACKWARD


class Inverse(Derivative):
    """X = A^-1, whose tangent is -X dA X, and gradient -X^H G X^H."""

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        x, info = results
        # A rounded inverse is too coarse to differentiate with: it is computed again from A.
        return operands[0] if MEMORY.dtype(x).is_half else x, info

    def backward(self, call: Call, g: Tensor, _: None) -> Sequence[Change]:
        x, info = self._precise(call)
        return [inverse_backward(x, g, info)]

    def tangent(self, call: Call, da: Tensor) -> Sequence[Change]:
        x, info = self._precise(call)
        return inverse_backward(x.mH, da.to(call.saved[0].dtype), info), None

    def _precise(self, call: Call) -> tuple[Tensor, Tensor]:
        x, info = call.saved
        if MEMORY.dtype(x).is_half:
            x, _ = calls.call(INV, [x], call.request._replace(check_errors=False, widen=True))
        return x, info


class InverseBackward(Derivative):
    """Y = -X^H G X^H"""

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        return operands

    def backward(self, call: Call, gy: Tensor) -> Sequence[Change]:
        x, g, info = call.saved
        gx = gg = None
        if call.needs[1]:
            gg = inverse_backward(x.mH, gy, info)
        if call.needs[0]:
            x, g, gy = (unless_failed(m.to(x.dtype), info) for m in (x, g, gy))
            gx = -sum_of_products((g, x.mH, gy.mH), (gy.mH, x.mH, g))
        return gx, gg

    def tangent(self, call: Call, dx: Change, dg: Change, _: None) -> Sequence[Change]:
        x, g, info = call.saved
        xh, wide, dxh, dg = (
            None if m is None else unless_failed(m.to(x.dtype), info)
            for m in (x.mH, g, None if dx is None else dx.mH, dg)
        )
        return [-sum_of_products((dxh, wide, xh), (xh, dg, xh), (xh, wide, dxh)).to(g.dtype)]


def inverse_backward(x: Tensor, g: Tensor, info: Tensor) -> Tensor:
    """-X^H G X^H in G's dtype, and zero where the matrix failed."""
    return run(INV_BACKWARD, x, g, info)
