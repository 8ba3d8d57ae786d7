"""The solves."""

from abc import abstractmethod
from collections.abc import Sequence

from torch import Tensor

from cuinv import options
from cuinv.bridges.torch.derivatives.algebra import (
    exchange_rows,
    identity,
    product,
    run,
    sum_of_products,
    unless_failed,
)
from cuinv.bridges.torch.differentiation import Call, Change, Derivative
from cuinv.primitives import LU_SOLVE, SOLVE, SOLVE_TRIANGULAR, Primitive


class _System(Derivative):
    """X = op(M)^-1 B, where the first operand stands for M.

    dX = op(M)^-1 (dB - op(dM) X). B's gradient is op(M)^-H G, and op(M)'s is minus that times X^H.
    """

    primitive: Primitive

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        return *operands[:-1], *results

    def backward(self, call: Call, g: Tensor, _: None) -> Sequence[Change]:
        *factors, x, info = call.saved
        gb, ga = self._solve(call, g, options.ADJOINT), None
        if call.needs[0]:
            ga = self.from_matrix(call, _op(call, -product(gb, self.mask(x, info).mH)))
        return ga, *[None] * (len(factors) - 1), gb

    def tangent(self, call: Call, da: Change, *others: Change) -> Sequence[Change]:
        x, residual = self.mask(*call.saved[-2:]), others[-1]
        if da is not None:
            change = product(_op(call, self.to_matrix(call, da)), x)
            residual = -change if residual is None else residual - change
        assert residual is not None
        return self._solve(call, residual), None

    def _solve(self, call: Call, b: Tensor, op: int = 0) -> Tensor:
        *factors, _, info = call.saved
        chosen, backend = call.request.options ^ op, call.request.backend
        x = run(self.primitive, *factors, self.mask(b, info), chosen=chosen, backend=backend)
        return self.mask(x, info)

    def mask(self, matrices: Tensor, info: Tensor) -> Tensor:
        return matrices

    @abstractmethod
    def to_matrix(self, call: Call, da: Tensor) -> Tensor:
        """M's tangent, given the operand's."""

    @abstractmethod
    def from_matrix(self, call: Call, gm: Tensor) -> Tensor:
        """The operand's gradient, given M's."""


class Solve(_System):
    primitive = SOLVE

    def mask(self, matrices: Tensor, info: Tensor) -> Tensor:
        return unless_failed(matrices, info)

    def to_matrix(self, call: Call, da: Tensor) -> Tensor:
        return da

    from_matrix = to_matrix  # type: ignore[assignment]


class SolveTriangular(_System):
    primitive = SOLVE_TRIANGULAR

    def to_matrix(self, call: Call, da: Tensor) -> Tensor:
        skipped = int(bool(call.request.options & options.UNIT_DIAGONAL))
        return da.triu(skipped) if call.request.options & options.UPPER else da.tril(-skipped)

    from_matrix = to_matrix  # type: ignore[assignment]


class LuSolve(_System):
    """M = P L U"""

    primitive = LU_SOLVE

    def to_matrix(self, call: Call, da: Tensor) -> Tensor:
        lu, pivots = call.saved[:2]
        change = sum_of_products((da.tril(-1), lu.triu()), (lu.tril(-1) + identity(lu), da.triu()))
        return exchange_rows(change, pivots, back=True)

    def from_matrix(self, call: Call, gm: Tensor) -> Tensor:
        lu, pivots = call.saved[:2]
        g, lower = exchange_rows(gm, pivots), lu.tril(-1) + identity(lu)
        return product(g, lu.triu().mH).tril(-1) + product(lower.mH, g).triu()


def _op(call: Call, m: Tensor) -> Tensor:
    m = m.mT if call.request.options & options.TRANSPOSED else m
    return m.conj() if call.request.options & options.CONJUGATED else m
