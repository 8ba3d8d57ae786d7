"""Hands plain operands straight to their library, where cuinv's checks would cost far more.

`call` is for tensors, and `call_numpy` is for NumPy arrays. Both return None for input that the
library refuses. The public function then does all the work, and words the error.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from cuinv import bridges
from cuinv.bridges.numpy import NUMPY
from cuinv.imported import modules
from cuinv.wrappers import is_compiling

_PLAIN_DTYPES = frozenset(map(np.dtype, ["float32", "float64", "complex64", "complex128"]))


def are_ndarrays(*operands: Any) -> bool:
    """Says whether all operands are NumPy arrays of one dtype that the precision policy ignores."""
    for x in operands:
        if type(x) is not np.ndarray or x.dtype not in _PLAIN_DTYPES:
            return False
        if x.dtype is not operands[0].dtype:
            return False
    return not is_compiling()


def is_plain(*operands: Any) -> bool:
    """Says whether all operands are dense tensors that the precision policy does not affect."""
    if (torch := modules.torch) is None or torch.compiler.is_compiling():
        return False
    for x in operands:
        if type(x) is not torch.Tensor and type(x) is not torch.nn.Parameter:
            return False
        if x.layout is not torch.strided or x.is_nested:
            return False
        if x.dtype not in (torch.float32, torch.float64, torch.complex64, torch.complex128):
            return False
    return bool(x.is_cpu or x.is_cuda) and not torch.is_autocast_enabled(
        "cpu" if x.is_cpu else "cuda"
    )


def call(name: str, *args: Any, **options: Any) -> Any:
    """Calls `torch.linalg` on plain operands. The result is row-major, unless it is a view."""
    try:
        result = getattr(modules.torch.linalg, name)(*args, **options)
    except (RuntimeError, TypeError, IndexError, ValueError):
        return None
    return result if name == "diagonal" else result.contiguous()


@np.errstate(all="ignore")
def call_numpy(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Calls a function of NumPy's. The result is a row-major array, even if it has no axes."""
    try:
        with NUMPY.library_scope(args[0]):
            return np.asarray(function(*args, **options), order="C")
    except (TypeError, IndexError, ValueError, OverflowError):
        return None


def is_readable(tensor: Any) -> bool:
    """Says whether a plain tensor's values can be read without a wait."""
    return bool(tensor.is_cpu and (bridge := bridges.find(tensor)) and bridge.has_values(tensor))
