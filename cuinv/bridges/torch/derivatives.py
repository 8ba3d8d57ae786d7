"""The derivatives. They are written with cuinv's own ops, which autocast does not reach."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from cuinv.bridges.torch import calls
from cuinv.bridges.torch.differentiation import Call, Change, Derivative
from cuinv.bridges.torch.memory import MEMORY
from cuinv.primitives import INV, INV_BACKWARD, MATMUL, Request

_INTERNAL = Request("backward")


class Matmul(Derivative):
    """C = A B"""

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        return operands

    def backward(self, call: Call, g: Tensor) -> Sequence[Change]:
        (a, b), needs = call.saved, call.needs
        return product(g, b.mH) if needs[0] else None, product(a.mH, g) if needs[1] else None

    def tangent(self, call: Call, da: Change, db: Change) -> Sequence[Change]:
        a, b = call.saved
        return [sum_of_products((da, b), (a, db))]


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
    return calls.call(INV_BACKWARD, (x, g, info), _INTERNAL)[0]


def unless_failed(matrices: Tensor, info: Tensor) -> Tensor:
    return matrices.where((info == 0)[..., None, None], 0)


def product(*factors: Tensor) -> Tensor:
    return reduce(lambda a, b: calls.call(MATMUL, (a, b), _INTERNAL)[0], factors)


def sum_of_products(*terms: Sequence[Change]) -> Tensor:
    """A term with a factor of None is left out."""
    present = ([factor for factor in term if factor is not None] for term in terms)
    whole = (found for found, term in zip(present, terms, strict=True) if len(found) == len(term))
    return reduce(torch.add, [product(*factors) for factors in whole])
