"""U diag(g) Vh: a matrix's gradient, given only that of its eigenvalues or singular values."""

from cuinv.ops import spectral_routes
from cuinv.ops.algebra import Algebra
from cuinv.ops.declaration import Array, Output, eager_only
from cuinv.options import CONJUGATED


def from_values(m: Algebra, u: Array, g: Array, vh: Array, options: int = 0) -> Array:
    if vh.shape[-1] <= spectral_routes.MOST_IN_SHEETS and m.can_fuse(VALUES_BACKWARD, u, g, vh):
        return m.first(VALUES_BACKWARD, u, g, vh, options=options)
    return m.product(u * g[..., None, :], m.conjugate(vh) if options else vh)


VALUES_BACKWARD = eager_only(
    "values_backward",
    {"U": "mn", "g": "n", "Vh": "np"},
    [Output("gradient", "mp")],
    options=CONJUGATED,  # of Vh
    routes=spectral_routes.backward_kernels(),
)
