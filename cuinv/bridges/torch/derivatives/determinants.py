"""Determinants."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cuinv.bridges.torch import calls
from cuinv.bridges.torch.derivatives.algebra import identity, product, run
from cuinv.bridges.torch.differentiation import Change, Derivative, Recorded
from cuinv.options import EQUILIBRATED
from cuinv.primitives import COFACTOR, INV, SAFE_INV, Request

# The derivative of the cofactors by rows is right at singular matrices, but takes n of them.
# Between these sizes it serves only the matrices that are ill conditioned.
_LARGEST_ALWAYS_BY_ROWS, _LARGEST_BY_ROWS = 8, 32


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
        (a, c), n = call.saved, call.saved[0].shape[-1]
        if n <= _LARGEST_ALWAYS_BY_ROWS:
            return [_by_rows(a, da)]
        if n > _LARGEST_BY_ROWS:
            return [_by_inverse(run(INV, a), c, da)]
        least_rcond = torch.finfo(a.dtype).eps ** 0.5
        request = Request("backward", options=EQUILIBRATED, scalars=(least_rcond, *[0.0] * 4))
        x, ok, _ = calls.call(SAFE_INV, [a], request)
        match _holds_for_all(ok):
            case True:
                return [_by_inverse(x, c, da)]
            case False if ok.ndim:
                return [_by_inverse(x, c, da).index_put((~ok,), _by_rows(a[~ok], da[~ok]))]
        return [_by_rows(a, da)]


def _by_rows(a: Tensor, da: Tensor) -> Tensor:
    """Row i of C is linear in each other row of A, and does not depend on row i."""
    row = identity(a).bool()[..., None]
    replaced = torch.where(row, da[..., None, :, :], a[..., None, :, :])
    return run(COFACTOR, replaced).where(~row, 0).sum(-3)


def _by_inverse(x: Tensor, c: Tensor, da: Tensor) -> Tensor:
    """The two terms cancel, so its error grows with the condition number."""
    return c * _inner(x.mT, da)[..., None, None] - product(c, da.mT, x.mT)


def _holds_for_all(mask: Tensor) -> bool | None:
    """None if the values cannot be read: under vmap, a compiler or the capture of a graph."""
    if torch.compiler.is_compiling() or (mask.is_cuda and torch.cuda.is_current_stream_capturing()):
        return None
    try:
        return bool(mask.all())
    except RuntimeError:
        return None


class Slogdet(Derivative):
    """d log det(A) = trace(A^-1 dA). Its real part is logabsdet's, and the rest turns the sign."""

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        return operands[0], results[0]

    def backward(self, call: Recorded, g_sign: Change, g_log: Change) -> Sequence[Change]:
        a, sign = call.saved
        g = torch.zeros_like(sign) if g_log is None else g_log.to(sign.dtype)
        if g_sign is not None and sign.is_complex():
            # A caller may take the sign's logarithm, whose gradient at 0 is NaN even if unused.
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
