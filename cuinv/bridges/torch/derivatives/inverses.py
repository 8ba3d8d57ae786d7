"""The inverse and the pseudo-inverse."""

from collections.abc import Sequence

from torch import Tensor

from cuinv.bridges.torch import calls
from cuinv.bridges.torch.derivatives.algebra import product, run, sum_of_products, unless_failed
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


class PseudoInverse(Derivative):
    """At constant rank, dX = -X dA X + X X^H dA^H (I - A X) + (I - X A) dA^H X^H X.

    The SVD's own derivative is not finite where singular values repeat, as the identity's do.
    """

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        return operands[0], results[0]

    def backward(self, call: Call, g: Tensor) -> Sequence[Change]:
        a, x = call.saved
        is_wide = a.shape[-2] < a.shape[-1]
        a, x, g = (
            m.mH if is_wide else m for m in (a, x, g)
        )  # so that every square is the small one
        first, second = product(g.mH, product(x, x.mH)), product(x.mH, product(x, g.mH))
        ga = first - product(a, product(x, first)) + second - product(second, product(x, a))
        ga = ga - product(x.mH, product(g, x.mH))
        return [ga.mH if is_wide else ga]

    def tangent(self, call: Call, da: Tensor, *_: None) -> Sequence[Change]:
        a, x = call.saved
        is_wide = a.shape[-2] < a.shape[-1]
        a, x, da = (m.mH if is_wide else m for m in (a, x, da))
        first, second = product(x, x.mH, da.mH), product(da.mH, x.mH, x)
        dx = first - product(first, a, x) + second - product(x, a, second) - product(x, da, x)
        return [dx.mH if is_wide else dx]


def inverse_backward(x: Tensor, g: Tensor, info: Tensor) -> Tensor:
    """-X^H G X^H in G's dtype, and zero where the matrix failed."""
    return run(INV_BACKWARD, x, g, info)
