"""X = A^+ B: the shortest solution of least squares, and the rank that it takes A to have.

Singular values up to rcond times the largest count as zero. A column of B that is not finite gives
a column of NaN.
"""

from cuinv.ops import spectral, spectral_routes
from cuinv.ops.algebra import Algebra
from cuinv.ops.declaration import (
    Array,
    Derivative,
    Op,
    Output,
    Recorded,
    Request,
    Values,
    eager_only,
    int64,
)
from cuinv.ops.equilibration import times_power_of_two
from cuinv.ops.pinv import PINV_BY_NUMBERS, solve_by_library

_MOST_FUSED_SIDES = 4  # a GPU's shared memory holds this many beside the largest A
# A side is scaled down only to leave room for the condition number, which is under 1 / rcond.
# Going further would lose its small entries. These are the lowest and highest ceilings.
_CEILINGS = {False: (2.0**40, 2.0**110), True: (2.0**450, 2.0**1006)}


class _Derivative(Derivative):
    """With P = A^+, dX = P (dB - dA X + P^H dA^H (B - A X)) + (I - P A) dA^H P^H X."""

    def save(self, _: object, operands: Values, results: Values) -> Values:
        return *operands, results[0]

    def backward(self, call: Recorded, g: Array, _: None) -> Values:
        m, (a, b, x), request, needs = call
        p, product = _pseudo_inverse(call), m.product
        is_narrow = 0 < b.shape[-1] <= _MOST_FUSED_SIDES
        if (
            needs[0]
            and is_narrow
            and m.can_fuse(LSTSQ_BACKWARD, a, b, x, g, backend=request.backend)
        ):
            return m.apply(LSTSQ_BACKWARD, [a, p, b, x, g], Request(m.function))
        gb = product(ph := m.adjoint(p), g)
        if not needs[0]:
            return None, gb
        ga = product(b - product(a, x), m.adjoint(product(p, gb))) - product(gb, m.adjoint(x))
        return ga + product(product(ph, x), m.adjoint(g - product(m.adjoint(a), gb))), gb

    def tangent(self, call: Recorded, da: Array, db: Array) -> Values:
        m, (a, b, x), *_ = call
        p, product = _pseudo_inverse(call), m.product
        if da is None:
            return product(p, db), None
        ph, dah = m.adjoint(p), m.adjoint(da)
        free = product(dah, product(ph, x))
        sides = product(ph, product(dah, b - product(a, x))) - product(da, x) - product(a, free)
        return product(p, sides if db is None else sides + db) + free, None


def _pseudo_inverse(call: Recorded) -> Array:
    m, (a, *_), request, _needs = call
    return m.apply(PINV_BY_NUMBERS, [a], request._replace(scalars=(0.0, *request.scalars)))[0]


def _by_library(m: Algebra, request: Request, a: Array, b: Array) -> Values:
    a, b = (m.arrays.as_dtype(x, m.arrays.dtype(x).working) for x in (a, b))
    (rcond,), (least, highest) = request.scalars, _CEILINGS[m.arrays.dtype(b).is_double]
    ceiling = max(least, highest * rcond)
    own = spectral.scale_of(m, b.mT[..., None], ceiling)[..., 0].mT  # of each column
    x, rank, scale = solve_by_library(m, a, b * own, 0.0, rcond)
    # Either scale alone could take x out of range. That of a matrix which is not finite is NaN.
    return times_power_of_two(m, x + scale * 0, m.xp.frexp(scale)[1] - m.xp.frexp(own)[1]), rank


LSTSQ_BACKWARD = eager_only(  # the last lines of `backward`, as one launch
    "lstsq_backward",
    {"A": "mn", "P": "nm", "B": "mr", "X": "nr", "G": "nr"},
    [Output("gA", "mn"), Output("gB", "mr")],
    routes=spectral_routes.backward_kernels(16),
)

LSTSQ = Op(
    "lstsq",
    {"A": "mn", "B": "mr"},
    [Output("solution", "nr"), Output("rank", "", int64)],
    scalars=["rcond"],
    routes=spectral_routes.routes("QR and SVD", _by_library),
    derivative=_Derivative(),
    factorisations=3,
    is_lenient=True,
)
