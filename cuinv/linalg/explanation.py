"""Tells users what a call would do."""

from cuinv.backends import selection
from cuinv.backends.routes import Route, Work
from cuinv.linalg import arguments
from cuinv.views import distinct_count

_OPERATIONS = "inv", "inv_ex", "inverse"


def explain(A: object, op: str = "inv") -> Route:
    """Say which route `op` would take for `A`, and why, without running it.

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
    bridge, array = arguments.square_matrices("cuinv.explain: A", A)
    batch = distinct_count(array.shape, bridge.strides(array))
    work = Work(bridge.device(array), bridge.dtype(array), array.shape[-1], batch)
    return selection.route("explain", work, selection.forced.value)
