"""One bridge per array library. None imports its library before an array of it has been seen."""

import sys
from typing import Any

from cuinv.bridges import foreign
from cuinv.bridges.base import Bridge, type_name
from cuinv.bridges.numpy import NUMPY
from cuinv.errors import DTypeError


def accept(label: str, argument: object) -> tuple[Bridge, Any]:
    """The bridge for an argument, and the argument as an array that the bridge can run."""
    bridge: Bridge
    # Plain import statements, because torch.compile can trace them.
    if _is_instance(argument, "torch", "Tensor"):
        from cuinv.bridges.torch import TORCH as bridge
    elif isinstance(argument, NUMPY.input_types):
        bridge = NUMPY
    elif _is_instance(argument, "cupy", "ndarray"):
        from cuinv.bridges.cupy import CUPY as bridge
    elif hasattr(type(argument), "todense"):
        raise DTypeError(f"{label} must be dense, got a sparse {type_name(argument)}")
    elif hasattr(argument, "__dlpack__") and hasattr(type(argument), "__array_namespace__"):
        return accept(label, foreign.borrow(label, argument))
    else:
        raise DTypeError(
            f"{label} must be a CuPy array, a torch tensor, a NumPy array or list, or a DLPack "
            f"array with an array-API namespace, got {type_name(argument)}"
        )
    return bridge, bridge.accept(label, argument)


def _is_instance(value: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))
