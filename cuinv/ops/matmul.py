"""C = A B. It takes no half precision."""

from cuinv.ops.declaration import Array, Derivative, Op, Output, Recorded, Values
from cuinv.ops.methods import Method, cpu_kernel, cuda_kernel, library


class _Derivative(Derivative):
    def backward(self, call: Recorded, g: Array) -> Values:
        m, (a, b), _, needs = call
        ga = m.product(g, m.adjoint(b)) if needs[0] else None
        return ga, m.product(m.adjoint(a), g) if needs[1] else None

    def tangent(self, call: Recorded, da: Array, db: Array) -> Values:
        a, b = call.saved
        return [call.algebra.sum_of_products((da, b), (a, db))]


_OWN = library("the array library's matmul", lambda m, request, a, b: [a @ b])
# torch spreads a batch over its threads, so it would lose speed in parts.
_TORCH = _OWN._replace(when=lambda work: work.library == "torch")

MATMUL = Op(
    "matmul",
    {"A": "mn", "B": "np"},
    [Output("product", "mp")],
    routes={
        "cpu": [*cpu_kernel(128), _TORCH, _OWN._replace(in_parts=True)],
        # A CUDA graph cannot capture CuPy's own product.
        "cuda": [cuda_kernel(), _TORCH, Method("cublas", "gemmStridedBatched")],
    },
    derivative=_Derivative(),
    can_be_forced=False,
)
