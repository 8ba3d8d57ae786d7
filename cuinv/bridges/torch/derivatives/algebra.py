"""The vocabulary of the formulas, and the derivative of a product."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from cuinv import options
from cuinv.bridges.torch import calls
from cuinv.bridges.torch.differentiation import Change, Derivative, Recorded
from cuinv.primitives import MATMUL, ROW_ORDER, SOLVE_TRIANGULAR, Primitive, Request

LOWER, UPPER, UNIT_LOWER, ADJOINT = 0, options.UPPER, options.UNIT_DIAGONAL, options.ADJOINT


class Matmul(Derivative):
    """C = A B"""

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        return operands

    def backward(self, call: Recorded, g: Tensor) -> Sequence[Change]:
        (a, b), needs = call.saved, call.needs
        return product(g, b.mH) if needs[0] else None, product(a.mH, g) if needs[1] else None

    def tangent(self, call: Recorded, da: Change, db: Change) -> Sequence[Change]:
        a, b = call.saved
        return [sum_of_products((da, b), (a, db))]


def run(
    primitive: Primitive, *operands: Tensor, flags: int = 0, backend: str | None = None
) -> Tensor:
    """Its first result."""
    return calls.call(primitive, operands, Request("backward", False, False, backend, flags))[0]


def product(*factors: Tensor) -> Tensor:
    return reduce(lambda a, b: run(MATMUL, a, b), factors)


def sum_of_products(*terms: Sequence[Change]) -> Tensor:
    """A term with a factor of None is left out."""
    present = ([factor for factor in term if factor is not None] for term in terms)
    whole = (found for found, term in zip(present, terms, strict=True) if len(found) == len(term))
    return reduce(torch.add, [product(*factors) for factors in whole])


def divide_left(triangle: Tensor, kind: int, b: Tensor) -> Tensor:
    """op(T)^-1 B, where `kind` names the triangle and the op."""
    return run(SOLVE_TRIANGULAR, triangle, b, flags=kind)


def divide_right(b: Tensor, triangle: Tensor, kind: int) -> Tensor:
    """B op(T)^-1"""
    return divide_left(triangle, kind ^ options.TRANSPOSED, b.mT).mT


def identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-2], like.shape[-1], dtype=like.dtype, device=like.device)


def unless_failed(matrices: Tensor, info: Tensor, otherwise: Tensor | int = 0) -> Tensor:
    return matrices.where((info == 0)[..., None, None], otherwise)


def exchange_rows(matrices: Tensor, pivots: Tensor, back: bool = False) -> Tensor:
    """P^T M for A = P L U, or with `back`, P M."""
    rows, steps = matrices.shape[-2], pivots.shape[-1]
    unmoved = torch.arange(steps + 1, rows + 1, dtype=pivots.dtype, device=pivots.device)
    pivots = torch.cat([pivots, unmoved.expand(*pivots.shape[:-1], -1)], -1)
    order = run(ROW_ORDER, pivots[..., None, :]).long()
    return matrices.take_along_dim((order.argsort() if back else order)[..., None], -2)
