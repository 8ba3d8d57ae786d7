"""The inverse."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from cuinv.bridges.equilibration import equilibrating_exponents, times_power_of_two
from cuinv.bridges.torch import calls
from cuinv.bridges.torch.derivatives.algebra import identity, run, sum_of_products, unless_failed
from cuinv.bridges.torch.differentiation import Change, Derivative, Recorded
from cuinv.bridges.torch.memory import MEMORY
from cuinv.options import EQUILIBRATED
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


class _Scales(NamedTuple):
    """Those of equilibration, if there was one. They are constant between powers of two."""

    exponents: Tensor | None = None

    def as_matrix(self, m: Tensor) -> Tensor:
        """Takes M to the scaled matrix S, and so S's gradient to M's."""
        return m if self.exponents is None else times_power_of_two(MEMORY, m, self.exponents)

    def as_inverse(self, y: Tensor) -> Tensor:
        """Takes S^-1 to X, and so X's gradient to that of S^-1."""
        return y if self.exponents is None else self.as_matrix(y.mT).mT

    def undone(self) -> "_Scales":
        return self if self.exponents is None else _Scales(-self.exponents)


class SafeInverse(Derivative):
    """As Inverse, of M = A + ridge I. d rcond = -rcond (d log |S| + d log |Y|).

    S is M as it was equilibrated, and Y its inverse. Products of those two stay within range.
    """

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        return *operands, *results

    def backward(self, call: Recorded, g: Change, _: None, g_rcond: Change) -> Sequence[Change]:
        x, info = self._precise(call)
        if g_rcond is None:
            assert g is not None
            return [inverse_backward(x, g, info)]
        s, y, scales = self._scaled(call, x, info)
        of_matrix, of_inverse = self._slopes(call, s, y, info)
        weight = unless_failed(g_rcond[..., None, None], info)
        gy = weight * of_inverse
        if g is not None:
            gy = gy + scales.as_inverse(g.to(x.dtype))
        return [scales.as_matrix(inverse_backward(y, gy, info) + weight * of_matrix)]

    def tangent(self, call: Recorded, da: Tensor) -> Sequence[Change]:
        x, info = self._precise(call)
        s, y, scales = self._scaled(call, x, info)
        of_matrix, of_inverse = self._slopes(call, s, y, info)
        ds = scales.as_matrix(unless_failed(da.to(x.dtype), info))
        dy = inverse_backward(y.mH, ds, info)
        d_rcond = (of_matrix.conj() * ds + of_inverse.conj() * dy).real.sum((-2, -1))
        return scales.as_inverse(dy).to(call.saved[1].dtype), None, d_rcond

    def _precise(self, call: Recorded) -> tuple[Tensor, Tensor]:
        a, x, ok, _ = call.saved
        if MEMORY.dtype(x).is_half:
            x = calls.call(SAFE_INV, [a], call.request._replace(widen=True))[0]
        return x, (~ok).int()

    def _scaled(self, call: Recorded, x: Tensor, info: Tensor) -> tuple[Tensor, Tensor, _Scales]:
        m = call.saved[0].to(x.dtype) + call.request.scalars[1] * identity(x)
        m, scales = unless_failed(m, info, 1), _Scales()
        if call.request.options & EQUILIBRATED and x.shape[-1]:
            scales = _Scales(equilibrating_exponents(MEMORY, m.detach()))
        return scales.as_matrix(m), scales.undone().as_inverse(x), scales

    def _slopes(self, call: Recorded, s: Tensor, y: Tensor, info: Tensor) -> Sequence[Tensor]:
        """rcond's gradients for S and for Y, each with the other held. Tied columns share them."""
        _, _, ok, rcond = call.saved
        if not y.shape[-1]:
            return y, y
        slopes = []
        for m in s, unless_failed(y, info, 1):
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
