"""Tells users what a call would do."""

import math

from cuinv import bridges
from cuinv.backends import selection
from cuinv.backends.routes import Route, Work
from cuinv.linalg import arguments
from cuinv.views import distinct_batch

# The primitive that does each function's main work.
_OPERATIONS = {
    **dict.fromkeys(["inv", "inv_ex", "inverse", "safe_inv"], "inv"),
    **dict.fromkeys(["solve", "solve_ex", "solve_slogdet"], "solve"),
    **dict.fromkeys(["lu_factor", "lu_factor_ex", "lu"], "lu_factor"),
    "lu_solve": "lu_solve",
    "det": "det",
    **dict.fromkeys(["slogdet", "logdet"], "slogdet"),
    **dict.fromkeys(["cholesky", "cholesky_ex", "spd_inv"], "cholesky"),
    **dict.fromkeys(["solve_triangular", "cholesky_solve", "cholesky_inverse"], "solve_triangular"),
}


def explain(A: object, op: str = "inv") -> Route:
    """Say which route `op` would take for `A`, and why, without running it.

    Args:
        op: The name of a function, other than `cond`, `pinv`, `matrix_power`, `tensorinv` and
            `tensorsolve`, whose work depends on their other arguments.

    Returns:
        The named tuple `(backend, reason)`, which prints as one line. `backend` is a name that
        `cuinv.backend` takes; the wording of `reason` may change.

    Raises:
        BackendError: No route can run it. Bad input raises as it does for `op` itself.

    Example:
        >>> print(cuinv.explain(np.eye(3)))
        kernel: a matrix per SIMD lane, for n <= 16
    """
    if op not in _OPERATIONS:
        known = ", ".join(map(repr, _OPERATIONS))
        raise ValueError(f"cuinv.explain: op must be one of {known}, got {op!r}")
    label, primitive = "cuinv.explain: A", _OPERATIONS[op]
    bridge, array = bridges.accept(label, A)
    (arguments.require_matrices if primitive == "lu_factor" else arguments.require_square)(
        label, array
    )
    batch = math.prod(distinct_batch(array.shape[:-2], [bridge.strides(array)]))
    work = Work.of(primitive, bridge.device(array), bridge.dtype(array), [array.shape], batch)
    return selection.route("explain", work, selection.forced.value)
