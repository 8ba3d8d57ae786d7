"""C = A B. It takes no half precision."""

from typing import TYPE_CHECKING

from cuinv.ops.declaration import Op, Output, Request
from cuinv.ops.derivative import Array, Derivative, Recorded, Values
from cuinv.ops.methods import MOST_IN_LANES, Method, Work, cpu_kernel, cuda_kernel, library

if TYPE_CHECKING:
    from cuinv.ops.algebra import Algebra


class _Derivative(Derivative):
    def backward(self, call: Recorded, g: Array) -> Values:
        m, (a, b), _, needs = call
        return (
            m.product(g, m.adjoint(b)) if needs[0] else None,
            m.product(m.adjoint(a), g) if needs[1] else None,
        )

    def tangent(self, call: Recorded, da: Array, db: Array) -> Values:
        a, b = call.saved
        return [call.algebra.sum_of_products((da, b), (a, db))]


def _by_library(m: "Algebra", request: Request, a: Array, b: Array) -> Values:
    return [a @ b]


def _is_torch(work: Work) -> bool:
    return work.library == "torch"


_OWN = library("the array library's matmul", _by_library)

MATMUL = Op(
    "matmul",
    {"A": "mn", "B": "np"},
    [Output("product", "mp")],
    routes={
        # torch would lose speed in parts, since it spreads the batch over its threads.
        "cpu": [
            *cpu_kernel(MOST_IN_LANES),
            _OWN._replace(when=_is_torch),
            _OWN._replace(in_parts=True),
        ],
        # A CUDA graph cannot capture CuPy's own product.
        "cuda": [
            cuda_kernel(),
            _OWN._replace(when=_is_torch),
            Method("cublas", "gemmStridedBatched"),
        ],
    },
    derivative=_Derivative(),
    can_be_forced=False,
)
