"""The determinant, as the product of LU's pivots."""

from cuinv.ops import torch_routines, vendors
from cuinv.ops.cofactor import COFACTOR
from cuinv.ops.declaration import Array, Derivative, Op, Output, Recorded, Values, eager_only
from cuinv.ops.methods import cpu_kernel, cuda_kernels_to_factor, fused, lapack


class _Derivative(Derivative):
    """d det(A) is the sum of C * dA, with C the cofactors."""

    def backward(self, call: Recorded, g: Array) -> Values:
        m, (a,), *_ = call
        if m.can_fuse(DET_BACKWARD, a, g):
            return [m.first(DET_BACKWARD, a, g)]
        return [g[..., None, None] * m.conjugate(m.first(COFACTOR, a))]

    def tangent(self, call: Recorded, da: Array) -> Values:
        m, (a,), *_ = call
        return [m.inner(m.first(COFACTOR, a), da)]


DET_BACKWARD = eager_only(  # the last line of `backward`, as one launch
    "det_backward",
    {"A": "nn", "g": ""},
    [Output("gradient", "nn")],
    routes=fused(),
)

DERIVATIVE = _Derivative()

DET = Op(
    "det",
    {"A": "nn"},
    [Output("det", "", neutral=1)],
    routes=torch_routines.add(
        torch_routines.det,
        {
            "cpu": [*cpu_kernel(), lapack("getrf")],
            "cuda": [*cuda_kernels_to_factor(), *vendors.by_lu()],
        },
    ),
    derivative=DERIVATIVE,
)
