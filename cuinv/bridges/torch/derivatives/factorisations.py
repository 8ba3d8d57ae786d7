"""LU and Cholesky."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cuinv.bridges.torch.derivatives.algebra import (
    ADJOINT,
    LOWER,
    UNIT_LOWER,
    UPPER,
    divide_left,
    divide_right,
    exchange_rows,
    identity,
    product,
    unless_failed,
)
from cuinv.bridges.torch.differentiation import Change, Derivative, Recorded


class LuFactor(Derivative):
    """P^T A = L U. In the leading square, F = L^-1 P^T dA U^-1 gives dL = L F_< and dU = F_>= U.

    A wide matrix has a further block of U beside that square, and a tall one of L below it.
    """

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        return results

    def backward(self, call: Recorded, g: Tensor, *_: None) -> Sequence[Change]:
        lu, pivots, info = call.saved
        lu, rest = _split(unless_failed(lu, info, identity(lu)))
        g, g_rest = _split(unless_failed(g, info))
        below, above = product((lu.tril(-1) + identity(lu)).mH, g), product(g, lu.triu().mH)
        if is_wide := _is_wide(call):
            below = below - product(g_rest, rest.mH)
            g_rest = divide_left(lu, UNIT_LOWER | ADJOINT, g_rest)
        elif _is_tall(call):
            above = above - product(rest.mH, g_rest)
            g_rest = divide_right(g_rest, lu, UPPER | ADJOINT)
        gf = below.tril(-1) + above.triu()
        g = divide_right(divide_left(lu, UNIT_LOWER | ADJOINT, gf), lu, UPPER | ADJOINT)
        return [exchange_rows(torch.cat([g, g_rest], -1 if is_wide else -2), pivots, back=True)]

    def tangent(self, call: Recorded, da: Tensor) -> Sequence[Change]:
        lu, pivots, info = call.saved
        lu, rest = _split(unless_failed(lu, info, identity(lu)))
        da, d_rest = _split(exchange_rows(unless_failed(da, info), pivots))
        f = divide_right(divide_left(lu, UNIT_LOWER, da), lu, UPPER)
        d = product(lu.tril(-1) + identity(lu), f.tril(-1)) + product(f.triu(), lu.triu())
        if is_wide := _is_wide(call):
            d_rest = divide_left(lu, UNIT_LOWER, d_rest) - product(f.tril(-1), rest)
        elif _is_tall(call):
            d_rest = divide_right(d_rest, lu, UPPER) - product(rest, f.triu())
        return torch.cat([d, d_rest], -1 if is_wide else -2), None, None


class Cholesky(Derivative):
    """A = L L^H gives dL = L half(L^-1 dA L^-H). Both dA and A's gradient are Hermitian.

    The upper factor is the transpose of the lower factor of A^T.
    """

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        return results

    def backward(self, call: Recorded, g: Tensor, _: None) -> Sequence[Change]:
        lower, g = self._as_lower(call, g)
        inner = _half(product(lower.mH, g.tril()))
        ga = _hermitian(divide_right(divide_left(lower, LOWER | ADJOINT, inner), lower, LOWER))
        return [ga.mT if call.request.options & UPPER else ga]

    def tangent(self, call: Recorded, da: Tensor) -> Sequence[Change]:
        lower, da = self._as_lower(call, _hermitian(da))
        dl = product(
            lower, _half(divide_right(divide_left(lower, LOWER, da), lower, LOWER | ADJOINT))
        )
        return dl.mT if call.request.options & UPPER else dl, None

    def _as_lower(self, call: Recorded, change: Tensor) -> tuple[Tensor, Tensor]:
        factor, info = call.saved
        factor, change = unless_failed(factor, info, identity(factor)), unless_failed(change, info)
        return (factor.mT, change.mT) if call.request.options & UPPER else (factor, change)


def _is_wide(call: Recorded) -> bool:
    return call.saved[0].shape[-2] < call.saved[0].shape[-1]


def _is_tall(call: Recorded) -> bool:
    return call.saved[0].shape[-2] > call.saved[0].shape[-1]


def _split(m: Tensor) -> tuple[Tensor, Tensor]:
    """The leading square, and the rest."""
    rows, columns = m.shape[-2:]
    if rows < columns:
        return m[..., :rows], m[..., rows:]
    return m[..., :columns, :], m[..., columns:, :]


def _half(m: Tensor) -> Tensor:
    """The lower triangle, with half of the diagonal."""
    return (m.tril() + m.tril(-1)) / 2


def _hermitian(m: Tensor) -> Tensor:
    return (m + m.mH) / 2
