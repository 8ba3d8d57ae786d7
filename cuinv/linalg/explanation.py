"""Tells users what a call would do."""

from cuinv import primitives
from cuinv.backends import selection
from cuinv.backends.routes import Route
from cuinv.linalg import arguments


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
    if op not in primitives.BY_NAME:
        known = ", ".join(map(repr, primitives.BY_NAME))
        raise ValueError(f"cuinv.explain: op must be one of {known}, got {op!r}")
    bridge, array = arguments.square_matrices("cuinv.explain: A", A)
    device, dtype, n = bridge.device(array), bridge.dtype(array), array.shape[-1]
    return selection.route("explain", device, dtype, n, selection.forced.value)
