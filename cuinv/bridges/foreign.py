"""Arrays of any other library with DLPack and an array-API namespace, such as JAX's.

They may be immutable, so NumPy or CuPy borrows their memory and allocates the results, which are
then handed to the other library.
"""

from typing import Any

import numpy as np

from cuinv.bridges import dlpack
from cuinv.bridges.base import type_name
from cuinv.errors import BackendError, DTypeError
from cuinv.imported import class_in, modules


def has_protocols(value: object) -> bool:
    """Says whether it has DLPack and an array-API namespace, as NumPy's own arrays do too."""
    return hasattr(type(value), "__array_namespace__") and hasattr(value, "__dlpack__")


def refuse_tracer(label: str, value: object) -> None:
    if isinstance(value, class_in(modules.jax, "core", "Tracer")):
        raise DTypeError(
            f"{label} is being traced by JAX, and cuinv does not support jax.jit, jax.grad, "
            "jax.vmap or JAX's other transforms: call it outside them, or through "
            "jax.pure_callback, by the recipe in the manual's docs/jax.md"
        )


def borrow(label: str, array: Any) -> Any:
    """Returns a NumPy or CuPy array over the same memory."""
    try:
        if dlpack.DEVICE_KINDS.get(array.__dlpack_device__()[0]) != "cuda":
            return _borrow_from_host(array)
        import cupy

        return cupy.from_dlpack(array)
    except ImportError as error:
        raise BackendError(f"{label} is on a GPU, which needs CuPy: {error}") from error
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise DTypeError(
            f"{label} is a {type_name(array)} that cannot be read through DLPack: {error}"
        ) from error


def hand_back(result: Any, like: Any) -> Any:
    """Converts a NumPy or CuPy result to an array of the same library as `like`."""
    namespace = like.__array_namespace__()
    if not isinstance(result, np.ndarray):
        import cupy

        # The other library knows nothing of our stream, and may reuse the input once we return.
        with result.device:
            cupy.cuda.get_current_stream().synchronize()
            return namespace.from_dlpack(result, device=like.device)
    if result.dtype.name in ("bfloat16", "complex32"):  # NumPy cannot export these
        return namespace.asarray(result, device=like.device)
    return namespace.from_dlpack(result, device=like.device)


def _borrow_from_host(array: Any) -> Any:
    try:
        capsule = array.__dlpack__(max_version=(1, 0))
    except (NotImplementedError, TypeError):  # a producer from before DLPack 1
        capsule = array.__dlpack__()
    return dlpack.read(capsule).as_numpy(owner=capsule)
