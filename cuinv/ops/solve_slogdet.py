"""Both solve and slogdet, from one factorisation."""

from cuinv.ops import slogdet, solve, torch_routines
from cuinv.ops.declaration import INFO, Array, Derivative, Op, Recorded, Values
from cuinv.ops.failures import Failure


class _Derivative(Derivative):
    def save(self, _: object, operands: Values, results: Values) -> Values:
        x, sign, _logarithm, info = results
        return operands[0], x, sign, info

    def backward(self, call: Recorded, g: Array, g_sign: Array, g_log: Array, _: None) -> Values:
        system, determinant = _parts(call)
        ga, gb = (None, None) if g is None else solve.DERIVATIVE.backward(system, g, None)
        if call.needs[0] and not (g_sign is None and g_log is None):
            (more,) = slogdet.DERIVATIVE.backward(determinant, g_sign, g_log)
            ga = more if ga is None else ga + more
        return ga, gb

    def tangent(self, call: Recorded, da: Array, db: Array) -> Values:
        system, determinant = _parts(call)
        dx, _ = solve.DERIVATIVE.tangent(system, da, db)
        if da is None:
            xp, sign = call.algebra.xp, call.saved[2]
            return dx, xp.zeros_like(sign), xp.zeros_like(sign.real), None
        return dx, *slogdet.DERIVATIVE.tangent(determinant, da), None


def _parts(call: Recorded) -> tuple[Recorded, Recorded]:
    a, x, sign, info = call.saved
    return call._replace(saved=(a, x, info)), call._replace(saved=(a, sign))


SOLVE_SLOGDET = Op(
    "solve_slogdet",
    solve.SOLVE.operands,
    [solve.SOLVE.outputs[0], *slogdet.SLOGDET.outputs, INFO],
    failure=Failure(solve.DIAGNOSIS, "cuinv.solve_ex and cuinv.slogdet"),
    routes=torch_routines.add(torch_routines.solve_slogdet, solve.SOLVE.routes),
    derivative=_Derivative(),
)
