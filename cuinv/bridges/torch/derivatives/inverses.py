"""The inverse."""

from collections.abc import Sequence

from torch import Tensor

from cuinv.bridges.torch import calls
from cuinv.bridges.torch.derivatives.algebra import identity, run, sum_of_products, unless_failed
from cuinv.bridges.torch.differentiation import Change, Derivative, Recorded
from cuinv.bridges.torch.memory import MEMORY
from cuinv.primitives import INV, INV_BACKWARD, SAFE_INV


class Inverse(Derivative):
    """X = A^-1, whose tangent is -X dA X, and gradient -X^H G X^H."""

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        x, info = results
        # A rounded inverse is too coarse to differentiate with: it is computed again from A.
        return operands[0] if MEMORY.dtype(x).is_half else x, info

    def backward(self, call: Recorded, g: Tensor, _: None) -> Sequence[Change]:
        x, info = self._precise(call)
        return [inverse_backward(x, g, info)]

    def tangent(self, call: Recorded, da: Tensor) -> Sequence[Change]:
        x, info = self._precise(call)
        return inverse_backward(x.mH, da.to(call.saved[0].dtype), info), None

    def _precise(self, call: Recorded) -> tuple[Tensor, Tensor]:
        x, info = call.saved
        if MEMORY.dtype(x).is_half:
            x, _ = calls.call(INV, [x], call.request._replace(check_errors=False, widen=True))
        return x, info


class SafeInverse(Derivative):
    """As Inverse, of M = A + ridge I. d rcond = -rcond (d log |M| + d log |X|)."""

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        return *operands, *results

    def backward(self, call: Recorded, g: Change, _: None, g_rcond: Change) -> Sequence[Change]:
        x, info = self._precise(call)
        if g_rcond is None:
            assert g is not None
            return [inverse_backward(x, g, info)]
        of_matrix, of_inverse = self._slopes(call, x, info)
        weight = unless_failed(g_rcond[..., None, None], info)
        g = weight * of_inverse if g is None else weight * of_inverse + g
        return [inverse_backward(x, g, info) + weight * of_matrix]

    def tangent(self, call: Recorded, da: Tensor) -> Sequence[Change]:
        x, info = self._precise(call)
        of_matrix, of_inverse = self._slopes(call, x, info)
        da = unless_failed(da.to(x.dtype), info)
        dx = inverse_backward(x.mH, da, info)
        d_rcond = (of_matrix.conj() * da + of_inverse.conj() * dx).real.sum((-2, -1))
        return dx.to(call.saved[1].dtype), None, d_rcond

    def _precise(self, call: Recorded) -> tuple[Tensor, Tensor]:
        a, x, ok, _ = call.saved
        if MEMORY.dtype(x).is_half:
            x = calls.call(SAFE_INV, [a], call.request._replace(widen=True))[0]
        return x, (~ok).int()

    def _slopes(self, call: Recorded, x: Tensor, info: Tensor) -> Sequence[Tensor]:
        """rcond's gradients for M and for X, each with the other held. Tied columns share them."""
        a, _, ok, rcond = call.saved
        if not x.shape[-1]:
            return x, x
        slopes, ridge = [], call.request.scalars[1]
        for m in a.to(x.dtype) + ridge * identity(x), x:
            m = unless_failed(m, info, 1)
            sums = m.abs().sum(-2, keepdim=True)
            norm = sums.amax(-1, keepdim=True)
            shares = (sums == norm) / (norm * (sums == norm).sum(-1, keepdim=True))
            slopes.append(-rcond.where(ok, 0)[..., None, None] * shares * m.sgn())
        return slopes


class InverseBackward(Derivative):
    """Y = -X^H G X^H"""

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        return operands

    def backward(self, call: Recorded, gy: Tensor) -> Sequence[Change]:
        x, g, info = call.saved
        gx = gg = None
        if call.needs[1]:
            gg = inverse_backward(x.mH, gy, info)
        if call.needs[0]:
            x, g, gy = (unless_failed(m.to(x.dtype), info) for m in (x, g, gy))
            gx = -sum_of_products((g, x.mH, gy.mH), (gy.mH, x.mH, g))
        return gx, gg

    def tangent(self, call: Recorded, dx: Change, dg: Change, _: None) -> Sequence[Change]:
        x, g, info = call.saved
        xh, wide, dxh, dg = (
            None if m is None else unless_failed(m.to(x.dtype), info)
            for m in (x.mH, g, None if dx is None else dx.mH, dg)
        )
        return [-sum_of_products((dxh, wide, xh), (xh, dg, xh), (xh, wide, dxh)).to(g.dtype)]


def inverse_backward(x: Tensor, g: Tensor, info: Tensor) -> Tensor:
    """-X^H G X^H in G's dtype, and zero where the matrix failed."""
    return run(INV_BACKWARD, x, g, info)
