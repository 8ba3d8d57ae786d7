"""The small steps between a formula's products and solves.

An array library takes a microsecond or more for each step. As a launch, a step costs a tenth of
that, and a formula that is all launches is replayed as one call.
"""

from typing import TYPE_CHECKING

from cuinv.ops.declaration import Array, Output, eager_only
from cuinv.ops.methods import Method, up_to
from cuinv.options import (
    CONJUGATED,
    DOUBLED,
    HALF_DIAGONAL,
    HERMITIAN,
    NEGATED,
    TRIANGLE,
    UNIT_DIAGONAL,
    UPPER,
)

if TYPE_CHECKING:
    from cuinv.ops.algebra import Algebra

_OF_A_TRIANGLE = TRIANGLE | UPPER | UNIT_DIAGONAL | HALF_DIAGONAL


def formula(m: "Algebra", a: Array, options: int) -> Array:
    a = m.conjugate(a) if options & CONJUGATED else a
    a = -a if options & NEGATED else a
    a = 2 * a if options & DOUBLED else a
    if options & HERMITIAN:
        return (a + m.conjugate(a).mT) / 2
    if not options & TRIANGLE:
        return a
    triangle, step = (m.xp.triu, 1) if options & UPPER else (m.xp.tril, -1)
    if options & HALF_DIAGONAL:
        return (triangle(a) + triangle(a, step)) / 2
    return triangle(a, step if options & UNIT_DIAGONAL else 0)


ENTRYWISE = eager_only(
    "entrywise",
    {"A": "mn"},
    [Output("result", "mn")],
    options=CONJUGATED | NEGATED | DOUBLED | HERMITIAN | _OF_A_TRIANGLE,
    routes={"cpu": [Method("kernel", "a matrix at a time", up_to(128))]},
)
