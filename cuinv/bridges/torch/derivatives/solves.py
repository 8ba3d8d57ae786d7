"""The solves."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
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
from cuinv.bridges.torch.derivatives.determinants import Slogdet
from cuinv.bridges.torch.differentiation import Change, Derivative, Recorded
from cuinv.primitives import LU_SOLVE, SOLVE, SOLVE_TRIANGULAR, Primitive


class _System(Derivative):
    """X = op(M)^-1 B, where the first operand stands for M.

    dX = op(M)^-1 (dB - op(dM) X). B's gradient is op(M)^-H G, and op(M)'s is minus that times X^H.
    """

    primitive: Primitive

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        return *operands[:-1], *results

    def backward(self, call: Recorded, g: Tensor, _: None) -> Sequence[Change]:
        *factors, x, info = call.saved
        gb, ga = self._solve(call, g, options.ADJOINT), None
        if call.needs[0]:
            ga = self.from_matrix(call, _op(call, -product(gb, self.mask(x, info).mH)))
        return ga, *[None] * (len(factors) - 1), gb

    def tangent(self, call: Recorded, da: Change, *others: Change) -> Sequence[Change]:
        x, residual = self.mask(*call.saved[-2:]), others[-1]
        if da is not None:
            change = product(_op(call, self.to_matrix(call, da)), x)
            residual = -change if residual is None else residual - change
        assert residual is not None
        return self._solve(call, residual), None

    def _solve(self, call: Recorded, b: Tensor, op: int = 0) -> Tensor:
        *factors, _, info = call.saved
        flags, backend = call.request.options ^ op, call.request.backend
        x = run(self.primitive, *factors, self.mask(b, info), flags=flags, backend=backend)
        return self.mask(x, info)

    def mask(self, matrices: Tensor, info: Tensor) -> Tensor:
        return matrices

    @abstractmethod
    def to_matrix(self, call: Recorded, da: Tensor) -> Tensor:
        """M's tangent, given the operand's."""

    @abstractmethod
    def from_matrix(self, call: Recorded, gm: Tensor) -> Tensor:
        """The operand's gradient, given M's."""


class Solve(_System):
    primitive = SOLVE

    def mask(self, matrices: Tensor, info: Tensor) -> Tensor:
        return unless_failed(matrices, info)

    def to_matrix(self, call: Recorded, da: Tensor) -> Tensor:
        return da

    from_matrix = to_matrix  # type: ignore[assignment]


class SolveSlogdet(Derivative):
    """The sum of Solve and Slogdet."""

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        x, sign, _, info = results
        return operands[0], x, sign, info

    def backward(
        self, call: Recorded, g: Change, g_sign: Change, g_log: Change, _: None
    ) -> Sequence[Change]:
        system, determinant = self._parts(call)
        ga, gb = (None, None) if g is None else Solve().backward(system, g, None)
        if call.needs[0] and not (g_sign is None and g_log is None):
            (more,) = Slogdet().backward(determinant, g_sign, g_log)
            assert more is not None
            ga = more if ga is None else ga + more
        return ga, gb

    def tangent(self, call: Recorded, da: Change, db: Change) -> Sequence[Change]:
        system, determinant = self._parts(call)
        dx, _ = Solve().tangent(system, da, db)
        if da is None:
            zeros = torch.zeros_like(call.saved[2])
            return dx, zeros, zeros.real.clone(), None
        return dx, *Slogdet().tangent(determinant, da), None

    def _parts(self, call: Recorded) -> tuple[Recorded, Recorded]:
        a, x, sign, info = call.saved
        call = call._replace(request=call.request._replace(check_errors=False))
        return call._replace(saved=(a, x, info)), call._replace(saved=(a, sign))


class SolveTriangular(_System):
    primitive = SOLVE_TRIANGULAR

    def to_matrix(self, call: Recorded, da: Tensor) -> Tensor:
        skipped = int(bool(call.request.options & options.UNIT_DIAGONAL))
        return da.triu(skipped) if call.request.options & options.UPPER else da.tril(-skipped)

    from_matrix = to_matrix  # type: ignore[assignment]


class LuSolve(_System):
    """M = P L U"""

    primitive = LU_SOLVE

    def to_matrix(self, call: Recorded, da: Tensor) -> Tensor:
        lu, pivots = call.saved[:2]
        change = sum_of_products((da.tril(-1), lu.triu()), (lu.tril(-1) + identity(lu), da.triu()))
        return exchange_rows(change, pivots, back=True)

    def from_matrix(self, call: Recorded, gm: Tensor) -> Tensor:
        lu, pivots = call.saved[:2]
        g, lower = exchange_rows(gm, pivots), lu.tril(-1) + identity(lu)
        return product(g, lu.triu().mH).tril(-1) + product(lower.mH, g).triu()


def _op(call: Recorded, m: Tensor) -> Tensor:
    m = m.mT if call.request.options & options.TRANSPOSED else m
    return m.conj() if call.request.options & options.CONJUGATED else m
