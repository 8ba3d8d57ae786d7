"""Hands plain operands straight to their library, where cuinv's checks would cost far more.

`call` is for tensors, and `call_numpy` is for NumPy arrays. Both return None for input that the
library refuses. The public function then does all the work, and words the error.
"""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from cuinv import bridges
from cuinv.bridges.numpy import NUMPY
from cuinv.linalg import p_norms
from cuinv.wrappers import is_compiling

_PLAIN_DTYPES = frozenset(map(np.dtype, ["float32", "float64", "complex64", "complex128"]))


def are_ndarrays(*operands: Any) -> bool:
    """Says whether all operands are NumPy arrays that the precision policy does not affect."""
    for x in operands:
        if type(x) is not np.ndarray or x.dtype not in _PLAIN_DTYPES:
            return False
    return not is_compiling()


def is_plain(*operands: Any) -> bool:
    """Says whether all operands are dense tensors that the precision policy does not affect."""
    if (torch := sys.modules.get("torch")) is None or torch.compiler.is_compiling():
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
        result = getattr(sys.modules["torch"].linalg, name)(*args, **options)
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


def limit_of_sizes(x: Any) -> float | None:
    """Returns the largest 2-norm that needs no rescaling, if values can be read without a wait."""
    if x.is_cpu and (bridge := bridges.find(x)) and bridge.has_values(x):
        return p_norms.limit_of(bridge.dtype(x), 2)
    return None


def is_within(sizes: Any, limit: float) -> bool:
    """Says whether every entry of a real array is from 1 / limit to limit. NaN is not."""
    if math.prod(sizes.shape) == 1:
        return bool(1 / limit <= sizes.item() <= limit)
    if type(sizes) is np.ndarray:
        return bool(1 / limit <= sizes.min() and sizes.max() <= limit)
    least, greatest = (sizes.detach() if sizes.requires_grad else sizes).aminmax()
    return bool(1 / limit <= least.item() and greatest.item() <= limit)
