"""Determinants."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cuinv.bridges.torch import calls
from cuinv.bridges.torch.derivatives.algebra import identity, product, run
from cuinv.bridges.torch.differentiation import Change, Derivative, Recorded
from cuinv.primitives import COFACTOR, INV

# Up to this the derivative of the cofactors takes n of them, and is right at singular matrices.
_LARGEST_WITHOUT_INVERSE = 8


class Det(Derivative):
    """d det(A) is the sum of C * dA, with C the cofactors."""

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        return operands

    def backward(self, call: Recorded, g: Tensor) -> Sequence[Change]:
        return [g[..., None, None] * run(COFACTOR, call.saved[0]).conj()]

    def tangent(self, call: Recorded, da: Tensor) -> Sequence[Change]:
        return [_inner(run(COFACTOR, call.saved[0]), da)]


class Cofactor(Derivative):
    """C is the gradient of det, so its derivative is symmetric."""

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        return *operands, *results

    def backward(self, call: Recorded, g: Tensor) -> Sequence[Change]:
        return [self.tangent(call, g.conj())[0].conj()]

    def tangent(self, call: Recorded, da: Tensor) -> Sequence[Tensor]:
        a, c = call.saved
        if a.shape[-1] > _LARGEST_WITHOUT_INVERSE:
            xt = run(INV, a).mT
            return [c * _inner(xt, da)[..., None, None] - product(c, da.mT, xt)]
        # Row i of C is linear in each other row of A, and does not depend on row i.
        row = identity(a).bool()[..., None]
        replaced = torch.where(row, da[..., None, :, :], a[..., None, :, :])
        return [run(COFACTOR, replaced).where(~row, 0).sum(-3)]


class Slogdet(Derivative):
    """d log det(A) = trace(A^-1 dA). Its real part is logabsdet's, and the rest turns the sign."""

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        return operands[0], results[0]

    def backward(self, call: Recorded, g_sign: Change, g_log: Change) -> Sequence[Change]:
        a, sign = call.saved
        g = torch.zeros_like(sign) if g_log is None else g_log.to(sign.dtype)
        if g_sign is not None and sign.is_complex():
            # torch's logdet takes the sign's logarithm, whose gradient at 0 is NaN even if unused.
            g = g + 1j * (g_sign.where(sign != 0, 0) * sign.conj()).imag
        x, info = calls.call(INV, [a], call.request)
        unused = ((info != 0) & (g == 0))[..., None, None]  # so a masked item poisons nothing
        return [g[..., None, None] * x.where(~unused, 0).mH]

    def tangent(self, call: Recorded, da: Tensor) -> Sequence[Change]:
        a, sign = call.saved
        trace = _inner(calls.call(INV, [a], call.request)[0].mT, da)
        return 1j * trace.imag * sign if sign.is_complex() else torch.zeros_like(sign), trace.real


def _inner(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((-2, -1))
