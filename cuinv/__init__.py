"""Fast, trustworthy batched matrix inverses for CuPy arrays, torch tensors and NumPy arrays.

The names in `__all__`, here and in `cuinv.precision`, are the whole public API.
"""

from cuinv import precision
from cuinv.backends.cpu.threads import get_num_threads, set_num_threads
from cuinv.backends.selection import backend
from cuinv.errors import BackendError, DTypeError, LinAlgError, ShapeError
from cuinv.linalg.explanation import explain
from cuinv.linalg.inverses import inv, inv_ex, inverse

__version__ = "0.1.0"

__all__ = [
    "BackendError",
    "DTypeError",
    "LinAlgError",
    "ShapeError",
    "backend",
    "explain",
    "get_num_threads",
    "inv",
    "inv_ex",
    "inverse",
    "precision",
    "set_num_threads",
]
