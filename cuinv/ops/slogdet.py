"""The sign of a determinant, and the logarithm of its magnitude."""

from cuinv.ops import torch_routines
from cuinv.ops.declaration import (
    Array,
    Derivative,
    Op,
    Output,
    Recorded,
    Values,
    eager_only,
    real_by_policy,
)
from cuinv.ops.det import DET
from cuinv.ops.inv import INV
from cuinv.ops.methods import fused


class _Derivative(Derivative):
    """d log det(A) = trace(A^-1 dA). Its real part is logabsdet's, and the rest turns the sign."""

    def save(self, _: object, operands: Values, results: Values) -> Values:
        return operands[0], results[0]

    def backward(self, call: Recorded, g_sign: Array, g_log: Array) -> Values:
        m, (a, sign), request, _ = call
        g = m.xp.zeros_like(sign) if g_log is None else m.as_dtype_of(g_log, sign)
        if g_sign is not None and m.arrays.dtype(sign).is_complex:
            # A caller may take the sign's logarithm, whose gradient at 0 is NaN even if unused.
            g = g + 1j * (m.xp.where(sign != 0, g_sign, 0) * m.conjugate(sign)).imag
        if m.can_fuse(SLOGDET_BACKWARD, a, g, backend=request.backend):
            return [m.first(SLOGDET_BACKWARD, a, g)]
        x, info = m.apply(INV, [a], request._replace(check_errors=False))
        # A singular matrix whose result is masked must poison nothing.
        unused = m.xp.logical_and(info, m.xp.logical_not(g))[..., None, None]
        return [g[..., None, None] * m.adjoint(m.xp.where(unused, 0, x))]

    def tangent(self, call: Recorded, da: Array) -> Values:
        m, (a, sign), request, _ = call
        trace = m.inner(m.first(INV, a, backend=request.backend).mT, da)
        is_complex = m.arrays.dtype(sign).is_complex
        return 1j * trace.imag * sign if is_complex else m.xp.zeros_like(sign), trace.real


SLOGDET_BACKWARD = eager_only(  # the last lines of `backward`, as one launch
    "slogdet_backward",
    {"A": "nn", "g": ""},
    [Output("gradient", "nn")],
    routes=fused(),
)

DERIVATIVE = _Derivative()

SLOGDET = Op(
    "slogdet",
    {"A": "nn"},
    [Output("sign", "", neutral=1), Output("logabsdet", "", real_by_policy)],
    routes=torch_routines.add(torch_routines.slogdet, DET.routes),
    derivative=DERIVATIVE,
)
