"""The derivative that all the solves share."""

from typing import TYPE_CHECKING

from cuinv.ops.declaration import OPS
from cuinv.ops.derivative import Array, Derivative, Recorded, Values
from cuinv.options import ADJOINT, CONJUGATED, NEGATED, TRANSPOSED

if TYPE_CHECKING:
    from cuinv.ops.algebra import Calculus


class SystemDerivative(Derivative):
    """X = op(M)^-1 B, where the first operand stands for M, and B is the last.

    dX = op(M)^-1 (dB - op(dM) X). B's gradient is op(M)^-H G, and op(M)'s is minus that times X^H.
    """

    def __init__(self, solver: str) -> None:
        self._solver = solver

    def save(self, m: "Calculus", operands: Values, results: Values) -> Values:
        return *operands[:-1], *results

    def backward(self, call: Recorded, g: Array, g_info: None) -> Values:
        m, (*factors, x, _), _, needs = call
        gb, ga = self._solve(call, g, ADJOINT), None
        if needs[0]:
            outer = m.product(gb, m.adjoint(self.mask(call, x)))
            ga = self.from_matrix(call, _op(call, outer, NEGATED | self.selection(call)))
        return ga, *[None] * (len(factors) - 1), gb

    def tangent(self, call: Recorded, da: Array, *others: Array) -> Values:
        x, residual = self.mask(call, call.saved[-2]), others[-1]
        if da is not None:
            change = call.algebra.product(_op(call, self.to_matrix(call, da)), x)
            residual = -change if residual is None else residual - change
        return self._solve(call, residual), None

    def _solve(self, call: Recorded, b: Array, op: int = 0) -> Array:
        m, (*factors, _, _), request, _ = call
        solver, b, options = OPS[self._solver], self.mask(call, b), request.options ^ op
        return self.mask(
            call, m.first(solver, *factors, b, options=options, backend=request.backend)
        )

    def mask(self, call: Recorded, matrices: Array) -> Array:
        """Zero for the items that pass back no gradient."""
        return matrices

    def selection(self, call: Recorded) -> int:
        """The entrywise options that keep the part of the operand that is read."""
        return 0

    def to_matrix(self, call: Recorded, da: Array) -> Array:
        """M's tangent, given the operand's."""
        return call.algebra.entrywise(da, self.selection(call))

    def from_matrix(self, call: Recorded, gm: Array) -> Array:
        """The operand's gradient, given the selected part of M's."""
        return gm


def _op(call: Recorded, a: Array, then: int = 0) -> Array:
    options = call.request.options
    return call.algebra.entrywise(a.mT if options & TRANSPOSED else a, options & CONJUGATED | then)
